"""Presets, config files and overrides: YAML parsing, validation and merging."""

import datetime
import json
from pathlib import Path

import numpy as np
import pytest
import yaml as pyyaml

import foray
from cluster.storage.run_directory import serialize_config
from foray.config.loader import PRESETS, parse_flag, parse_saved_settings
from foray.config.validation import compare_configs
from foray.sweep.grid import expand_grid

PLAIN_YAML = "steps: 1000000\nlearner:\n  learning_rate: 0.0001\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORAY_RUNS", raising=False)


def load_config(text, **overrides):
    Path("settings.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return foray.make_config(file="settings.yaml", **overrides)


def make_alias_bomb():
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 10)]
    return "emulator.kwargs:\n  " + "\n  ".join(["a0: &a0 [x]", *lines])


@pytest.mark.parametrize(
    "text",
    [
        "steps: 1e6\nlearner: {learning_rate: 1e-4}",
        "steps: 1_000_000 # a million\n# a comment\nlearner.learning_rate: 1.0E-4\nagent:\n",
        PLAIN_YAML.replace("\n", "\r\n"),
        PLAIN_YAML.encode("utf-8-sig"),
        PLAIN_YAML.encode("utf-16"),
        '---\nsteps: "1e6"\nlearner: {learning_rate: "1e-4"}\n',
    ],
)
def test_number_formats_encodings_and_line_endings_give_the_same_config(text):
    assert load_config(text) == foray.make_config(steps=10**6, learner={"learning_rate": 1e-4})


@pytest.mark.parametrize("text", ["", "# nothing yet\n"])
def test_an_empty_file_gives_the_defaults(text):
    assert load_config(text) == foray.make_config()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", 'line 2.*duplicate key "seed"'),
        ("learner: {clip: 0.1}\nlearner.clip: 0.2", "'learner.clip' is given twice"),
        ("learner: {clipp: 0.1}", "'learner.clipp'.*'learner.clip'"),
        ("learning_rate: 0.1", "nearest is 'learner.learning_rate'"),
        ("curiosity: {ensemble: [{weights: [1], shar: 2}]}", "Unknown key.*shar"),
        ("learner: 3", "learner is a section"),
        ("- 1", "name: value"),
        ("seed: [", "line"),
        ("seed: true", "seed cannot be True"),
        ("steps: 1,000", "steps.*integer"),
        ("env: !!python/object/apply:os.getcwd []", "constructor"),
        (b"seed: \xff\xfe1", "settings.yaml"),
        pytest.param("#" * 1_000_001, "exceeds 1 MB", id="large"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_cause(text, message):
    with pytest.raises(foray.InputError, match=message):
        load_config(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("record.wandb: off", "Write null"),
        ("curiosity.weights: [1, no]", "cannot be False"),
        ("seed: 010", "YAML 1.1 and 1.2"),
        ("emulator.kwargs: {limit: 1:30}", "YAML 1.1 and 1.2"),
        ("emulator.kwargs: {start: 2020-01-01}", "not the date"),
        ("emulator.kwargs: {x: .nan}", "not the float nan"),
        ("steps: !!bool x", "invalid YAML value"),
        ("emulator.kwargs: &a {b: *a}", "recursive"),
        pytest.param(
            make_alias_bomb(), "aliases expand", id="nested aliases", marks=pytest.mark.slow
        ),
        pytest.param(f"seed: 0x{'f' * 5000}", "100 digits", id="long integer"),
        ("learner.threads: 100000000000", "learner.threads"),
        ("tasks.replay_steps: 1e30", "at most"),
        ("curiosity: {width: 8192, blocks: 32}", r"parameters.*curiosity\.width"),
        ('out: "a\\0b"', "NUL"),
    ],
)
def test_an_ambiguous_or_oversized_value_is_rejected(text, message):
    with pytest.raises(foray.InputError, match=message):
        load_config(text)


@pytest.mark.parametrize(
    "value", ["no", "No", "OFF", "yes", "on", "'no'", '"off"', "!!str no", "y", "n", "007", "[no]"]
)
def test_a_kwarg_is_parsed_as_by_pyyaml_and_survives_serialization(value):
    expected = pyyaml.safe_load(f"y: {value}")
    config = load_config(f"emulator.kwargs:\n  y: {value}")
    from_flag = foray.make_config(emulator={"kwargs": f"{{y: {value}}}"})
    copy = load_config(serialize_config(config))
    assert config.emulator.kwargs == from_flag.emulator.kwargs == copy.emulator.kwargs == expected


