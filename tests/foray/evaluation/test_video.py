"""`foray eval --video`."""

import tracemalloc

import av
import numpy as np
import pytest
import torch

from actors.envs.images import resize_image
from actors.evaluator import EVALUATION_ROLLOUT_LENGTH, Evaluator
from curiosity.auxiliary.surprise import ERROR_PLOT_TITLE as SURPRISE_PLOT_TITLE
from curiosity.core.errors import InputError
from curiosity.rewards.base import REWARD_PLOT_TITLE
from curiosity.rewards.multistep import ERROR_PLOT_TITLE as MULTISTEP_PLOT_TITLE
from foray.evaluation.evaluate import evaluate
from foray.evaluation.video.analyzer import SCORE_PLOT_TITLE
from foray.evaluation.video.canvas import HEADER_HEIGHT, MARGIN, Canvas
from foray.evaluation.video.encoder import VideoEncoder
from foray.evaluation.video.recorder import VideoRecorder

from harness import compute_raw_rewards
from saved_runs import make_saved_run

MAZE = "foray/RandomGoalMaze-v0"


class RecordedEvaluation:
    """Evaluates with a video, and records its inputs. Only the first two frames are drawn."""

    def __init__(self, monkeypatch, directory, **arguments):
        self.screens, self.diagnostics, self.trajectories, self.images = [], [], [], []
        draw, observe_rollout = Canvas.draw, VideoRecorder.observe_rollout

        def record_frame(canvas, screen, step_diagnostics):
            self.screens.append(screen)
            self.diagnostics.append(step_diagnostics)
            if len(self.images) < 2:
                self.images.append(draw(canvas, screen, step_diagnostics))
            return self.images[-1][:16, :16].copy()

        def record_rollout(recorder, trajectory):
            self.trajectories.append(trajectory)
            observe_rollout(recorder, trajectory)

        monkeypatch.setattr(Canvas, "draw", record_frame)
        monkeypatch.setattr(VideoRecorder, "observe_rollout", record_rollout)
        self.result = evaluate(directory, video=directory / "v.mp4", **{"episodes": 1} | arguments)

    def get_line(self, title, label):
        return np.array(
            [step_diagnostics.plots[title][label] for step_diagnostics in self.diagnostics]
        )

    def get_observed_frames(self):
        """Return the frame observed after each step, including the final observation."""
        rollout_frames = [
            t.frames["image"][t.history + 1 :][:EVALUATION_ROLLOUT_LENGTH]
            for t in self.trajectories
        ]
        frames = np.concatenate(rollout_frames)[: len(self.diagnostics) - 1, 0]
        return [*frames, self.trajectories[-1].final_observations["image"][0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "shape", "max_episode_steps"),
    [
        ("ALE/MsPacman-v5", (210, 160, 3), 120),  # With sticky actions and no-ops.
        ("SuperMarioBros-1-1-v0", (240, 256, 3), 40),
        (MAZE, (84, 84, 3), 40),
    ],
)
def test_video_shows_the_evaluated_episode_in_color(
    tmp_path, monkeypatch, env, shape, max_episode_steps
):
    settings = {"emulator.grey": True, "emulator.max_episode_steps": max_episode_steps}
    make_saved_run(tmp_path, "ppo", env, **settings | {"emulator.image_size": 84})
    recording = RecordedEvaluation(monkeypatch, tmp_path, episodes=2)
    assert recording.result["episodes"] == evaluate(tmp_path, episodes=2)["episodes"]
    first = recording.result["episodes"][0]
    assert (len(recording.screens), recording.diagnostics[-1].score) == (
        first["length"],
        first["score"],
    )
    assert recording.screens[-1].shape == shape
    assert np.ptp(recording.screens[-1], axis=2).max() > 100
    # Each screen, resized to grayscale, equals the observed frame, except for rounding and
    # overlapping flickering sprites, which Atari's two-frame maximum mixes per channel.
    resized = np.array(
        [resize_image(screen, 84, grayscale=True) for screen in recording.screens], int
    )
    observed_frames = np.array(recording.get_observed_frames(), int)
    tolerance = 48 if "Pacman" in env else 8
    assert (
        np.abs(resized - observed_frames).max()
        <= tolerance
        < np.abs(resized[1:] - observed_frames[:-1]).max() / 1.5
    )


