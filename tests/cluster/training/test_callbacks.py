"""Callbacks, the running means of episode values, and all user components in one run."""

import shutil
import sys
from pathlib import Path
from statistics import fmean

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import foray
from cluster.monitoring.records import TrainingCounters, UpdateResult
from cluster.monitoring.writers.jsonl import MetricsLogger
from cluster.ray.connection import _find_user_modules
from cluster.storage.run_directory import RunDirectory
from foray.api import prepare_run

from harness import assert_arrays_equal
from runs import QUICK_SETTINGS, format_flags, read_jsonl, read_summary, train_locally

EXAMPLES = Path(foray.__file__).parents[1] / "examples"
COMPONENTS = {
    "agent.encoder": "gated_encoder:GatedEncoder",
    "tasks.losses": "{name: termination_loss:TerminationLoss, weight: 0.5, kwargs: {width: 4}}",
    "callbacks": "entropy_monitor:EntropyMonitor",
}


class RecordingCallback(foray.Callback):
    def __init__(self, metric_name="doubled_step", stop_step=None):
        self.metric_name, self.stop_step = metric_name, stop_step
        self.steps, self.episodes, self.checkpoints, self.is_closed = [], [], [], False

    def __exit__(self, *_):
        self.is_closed = True

    def on_episode(self, run, episode):
        self.episodes.append(episode)

    def on_update(self, run, metrics):
        self.steps.append(run.step)
        run.log_metric(self.metric_name, 2 * run.step)
        if run.step == self.stop_step:
            run.request_stop()

    def on_checkpoint(self, run, path):
        assert path.is_file()
        self.checkpoints.append(run.step)
        with pytest.raises(foray.InputError, match="only in on_update"):
            run.log_metric("late", 1)


def train_with_callbacks(directory, callbacks, **settings):
    settings = QUICK_SETTINGS | {"cluster.backend": "local", "steps": 512} | settings
    config = foray.make_config("ppo", out=directory, **settings)
    return foray.train(config, callbacks=callbacks, quiet=True)


@pytest.mark.slow
def test_a_callback_receives_every_event_and_logs_metrics(tmp_path):
    callback = RecordingCallback()
    train_with_callbacks(tmp_path, [callback])
    assert callback.steps == [128, 256, 384, 512]
    assert callback.checkpoints == [0, 512]
    assert callback.episodes == read_jsonl(tmp_path, "episodes") != []
    assert callback.is_closed
    assert [line["doubled_step"] for line in read_jsonl(tmp_path)] == [384, 896]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert {"doubled_step", "length", "clip_fraction"} <= set(events.Tags()["scalars"])


@pytest.mark.slow
def test_a_callback_stops_the_run_with_a_checkpoint(tmp_path):
    callback = RecordingCallback(stop_step=256)
    summary = train_with_callbacks(tmp_path, [callback], steps=10**5)
    assert summary["status"] == "stopped"
    assert 256 <= summary["steps"] == callback.checkpoints[-1] == foray.load(tmp_path).step
    callback = RecordingCallback()
    foray.resume(tmp_path, steps=summary["steps"] + 128, callbacks=[callback], quiet=True)
    assert callback.steps == [summary["steps"] + 128]


@pytest.mark.slow
def test_target_score_stops_the_run_and_a_repeated_command(tmp_path):
    settings = {"env": "CartPole-v1", "steps": 10**5, "target_score": 5}
    summary = train_locally(tmp_path, **settings)
    assert summary["status"] == "stopped"
    assert summary["episodes"] >= 100
    assert train_locally(tmp_path, **settings)["steps"] == summary["steps"]
    settings |= {"steps": summary["steps"] + 128, "target_score": 501}
    assert train_locally(tmp_path, **settings)["status"] == "finished"


@pytest.mark.parametrize("names", [["score"], ["entropy"], ["length"], ["same", "same"]])
def test_a_duplicate_metric_name_is_an_error(tmp_path, names):
    with pytest.raises(foray.InputError, match=f"RecordingCallback logs .* named '{names[0]}'"):
        train_with_callbacks(tmp_path, [RecordingCallback(name) for name in names])


