"""Parse a sweep file with a `search` section, and map a trial's values to its settings."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from curiosity.core.errors import InputError, format_unknown_name, require
from foray.config.loader import build_config, list_unused_settings, merge_settings, parse_mapping
from foray.config.schema import FIELDS
from foray.config.unused_settings import find_unread_settings
from foray.config.validation import KWARGS_SETTINGS, MUTABLE_SETTINGS_PATTERN, Settings
from foray.sweep.grid import MAX_RUNS, get_section, require_value_list, split_sections

VARIANT_AXIS = "variant"
_MAX_BOUND = 1e15
# Objective values are comparable only if these are equal in all trials.
_FIXED_SETTINGS = ("env", "steps", "mirror", "cluster.backend", "record.log_steps")

type Point = dict[str, Any]
"""One value for each axis, by axis name."""


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """The `search` section."""

    trials: Annotated[int, Field(ge=1)]
    objective: Annotated[str, Field(min_length=1)] = "score"
    direction: Literal["maximize", "minimize"] = "maximize"
    seed: Annotated[int, Field(ge=0)] = 0
    startup_trials: Annotated[int, Field(ge=1)] = 5
    prune_after: Annotated[float, Field(ge=0, le=1)] = 0.3


@dataclass(frozen=True, kw_only=True)
class Range:
    """An interval that includes both bounds."""

    min: Annotated[float, Field(ge=-_MAX_BOUND)]
    max: Annotated[float, Field(le=_MAX_BOUND)]
    log: bool = False
    integer: bool = False


@dataclass(frozen=True)
class SearchSpace:
    options: SearchOptions
    shared_settings: Settings
    variants: dict[str, Settings]
    axes: dict[str, Range | list[Any]]
    """By setting name, `KWARGS_SETTING.KEY` or `VARIANT_AXIS`. A list is categorical."""
    seeds: list[int]

    def merge_point(self, point: Point) -> Settings:
        """Return the settings of the trial with the values `point`, without its seed."""
        variant_settings = self.variants[point[VARIANT_AXIS]] if self.variants else {}
        settings = merge_settings(self.shared_settings, variant_settings)
        for name, value in point.items():
            if name in FIELDS:
                settings[name] = value
            elif name != VARIANT_AXIS:
                setting_name = get_setting_name(name)
                key = name.removeprefix(f"{setting_name}.")
                settings = merge_settings(settings, {setting_name: {key: value}})
        return settings

    def make_settings(self, point: Point) -> tuple[Settings, dict[str, str]]:
        """Return the settings that a trial reads, and a message for each other one, by name."""
        settings = self.merge_point(point) | {"seed": self.seeds[0]}
        config = build_config(settings, settings)
        unread = list_unused_settings(config, find_unread_settings(config).keys() & settings.keys())
        return {name: value for name, value in settings.items() if name not in unread}, unread

    def get_definition(self) -> dict[str, Any]:
        """Return, as JSON values by name, everything that may not change on resume."""
        definition = {
            name: value
            for name, value in self.shared_settings.items()
            if name in ("preset", "steps") or not MUTABLE_SETTINGS_PATTERN.fullmatch(name)
        }
        for name, axis in self.axes.items():
            definition[f"grid.{name}"] = asdict(axis) if isinstance(axis, Range) else axis
        definition |= {f"variants.{name}": settings for name, settings in self.variants.items()}
        for name in ("objective", "direction", "seed"):
            definition[f"search.{name}"] = getattr(self.options, name)
        return json.loads(json.dumps(definition | {"seed": self.seeds}))


def get_setting_name(axis_name: str) -> str:
    """Return the setting that an axis varies, in whole or by one key."""
    return next((name for name in KWARGS_SETTINGS if axis_name.startswith(f"{name}.")), axis_name)


def parse_search_space(data: bytes, source: object) -> SearchSpace:
    content = parse_mapping(data, source)
    section = get_section(content, "search")
    options = _validate_mapping(SearchOptions, section, "search")
    require(
        options.objective == "score" or "direction" in section,
        f"search.objective={options.objective} needs search.direction: maximize or minimize.",
    )
    shared_settings, grid, variants = split_sections(content, source)
    seeds = grid.pop("seed", [shared_settings.pop("seed", 0)])
    require(isinstance(seeds, list) and seeds, "grid: seed must be a list, such as [0, 1, 2].")
    seeds = [build_config({"seed": seed}, ()).seed for seed in seeds]
    require(len(set(seeds)) == len(seeds), f"grid: seed has a duplicate value: {seeds}.")
    run_count = options.trials * len(seeds)
    require(
        run_count <= MAX_RUNS, f"{source} defines {run_count:,} runs; the limit is {MAX_RUNS:,}."
    )
    for name in (*_FIXED_SETTINGS, "seed"):
        require(
            not any(name in settings for settings in (grid, *variants.values())),
            f"{name} must be the same in every trial of a search. Set it outside "
            f"{'' if name == 'seed' else '`grid` and '}`variants`.",
        )
    axes: dict[str, Range | list[Any]] = {VARIANT_AXIS: list(variants)} if variants else {}
    for name, entry in grid.items():
        is_by_key = name in KWARGS_SETTINGS and isinstance(entry, Mapping) and entry
        entries = {f"{name}.{key}": entry[key] for key in entry} if is_by_key else {name: entry}
        axes |= {axis_name: _parse_axis(axis_name, item) for axis_name, item in entries.items()}
    require(
        any(isinstance(axis, Range) or len(axis) > 1 for axis in axes.values()),
        "A search needs a range or a list of choices in `grid`, besides `seed`.",
    )
    # Sorted, so that the order of the file's lines does not change the samples.
    return SearchSpace(options, shared_settings, variants, dict(sorted(axes.items())), seeds)


def _parse_axis(name: str, entry: Any) -> Range | list[Any]:
    if not isinstance(entry, Mapping):
        require(isinstance(entry, list), f"grid: {name} must be a list, or {{min: A, max: B}}.")
        require_value_list(name, entry)
        has_duplicate = any(value in entry[:index] for index, value in enumerate(entry))
        require(not has_duplicate, f"grid: {name} has a duplicate value.")
        return entry
    axis = _validate_mapping(Range, entry, f"grid: {name}")
    if field := FIELDS.get(name):
        require(
            field.accepts_type(float) or field.accepts_type(int),
            f"grid: {name} is not a number, so it takes a list of choices and not a range.",
        )
        require(
            not MUTABLE_SETTINGS_PATTERN.fullmatch(name),
            f"grid: {name} does not change what is learned, so it cannot have a range.",
        )
        if not field.accepts_type(float):
            require(entry.get("integer", True), f"grid: {name} is an integer. Remove `integer`.")
            axis = replace(axis, integer=True)
    bounds = f"min={axis.min:g} and max={axis.max:g}"
    require(axis.min < axis.max, f"grid: {name} needs min < max, got {bounds}.")
    require(axis.min > 0 or not axis.log, f"grid: {name} needs min > 0 for `log`, got {bounds}.")
    if not axis.integer:
        return axis
    require(
        axis.min.is_integer() and axis.max.is_integer(),
        f"grid: {name} is an integer range, got {bounds}.",
    )
    return replace(axis, min=int(axis.min), max=int(axis.max))


def _validate_mapping[T](data_class: type[T], mapping: Mapping[str, Any], context: str) -> T:
    names = list(data_class.__annotations__)
    for name, value in mapping.items():
        if name not in names:
            unknown = format_unknown_name("key", str(name), names)
            raise InputError(f"{context}: {unknown} The keys are {', '.join(names)}.")
        # pydantic would coerce true to 1.
        require(
            not isinstance(value, bool) or data_class.__annotations__[name] is bool,
            f"{context}: {name} cannot be {value}.",
        )
    list_type: Any = list[data_class]  # type: ignore[valid-type]
    adapter = TypeAdapter(list_type, config=ConfigDict(allow_inf_nan=False))
    try:
        return adapter.validate_python([mapping])[0]
    except ValidationError as error:
        details = error.errors()[0]
        problem = f"is invalid: {details['msg']}, got {details['input']!r}"
        problem = "is missing" if details["type"] == "missing" else problem
        raise InputError(f"{context}: {details['loc'][1]} {problem}.") from None
