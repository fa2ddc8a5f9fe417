"""Settings that a saved run keeps when it is loaded or resumed."""

import shutil
from pathlib import Path

import pytest
import yaml as pyyaml

import foray

from paths import FORMAT_1_RUN
from runs import read_summary, train_locally


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORAY_RUNS", raising=False)


def test_an_unquoted_no_in_a_saved_config_stays_a_string():
    run = Path(shutil.copytree(FORMAT_1_RUN, "run"))
    text = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(text.replace("kwargs: {}", "kwargs: {a: no}", 1))
    assert foray.make_config(file=run / "config.yaml").emulator.kwargs == {"a": "no"}


@pytest.mark.slow
def test_omitting_the_retention_settings_does_not_reset_them():
    train_locally("run", record={"keep": 9, "milestone_steps": 256})
    for overrides, expected in [({}, 9), ({"record.keep": 3}, 3)]:
        train_locally("run", **overrides)
        record = foray.make_config(file="run/config.yaml").record
        assert (record.keep, record.milestone_steps) == (expected, 256)


@pytest.mark.slow
def test_a_released_run_keeps_its_former_defaults_when_trained_again():
    shutil.copytree(FORMAT_1_RUN, "run")
    settings = pyyaml.safe_load((FORMAT_1_RUN / "config.yaml").read_text()) | {"out": "run"}
    settings["cluster"]["backend"] = "local"
    for steps in (384, 512):
        assert foray.train(settings | {"steps": steps}, quiet=True)["steps"] == steps
        assert read_summary(Path("run"))["env"]["preprocessing_version"] == 1
        learner = pyyaml.safe_load(Path("run/config.yaml").read_text())["learner"]
        assert (learner["gradient_clipping"], learner["max_normalized_reward"]) == ("joint", None)
