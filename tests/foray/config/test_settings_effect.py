"""Under every preset, each setting is either rejected or changes the weights of a tiny run."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import zip_longest

import gymnasium
import numpy as np
import pytest

from cluster.monitoring.records import TrainingCounters
from cluster.storage.checkpoint_format import Checkpoint
from cluster.training.run_spec import make_run_spec
from curiosity.core.errors import InputError
from foray.config.loader import PRESETS, build_config, get_preset_values, list_unused_settings
from foray.config.schema import FIELDS
from learner.state import export_state

from harness import LocalRun
from test_envs import Noise

pytestmark = pytest.mark.slow


class ColorNoise(Noise):
    observation_space = gymnasium.spaces.Box(0, 255, (36, 36, 3), np.uint8)

    def draw(self):
        self.screen = self.np_random.integers(256, size=(36, 36, 3), dtype=np.uint8)
        return self.screen


gymnasium.register("ColorNoise-v0", ColorNoise)

NO_EFFECT_ON_WEIGHTS = re.compile(
    r"preset|out|mirror|target_score|callbacks|record\..*"  # Naming, stopping and logging.
    r"|actors|cluster\..*|learner\.(device|threads|compile|cuda_graphs)"  # Placement.
)
NO_EFFECT_ON_A_UNIFORM_POLICY = {
    "rollout.lag",
    "learner.precision",
    "learner.passes",
    "learner.minibatches",
}
TESTED_ELSEWHERE = {
    "emulator.index_kwarg",  # The environment must accept the keyword.
    "emulator.preprocessing_version",  # Both versions preprocess a uint8 image identically.
    "emulator.observation_keys",  # These four need a particular environment.
    "emulator.observation_types",
    "emulator.wrappers",
    "emulator.info_keys",
    "init_from",  # It needs a source run.
    "rollout.order",  # The local backend has no arrival order.
    "curiosity.kwargs",  # No preset has a user-defined reward.
    "curiosity.encoder_kwargs",  # Nor a user-defined encoder.
    "agent.encoder_kwargs",
    "tasks.losses",  # It needs a user-defined loss.
    "learner.schedule",  # No preset has a schedule.
    "learner.schedule_steps",
}
TINY_SETTINGS = {
    "env": "ColorNoise-v0",
    "steps": 32,
    "envs": 4,
    "emulator.image_size": 36,
    "emulator.frame_stack": 2,
    "emulator.warmup_steps": 64,
    "rollout.unroll": 4,
    "rollout.lag": 1,
    "learner.precision": "float32",
    "learner.passes": 2,
    "learner.minibatches": 1,
}
# Narrower than the presets' networks, for speed.
MAX_SIZES = {"curiosity.width": 8, "curiosity.blocks": 1, "agent.lstm": 8, "tasks.decoder_width": 4}
ALTERNATIVE_VALUES = {
    "env": ["test_envs:Noise-v0"],
    "steps": [48],
    "seed": [1],
    "envs": [6],
    "emulator.kwargs": [{"ending": 0.5}],
    "emulator.frame_skip": [2],
    "emulator.image_size": [40],
    "emulator.image_layout": ["channels_first"],
    "emulator.grey": [True],
    "emulator.max_episode_steps": [2],
    "emulator.warmup_steps": [128],
    "rollout.unroll": [6],
    "rollout.group_size": [1],
    "rollout.groups_per_update": [1],
    "rollout.lag": [0],
    "agent.encoder": ["small", "nature", "features"],
    "curiosity.encoder": ["small", "nature"],
    "learner.final_learning_rate": [0],
    "learner.final_entropy_weight": [1],
    "learner.final_intrinsic_weight": [0],
    "agent.hidden": [(4,)],
    "agent.lstm": [4],
    "curiosity.reward": ["rnd", "multistep"],
    "curiosity.weights": [[1, 0.5]],
    "curiosity.ensemble": [[{"weights": [1]}, {"weights": [1, 1]}]],
    "curiosity.beta": [0.5],
    "tasks.replay_steps": [4],
    "tasks.replay_megabytes": [1],
    "tasks.replay_share": [2],
    "tasks.surprise_steps": [1],
    "tasks.explorers": [0.5],
    "learner.intrinsic_half_life": [10],
    "learner.extrinsic_scaling": ["clip"],
    "learner.precision": ["bfloat16"],
    "learner.learning_rate": [2e-3],
    "learner.clip": [1e-7],
    "learner.passes": [3],
    "learner.minibatches": [2],
    "learner.curiosity_passes": [1, 2],
    "learner.curiosity_learning_rate": [1e-3],
    "learner.max_gradient_norm": [1e-4],
    "learner.max_normalized_reward": [0.01],
}
# Further settings that a tiny run needs in order to reach a limit.
PREREQUISITES = {
    "tasks.replay_megabytes": {"emulator.image_size": 84, "steps": 96},
    "learner.gradient_clipping": {"learner.max_gradient_norm": 1e-4},
}


def list_alternative_values(name, value):
    if isinstance(value, bool):
        return [not value]
    if candidates := ALTERNATIVE_VALUES.get(name) or FIELDS[name].choices:
        return [candidate for candidate in candidates if candidate != value]
    return [value + 1 if isinstance(value, int) else value / 2 or 0.5]


def make_base_settings(preset):
    values = get_preset_values(preset)
    sizes = {name: min(values[name], size) for name, size in MAX_SIZES.items()}
    return TINY_SETTINGS | sizes | {"agent.hidden": (8,) * len(values["agent.hidden"])}


@pytest.fixture(autouse=True)
def shorten_warmup(monkeypatch):
    """The shortest valid warm-up has four times the steps of an update, so scale it down."""

    def make_short_run_spec(config):
        env_config = replace(config.emulator, warmup_steps=config.emulator.warmup_steps // 8)
        return make_run_spec(replace(config, emulator=env_config))

    monkeypatch.setattr("harness.make_run_spec", make_short_run_spec)


def iter_fingerprints(preset, settings):
    """Yield the run's fingerprint after the warm-up and after each update, training lazily."""
    run = LocalRun(preset, **settings)
    while True:
        weights_sha256 = Checkpoint(export_state(run.learner), TrainingCounters()).weights_sha256
        # The `random` preset learns nothing, so its settings affect only its episodes.
        yield weights_sha256, None if run.config.learner.learning_rate else list(run.episodes)
        if run.learner.steps >= run.config.steps:
            return
        run.update()