@pytest.mark.slow
def test_plotted_errors_sum_to_the_intrinsic_reward(tmp_path, monkeypatch):
    weights = [1, 0.5, 0.25]
    settings = {"curiosity.weights": weights, "emulator.max_episode_steps": 40}
    run = make_saved_run(tmp_path, "multistep", MAZE, **settings, curiosity={"distance": "squared"})
    recording = RecordedEvaluation(monkeypatch, tmp_path)
    lines = [
        recording.get_line(MULTISTEP_PLOT_TITLE, name)
        for name in recording.diagnostics[0].plots[MULTISTEP_PLOT_TITLE]
    ]
    # Nothing was predicted from before the episode, and every later frame was.
    assert [np.isnan(line).nonzero()[0].tolist() for line in lines] == [[], [0], [0, 1]]
    rewards = torch.cat(
        [compute_raw_rewards(run, t, EVALUATION_ROLLOUT_LENGTH) for t in recording.trajectories]
    )
    errors = sum(weight * lines[offset][offset:][:38] for offset, weight in enumerate(weights))
    assert errors * run.learner.intrinsic_reward.feature_size / 2 == pytest.approx(
        rewards[:38, 0].numpy(), 1e-4
    )


@pytest.mark.slow
def test_surprise_panels_show_prediction_error_and_q_values(tmp_path, monkeypatch):
    run = make_saved_run(tmp_path, "combined", MAZE, **{"emulator.max_episode_steps": 40})
    recording = RecordedEvaluation(monkeypatch, tmp_path)
    agent = run.learner.agent
    batch = run.make_batch(recording.trajectories[1], EVALUATION_ROLLOUT_LENGTH)
    with torch.no_grad():
        hidden = agent.unroll_with_bootstrap(batch).hidden
        prediction_loss = run.learner.auxiliary_losses.prediction
        prediction_errors = prediction_loss.compute_prediction_errors(batch, hidden)[0]
        q_values = agent.surprise_q(hidden)
    assert recording.get_line(SURPRISE_PLOT_TITLE, "Prediction")[32:] == pytest.approx(
        prediction_errors[:8, 0].numpy(), 1e-4
    )
    last = recording.diagnostics[-1]
    assert last.action_values["Surprise Q-values"] == pytest.approx(
        q_values[7, 0].numpy(), abs=1e-6
    )
    assert (last.action, list(last.plots)) == (
        batch.actions[7, 0, 0],
        [MULTISTEP_PLOT_TITLE, SURPRISE_PLOT_TITLE],
    )
    # The error of the displayed prediction of the final frame equals the plotted value.
    difference = last.images["Predicted frame"] - recording.get_observed_frames()[-1].astype(float)
    error = np.square(difference * agent.observation_normalizer.image_scale.item()).mean()
    assert error == pytest.approx(last.plots[SURPRISE_PLOT_TITLE]["Prediction"], rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "settings", "plots"),
    [
        ("ppo", {}, {SCORE_PLOT_TITLE: 1}),
        ("rnd", {}, {REWARD_PLOT_TITLE: 1}),
        ("multistep", {"curiosity.reward": "test_rewards:Slow"}, {REWARD_PLOT_TITLE: 1}),
        ("multistep-paper", {}, {MULTISTEP_PLOT_TITLE: 2}),
        ("multistep", {"curiosity.features": "pixels"}, {MULTISTEP_PLOT_TITLE: 2}),
        (
            "multistep",
            {"curiosity.ensemble": [{"weights": [1] * n} for n in (1, 5)]},
            {MULTISTEP_PLOT_TITLE: 6},
        ),
        ("surprise", {"tasks.predict": "features"}, {SURPRISE_PLOT_TITLE: 2}),
    ],
)
def test_video_has_the_plots_of_each_component(tmp_path, monkeypatch, preset, settings, plots):
    make_saved_run(tmp_path, preset, "test_envs:Noise-v0", **settings)
    recording = RecordedEvaluation(monkeypatch, tmp_path)
    assert {title: len(lines) for title, lines in recording.diagnostics[0].plots.items()} == plots
    # The environment does not render, so the video shows its observations.
    assert np.array_equal(np.array(recording.screens)[..., :1], recording.get_observed_frames())


