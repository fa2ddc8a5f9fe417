"""Fetching from and uploading to a mirror, without training."""

import queue
import shutil
from pathlib import Path

import pytest
from synthetic_runs import SyntheticRun, corrupt_arrays, encode_lines, list_steps, make_checkpoint

from cluster.storage.checkpoint_format import CorruptCheckpointError
from cluster.storage.checkpoints import get_file_name
from cluster.storage.file_store import FileStore
from cluster.storage.mirror import MirrorConflictError
from cluster.storage.mirror_uploader import MirrorUploader
from cluster.storage.run_directory import RunDirectory
from curiosity.core.errors import InputError, RunError

from runs import read_files


@pytest.fixture
def mirror_path(tmp_path):
    return tmp_path / "mirror"


@pytest.fixture
def run(tmp_path, mirror_path):
    """A live run that has uploaded its checkpoints at steps 1 and 2."""
    run = SyntheticRun(tmp_path / "run", mirror_path)
    run.save(1, 2)
    run.mirror.upload()
    return run


@pytest.fixture
def written_names(monkeypatch, run):
    """The names that are written to any store after `run` has been set up."""
    names, write = [], FileStore.write

    def record_write(store, name, data):
        names.append(name)
        write(store, name, data)

    monkeypatch.setattr(FileStore, "write", record_write)
    return names


def read_log(directory, suffix=""):
    return (directory / f"metrics.jsonl{suffix}").read_bytes()


@pytest.mark.parametrize(
    ("error", "message"), [(ImportError("s3fs"), r"foray-rl\[cloud\]"), (OSError("EIO"), "EIO")]
)
def test_store_errors_become_input_errors(run, error, message):
    with pytest.raises(InputError, match=message), run.mirror.translate_errors():
        raise error


def test_a_new_owner_keeps_the_run_id_and_stops_the_previous_owners_uploads(tmp_path, mirror_path):
    first_run, second_run = (SyntheticRun(tmp_path / name, mirror_path) for name in "ab")
    assert second_run.run_id == first_run.run_id
    first_run.save(0)
    with pytest.raises(MirrorConflictError, match="has acquired"):
        first_run.mirror.upload()
    assert list_steps(mirror_path) == []


def test_an_upload_restores_a_deleted_mirror_and_its_owner(run, mirror_path):
    expected = read_files(mirror_path)
    shutil.rmtree(mirror_path)
    run.mirror.upload()
    assert read_files(mirror_path) == expected


@pytest.mark.parametrize("side", ["run", "mirror"])
@pytest.mark.parametrize("other_run_id", ["0", "z"])
def test_an_upload_rejects_another_runs_checkpoint(tmp_path, run, side, other_run_id):
    RunDirectory(tmp_path / side).checkpoints.save(make_checkpoint(3, run_id=other_run_id), keep=9)
    expected = read_files(tmp_path / "mirror")
    with pytest.raises(MirrorConflictError, match=f"run {other_run_id}"):
        run.mirror.upload()
    assert read_files(tmp_path / "mirror") == expected


def test_a_corrupt_newest_checkpoint_fails_the_upload_and_deletes_nothing(run, mirror_path):
    run.save(3, score=1.0)
    corrupt_arrays(run.path, 3)
    with pytest.raises(CorruptCheckpointError):
        run.mirror.upload()
    assert list_steps(mirror_path) == [1, 2]


def test_nothing_is_deleted_until_the_mirrors_newest_checkpoint_is_verified(run, mirror_path):
    run.mirror.add_pruned([run.directory.checkpoints.read_headers()[1]])
    (run.path / get_file_name(1)).unlink()
    corrupt_arrays(mirror_path, 2)
    run.mirror.upload()
    assert read_files(mirror_path / "checkpoints") == read_files(run.path / "checkpoints")


def test_a_pruned_checkpoint_stays_while_the_run_has_no_newer_one(run, mirror_path):
    run.mirror.add_pruned([run.directory.checkpoints.read_headers()[2]])
    run.mirror.upload()
    assert list_steps(mirror_path) == [1, 2]


def test_a_checkpoint_that_is_pruned_during_the_upload_is_skipped(run, mirror_path, monkeypatch):
    run.save(3, 4)
    read = FileStore.read

    def prune_then_read(store, name, byte_count=None):
        if name == get_file_name(3) and byte_count is None:
            (run.path / name).unlink()
        return read(store, name, byte_count)

    monkeypatch.setattr(FileStore, "read", prune_then_read)
    run.mirror.upload()
    assert list_steps(mirror_path) == [1, 4]


@pytest.mark.parametrize("size_change", [-1, 1])
def test_an_upload_checks_the_stored_size(run, monkeypatch, size_change):
    run.save(3)
    write = FileStore.write

    def write_wrong_size(store, name, data):
        write(store, name, (data + b"x")[: len(data) + size_change])

    monkeypatch.setattr(FileStore, "write", write_wrong_size)
    with pytest.raises(OSError, match="bytes after an upload"):
        run.mirror.upload()