def test_a_key_such_as_on_stays_a_string(tmp_path):
    assert list(expand_grid(b"variants: {on: , off: }", "file", tmp_path)) == ["on", "off"]


@pytest.mark.parametrize("value", [np.zeros(2), np.float64(1), len, datetime.date.min])
def test_a_kwarg_that_cannot_be_serialized_is_rejected(value):
    with pytest.raises(foray.InputError, match="can contain only"):
        foray.make_config(emulator={"kwargs": {"a": [value]}})


def test_a_tuple_in_kwargs_compares_equal_after_serialization():
    config = foray.make_config(emulator={"kwargs": {"size": (3, 4)}})
    saved = load_config(serialize_config(config))
    assert compare_configs(saved, config) == {}
    other = foray.make_config(emulator={"kwargs": {"size": (3, 5)}})
    assert list(compare_configs(saved, other)) == ["emulator.kwargs"]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_serialized_config_round_trips(preset):
    config = foray.make_config(preset).resolve_batch_settings()
    assert load_config(serialize_config(config)) == config


def test_precedence_is_overrides_then_file_then_preset(tmp_path):
    (tmp_path / "f.yaml").write_text("preset: ppo\nlearner: {clip: 0.3, passes: 5}")
    learner = foray.make_config(file="f.yaml", learner={"passes": 7}).learner
    assert (learner.extrinsic_weight, learner.clip, learner.passes) == (1, 0.3, 7)


def test_kwargs_are_merged_by_key(tmp_path):
    text = "env: A-v0\nemulator.kwargs: {a: 1, b: 1}\n"
    variants = [{"b": 2}, {}]
    variants_by_name = {
        f"v{index}": {"emulator.kwargs": kwargs} for index, kwargs in enumerate(variants)
    }
    variants_by_name["other"] = {"env": "B-v0", "emulator.kwargs": {"c": 3}}
    runs = expand_grid(f"{text}variants: {json.dumps(variants_by_name)}".encode(), "file", tmp_path)
    assert [run.emulator.kwargs for run in runs.values()] == [{"a": 1, "b": 2}, {}, {"c": 3}]
    assert load_config(text, emulator={"kwargs": "{b: 2}"}).emulator.kwargs == {"a": 1, "b": 2}


def test_derived_batch_settings_of_a_saved_config_follow_a_new_envs():
    saved = serialize_config(foray.make_config(envs=8).resolve_batch_settings())
    assert (
        load_config(saved, envs=64).resolve_batch_settings()
        == foray.make_config(envs=64).resolve_batch_settings()
    )
    explicit = foray.make_config(
        envs=8, rollout={"group_size": 2, "groups_per_update": 2, "lag": 8}
    )
    config = load_config(serialize_config(explicit), envs=16)
    assert (config.group_size, config.groups_per_update) == (2, 2)


def test_a_horizon_longer_than_the_rollout_is_rejected():
    curiosity = {"ensemble": [{"weights": [1]}, {"weights": [0, 0, 1, 0]}]}
    foray.make_config(curiosity=curiosity, rollout={"unroll": 3})
    with pytest.raises(foray.InputError, match=r"rollout\.unroll >= 3"):
        foray.make_config(curiosity=curiosity, rollout={"unroll": 2})


def test_an_optional_string_flag_accepts_null_and_quotes():
    values = [parse_flag("record.wandb", text) for text in ("null", "'null'", "007", "a: b")]
    assert values == [None, "null", "007", "a: b"]
    with pytest.raises(foray.InputError, match="ambiguous"):
        parse_flag("record.wandb", "off")


def test_modifying_parsed_settings_does_not_affect_the_next_parse():
    data = b"emulator: {kwargs: {a: 1}}"
    parse_saved_settings(data, "run")["emulator.kwargs"]["a"] = 2
    assert parse_saved_settings(data, "run")["emulator.kwargs"] == {"a": 1}
