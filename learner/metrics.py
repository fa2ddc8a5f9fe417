"""Scalar metrics, packed so that an update needs one device-to-host copy for all of them."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from curiosity.core.errors import require

type Metrics = dict[str, Tensor]

_SOURCE_SEPARATOR = ":"
DIAGNOSTICS_SOURCE = "learner"
"""Tags the built-in metrics whose names a user's component may take."""


@dataclass(frozen=True)
class PackedMetrics:
    names: tuple[str, ...]
    values: Tensor
    """[len(names)], float32."""


def pack_metrics(metrics: Metrics, device: torch.device) -> PackedMetrics:
    """Stack one-element tensors, arrays and numbers into one tensor on `device`."""
    scalars = [
        value.detach().to(device, torch.float32).reshape(())
        if torch.is_tensor(value)
        else torch.full((), float(np.asarray(value).item()), dtype=torch.float32, device=device)
        for value in metrics.values()
    ]
    return PackedMetrics(tuple(metrics), torch.stack(scalars))


def merge_metrics(groups: Iterable[Metrics]) -> Metrics:
    """Merge several components' named tensors. A duplicate name raises `InputError`."""
    merged: Metrics = {}
    for metrics in groups:
        duplicates = sorted(merged.keys() & metrics.keys())
        require(not duplicates, f"Two components report {duplicates}. Rename one of each pair.")
        merged |= metrics
    return merged


def tag_metrics(metrics: Metrics, source: str) -> Metrics:
    """Prefix a component's metric names with `source`, which `average_metrics` removes."""
    return {f"{source}{_SOURCE_SEPARATOR}{name}": value for name, value in metrics.items()}


def untag_metric_name(name: str) -> str:
    return name.split(_SOURCE_SEPARATOR, 1)[-1]


def check_metric_names(names: Iterable[str], used_names: Container[str]) -> None:
    """Reject `names` in `used_names`, as an error of the components that choose their own names."""
    for name in names:
        require(
            name not in used_names,
            f"tasks.losses or curiosity.reward has a metric or loss named {name!r}, but this run "
            "already logs another value under that name. Rename it.",
        )


def average_metrics(history: Sequence[PackedMetrics]) -> dict[str, float]:
    """Return the mean of each metric over the calls that reported it. Waits for the device."""
    names = [name for metrics in history for name in metrics.names]
    values = torch.cat([metrics.values for metrics in history]).tolist()
    by_name = defaultdict(list)
    for name, value in zip(names, values, strict=True):
        by_name[name].append(value)
    means: dict[str, float] = {}
    prefix = DIAGNOSTICS_SOURCE + _SOURCE_SEPARATOR
    for tagged_name in sorted(by_name, key=lambda name: name.startswith(prefix)):
        name, series = untag_metric_name(tagged_name), by_name[tagged_name]
        if name in means and tagged_name.startswith(prefix):
            name = f"{DIAGNOSTICS_SOURCE}_{name}"
        check_metric_names([name], means)
        means[name] = sum(series) / len(series)
    return means
