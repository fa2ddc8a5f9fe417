"""Choosing the run and the checkpoint to resume."""

import shutil

import pytest
from synthetic_runs import SyntheticRun, corrupt_arrays

from curiosity.core.errors import InputError


def test_an_interrupted_fetch_into_a_run_without_progress_can_be_resumed(tmp_path):
    """The fetch adopts the mirror's run before summary.json is rewritten with that run's id."""
    SyntheticRun(tmp_path / "local")
    other_run = SyntheticRun(tmp_path / "other", tmp_path / "mirror")
    other_run.save(0)
    other_run.mirror.upload()
    shutil.copytree(tmp_path / "mirror/checkpoints", tmp_path / "local/checkpoints")
    assert SyntheticRun(tmp_path / "local", tmp_path / "mirror").run_id == other_run.run_id


def test_a_directory_and_a_mirror_of_different_runs_are_rejected(tmp_path):
    SyntheticRun(tmp_path / "local").save(0)
    SyntheticRun(tmp_path / "other", tmp_path / "mirror")
    with pytest.raises(InputError, match="contain different runs"):
        SyntheticRun(tmp_path / "local", tmp_path / "mirror")


def test_the_checkpoints_of_another_run_do_not_replace_a_runs_results(tmp_path):
    SyntheticRun(tmp_path / "local").save(1)
    SyntheticRun(tmp_path / "other").save(1)
    shutil.copytree(
        tmp_path / "other/checkpoints", tmp_path / "local/checkpoints", dirs_exist_ok=True
    )
    with pytest.raises(InputError, match="files of multiple runs"):
        SyntheticRun(tmp_path / "local")


@pytest.mark.parametrize(("has_mirror", "flags"), [(False, "--out"), (True, "--out and --mirror")])
def test_a_run_whose_checkpoints_are_all_corrupt_is_not_restarted(tmp_path, has_mirror, flags):
    SyntheticRun(tmp_path / "local").save(1)
    corrupt_arrays(tmp_path / "local", 1)
    with pytest.raises(InputError, match=rf"Every checkpoint .* is corrupt\. .* {flags}\.$"):
        SyntheticRun(tmp_path / "local", tmp_path / "mirror" if has_mirror else None)
