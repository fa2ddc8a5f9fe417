"""What the recorder writes to a run directory."""

from types import SimpleNamespace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cluster.config import RecordConfig, RunConfig
from cluster.monitoring.records import LearnerReport, UpdateResult
from cluster.storage.log_files import truncate_log
from cluster.storage.migrations import FORMAT
from cluster.storage.recorder import Recorder
from cluster.storage.recovery import ResumePoint
from cluster.storage.run_directory import RunDirectory

from runs import read_jsonl, read_summary

ARRAYS = {"agent.weight": np.zeros(1, np.float32)}


def make_recorder(path, checkpoint=None, **record_settings):
    config = RunConfig(steps=100, record=RecordConfig(**{"log_steps": 10} | record_settings))
    resume_point = ResumePoint("run", checkpoint)
    return Recorder(RunDirectory(path), config, {"id": "env"}, resume_point, pytest.fail)


def make_report(*steps, loss=0.0, actor_restarts=0):
    updates = [
        UpdateResult(
            step, 2.0, 0.0, {}, (0,), 300, {"loss": loss}, [{"step": step, "score": step}], None
        )
        for step in steps
    ]
    return LearnerReport(True, updates, actor_restarts, [1, 4], [], [], 0.0, 0.0)


@pytest.mark.parametrize("is_new_process", [False, True], ids=["restore", "resume"])
def test_metrics_after_the_last_checkpoint_are_discarded(tmp_path, is_new_process):
    recorder = make_recorder(tmp_path)
    recorder.start_writers()
    recorder.add_report(make_report(10, loss=1.0))
    recorder.save(ARRAYS)
    recorder.add_report(make_report(20, 30, 35, loss=2.0))
    if is_new_process:
        recorder.close_writers()
        truncate_log(RunDirectory(tmp_path).store, "metrics.jsonl", 10)
        recorder = make_recorder(tmp_path, recorder.checkpoint)
        recorder.start_writers()
    else:
        recorder.restore_last_checkpoint()
    recorder.add_report(make_report(20, loss=3.0))
    recorder.close_writers()
    expected = [(10, 1.0), (20, 3.0)]
    assert [(line["step"], line["loss"]) for line in read_jsonl(tmp_path)] == expected
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == expected


@pytest.mark.parametrize(
    ("milestone_steps", "step", "expected"),
    [(None, 0, 100), (30, 0, 30), (30, 29, 30), (30, 30, 60), (30, 65, 90), (30, 90, 100)],
)
def test_get_next_pause(tmp_path, milestone_steps, step, expected):
    assert (
        make_recorder(tmp_path, milestone_steps=milestone_steps).get_next_checkpoint_step(step)
        == expected
    )


def test_a_line_and_the_summary_are_written_at_each_multiple_of_log_steps(tmp_path):
    recorder = make_recorder(tmp_path)
    recorder.add_report(make_report(4, 8, 12, 16, 20, 24))
    assert [line["step"] for line in read_jsonl(tmp_path)] == [12, 20]
    assert read_summary(tmp_path)["steps"] == 24


def test_a_checkpoint_is_due_at_first_and_after_checkpoint_seconds(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 1000.0)
    monkeypatch.setattr("cluster.storage.recorder.time", clock)
    recorder = make_recorder(tmp_path, checkpoint_seconds=60.0)
    assert recorder.is_checkpoint_due
    recorder.add_report(make_report(10))
    recorder.save(ARRAYS)
    assert [recorder.is_saved(step) for step in (9, 10, 11)] == [True, True, False]
    clock.monotonic = lambda: 1059.0
    assert not recorder.is_checkpoint_due
    clock.monotonic = lambda: 1061.0
    assert recorder.is_checkpoint_due


@pytest.mark.parametrize(
    ("step", "status"), [(98, "stopped"), (100, "finished"), (126, "finished")]
)
def test_the_final_summary(tmp_path, step, status):
    recorder = make_recorder(tmp_path)
    recorder.add_report(make_report(2, step, actor_restarts=2))
    recorder.save(ARRAYS)
    summary = recorder.finish()
    assert summary == read_summary(tmp_path)
    assert summary.pop("versions").keys() >= {"python", "foray-rl", "torch"}
    assert summary == {
        "format": FORMAT,
        "id": "run",
        "status": status,
        "error": None,
        "steps": step,
        "score": (2 + step) / 2,
        "episodes": 2,
        "abandoned_episodes": 3 * RunConfig().group_size,
        "seconds": 4.0,
        "steps_per_second": step / 4,
        "wire_bytes_per_step": 600 / step,
        "bottleneck": None,
        "actor_restarts": 2,
        "learner_restarts": 0,
        "weights_sha256": RunDirectory(tmp_path).checkpoints.load(step, pytest.fail).weights_sha256,
        "env": {"id": "env"},
    }
