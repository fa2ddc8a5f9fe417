"""Signals and a closed stdout stop a run after a checkpoint."""

import math
import os
import signal

import pytest

from cluster.storage.run_directory import RunDirectory
from cluster.training.signals import ControlFlags

from runs import (
    QUICK_SETTINGS,
    assert_steps_increase,
    format_flags,
    read_summary,
    wait_until,
)

TRAIN_ARGV = ["train", "ppo", *format_flags(QUICK_SETTINGS), "--steps=1e9", "--out=run"]


def assert_stopped_with_checkpoint(process, directory):
    assert process.wait(60) == 0
    checkpoint = RunDirectory(directory).checkpoints.load(None, pytest.fail)
    summary = read_summary(directory)
    assert (summary["status"], summary["steps"]) == ("stopped", checkpoint.counters.step)
    assert checkpoint.counters.step > 0
    assert_steps_increase(directory)


def test_terminal_hangup_saves_a_checkpoint(tmp_path, spawn):
    process = spawn(*TRAIN_ARGV, "--cluster.dashboard=false", "--actors=1")
    wait_until(lambda: read_summary(tmp_path / "run")["steps"])
    process.stdout.close()
    os.killpg(process.pid, signal.SIGHUP)
    assert_stopped_with_checkpoint(process, tmp_path / "run")


def test_closed_stdout_saves_a_checkpoint(tmp_path, spawn):
    process = spawn(*TRAIN_ARGV, "--cluster.backend=local")
    # The next write is the first progress line, which follows the first update.
    assert any(line.startswith("Learner on") for line in process.stdout)
    process.stdout.close()
    assert_stopped_with_checkpoint(process, tmp_path / "run")


@pytest.mark.parametrize("signum", [signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU])
@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN])
def test_fatal_signal_requests_a_stop_only_if_it_has_the_default_handler(signum, handler):
    previous_handler, control_flags = signal.signal(signum, handler), ControlFlags()
    try:
        with control_flags.handle_signals():
            assert signal.getsignal(signum) != signal.SIG_DFL
            signal.raise_signal(signum)
        assert control_flags.stop_requested == (handler == signal.SIG_DFL)
        assert signal.getsignal(signum) == handler
    finally:
        signal.signal(signum, previous_handler)


def test_sigterm_to_the_driver_and_wandb_saves_a_checkpoint(tmp_path, spawn):
    """`ray job stop` signals the driver and all its descendants."""
    env_vars = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    process = spawn(*TRAIN_ARGV, "--cluster.backend=local", "--record.wandb=project", **env_vars)
    wait_until(lambda: read_summary(tmp_path / "run")["steps"])
    children = process.children(recursive=True)
    assert "wandb-core" in [child.name() for child in children]
    for target in (*children, process):
        target.terminate()
    assert_stopped_with_checkpoint(process, tmp_path / "run")


def test_second_sigint_interrupts_unless_it_is_a_duplicate(monkeypatch):
    control_flags = ControlFlags()
    with control_flags.handle_signals():
        monkeypatch.setattr("cluster.training.signals.DUPLICATE_SIGNAL_SECONDS", math.inf)
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        assert control_flags.stop_requested
        monkeypatch.setattr("cluster.training.signals.DUPLICATE_SIGNAL_SECONDS", -1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
