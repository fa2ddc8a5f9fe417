"""Run directories and mirrors that contain checkpoints of older and newer formats."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from synthetic_runs import SyntheticRun, corrupt_arrays, list_steps

import foray
from cluster.storage.checkpoint_format import CorruptCheckpointError, decode_checkpoint
from cluster.storage.checkpoints import get_file_name
from cluster.storage.migrations import FORMAT
from cluster.storage.run_directory import RunDirectory

from paths import FORMAT_1_RUN
from runs import read_files, read_summary

UPGRADE_MESSAGE = rf"has format {FORMAT + 1}, .* up to {FORMAT}\. Upgrade Foray\."


def write_checkpoint(directory, step, saved_format=1, score=0.0, **counters):
    """Write format 1's tensor and counter names, independently of `encode_checkpoint`."""
    name, array = "agent.memory.weight", np.full(4, step, np.float32)
    progress = json.dumps({"step": step, "recent_scores": [score], "streams": [3], **counters})
    sha256 = hashlib.sha256(f"{progress}{name}float32(4,)".encode() + array.tobytes()).hexdigest()
    metadata = {"format": str(saved_format), "progress": progress, "sha256": sha256}
    data = safetensors.numpy.save({name: array}, metadata)
    RunDirectory(directory).store.write(get_file_name(step), data)


def read_formats(directory):
    headers = RunDirectory(directory).checkpoints.read_headers()
    return {step: header.format for step, header in headers.items()}


def test_retention_and_best_span_formats_in_the_directory_and_the_mirror(tmp_path):
    path, mirror_path = tmp_path / "run", tmp_path / "mirror"
    for step, score in enumerate([0, 9, 1, 2, 3]):
        write_checkpoint(path, step, score=score, milestone=step == 2)
    original_files = read_files(path)
    run = SyntheticRun(path, mirror_path)
    assert run.checkpoint.counters.restart_counts == [3]
    assert run.checkpoint.arrays.keys() == {"agent.core.weight"}
    run.mirror.upload()
    assert read_files(mirror_path).items() >= original_files.items()
    run.save(5, 6, score=4.0)
    run.mirror.upload()
    for directory in (path, mirror_path):
        assert read_formats(directory) == {0: 1, 1: 1, 2: 1, 5: FORMAT, 6: FORMAT}
        assert read_files(directory)[get_file_name(1)] == original_files[get_file_name(1)]
    assert run.directory.checkpoints.load("best", pytest.fail).counters.step == 1
    run.save(7, score=10.0)
    run.mirror.upload()
    assert run.directory.checkpoints.load("best", pytest.fail).counters.step == 7
    assert list_steps(path) == list_steps(mirror_path) == [0, 2, 6, 7]


@pytest.fixture
def mixed_run(tmp_path):
    """A run and its mirror, with format 1 at step 1 and the current format at step 2."""
    write_checkpoint(tmp_path / "run", 1)
    run = SyntheticRun(tmp_path / "run", tmp_path / "mirror")
    run.save(2)
    run.mirror.upload()
    return run


def test_fetch_copies_both_formats_byte_for_byte(tmp_path, mixed_run):
    assert SyntheticRun(tmp_path / "new", tmp_path / "mirror").checkpoint.counters.step == 2
    assert read_formats(tmp_path / "new") == {1: 1, 2: FORMAT}
    assert read_files(tmp_path / "new/checkpoints") == read_files(mixed_run.path / "checkpoints")


def test_resume_falls_back_from_a_corrupt_checkpoint_to_format_1(tmp_path, mixed_run):
    corrupt_arrays(mixed_run.path, 2)
    assert SyntheticRun(mixed_run.path).checkpoint.counters.restart_counts == [3]
    assert (mixed_run.path / get_file_name(2, "damaged")).exists()


def test_a_corrupt_format_1_checkpoint_is_not_fetched(tmp_path, mixed_run):
    corrupt_arrays(tmp_path / "mirror", 1)
    run = SyntheticRun(tmp_path / "new", tmp_path / "mirror")
    assert list_steps(run.path) == [2]
    assert "checksum mismatch" in run.messages[-1]


