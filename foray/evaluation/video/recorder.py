"""Record a video of one episode, with the components' diagnostics beside it."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from actors.envs.backends.gymnasium import GymnasiumVectorEnv
from actors.envs.vector_env import VectorEnv
from curiosity.data.trajectory import Trajectory
from foray.evaluation.saved_run import SavedRun
from foray.evaluation.video.analyzer import StepAnalyzer
from foray.evaluation.video.canvas import Canvas
from foray.evaluation.video.capture import FrameCapture
from foray.evaluation.video.encoder import VideoEncoder, open_video_encoder


class VideoRecorder:
    """An `EpisodeObserver` that encodes each rollout on arrival, so it holds at most one."""

    def __init__(self, run: SavedRun, capture: FrameCapture, encoder: VideoEncoder) -> None:
        self.lookahead = run.run_spec.config.lookahead
        self._run, self._capture, self._encoder = run, capture, encoder
        self._analyzer = StepAnalyzer(run)
        self._screens: deque[np.ndarray] = deque()
        self._canvas: Canvas | None = None

    def make_vector_env(self, seed: int) -> VectorEnv:
        config = self._run.env_factory.config
        return GymnasiumVectorEnv(
            lambda: self._capture.make_env(self._screens.append, seed), 1, config
        )

    def observe_rollout(self, trajectory: Trajectory) -> None:
        run = self._run
        for diagnostics in self._analyzer.analyze_steps(trajectory):
            screen = self._screens.popleft()
            if not self._canvas:
                title = f"{run.env_factory.id}, after {run.checkpoint.counters.step:,} steps"
                self._canvas = Canvas(title, screen, diagnostics, run.signature.action_names)
            self._encoder.add_frame(self._canvas.draw(screen, diagnostics))


@contextmanager
def record_video(run: SavedRun, path: Path) -> Iterator[VideoRecorder]:
    """Validate the renderer and `path` on entry, and complete the file at `path` on exit."""
    capture = FrameCapture(run.env_factory, run.run_spec.env_spec)
    with open_video_encoder(path, capture.fps) as encoder:
        yield VideoRecorder(run, capture, encoder)
