"""Weights & Biases, offline."""

import json
import tomllib
from unittest.mock import Mock

import pytest
import wandb
from packaging.requirements import Requirement
from wandb.proto.wandb_internal_pb2 import Record

import foray

from paths import REPOSITORY
from runs import read_jsonl, train_locally


def read_records(path):
    """A .wandb file is a 7-byte header, then records that each have a 7-byte header."""
    data, start = path.read_bytes(), 7
    assert len(data) < 2**15, "Records past the first block are split."
    while start < len(data):
        end = start + 7 + int.from_bytes(data[start + 4 : start + 6], "little")
        yield Record.FromString(data[start + 7 : end])
        start = end


def read_history(path):
    for record in read_records(path):
        if items := record.history.item:
            yield {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


@pytest.fixture(autouse=True)
def use_offline_mode(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path_factory.mktemp(name)))


def find_wandb_file(output_directory):
    (path,) = output_directory.glob(
        f"wandb/offline-run-*/run-{(output_directory / 'wandb-id').read_text()}.wandb"
    )
    return path


def read_exit_codes(output_directory):
    return [
        record.exit.exit_code
        for record in read_records(find_wandb_file(output_directory))
        if record.HasField("exit")
    ]


@pytest.mark.slow
def test_the_metrics_reach_wandb(tmp_path):
    train_locally(tmp_path, steps=1024, record={"wandb": "project"})
    logged = [(line["step"], line["entropy"]) for line in read_history(find_wandb_file(tmp_path))]
    assert logged == [(line["step"], line["entropy"]) for line in read_jsonl(tmp_path)]
    assert read_exit_codes(tmp_path) == [0]


@pytest.mark.slow
def test_a_failed_run_has_exit_code_1_in_wandb(tmp_path):
    with pytest.raises(foray.RunError):
        train_locally(tmp_path, record={"wandb": "project"}, learner={"learning_rate": 1e30})
    assert read_exit_codes(tmp_path) == [1]


@pytest.mark.slow
def test_an_outage_does_not_fail_the_run_but_invalid_credentials_are_rejected(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("wandb.init", Mock(side_effect=wandb.errors.AuthenticationError("no key")))
    with pytest.raises(foray.InputError, match="no key"):
        train_locally(tmp_path, record={"wandb": "project"})
    monkeypatch.setattr("wandb.init", Mock(side_effect=wandb.errors.CommError("timed out")))
    assert train_locally(tmp_path, record={"wandb": "project"})["status"] == "finished"


def test_the_required_version_has_the_reinit_mode_that_is_used():
    """`reinit="create_new"` was added in 0.19.10."""
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert "0.19.9" not in Requirement(project["optional-dependencies"]["wandb"][0]).specifier