def test_an_upload_skips_unchanged_files(run, written_names):
    run.append_lines("2b " * 20)
    run.mirror.upload()
    written_names.clear()
    run.mirror.upload()
    assert written_names == ["config.yaml", "summary.json"]


@pytest.mark.parametrize("longer_side", ["run", "mirror"])
def test_the_longer_copy_of_an_event_file_is_kept(tmp_path, run, mirror_path, longer_side):
    name = "tensorboard/events.out.tfevents.1.host"
    for side in ("run", "mirror"):
        FileStore(str(tmp_path / side)).write(name, b"ab" if side == longer_side else b"a")
    SyntheticRun(run.path, mirror_path).mirror.upload()
    assert (run.path / name).read_bytes() == (mirror_path / name).read_bytes() == b"ab"


def test_lines_after_the_newest_checkpoint_wait_for_the_final_upload(run, mirror_path):
    run.append_lines("3a")
    run.mirror.upload()
    assert read_log(mirror_path) == encode_lines("1a 2a")
    MirrorUploader(run.mirror, pytest.fail).close()
    run.mirror.upload()
    assert read_log(mirror_path) == encode_lines("1a 2a 3a")


@pytest.mark.parametrize("text", ["", "1a", "1a 2a 3a"])
def test_an_upload_repairs_a_changed_log_in_the_mirror(run, mirror_path, text):
    (mirror_path / "metrics.jsonl").write_bytes(encode_lines(text))
    run.mirror.upload()
    assert read_log(mirror_path) == encode_lines("1a 2a")


def test_the_mirror_keeps_and_restores_lines_that_are_deleted_locally(run, mirror_path):
    (run.path / "metrics.jsonl").write_bytes(b"")
    for step in (3, 4):
        run.save(step)
        run.mirror.upload()
    assert run.messages == [
        "metrics.jsonl is missing lines. The next resume restores them from the mirror."
    ]
    assert read_log(mirror_path) == encode_lines("1a 2a 3a 4a")
    assert SyntheticRun(run.path, mirror_path).messages == [
        f"Restored missing lines of metrics.jsonl from {mirror_path}."
    ]
    assert read_log(run.path) == encode_lines("1a 2a 3a 4a")


@pytest.mark.parametrize(
    ("local_steps", "remote_steps", "expected", "expected_removed"),
    [
        ([3], [3, 4], "1a 2a 3b 4b", "3a"),
        ([3], [3], "1a 2a 3a", "3b"),
        ([3, 4], [3], "1a 2a 3a 4a", "3b"),
    ],
)
def test_the_history_with_the_later_checkpoint_has_precedence_and_the_other_is_kept(
    tmp_path, run, mirror_path, local_steps, remote_steps, expected, expected_removed
):
    other_run = SyntheticRun(tmp_path / "other", mirror_path)
    other_run.save(*remote_steps, history="b")
    other_run.mirror.upload()
    run.save(*local_steps)
    messages = SyntheticRun(run.path, mirror_path).messages
    assert not any(message.startswith("Restored") for message in messages)
    for directory in (run.path, mirror_path):
        assert read_log(directory) == encode_lines(expected)
        assert read_log(directory, ".rewound") == encode_lines(expected_removed)


def test_fetch_restores_the_mirrors_missing_lines_from_an_older_directory(
    tmp_path, run, mirror_path
):
    SyntheticRun(tmp_path / "older", mirror_path)
    run = SyntheticRun(run.path, mirror_path)
    run.save(3)
    run.mirror.upload()
    (mirror_path / "metrics.jsonl").write_bytes(encode_lines("3a"))
    assert read_log(SyntheticRun(tmp_path / "older", mirror_path).path) == encode_lines("1a 2a 3a")


def test_the_uploader_logs_a_failure_retries_and_raises_on_close(run, monkeypatch):
    def raise_io_error(*_):
        raise OSError("injected")

    run.save(3)
    messages = queue.SimpleQueue()
    uploader = MirrorUploader(run.mirror, messages.put)
    monkeypatch.setattr(Path, "replace", raise_io_error)
    for _ in range(2):
        uploader.request_upload([])
        assert "upload failed (injected)" in messages.get(timeout=30)
    with pytest.raises(RunError, match="is out of date: injected"):
        uploader.close()


@pytest.mark.parametrize("edited_line", ["2b", "2c", "2d", "2e"])
def test_a_local_edit_of_the_same_size_does_not_replace_the_mirrors_line(
    run, mirror_path, edited_line
):
    (run.path / "metrics.jsonl").write_bytes(encode_lines(f"1a {edited_line}"))
    run.save(3)
    run.mirror.upload()
    assert read_log(mirror_path) == encode_lines("1a 2a 3a")


def test_fetch_replaces_a_corrupt_checkpoint_at_step_0(tmp_path, mirror_path):
    run = SyntheticRun(tmp_path / "run", mirror_path)
    run.save(0)
    run.mirror.upload()
    corrupt_arrays(run.path, 0)
    assert SyntheticRun(run.path, mirror_path).checkpoint.counters.step == 0
