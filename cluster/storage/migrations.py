"""Upgrade a checkpoint of an earlier format, in memory, when it is read. No file is rewritten."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

type Arrays = Mapping[str, np.ndarray]
type Counters = dict[str, Any]


@dataclass(frozen=True)
class Migration:
    """Converts the content of one format to the next."""

    migrate_arrays: Callable[[Arrays], Arrays]
    migrate_counters: Callable[[Counters], Counters]


FORMAT_1_NETWORK_PREFIXES = ("agent.", "curiosity.", "tasks.")
"""Of the tensors that a format-1 run's `weights_sha256` covers."""
# Each pattern matches from the start of a name, since a user's reward chooses its own suffixes.
_FORMAT_2_RENAMES = [
    (r"agent\.memory\.", "agent.core."),
    (r"agent\.normaliser\.image_span", "agent.observation_normalizer.image_range"),
    (r"agent\.normaliser\.", "agent.observation_normalizer."),
    (r"curiosity\.", "intrinsic_reward."),
    (r"tasks\.surprise\.running", "auxiliary_losses.prediction.surprise_ema"),
    (r"tasks\.surprise\.", "auxiliary_losses.prediction."),
    (r"tasks\.", "auxiliary_losses."),
    (r"(extrinsic|intrinsic)_scaler\.sums", r"\1_normalizer.discounted_sums"),
    (r"(extrinsic|intrinsic)_scaler\.moments", r"\1_normalizer.sum_moments"),
    (r"(extrinsic|intrinsic)_scaler\.", r"\1_normalizer."),
]


def _rename_for_format_2(name: str) -> str:
    if name.startswith("optimiser/"):
        return "optimizer/" + _rename_for_format_2(name.removeprefix("optimiser/"))
    for pattern, replacement in _FORMAT_2_RENAMES:
        if match := re.match(pattern, name):
            return match.expand(replacement) + name[match.end() :]
    return name


def _migrate_arrays_to_format_2(arrays: Arrays) -> Arrays:
    migrated = {_rename_for_format_2(name): array for name, array in arrays.items()}
    if (name := "auxiliary_losses.prediction.surprise_ema") in migrated:
        # From a decaying sum and its weight, to running moments. The variance is never read.
        total, weight = migrated[name].tolist()
        migrated[name] = np.array([weight, total / (weight or 1), 0.0])
    return migrated


def _migrate_counters_to_format_2(counters: Counters) -> Counters:
    return {"restart_counts" if key == "streams" else key: value for key, value in counters.items()}


MIGRATIONS = [Migration(_migrate_arrays_to_format_2, _migrate_counters_to_format_2)]
"""`MIGRATIONS[n - 1]` converts format n to format n + 1."""
FORMAT = len(MIGRATIONS) + 1
"""Of the checkpoints and run directories that this release writes."""


def migrate_arrays(arrays: Arrays, saved_format: int) -> Arrays:
    for migration in MIGRATIONS[saved_format - 1 :]:
        arrays = migration.migrate_arrays(arrays)
    return arrays


def migrate_counters(counters: Counters, saved_format: int) -> Counters:
    for migration in MIGRATIONS[saved_format - 1 :]:
        counters = migration.migrate_counters(counters)
    return counters
