"""A run that has passed every check that can be made before Ray starts."""

import importlib
import math
from bdb import BdbQuit
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from actors.envs.process_state import GlobalGenerators
from actors.envs.registry import EnvFactory, resolve_env_factory, translate_env_errors
from actors.envs.vector_env import VectorEnv
from cluster.config import RunConfig
from cluster.monitoring.writers.wandb import require_wandb
from curiosity.core.errors import InputError, require
from curiosity.data.specs import EnvSpec

if TYPE_CHECKING:
    from learner.learner import Learner

# A few long episodes cover more states than many that have just started.
MAX_WARMUP_ENVS = 32


@dataclass(frozen=True)
class RunSpec:
    config: RunConfig
    env_factory: EnvFactory
    env_spec: EnvSpec

    @property
    def warmup_groups(self) -> list[int]:
        """The group that collects each rollout of the warm-up."""
        config = self.config
        steps = self.env_factory.config.warmup_steps or 1
        rollout_count = math.ceil(steps / (config.group_size * config.rollout.unroll))
        group_count = min(config.group_count, math.ceil(MAX_WARMUP_ENVS / config.group_size))
        return [index % group_count for index in range(rollout_count)]

    @property
    def env_record(self) -> dict[str, Any]:
        """The environment's id and settings, as summary.json and checkpoints record them."""
        return {
            "id": self.env_factory.id,
            "sticky_actions": self.env_spec.sticky_actions,
            **asdict(self.env_factory.config),
        }

    @property
    def log_messages(self) -> list[str]:
        """The messages to log when training starts."""
        return [
            f"The agent cannot read {description}, so that part is unused."
            for description in self.env_spec.unused_observations
        ]


def make_run_spec(config: RunConfig) -> RunSpec:
    """Make, reset and step one environment, to learn its spaces and to find bad input early."""
    if config.record.wandb:
        require_wandb()
    is_local = config.cluster.backend == "local"
    if is_local:
        # As on a Ray actor, PyTorch is loaded and seeded before the user's module is imported.
        importlib.import_module("torch")
    env_factory = resolve_env_factory(config.env, config.emulator)
    require(
        is_local
        or env_factory.module
        or not env_factory.registration
        or env_factory.serialize_registration(),
        f"The registration of {config.env} cannot be pickled for Ray actors. Register it in a "
        "module and set env to module:Id, or set cluster.backend to local.",
    )
    kwargs = f" with emulator.kwargs {config.emulator.kwargs}" if config.emulator.kwargs else ""
    with (
        translate_env_errors(f"Cannot make {config.env}{kwargs}"),
        GlobalGenerators(config.seed),
        closing(env_factory.make_vector_env(1, seed=config.seed)) as vector_env,
    ):
        vector_env.reset([0])
        _check_step(vector_env)
    config.check_env_spec(vector_env.spec)
    return RunSpec(config, env_factory, vector_env.spec)


def _check_step(vector_env: VectorEnv) -> None:
    """Raise API violations only. The run retries any other error, and reports its traceback."""
    actions = vector_env.spec.actions
    try:
        vector_env.step(np.zeros((1, actions.size), np.float32 if actions.controls else np.int64))
    except InputError, BdbQuit:
        raise
    except Exception:
        return


def check_networks(run_spec: RunSpec, *, local: bool) -> None:
    """Reject an unusable device or user-defined network before Ray starts."""
    if local and run_spec.config.learner.device == "cuda":
        # PyTorch takes seconds to import, and the driver has no other use for it.
        import torch

        from curiosity.core.device import check_cuda

        # The learner runs the probe kernel. Here it would leave a CUDA context in the driver.
        if not torch.cuda.is_available():
            check_cuda()
    class_names = run_spec.config.user_network_classes
    for name in class_names:
        require(
            run_spec.config.cluster.backend == "local" or not name.startswith("__main__:"),
            f"Ray actors cannot import {name}. Move the class to a module, or set cluster.backend "
            "to local.",
        )
    if class_names:
        for encoder in make_cpu_learner(run_spec).user_encoders:
            encoder.check_outputs()


def make_cpu_learner(run_spec: RunSpec) -> Learner:
    """Build the run's learner for validation, without changing the caller's random state."""
    import torch

    from cluster.training.builder import make_learner
    from curiosity.core.device import DeviceContext

    with torch.random.fork_rng(devices=[]):
        return make_learner(run_spec.config, run_spec.env_spec, DeviceContext.from_config())