@pytest.mark.parametrize(
    ("instances", "entries", "message"),
    [
        ([RecordingCallback], [], "foray.Callback instances"),
        ([], ["gymnasium:Env"], "not a subclass of foray.Callback"),
        ([], ["progress_bar"], "module:Class"),
        ([], [{"name": COMPONENTS["callbacks"], "kwargs": {"limit": 1}}], "'limit'"),
    ],
)
def test_an_invalid_callback_is_rejected_before_training(tmp_path, instances, entries, message):
    config = {"preset": "ppo", "env": "CartPole-v1", "out": tmp_path / "run", "callbacks": entries}
    with pytest.raises(foray.InputError, match=message):
        foray.train(config | {"cluster.backend": "local"}, callbacks=instances)
    assert not (tmp_path / "run").exists()


def test_episode_values_are_averaged_over_the_last_100_episodes(tmp_path):
    episodes = [{"step": 1, "score": 0, "success": i % 3 == 0, "kl": i} for i in range(150)]
    episodes[-1] |= {"rare": 7, "label": "text", "timed_out": True, "invalid": float("nan")}
    episodes.append({"step": 1, "score": 0, "success": 9, "explorer": True})
    update = UpdateResult(1, 1.0, 0.0, {0: 1.0}, (0,), 0, {"kl": -1.0}, episodes, None)
    counters, logger = TrainingCounters(), MetricsLogger(tmp_path, 0)
    counters.add_update(update, None)
    logger.add_update(update)
    logger.write_line(counters)
    (line,) = read_jsonl(tmp_path)
    assert (line["success"], line["rare"], line["kl"], line["episode_kl"]) == (0.33, 7, -1, 99.5)
    assert line.keys().isdisjoint({"label", "timed_out", "invalid", "explorer"})


@pytest.mark.slow
def test_episode_means_continue_across_a_resume(tmp_path):
    train_locally(tmp_path, env="CartPole-v1")
    foray.resume(tmp_path, steps=768, quiet=True)
    lengths = [episode["length"] for episode in read_jsonl(tmp_path, "episodes")]
    assert read_jsonl(tmp_path)[-1]["length"] == pytest.approx(fmean(lengths[-100:]))


@pytest.mark.slow
def test_examples_give_the_same_weights_on_ray_and_in_process(spawn, tmp_path):
    for name in ("gated_encoder", "termination_loss", "entropy_monitor"):
        shutil.copy(EXAMPLES / f"{name}.py", tmp_path)
    settings = COMPONENTS | {"curiosity.encoder": COMPONENTS["agent.encoder"], "steps": 512}
    flags = format_flags(QUICK_SETTINGS | settings | {"cluster.dashboard": False, "actors": 1})
    process = spawn("train", "rnd", "--out", "ray_run", *flags)
    output = process.communicate(timeout=100)[0]
    assert process.returncode == 0, output
    assert {"termination_loss", "best_score"} <= read_jsonl(tmp_path / "ray_run")[-1].keys()
    summary = train_locally(tmp_path / "local_run", "rnd", **settings)
    assert read_summary(tmp_path / "ray_run")["weights_sha256"] == summary["weights_sha256"]
    assert foray.load(tmp_path / "ray_run").step == 512


def test_network_modules_are_uploaded_to_a_cluster(tmp_path):
    run = prepare_run(foray.make_config("ppo", env="CartPole-v1", out=tmp_path, **COMPONENTS))
    run.check(foray.Callback())
    paths = _find_user_modules([run.run_spec])
    assert [Path(path).name for path in paths] == ["gated_encoder.py", "termination_loss.py"]


@pytest.mark.slow
def test_init_from_copies_user_networks_and_imports_no_other(tmp_path, monkeypatch):
    settings = {"agent.encoder": COMPONENTS["agent.encoder"], "steps": 128}
    train_locally(tmp_path / "source", **COMPONENTS | settings)
    for name in ("gated_encoder", "termination_loss", "entropy_monitor"):
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(foray.InputError, match=r"agent\.encoder: gated_encoder"):
        train_locally(tmp_path / "other", init_from=tmp_path / "source")
    assert "gated_encoder" not in sys.modules
    train_locally(tmp_path / "target", init_from=tmp_path / "source", **settings)
    assert sys.modules.keys().isdisjoint({"termination_loss", "entropy_monitor"})
    source, target = (
        RunDirectory(tmp_path / name).checkpoints.load(step, print).arrays
        for name, step in [("source", 128), ("target", 0)]
    )
    assert_arrays_equal(target, source, "agent.encoder.")
