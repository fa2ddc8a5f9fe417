"""Read and compare the settings of saved runs."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from cluster.config import RunConfig
from curiosity.core.errors import InputError, require
from foray.config.loader import DEFAULT_PRESET, FORMER_DEFAULTS, get_preset_values
from foray.config.schema import SECTIONS
from foray.config.unused_settings import find_unread_settings
from foray.config.validation import (
    MUTABLE_SETTINGS_PATTERN,
    Settings,
    get_settings,
    validate_settings,
)
from foray.config.yaml_input import parse_yaml


def parse_run_settings(data: bytes, path: Path) -> Settings:
    """Parse a config.yaml without validation, since a removed field still distinguishes runs."""
    saved = parse_yaml(data, path, is_saved=True)
    require(isinstance(saved, dict) and "env" in saved, f"{path} is not a run config with `env`.")
    defaults = _get_default_settings()
    settings = defaults | FORMER_DEFAULTS
    for name, value in saved.items():
        if name in SECTIONS and isinstance(value, dict):
            settings |= {f"{name}.{field}": field_value for field, field_value in value.items()}
        else:
            settings[name] = value
    # Runs that differ only in unused settings are the same method.
    with suppress(InputError):
        config = validate_settings({name: settings[name] for name in defaults})
        preset_values = get_preset_values(config.preset or DEFAULT_PRESET)
        settings |= {name: preset_values[name] for name in find_unread_settings(config)}
    return normalize_settings(settings)


@cache
def _get_default_settings() -> Settings:
    return get_settings(RunConfig())


def normalize_settings(settings: Settings) -> Settings:
    """Convert values to JSON types, so that a tuple equals the list that a file gives for it."""
    return json.loads(json.dumps(settings, default=str))


def find_differing_names(all_settings: Sequence[Settings]) -> list[str]:
    """Return the names whose value is not the same in all of `all_settings`."""
    names = dict.fromkeys(name for settings in all_settings for name in settings)
    return [
        name
        for name in names
        if any(settings.get(name) != all_settings[0].get(name) for settings in all_settings)
    ]


def select_learning_settings(settings: Settings) -> Settings:
    """Drop the seed and the settings that may change on resume.

    `learner.precision` may change on resume, but it affects results, so it is kept.
    """
    return {
        name: value
        for name, value in settings.items()
        if name == "learner.precision"
        or not (name == "seed" or MUTABLE_SETTINGS_PATTERN.fullmatch(name))
    }