@pytest.fixture(scope="module")
def dial_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("dial")
    make_saved_run(path, "multistep", "test_envs:Dial-v0")
    return path


@pytest.mark.slow
@pytest.mark.parametrize(("name", "codec"), [("a b.mp4", "h264"), ("é:1.GIF", "gif")])
def test_file_contains_every_step_with_correct_colors(dial_run, tmp_path, name, codec):
    result = evaluate(dial_run, episodes=1, video=tmp_path / name)
    assert [str(path) for path in tmp_path.iterdir()] == [result["video"]]
    with av.open(result["video"]) as container:
        stream, frames = container.streams.video[0], list(container.decode(video=0))
        assert stream.codec_context.name == codec
        assert codec == "gif" or stream.codec_context.pix_fmt == "yuv420p"
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])
    pixels = [frame.to_ndarray(format="rgb24")[HEADER_HEIGHT + 50, MARGIN + 50] for frame in frames]
    assert np.abs(pixels - np.array([(red, 100, 30) for red in range(200, -1, -50)])).max() <= 4


def test_interrupt_preserves_the_existing_video(dial_run, tmp_path, monkeypatch):
    video, add_frame = tmp_path / "v.mp4", VideoEncoder.add_frame
    video.write_text("old")

    def add_frame_then_interrupt(encoder, image):
        add_frame(encoder, image)
        raise KeyboardInterrupt

    monkeypatch.setattr(VideoEncoder, "add_frame", add_frame_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        evaluate(dial_run, video=video)
    assert (list(tmp_path.iterdir()), video.read_text()) == ([video], "old")


@pytest.mark.parametrize(
    ("name", "env", "message"),
    [
        ("v.avi", None, r"must end in \.mp4 or \.gif"),
        ("missing/v.mp4", None, "Cannot write.*No such file"),
        ("v.mp4", "Coin-v0", "Cannot record a video of Coin-v0: its observations are not images"),
        ("v.mp4", "BrokenDial-v0", "Cannot render BrokenDial-v0: no renderer"),
    ],
)
def test_invalid_video_request_is_rejected_before_evaluation(
    dial_run, tmp_path, monkeypatch, name, env, message
):
    monkeypatch.setattr(Evaluator, "run_episodes", pytest.fail)
    with pytest.raises(InputError, match=message):
        evaluate(dial_run, env=env, video=tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_recorder_memory_does_not_grow_with_episode_length(tmp_path, monkeypatch):
    make_saved_run(tmp_path, "multistep", MAZE)
    traced_bytes, observe_rollout = [], VideoRecorder.observe_rollout

    def observe_and_measure(recorder, trajectory):
        observe_rollout(recorder, trajectory)
        traced_bytes.append(tracemalloc.get_traced_memory()[0])
        if len(traced_bytes) == 1:
            tracemalloc.start()

    monkeypatch.setattr(VideoRecorder, "observe_rollout", observe_and_measure)
    monkeypatch.setattr(Canvas, "draw", lambda canvas, screen, step_diagnostics: screen)
    try:
        evaluate(tmp_path, episodes=1, video=tmp_path / "v.mp4", max_episode_steps=300)
    finally:
        tracemalloc.stop()
    # Retaining the screens between these two measurements would take 4.7 MB.
    assert traced_bytes[-2] - traced_bytes[1] < 500_000
