"""The Optuna study of a search, stored in SQLite. This is the only module that imports Optuna."""

import sqlite3
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import optuna
import sqlalchemy
from optuna.trial import FrozenTrial, Trial, TrialState

from curiosity.core.errors import InputError, require
from foray.sweep.search.objective import REPORTS_PER_RUN
from foray.sweep.search.space import Point, Range, SearchSpace

STORAGE_FILE_NAME = "search.db"
_STUDY_NAME = "foray"

type TrialStatus = Literal["unfinished", "complete", "pruned", "failed"]


@dataclass(frozen=True)
class TrialRecord:
    number: int
    status: TrialStatus
    point: Point
    value: float | None
    """The mean of the objective over the seeds. None unless the trial is complete."""
    error: str


def _open_storage(path: Path) -> optuna.storages.RDBStorage:
    # With `creator`, the path needs no escaping for a URL.
    engine_kwargs = {"creator": lambda: sqlite3.connect(path), "poolclass": sqlalchemy.NullPool}
    return optuna.storages.RDBStorage("sqlite://", engine_kwargs)


class SearchStudy:
    """Thread-safe. Each change is a committed transaction, so a killed process loses none."""

    def __init__(self, space: SearchSpace, directory: Path, *, read_only: bool) -> None:
        """Open or create the study, and reject a `space` that differs from the saved one."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space, self._lock = space, threading.RLock()
        self._active_trials: dict[int, Trial] = {}
        options, path = space.options, directory / STORAGE_FILE_NAME
        try:
            self._storage: optuna.storages.BaseStorage = (
                _open_storage(path)
                if path.exists() or not read_only
                else optuna.storages.InMemoryStorage()
            )
            self._study = optuna.create_study(
                storage=self._storage,
                study_name=_STUDY_NAME,
                # Values are negated for minimization, so the direction can still be corrected.
                direction="maximize",
                pruner=optuna.pruners.MedianPruner(n_startup_trials=options.startup_trials),
                load_if_exists=True,
            )
        except (sqlalchemy.exc.DBAPIError, optuna.exceptions.StorageInternalError) as error:
            raise InputError(f"Cannot open {path}: {getattr(error, 'orig', error)}.") from error
        self._sign = 1 if options.direction == "maximize" else -1
        self._require_same_definition(directory)
        if not read_only:
            self._study.set_user_attr("definition", space.get_definition())

    def _require_same_definition(self, directory: Path) -> None:
        if not (trials := self._study.get_trials(deepcopy=False)):
            return
        saved, current = self._study.user_attrs["definition"], self._space.get_definition()
        names = saved.keys() | current.keys()
        if not any(trial.intermediate_values or trial.value is not None for trial in trials):
            names -= {"search.objective", "search.direction"}
        changes = [
            f"{name} was {saved.get(name, 'unset')} and is now {current.get(name, 'unset')}"
            for name in sorted(names)
            if saved.get(name, ...) != current.get(name, ...)
        ]
        require(
            not changes,
            f"{directory} holds a different search: {'; '.join(changes)}. "
            "Restore the sweep file, or set --out to a new directory.",
        )

    def list_trials(self) -> list[TrialRecord]:
        with self._lock:
            return [self._make_record(trial) for trial in self._study.get_trials(deepcopy=False)]

    def _make_record(self, trial: FrozenTrial) -> TrialRecord:
        error, point = trial.user_attrs.get("error", ""), self._decode_point(trial.params)
        if trial.state == TrialState.COMPLETE and trial.value is not None:
            return TrialRecord(trial.number, "complete", point, self._sign * trial.value, "")
        if trial.state == TrialState.RUNNING:
            return TrialRecord(trial.number, "unfinished", point, None, "")
        return TrialRecord(trial.number, "failed" if error else "pruned", point, None, error)

    def _decode_point(self, params: dict[str, Any]) -> Point:
        """Replace each categorical index, since Optuna stores only scalars, by its choice."""
        return {
            name: params[name] if isinstance(axis, Range) else axis[params[name]]
            for name, axis in self._space.axes.items()
            if name in params
        }

    def start_trial(self, number: int) -> Point:
        """Return the values of the unfinished trial `number`, or sample the next trial's."""
        with self._lock:
            options = self._space.options
            # Seeded by trial, so that a resumed search neither repeats nor changes its samples.
            seed = int(np.random.SeedSequence([options.seed, number]).generate_state(1)[0])
            self._study.sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=options.startup_trials
            )
            study_id = self._storage.get_study_id_from_name(_STUDY_NAME)
            if number < self._storage.get_n_trials(study_id):
                trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
                trial = Trial(self._study, trial_id)
            else:
                trial = self._study.ask()
            # Optuna returns the stored value of a parameter that the trial already has.
            for name, axis in self._space.axes.items():
                if not isinstance(axis, Range):
                    trial.suggest_categorical(name, range(len(axis)))
                elif axis.integer:
                    trial.suggest_int(name, int(axis.min), int(axis.max), log=axis.log)
                else:
                    trial.suggest_float(name, axis.min, axis.max, log=axis.log)
            self._active_trials[number] = trial
            return self._decode_point(trial.params)

    def report_value(self, number: int, report_index: int, value: float) -> bool:
        """Record an intermediate value, and return whether the trial should be pruned.

        `report_index` is `REPORTS_PER_RUN` at the end of the first seed's run.
        """
        with self._lock:
            trial, prune_after = self._active_trials[number], self._space.options.prune_after
            frozen_trial = self._study.get_trials(deepcopy=False)[number]
            # A resumed trial repeats its reports, of which only the last may have pruned it.
            last_index = frozen_trial.last_step or 0
            if report_index > last_index:
                trial.report(self._sign * value, report_index)
            return (
                report_index >= last_index
                and prune_after < 1
                and report_index / REPORTS_PER_RUN >= prune_after
                and trial.should_prune()
            )

    def complete_trial(self, number: int, value: float) -> None:
        with self._lock:
            self._study.tell(self._active_trials.pop(number), self._sign * value)

    def discard_trial(self, number: int, error: str = "") -> None:
        """End a trial as pruned, or as failed if it has an `error`.

        Optuna sees both as pruned. Its sampler ignores failed trials, and would keep sampling
        their region.
        """
        with self._lock:
            trial = self._active_trials.pop(number)
            trial.set_user_attr("error", error)
            self._study.tell(trial, state=TrialState.PRUNED)
