"""Validate a trial's runs, and a whole search space before any trial starts."""

import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from cluster.ray.driver import TrainingRun
from cluster.training.callbacks import Callback
from cluster.training.run_spec import RunSpec
from curiosity.core.errors import InputError
from foray.api import prepare_run
from foray.config.loader import require_settings_used
from foray.config.validation import Settings
from foray.sweep.grid import build_run_config
from foray.sweep.search.space import VARIANT_AXIS, Point, Range, SearchSpace, get_setting_name

_MAX_COMBINATIONS = 200
# These checks create the environment, so they are slower than those of the config alone.
_MAX_RUN_CHECKS = 12


def prepare_trial_run(settings: Settings, name: str, output_directory: Path) -> TrainingRun:
    """Apply the checks of `foray train`, so that it accepts the config of any completed trial."""
    config = build_run_config(settings, name, output_directory)
    run = prepare_run(config)
    require_settings_used(config, config.explicit_names, run.run_spec.env_spec)
    run.check(Callback())
    return run


def check_search_space(space: SearchSpace, output_directory: Path) -> list[RunSpec]:
    """Require, for each bound, choice and fixed setting, a valid combination that reads it.

    Returns:
        The specs of those combinations, from which the cluster is sized.
    """
    checker = _SpaceChecker(space, output_directory)
    for name, axis in space.axes.items():
        for value in _list_probe_values(axis):
            checker.require_valid_run({name: value}, get_setting_name(name))
    for name in space.shared_settings:
        checker.require_valid_run({}, name)
    for variant, settings in space.variants.items():
        for name in settings:
            checker.require_valid_run({VARIANT_AXIS: variant}, name)
    return list(checker.run_specs.values())


def _list_probe_values(axis: Range | list[Any]) -> list[Any]:
    return [axis.min, axis.max] if isinstance(axis, Range) else axis


class _SpaceChecker:
    def __init__(self, space: SearchSpace, output_directory: Path) -> None:
        self._space, self._output_directory = space, output_directory
        self._valid_points: list[Point] = []
        self.run_specs: dict[str, RunSpec] = {}

    def require_valid_run(self, values: Point, setting_name: str) -> None:
        """Raise `InputError` unless a valid combination with `values` reads `setting_name`."""
        errors: list[str] = []
        for point, settings in islice(
            self._generate_candidates(values, setting_name, errors), _MAX_RUN_CHECKS
        ):
            if repr(point) in self.run_specs:
                return
            try:
                run = prepare_trial_run(settings, "trial-check", self._output_directory)
            except InputError as error:
                errors.insert(0, str(error))
            else:
                self.run_specs[repr(point)] = run.run_spec
                self._valid_points.append(point)
                return
        # The cause may be another setting, which the error then names instead.
        condition = "".join(
            f" with {name}={value}" for name, value in values.items() if name in errors[0]
        )
        raise InputError(f"No valid trial{condition}: {errors[0]}")

    def _generate_candidates(
        self, values: Point, setting_name: str, errors: list[str]
    ) -> Iterator[tuple[Point, Settings]]:
        """Yield each combination whose config is valid. Append the others' errors to `errors`."""
        generator = random.Random(0)
        choices = {name: _list_probe_values(axis) for name, axis in self._space.axes.items()}
        bases = self._valid_points + [
            {name: generator.choice(items) for name, items in choices.items()}
            for _ in range(_MAX_COMBINATIONS)
        ]
        for point in {repr(base | values): base | values for base in bases}.values():
            try:
                settings, unread = self._space.make_settings(point)
            except InputError as error:
                errors.append(str(error))
                continue
            if setting_name in unread:
                errors.append(unread[setting_name])
            else:
                yield point, settings
