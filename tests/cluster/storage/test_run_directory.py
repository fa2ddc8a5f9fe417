"""Recognizing a run directory, reading its state and locking it."""

import json
from pathlib import Path

import pytest
from synthetic_runs import SyntheticRun

from cluster.config import RunConfig
from cluster.storage.file_store import get_local_path
from cluster.storage.run_directory import (
    RunDirectory,
    list_output_directory,
    lock_directory,
    serialize_config,
)
from curiosity.core.errors import InputError


def test_the_state_has_the_settings_of_the_newest_checkpoint(tmp_path):
    SyntheticRun(tmp_path).save(0, 1, 2)
    (tmp_path / "config.yaml").write_text("edited")
    (tmp_path / "summary.json").unlink()
    state = RunDirectory(tmp_path).require_run()
    assert (state.trained_config, state.trained_env) == (b"steps: 2", {"id": "env-2"})
    assert state.config_file == b"edited"
    assert state.has_progress


def test_only_event_files_and_the_wandb_id_are_append_only(tmp_path):
    directory, expected = RunDirectory(tmp_path), {"wandb-id", "tensorboard/events.out.tfevents.1"}
    for name in (*expected, "notes", "wandb-id.old", "tensorboard/notes"):
        directory.store.write(name, b"data")
    assert directory.list_append_only_sizes() == dict.fromkeys(expected, 4)


@pytest.mark.parametrize("summary", [[], {"format": 1}, {"weights_sha256": None, "steps": 1}])
def test_an_unrelated_summary_json_does_not_make_a_run(tmp_path, summary):
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(InputError, match="not a run directory"):
        RunDirectory(tmp_path).require_run()
    with pytest.raises(InputError, match="other than a Foray run"):
        RunDirectory(tmp_path).require_run_or_empty()


def test_an_output_directory_may_be_missing_but_not_a_file(tmp_path):
    assert list_output_directory(tmp_path / "run") == set()
    (tmp_path / "run").touch()
    with pytest.raises(InputError, match="is a file"):
        list_output_directory(tmp_path / "run")


def test_lock_directory_creates_parents_and_is_exclusive(tmp_path):
    path = tmp_path / "parent/run"
    with lock_directory(path), pytest.raises(InputError, match="in use"), lock_directory(path):
        pass
    with lock_directory(path):
        assert list_output_directory(path) == set()


@pytest.mark.parametrize("text", ["no", "1:30", "1e3"])
def test_serialize_config_quotes_strings_that_yaml_parses_as_other_types(text):
    assert f"env: '{text}'\n" in serialize_config(RunConfig(env=text))


@pytest.mark.parametrize(
    ("url", "expected"), [("a/b", Path("a/b")), ("file:///a", Path("/a")), ("s3://a", None)]
)
def test_get_local_path(url, expected):
    assert get_local_path(url) == expected
