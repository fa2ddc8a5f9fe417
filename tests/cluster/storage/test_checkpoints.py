"""Checkpoint retention and loading, with corrupt files, crashes and a full disk."""

import errno
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from synthetic_runs import list_steps, make_checkpoint

from cluster.storage.checkpoints import get_file_name
from cluster.storage.run_directory import RunDirectory
from curiosity.core.errors import InputError

from runs import read_files


@pytest.fixture
def store(tmp_path):
    return RunDirectory(tmp_path).checkpoints


def save_steps(store, *steps):
    for step in steps:
        store.save(make_checkpoint(step), keep=2)


def test_retention_keeps_the_first_the_best_the_newest_and_milestones(tmp_path, store):
    for step, score in enumerate([0, 1, 9, 2, 3, 4, 5, 6]):
        store.save(make_checkpoint(step, score, milestone=step == 4), keep=2)
    assert list_steps(tmp_path) == [0, 2, 4, 6, 7]


def test_best_ignores_a_score_over_fewer_episodes(store):
    for step, scores in enumerate([[], [50], [7] * 100, [6] * 100, [5] * 100, [4] * 100]):
        store.save(make_checkpoint(step, recent_scores=scores), keep=2)
    assert store.load("best", pytest.fail).counters.step == 2


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: data[:-10], lambda data: b"", lambda data: data[:-1] + b"\x07"],
    ids=["truncated", "empty", "array"],
)
def test_load_logs_and_skips_a_corrupt_newest_checkpoint(tmp_path, store, corrupt):
    save_steps(store, 1, 2)
    newest_path, messages = tmp_path / get_file_name(2), []
    newest_path.write_bytes(corrupt(newest_path.read_bytes()))
    assert store.load(None, messages.append).counters.step == 1
    assert f"{newest_path} is corrupt" in messages[0]
    (tmp_path / get_file_name(1)).unlink()
    with pytest.raises(InputError, match="Every checkpoint"):
        store.load(None, messages.append)


def test_a_full_disk_leaves_older_checkpoints_unchanged(tmp_path, store, monkeypatch):
    def raise_no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save_steps(store, 1)
    expected = read_files(tmp_path)
    monkeypatch.setattr("os.fsync", raise_no_space)
    with pytest.raises(OSError, match="No space"):
        save_steps(store, 2)
    assert read_files(tmp_path) == expected


@pytest.mark.slow
def test_a_kill_during_a_save_leaves_older_checkpoints_valid(tmp_path, store):
    save_steps(store, 1)
    script = (
        "import os, pathlib, sys; from curiosity.core.atomic_write import write_atomically\n"
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "write_atomically(pathlib.Path(sys.argv[1]), b'incomplete')"
    )
    process = subprocess.run([sys.executable, "-c", script, tmp_path / get_file_name(2)])
    assert process.returncode == -signal.SIGKILL
    assert store.load(None, pytest.fail).counters.step == 1
    save_steps(store, 3)
    assert read_files(tmp_path).keys() == {get_file_name(1), get_file_name(3)}


def test_save_deletes_only_the_temporary_files_of_checkpoints(tmp_path, store):
    for name in (".step-000000000001.safetensors.0a.partial", "notes.partial", ".step-notes"):
        RunDirectory(tmp_path).store.write(f"checkpoints/{name}", b"data")
    save_steps(store, 1)
    expected = {"notes.partial", ".step-notes", "step-000000000001.safetensors"}
    assert read_files(tmp_path / "checkpoints").keys() == expected


@pytest.mark.parametrize("arrays", [{}, {"x" * 2**17: np.zeros(1)}], ids=["no_arrays", "large"])
def test_read_headers_accepts_a_header_of_any_size(store, arrays):
    store.save(replace(make_checkpoint(1), arrays=arrays), keep=2)
    assert store.read_headers()[1].counters.step == 1


@pytest.mark.parametrize("size_change", [-1, 1])
def test_a_cached_header_is_read_again_if_the_file_size_changes(tmp_path, store, size_change):
    save_steps(store, 1)
    cached = store.read_headers()
    os.truncate(tmp_path / get_file_name(1), cached[1].file_size + size_change)
    assert store.read_headers(cached) == {1: None}


def test_load_retries_only_if_the_listing_has_changed(tmp_path, store, monkeypatch):
    save_steps(store, 1, 2)
    read_verified = store.read_verified

    def prune_then_read(step):
        (tmp_path / get_file_name(2)).unlink(missing_ok=True)
        return read_verified(step)

    monkeypatch.setattr(store, "read_verified", prune_then_read)
    assert store.load(None, pytest.fail).counters.step == 1
    monkeypatch.setattr(store, "read_verified", lambda _: read_verified(2))
    with pytest.raises(FileNotFoundError):
        store.load(None, pytest.fail)