def test_a_format_1_checkpoint_at_the_same_step_is_kept_as_diverged(tmp_path, mixed_run):
    write_checkpoint(tmp_path / "mirror", 2)
    expected = (tmp_path / "mirror" / get_file_name(2)).read_bytes()
    SyntheticRun(mixed_run.path, tmp_path / "mirror").mirror.upload()
    assert read_formats(tmp_path / "mirror") == {1: 1, 2: FORMAT}
    assert [path.read_bytes() for path in tmp_path.glob("mirror/*/*.diverged")] == [expected]


@pytest.mark.parametrize("progress", ["5", "[5]", '"text"', '{"unknown": 1}'])
def test_malformed_format_1_counters_are_corruption(progress):
    data = safetensors.numpy.save({}, {"format": "1", "progress": progress, "sha256": ""})
    with pytest.raises(CorruptCheckpointError):
        decode_checkpoint(data, "file")


def test_the_weights_hash_of_a_format_1_checkpoint_equals_that_of_its_summary():
    """The hash covers tensor names, which the migration changes."""
    checkpoint = RunDirectory(FORMAT_1_RUN).checkpoints.load(None, pytest.fail)
    assert checkpoint.weights_sha256 == read_summary(FORMAT_1_RUN)["weights_sha256"]


@pytest.mark.slow
def test_resuming_a_finished_format_1_run_keeps_its_weights_hash_and_checkpoint(tmp_path):
    expected = read_summary(FORMAT_1_RUN)["weights_sha256"]
    path = shutil.copytree(FORMAT_1_RUN, tmp_path / "run")
    foray.resume(path, backend="local", mirror=tmp_path / "mirror", quiet=True)
    for directory in (path, tmp_path / "mirror"):
        assert read_summary(directory)["weights_sha256"] == expected
        assert read_files(directory / "checkpoints") == read_files(FORMAT_1_RUN / "checkpoints")


@pytest.mark.parametrize("side", ["run", "mirror"])
@pytest.mark.parametrize("case", ["newest", "oldest", "truncated", "summary"])
def test_a_newer_format_stops_a_resume_before_any_write(tmp_path, mixed_run, side, case):
    directory = tmp_path / side
    if case == "summary":
        RunDirectory(directory).write_summary(read_summary(directory) | {"format": FORMAT + 1})
    else:
        write_checkpoint(directory, 0 if case == "oldest" else 3, FORMAT + 1)
    if case == "truncated":
        path = directory / get_file_name(3)
        path.write_bytes(path.read_bytes()[:-1])
    expected = read_files(tmp_path)
    with pytest.raises(foray.InputError, match=f"{directory}/.* {UPGRADE_MESSAGE}"):
        SyntheticRun(mixed_run.path, tmp_path / "mirror")
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize("selector", [None, "best", 3])
def test_load_does_not_fall_back_from_a_newer_format(mixed_run, selector):
    write_checkpoint(mixed_run.path, 3, FORMAT + 1)
    with pytest.raises(foray.InputError, match=UPGRADE_MESSAGE):
        mixed_run.directory.checkpoints.load(selector, pytest.fail)


@pytest.mark.parametrize("step", [1, 3], ids=["pruned", "uploaded"])
def test_a_live_run_does_not_delete_or_replace_a_newer_format_in_its_mirror(
    tmp_path, mixed_run, step
):
    mixed_run.save(3, score=1.0)
    assert list_steps(mixed_run.path) == [2, 3]
    write_checkpoint(tmp_path / "mirror", step, FORMAT + 1)
    expected = read_files(tmp_path / "mirror")
    with pytest.raises(foray.InputError, match=UPGRADE_MESSAGE):
        mixed_run.mirror.upload()
    assert read_files(tmp_path / "mirror") == expected


def test_train_on_a_new_machine_reports_a_newer_format_in_the_mirror(tmp_path):
    write_checkpoint(tmp_path / "mirror", 1, FORMAT + 1)
    expected = read_files(tmp_path)
    config = foray.make_config(out=tmp_path / "run", mirror=tmp_path / "mirror")
    with pytest.raises(foray.InputError, match=UPGRADE_MESSAGE):
        foray.train(config, quiet=True)
    assert read_files(tmp_path) == expected
