"""Any input to the config loader gives a valid config or `InputError`.

FORAY_FUZZ_EXAMPLES sets the number of examples of each test.
"""

import json
import os
import time
from contextlib import contextmanager, suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cluster.storage.run_directory import serialize_config
from curiosity.core.errors import InputError
from foray.config.loader import PRESETS, make_config, parse_saved_settings
from foray.config.schema import FIELDS, SECTIONS
from foray.config.validation import compare_configs, validate_settings
from foray.sweep.grid import expand_grid

TIMEOUT_SECONDS = 20
"""Detects a hang, and is not a speed target: an input takes milliseconds."""
TOKENS = [
    *"[]{}:,-?|>#'\"&*!%@`\\\n\t \0\x1b\x85\u2028é",
    *("null", "~", "no", "on", "true", "y", "0", "-1", "1", "64", "0.5", "1e999", "1e-999"),
    *(".nan", ".inf", "0x1F", "0o7", "010", "1_0", "_", "0b", "1:30", "2020-01-01", "2020-13-45"),
    *("&a ", "*a", "<<: ", "=", "---\n", "...\n", "%YAML 1.1\n", "%YAML 3.0\n", "\n  ", ": ", "- "),
    *(f"!!{tag} " for tag in ("bool", "int", "float", "str", "binary", "set", "omap", "pairs")),
    *("!!timestamp ", "!!map ", "!!seq ", "!!python/name:os.getcwd ", '"\\ud800"', "9" * 400),
    *("weights", "share", "a:b", "s3://b", *PRESETS),
    *(choice for field in FIELDS.values() for choice in field.choices),
]
fragments = st.lists(st.sampled_from(TOKENS), min_size=1, max_size=6).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | fragments
values = st.recursive(
    scalars | st.integers(0, 8) | st.floats(0, 1),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(fragments, inner, max_size=3),
    max_leaves=6,
)
names = st.sampled_from([*FIELDS, *SECTIONS, *["emulator.kwargs"] * 10, "grid", "variants"])
lines = st.tuples(names, fragments | values.map(json.dumps)).map(": ".join)
documents = st.lists(lines | fragments, max_size=3).map(lambda rows: "\n".join(rows).encode())
pytestmark = pytest.mark.slow
fuzz_settings = settings(
    max_examples=int(os.environ.get("FORAY_FUZZ_EXAMPLES", 200)),
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@contextmanager
def allow_input_error():
    start_time = time.process_time()
    with suppress(InputError):
        yield
    assert time.process_time() - start_time < TIMEOUT_SECONDS


def assert_round_trips(config):
    try:
        saved = validate_settings(parse_saved_settings(serialize_config(config).encode(), "saved"))
    except InputError as error:
        raise AssertionError(error) from error
    assert not compare_configs(saved, config)
    json.dumps(config.emulator.kwargs)


@fuzz_settings
@given(
    data=documents | st.binary(max_size=30), overrides=st.dictionaries(names, values, max_size=1)
)
def test_config_files(directory, data, overrides):
    (directory / "settings.yaml").write_bytes(data)
    with allow_input_error():
        assert_round_trips(make_config(file=directory / "settings.yaml", **overrides))


@fuzz_settings
@given(preset=st.sampled_from(list(PRESETS)), overrides=st.dictionaries(names, values, max_size=2))
def test_flags_and_python_values(preset, overrides):
    with allow_input_error():
        assert_round_trips(make_config(**{"preset": preset} | overrides))


@fuzz_settings
@given(
    shared_settings=documents,
    grid=st.dictionaries(names, st.lists(values, max_size=2), max_size=2),
    variants=st.dictionaries(fragments, st.dictionaries(names, values, max_size=1), max_size=2),
)
def test_sweep_files(directory, shared_settings, grid, variants):
    data = (
        f"grid: {json.dumps(grid)}\nvariants: {json.dumps(variants)}\n".encode() + shared_settings
    )
    with allow_input_error():
        for config in expand_grid(data, "sweep.yaml", directory).values():
            assert_round_trips(config)
