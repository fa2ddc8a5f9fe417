"""Label groups of runs by the settings that distinguish them."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

from foray.config.loader import PRESETS, make_config
from foray.config.schema import FIELDS
from foray.config.validation import Settings, get_settings
from foray.report.formatting import format_setting
from foray.report.loading.settings import (
    find_differing_names,
    normalize_settings,
    select_learning_settings,
)

_MAX_LABEL_LENGTH = 56
# Derived from `envs` unless they are set explicitly.
_DERIVED_SETTINGS = {"rollout.group_size", "rollout.groups_per_update"}


def make_group_labels(groups: Sequence[Settings]) -> list[str]:
    """Label each group with its preset, and the differing settings that the preset does not imply.

    A label that is ambiguous or too long is replaced by a numbered variant of the preset.
    """
    varying_names = find_differing_names([select_learning_settings(group) for group in groups])
    labels = [_make_label(settings, groups, varying_names) for settings in groups]
    label_counts, variant_counts = Counter(labels), Counter[str]()
    for index, label in enumerate(labels):
        if label_counts[label] > 1 or len(label) > _MAX_LABEL_LENGTH:
            preset = _get_preset_name(groups[index])
            variant_counts[preset] += 1
            labels[index] = f"{preset}, variant {variant_counts[preset]}"
    return labels


def _make_label(settings: Settings, groups: Sequence[Settings], varying_names: list[str]) -> str:
    preset = _get_preset_name(settings)
    same_preset = [other for other in groups if _get_preset_name(other) == preset]
    defaults = _get_preset_settings(preset) if preset in PRESETS else {}
    candidates = {*find_differing_names(same_preset), *find_differing_names([settings, defaults])}
    names = [name for name in varying_names if name in candidates]
    if "envs" in names:
        names = [name for name in names if name not in _DERIVED_SETTINGS]
    parts = [f"{_shorten_name(name)}={format_setting(settings.get(name))}" for name in names]
    return ", ".join(parts if parts and len(same_preset) == len(groups) else [preset, *parts])


def _get_preset_name(settings: Settings) -> str:
    return str(settings["preset"] or "run")


@cache
def _get_preset_settings(preset: str) -> Settings:
    return normalize_settings(get_settings(make_config(preset).resolve_batch_settings()))


def _shorten_name(name: str) -> str:
    """Drop the section prefix, unless another section has a field of the same name."""
    field = name.rpartition(".")[2]
    return field if sum(other.endswith(f".{field}") for other in {*FIELDS, name}) == 1 else name