@cache
def get_baseline(preset, setting_items):
    return list(iter_fingerprints(preset, dict(setting_items)))


def has_effect(preset, settings, overrides):
    """Train with `overrides` until the first difference from the run without them."""
    baseline = get_baseline(preset, tuple(settings.items()))
    pairs = zip_longest(baseline, iter_fingerprints(preset, settings | overrides))
    return any(expected != actual for expected, actual in pairs)


def measure_effect(preset, settings, name, env_spec):
    """Return whether another value of `name` changes the run, or None if all are rejected."""
    for value in list_alternative_values(name, (get_preset_values(preset) | settings)[name]):
        with suppress(InputError):
            config = build_config({"preset": preset} | settings | {name: value}, [name])
            if not list_unused_settings(config, [name], env_spec):
                return has_effect(preset, settings, {name: value})
    return None


@pytest.mark.parametrize("preset", PRESETS)
def test_each_accepted_setting_changes_the_weights(preset):
    settings = make_base_settings(preset)
    env_spec = LocalRun(preset, **settings).run_spec.env_spec
    assert not has_effect(preset, settings, {})
    effects = {
        name: measure_effect(preset, settings | PREREQUISITES.get(name, {}), name, env_spec)
        for name in FIELDS.keys() - TESTED_ELSEWHERE
        if not NO_EFFECT_ON_WEIGHTS.fullmatch(name)
    }
    assert sum(effect is not None for effect in effects.values()) > 20
    exempt = NO_EFFECT_ON_A_UNIFORM_POLICY if preset == "random" else set()
    assert {name for name, effect in effects.items() if effect is False} <= exempt
