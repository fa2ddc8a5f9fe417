"""Checkpoint writing does not block the trainer."""

from functools import partial

from cluster.storage.recorder import Recorder
from cluster.storage.recovery import ResumePoint
from cluster.storage.run_directory import RunDirectory
from cluster.training.callback_list import CallbackList
from cluster.training.callbacks import Callback
from cluster.training.controller import RunController
from cluster.training.signals import ControlFlags

from harness import LocalRun
from runs import QUICK_SETTINGS


def test_next_updates_are_submitted_before_a_checkpoint_is_written(tmp_path, monkeypatch):
    run, events = LocalRun("ppo", **QUICK_SETTINGS, steps=384, record={"milestone_steps": 128}), []

    def submit(method, *arguments):
        events.append(method)
        return partial(getattr(run.trainer, method), *arguments)

    def record_save(state):
        events.append(f"save {state['counters'][1]} at {recorder.counters.step}")
        Recorder.save(recorder, state)

    recorder = Recorder(
        RunDirectory(tmp_path), run.config, run.run_spec.env_record, ResumePoint("id", None), print
    )
    monkeypatch.setattr(recorder, "save", record_save)
    callbacks = CallbackList(run.config, tmp_path, Callback(), [])
    controller = RunController(run.run_spec, recorder, None, callbacks, ControlFlags(), None, None)
    controller.run(submit, "cpu")
    assert events == [
        "run_updates",
        *("export_state", "run_updates", "save 128 at 128"),
        *("export_state", "run_updates", "save 256 at 256"),
        *("export_state", "save 384 at 384"),
    ]
