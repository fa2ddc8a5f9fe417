"""Expand a sweep file into the name and config of each run."""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cluster.config import RunConfig
from cluster.training.run_spec import RunSpec
from curiosity.core.errors import InputError, require
from foray.config.loader import (
    build_config,
    get_preset_values,
    list_unused_settings,
    merge_settings,
    parse_mapping,
)
from foray.config.schema import FIELDS
from foray.config.validation import Settings, flatten_settings, get_settings

MAX_RUNS = 10_000
_MAX_NAME_BYTES = 120
_SECTION_NAMES = ("grid", "variants", "search")


def expand_grid(data: bytes, source: object, output_directory: Path) -> dict[str, RunConfig]:
    """Return the config of every variant at every grid point, by run name.

    Runs are sorted by seed, so that every combination gets one seed before any gets a second.
    """
    shared_settings, axes, variants = split_sections(parse_mapping(data, source), source)
    for name, values in axes.items():
        require_value_list(name, values)
    run_count = math.prod(map(len, axes.values())) * max(1, len(variants))
    require(
        run_count <= MAX_RUNS, f"{source} defines {run_count:,} runs; the limit is {MAX_RUNS:,}."
    )
    runs = []
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        for variant, variant_settings in variants.items() or [("", {})]:
            settings = merge_settings(shared_settings, variant_settings) | point
            runs.append(_make_named_config(variant, point, settings, output_directory))
    _require_distinct_names(name for name, _ in runs)
    return dict(sorted(runs, key=lambda run: run[1].seed))


def split_sections(
    content: Mapping[str, Any], source: object
) -> tuple[Settings, Settings, dict[str, Settings]]:
    """Return a sweep file's shared settings, its `grid`, and each variant's settings by name."""
    axes = flatten_settings(get_section(content, "grid"))
    variant_section = get_section(content, "variants")
    variants = {
        str(name): flatten_settings(get_section(variant_section, name)) for name in variant_section
    }
    shared_settings = flatten_settings(
        {name: value for name, value in content.items() if name not in _SECTION_NAMES}
    )
    require(axes or variants, f"{source} must define `grid` or `variants`.")
    for settings in (shared_settings, *variants.values()):
        # In a search, `grid` may vary some keys of a kwargs setting while others are fixed.
        conflicts = [
            name
            for name in settings.keys() & axes.keys()
            if not (isinstance(axes[name], dict) and isinstance(settings[name], dict))
            or axes[name].keys() & settings[name].keys()
        ]
        require(
            not conflicts, f"{min(conflicts, default='')} is set both in `grid` and outside it."
        )
    require(
        not any("out" in settings for settings in (shared_settings, axes, *variants.values())),
        "A sweep file cannot set `out`: each run's directory is generated under --out.",
    )
    return shared_settings, axes, variants


def require_distinct_methods(run_specs: Mapping[str, RunSpec]) -> None:
    """Reject a setting that no run uses, and runs that differ only in settings that they ignore.

    A shared setting may apply to only some of the runs, such as those of one preset.
    """
    unused_by_run = {
        run_name: list_unused_settings(spec.config, spec.config.explicit_names, spec.env_spec)
        for run_name, spec in run_specs.items()
    }
    used_names = {
        name
        for run_name, spec in run_specs.items()
        for name in spec.config.explicit_names - {*unused_by_run[run_name]}
    }
    first_runs: dict[str, tuple[str, Settings]] = {}
    for run_name, spec in run_specs.items():
        settings, unused = get_settings(spec.config), unused_by_run[run_name]
        # Runs are compared with their unused settings reset to the preset's values.
        preset_values = get_preset_values(str(spec.config.preset))
        effective = settings | {name: preset_values[name] for name in unused}
        key = repr({name: effective[name] for name in effective if name not in ("out", "mirror")})
        first_run_name, first_settings = first_runs.setdefault(key, (run_name, settings))
        messages = unused_by_run[first_run_name] | unused
        varied_names = {name for name in messages if settings[name] != first_settings[name]}
        if rejected_names := varied_names | (unused.keys() - used_names):
            with add_error_context(run_name):
                raise InputError(messages[min(rejected_names)])


@contextmanager
def add_error_context(run_name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Run {run_name}: {error}") from error


def get_section(content: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = content.get(name)
    require(isinstance(section, Mapping | None), f"{name} must be a mapping of `name: value`.")
    return section or {}


def require_value_list(name: str, values: object) -> None:
    """Validate the entry `name` of `grid`."""
    require(
        not isinstance(values, Mapping),
        f"grid: {name} must be a list of values. A range needs `search: {{trials: COUNT}}`.",
    )
    if not isinstance(values, list) or not values:
        raise InputError(f"grid: {name} must be a list of values.")
    require(
        not (name in FIELDS and FIELDS[name].accepts_type(tuple))
        or all(isinstance(value, list) for value in values),
        f"grid: {name} must be a list of lists, such as [[1], [1, 0.2]].",
    )


def build_run_config(settings: Settings, name: str, output_directory: Path) -> RunConfig:
    """Build the config of the run `name`, with its own run directory and mirror."""
    paths = {"out": str(output_directory / name)}
    if mirror := settings.get("mirror"):
        paths["mirror"] = f"{mirror.rstrip('/')}/{name}"
    return build_config(settings | paths, settings)


def _make_named_config(
    variant: str, point: Settings, settings: Settings, output_directory: Path
) -> tuple[str, RunConfig]:
    with add_error_context(_make_run_name(variant, point)):
        validated = get_settings(build_config(settings, settings))
    # From the validated values, so that 1e-4 and 0.0001 give the same directory name.
    name = _make_run_name(variant, {key: validated[key] for key in point})
    return name, build_run_config(settings, name, output_directory)


def _make_run_name(variant: str, point: Settings) -> str:
    """Name a run from its own values only, so that a grid can be reordered and extended."""
    keys = sorted(point, key=lambda key: (key == "seed", key))
    parts = [variant, *(f"{key.rpartition('.')[2]}={_format_value(point[key])}" for key in keys)]
    name = ",".join(filter(None, parts)).encode(errors="backslashreplace").decode()
    sanitized = re.sub(r"^[.-]|[^\w.,=+-]", "_", name)
    sanitized = sanitized.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    if sanitized == name:
        return name
    return f"{sanitized}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(_format_value, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _require_distinct_names(run_names: Iterable[str]) -> None:
    # Some file systems are case-insensitive.
    name, count = Counter(map(str.casefold, run_names)).most_common(1)[0]
    require(count == 1, f"The sweep defines run {name} {count} times. Remove the duplicate value.")
