"""Read an episode's metrics from its last `info`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from curiosity.core.errors import InputError

SUCCESS_KEYS = ("success", "is_success")


def read_episode_metrics(info: Mapping[str, Any], info_keys: Sequence[str]) -> dict[str, Any]:
    """Return `success`, the values of `info_keys` and `info["figures"]`, as plain values."""
    metrics: dict[str, Any] = {}
    for key in SUCCESS_KEYS:
        if (value := _convert_number(info.get(key))) is not None:
            metrics.setdefault("success", value)
    for key in info_keys:
        if key not in info:
            raise InputError(
                f"emulator.info_keys names {key!r}, but an episode's last info has the keys "
                f"{list(info)}."
            )
        if (value := _convert_number(info[key])) is None:
            raise InputError(
                f"emulator.info_keys: info[{key!r}] must be one number, not {info[key]!r:.80}."
            )
        metrics[key] = value
    figures = info.get("figures", {})
    return metrics | {name: np.asarray(value).tolist() for name, value in figures.items()}


def _convert_number(value: Any) -> float | None:
    if not isinstance(value, int | float | np.generic | np.ndarray):
        return None
    array = np.asarray(value)
    return float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else None
