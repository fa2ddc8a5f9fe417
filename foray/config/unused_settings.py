"""Which settings a run does not read, so that a user's value for one is rejected, not ignored."""

import dataclasses
from collections.abc import Iterator

from cluster.config import RunConfig
from curiosity.config import CuriosityConfig
from curiosity.core.registry import AUXILIARY_LOSSES, INTRINSIC_REWARDS
from curiosity.data.specs import EnvSpec

type _Rule = tuple[object, str, str]
"""Whether the settings are read, their names, and the condition under which they are."""

_CURIOSITY_FIELDS = " ".join(field.name for field in dataclasses.fields(CuriosityConfig))
_INTRINSIC_FIELDS = (
    "intrinsic_discount intrinsic_scaling curiosity_learning_rate curiosity_passes "
    "curiosity_loss_weight"
)


def find_unused_settings(config: RunConfig, spec: EnvSpec | None = None) -> dict[str, str]:
    """Return the condition that each setting without an effect needs, by name."""
    rules = [*_list_reading_rules(config), *_list_value_rules(config)]
    return _apply_rules([*rules, *(_list_environment_rules(config, spec) if spec else [])])


def find_unread_settings(config: RunConfig) -> dict[str, str]:
    """As `find_unused_settings`, but only those for which any other value would do the same."""
    return _apply_rules(list(_list_reading_rules(config)))


def _apply_rules(rules: list[_Rule]) -> dict[str, str]:
    return {
        name: condition
        for has_effect, names, condition in reversed(rules)
        if not has_effect
        for name in names.split()
    }


def _qualify(section: str, fields: str) -> str:
    return " ".join(f"{section}.{field}" for field in fields.split())


def _list_reading_rules(config: RunConfig) -> Iterator[_Rule]:
    agent, curiosity, tasks, learner = config.agent, config.curiosity, config.tasks, config.learner
    yield (
        learner.intrinsic_weight,
        _qualify("curiosity", _CURIOSITY_FIELDS) + f" {_qualify('learner', _INTRINSIC_FIELDS)}",
        "learner.intrinsic_weight is above 0",
    )
    yield (
        learner.extrinsic_weight,
        "learner.extrinsic_discount learner.extrinsic_scaling",
        "learner.extrinsic_weight is above 0",
    )
    yield from _list_component_rules(config)
    yield not curiosity.ensemble, "curiosity.weights", "curiosity.ensemble is empty"
    yield curiosity.horizon > 1, "curiosity.actions", "the reward looks two or more steps ahead"
    yield (
        "features" not in curiosity.reward_fields or curiosity.features != "pixels",
        "curiosity.encoder curiosity.encoder_kwargs",
        "curiosity.features is not pixels",
    )
    yield agent.encoder != "features", "agent.layer_norm", "agent.encoder is not features"
    yield tasks.predict == "pixels", "tasks.decoder_width", "tasks.predict is pixels"
    yield (
        tasks.surprise,
        "tasks.surprise_discount tasks.surprise_steps",
        "tasks.surprise is above 0",
    )
    yield tasks.explorers, "tasks.explorer_epsilon", "tasks.explorers is above 0"
    yield (
        learner.intrinsic_weight and learner.max_gradient_norm,
        "learner.gradient_clipping",
        "learner.intrinsic_weight is above 0 and learner.max_gradient_norm is set",
    )
    yield (
        _normalizes_rewards(config, "normalise"),
        "learner.max_normalized_reward",
        "a reward is normalized",
    )
    yield (
        learner.learning_rate or learner.intrinsic_weight,
        _qualify("learner", "clip trace entropy_weight value_weight")
        + f" {_qualify('learner', 'extrinsic_discount extrinsic_scaling')}"
        + f" {_qualify('learner', 'max_gradient_norm max_normalized_reward')} tasks.value_replay",
        "learner.learning_rate is above 0",
    )
    yield (
        learner.final_values,
        "learner.schedule learner.schedule_steps",
        "learner.final_learning_rate, final_entropy_weight or final_intrinsic_weight is set",
    )
    yield (
        learner.learning_rate,
        "tasks.losses learner.final_entropy_weight",
        "learner.learning_rate is above 0",
    )
    yield not config.init_from, "agent.policy_gain", "the policy does not come from init_from"


def _list_component_rules(config: RunConfig) -> Iterator[_Rule]:
    """A field that built-in components read applies only if one of them is selected."""
    curiosity = config.curiosity
    for field, names in INTRINSIC_REWARDS.list_field_readers().items():
        condition = f"curiosity.reward is {' or '.join(names)}"
        if "kwargs" in curiosity.reward_fields:
            condition += ". Your own class takes curiosity.kwargs"
        yield curiosity.reward in names, f"curiosity.{field}", condition
    for field, names in AUXILIARY_LOSSES.list_field_readers().items():
        condition = f"{' or '.join(f'tasks.{name}' for name in names)} is above 0"
        yield set(names) & set(config.tasks.enabled_losses), f"tasks.{field}", condition


def _list_value_rules(config: RunConfig) -> Iterator[_Rule]:
    """Values that are read, but then clamped or cancelled."""
    learner, num_envs = config.learner, config.groups_per_update * config.group_size
    yield (
        learner.minibatches <= num_envs,
        "learner.minibatches",
        f"it is at most the number of environments in an update, {num_envs}",
    )
    yield (
        (learner.curiosity_passes or 0) <= learner.passes,
        "learner.curiosity_passes",
        f"it is at most learner.passes, {learner.passes}",
    )
    yield (
        (config.tasks.surprise_steps or 0) <= config.rollout.unroll,
        "tasks.surprise_steps",
        f"it is at most rollout.unroll, {config.rollout.unroll}",
    )
    yield (
        learner.intrinsic_scaling in ("clip", "none"),
        "curiosity.eta",
        "learner.intrinsic_scaling is clip or none, since normalization cancels it",
    )
    weights = {"extrinsic": learner.extrinsic_weight, "intrinsic": learner.intrinsic_weight}
    for kind, weight in weights.items():
        yield (
            all(weights.values()) or weight in (0, 1),
            f"learner.{kind}_weight",
            "it is 0 or 1, or both rewards are used, since advantages are standardized",
        )


def _list_environment_rules(config: RunConfig, spec: EnvSpec) -> Iterator[_Rule]:
    yield spec.image, "emulator.image_size emulator.grey", "the observations include an image"
    yield (
        _normalizes_rewards(config, spec.reward_scaling),
        "learner.max_normalized_reward",
        "a reward is normalized",
    )


def _normalizes_rewards(config: RunConfig, default_scaling: str) -> bool:
    learner = config.learner
    scalings = {
        learner.extrinsic_weight and (learner.extrinsic_scaling or default_scaling),
        learner.intrinsic_weight and learner.intrinsic_scaling,
    }
    return bool(scalings & {"normalise", "standardise"})
