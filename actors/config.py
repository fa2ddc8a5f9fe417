"""Config sections for environments and rollout batching."""

from dataclasses import dataclass
from typing import Any, Literal

from curiosity.core.config_field import config_field
from curiosity.core.errors import require

PREPROCESSING_VERSION = 3

ObservationType = Literal["image", "vector", "categories", "mission"] | tuple[int, ...]
"""A tuple has the number of categories of each channel."""
WrapperEntry = str | dict[str, dict[str, Any]]


def parse_wrapper(entry: WrapperEntry) -> tuple[str, str, dict[str, Any]]:
    """Return the module, class name and keyword arguments of an entry of `emulator.wrappers`."""
    items = list(entry.items()) if isinstance(entry, dict) else [(entry, {})]
    name, kwargs = items[0] if len(items) == 1 else ("", {})
    module, _, class_name = str(name).rpartition(":")
    module = module or "gymnasium.wrappers"
    require(
        all(part.isidentifier() for part in (*module.split("."), class_name)),
        "emulator.wrappers: each entry must be Class, module:Class or {module:Class: {kwargs}}, "
        f"not {entry!r}.",
    )
    return module, class_name, kwargs


@dataclass(frozen=True, kw_only=True)
class EnvConfig:
    """Environment construction and preprocessing. Null selects the backend's default."""

    kwargs: dict[str, Any] = config_field(dict, "Keyword arguments of the environment, as YAML.")
    frame_skip: int | None = config_field(None, "Frames per action (action repeat).", ge=1, le=100)
    frame_stack: int | None = config_field(
        None, "Frames (images or vectors) stacked in one observation.", ge=1, le=16
    )
    image_size: int = config_field(
        84, "Height and width that images are resized to.", ge=36, le=512
    )
    grey: bool | None = config_field(None, "Convert RGB images to grayscale.")
    max_episode_steps: int | None = config_field(None, "Time limit of an episode, in steps.", ge=1)
    warmup_steps: int | None = config_field(
        None, "Random steps used to estimate observation statistics.", ge=64, le=1_000_000
    )
    image_layout: Literal["channels_first", "channels_last", "flat"] | None = config_field(
        None,
        "Axis order of a Box of 2 to 4 axes; `flat` is a vector. Null: inferred from the space.",
    )
    index_kwarg: str | None = config_field(
        None, "A keyword argument that receives each instance's index, from 0 to envs - 1."
    )
    observation_keys: tuple[str, ...] | None = config_field(
        None, "Keys of a Dict or Tuple observation that the agent reads. Null: the suite's, or all."
    )
    observation_types: dict[str, ObservationType] | None = config_field(
        None,
        "By observation key: `image`, `vector`, `categories`, a list of category counts per "
        "channel, or `mission`. Null: the suite's, or inferred from the space.",
    )
    wrappers: tuple[WrapperEntry, ...] = config_field(
        (),
        "Gymnasium wrappers, innermost first: `module:Class` or `{module:Class: {kwargs}}`.",
        max_length=32,
    )
    info_keys: tuple[str, ...] = config_field(
        (), "Numeric keys of an episode's last `info` to record, besides `success`.", max_length=128
    )
    preprocessing_version: int | None = config_field(
        None,
        "Version of the rules that interpret ids and spaces. Null: the saved run's, or the latest.",
        ge=1,
        le=PREPROCESSING_VERSION,
    )

    def __post_init__(self) -> None:
        require(self.observation_keys != (), "emulator.observation_keys must not be empty.")
        for entry in self.wrappers:
            parse_wrapper(entry)


@dataclass(frozen=True, kw_only=True)
class RolloutConfig:
    """How steps are batched for the learner. These fields never depend on the hardware."""

    unroll: int = config_field(64, "Rollout length: steps per environment.", ge=1, le=4096)
    group_size: int | None = config_field(
        None, "Environments per inference batch. Null: up to 16, in at least two groups.", ge=1
    )
    groups_per_update: int | None = config_field(
        None, "Rollouts per update. Null: all groups.", ge=1
    )
    order: Literal["ordered", "arrival"] = config_field(
        "ordered", "Consume groups in round-robin order, which is reproducible, or by arrival."
    )
    lag: int = config_field(
        1,
        "Maximum policy lag, in updates. At 0, collection and learning alternate.",
        ge=0,
        le=64,
    )
