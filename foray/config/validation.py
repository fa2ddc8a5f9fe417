"""Convert between flat settings and a validated `RunConfig`, and compare configs."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from cluster.config import RunConfig
from curiosity.core.errors import InputError, format_unknown_name, require
from foray.config.schema import FIELDS, SECTIONS
from foray.config.yaml_input import MAX_DEPTH, parse_yaml

MAX_INTEGER = 10**15
KWARGS_SETTINGS = {
    "emulator.kwargs": "env",
    "curiosity.kwargs": "curiosity.reward",
    "curiosity.encoder_kwargs": "curiosity.encoder",
    "agent.encoder_kwargs": "agent.encoder",
}
"""Maps each setting that holds keyword arguments to the setting that names their receiver."""
COMPONENT_LIST_SETTINGS = ("tasks.losses", "callbacks")
"""Lists whose entries are `module:Class`, or a mapping with that under "name"."""
# Settings that may change on resume: duration, placement and logging, not the algorithm.
MUTABLE_SETTINGS_PATTERN = re.compile(
    r"preset|steps|actors|out|mirror|target_score|callbacks|record\..*|cluster\..*"
    r"|learner\.(device|precision|threads|compile|cuda_graphs)"
)
Settings = dict[str, Any]
"""Values by dotted name, such as "learner.clip"."""


def flatten_settings(nested: Mapping[str, Any]) -> Settings:
    """Flatten any mix of sections and dotted names. Reject unknown and repeated names."""
    settings: Settings = {}
    for name, value in _iter_entries(nested):
        if name not in FIELDS:  # Not `require`: the message takes a slow fuzzy search.
            raise InputError(format_unknown_key(name))
        require(name not in settings, f"The key {name!r} is given twice.")
        settings[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return settings


def _iter_entries(nested: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        if name not in SECTIONS:
            yield str(name), value
        elif value is not None:  # A section whose lines are all commented out is null.
            require(
                isinstance(value, Mapping),
                f"{name} is a section: it must be a mapping of `name: value` lines.",
            )
            yield from ((f"{name}.{field}", item) for field, item in value.items())


def format_unknown_key(name: str) -> str:
    candidates = [key for key in FIELDS if key.split(".")[-1] == name.split(".")[-1]]
    return format_unknown_name("key", name, candidates or [*FIELDS, *SECTIONS])


def get_settings(config: RunConfig) -> Settings:
    return flatten_settings(dataclasses.asdict(config))


def compare_configs(old: RunConfig, new: RunConfig) -> dict[str, tuple[Any, Any]]:
    """Return the (old, new) values of each setting that differs and may not change on resume."""
    old_settings = get_settings(old)
    return {
        name: (old_settings[name], value)
        for name, value in get_settings(new).items()
        if normalize_for_yaml(value) != normalize_for_yaml(old_settings[name])
        and not MUTABLE_SETTINGS_PATTERN.fullmatch(name)
    }


def normalize_for_yaml(value: Any) -> Any:
    """Convert tuples to lists recursively, as a round trip through YAML does."""
    if isinstance(value, dict):
        return {key: normalize_for_yaml(item) for key, item in value.items()}
    return (
        [normalize_for_yaml(item) for item in value] if isinstance(value, list | tuple) else value
    )


def validate_settings(settings: Settings, explicit_names: Iterable[str] = ()) -> RunConfig:
    nested: dict[str, Any] = {"explicit": frozenset(explicit_names)}
    for name, value in settings.items():
        section, _, field = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[field] = coerce_value(name, value)
    try:
        return _ADAPTER.validate_python([nested])[0]
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None


def coerce_value(name: str, value: Any) -> Any:
    """Parse a string, such as a flag's value, as YAML unless the setting's type is `str`."""
    field = FIELDS[name]
    if isinstance(value, str) and not field.accepts_type(str):
        value = parse_yaml(value, name)
    # pydantic would coerce true to 1.
    items = value if isinstance(value, list | tuple) else [value]
    if not field.accepts_type(bool) and (
        booleans := [item for item in items if isinstance(item, bool)]
    ):
        hint = " Write null to unset it, or quote a string." if field.accepts_type(str) else ""
        raise InputError(f"{name} cannot be {booleans[0]}.{hint}")
    if field.accepts_type(int) and name != "seed" and isinstance(value, int | float):
        require(not MAX_INTEGER < value < math.inf, f"{name} must be at most {MAX_INTEGER:,}.")
    if name in COMPONENT_LIST_SETTINGS:
        _require_plain_data(name, value, 0)
        return [{"name": item} if isinstance(item, str) else item for item in items]
    if name in KWARGS_SETTINGS:
        _require_plain_data(name, value, 0)
    elif isinstance(value, str):
        require(not re.search("[\0\ud800-\udfff]", value), f"{name} has a NUL or non-UTF-8 byte.")
    return [value] if field.accepts_type(tuple) and isinstance(value, int | float | dict) else value


def _require_plain_data(name: str, value: Any, depth: int) -> None:
    """Reject keyword arguments that would not survive a round trip through YAML and JSON."""
    require(depth < MAX_DEPTH - 2, f"{name} is recursive, or nested too deeply.")
    if type(value) in (dict, list, tuple):
        keys = list(value) if isinstance(value, dict) else []
        require(not any(isinstance(key, tuple) for key in keys), f"{name} has a list as a key.")
        for item in [*keys, *value.values()] if isinstance(value, dict) else value:
            _require_plain_data(name, item, depth + 1)
        return
    require(
        type(value) in (str, int, float, bool, type(None)) and value == value,
        f"{name} can contain only strings, numbers, booleans, null, lists and mappings, "
        f"not the {type(value).__name__} {value!r}. Quote it if it is a string.",
    )


# pydantic accepts `config` for a list of dataclasses, but not for a bare dataclass.
_ADAPTER = TypeAdapter(list[RunConfig], config=ConfigDict(extra="forbid", allow_inf_nan=False))


def format_validation_error(error: ValidationError) -> str:
    details = error.errors()[0]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return str(cause)
    name = ".".join(str(part) for part in details["loc"] if isinstance(part, str))
    if details["type"] == "literal_error":
        name = ".".join(name.split(".")[:2])
        choices = FIELDS[name].choices
        unknown = format_unknown_name(name, str(details["input"]), choices)
        return f"{unknown} Choose from {', '.join(choices)}."
    if details["type"] == "unexpected_keyword_argument":
        return f"Unknown key {name!r}."
    if details["type"] == "missing":
        return f"{name} is missing."
    return (
        f"{name}: {details['msg'].replace('Input should', 'it should')}, not {details['input']!r}."
    )
