"""Build a run's components from its config. Nothing here needs Ray."""

from functools import partial

import numpy as np
import torch

from actors.collector import RolloutCollector
from actors.envs.vector_env import VectorEnv
from actors.policy import EpsilonGreedyExploration
from actors.worker import RolloutWorker
from cluster.config import RunConfig
from cluster.training.run_spec import RunSpec
from curiosity.core.device import DeviceContext
from curiosity.data.specs import EnvSpec
from curiosity.models.actor_critic import ActorCritic
from curiosity.rewards.base import make_intrinsic_reward
from learner.auxiliary import AuxiliaryLosses
from learner.learner import Learner


def make_agent(config: RunConfig, spec: EnvSpec) -> ActorCritic:
    return ActorCritic(
        spec, config.agent, config.curiosity, has_surprise_head=bool(config.tasks.surprise)
    )


def make_acting_agent(config: RunConfig, spec: EnvSpec) -> ActorCritic:
    # Autocast caches the casts only of parameters that require gradients.
    return make_agent(config, spec).requires_grad_().eval()


def make_actor_device_context(config: RunConfig) -> DeviceContext:
    """An actor uses bfloat16 only if its own CPU has it natively, whatever the learner uses."""
    precision = "float32" if config.learner.precision == "float32" else "auto"
    return DeviceContext.from_config("cpu", precision)


def make_learner(config: RunConfig, spec: EnvSpec, device_context: DeviceContext) -> Learner:
    torch.manual_seed(config.seed)
    agent = make_agent(config, spec)
    is_explorer = torch.arange(config.envs) % config.group_size < config.explorer_count
    return Learner(
        agent,
        make_intrinsic_reward(config.curiosity, agent) if config.learner.intrinsic_weight else None,
        AuxiliaryLosses(
            config.tasks, agent, is_explorer=is_explorer, rollout_length=config.rollout.unroll
        ),
        config.resolve_schedule_steps().learner,
        device_context=device_context,
        num_envs=config.envs,
        rollout_length=config.rollout.unroll,
        seed=config.seed,
    )


def make_collector(
    config: RunConfig, vector_env: VectorEnv, agent: ActorCritic, group: int, restart_index: int
) -> RolloutCollector:
    """`restart_index` is 0 for the warm-up and 1 for training, and grows with each restart."""
    return RolloutCollector(
        vector_env,
        agent,
        make_actor_device_context(config),
        np.random.SeedSequence(config.seed, spawn_key=(group, restart_index)),
        num_envs=config.group_size,
        rollout_length=config.rollout.unroll,
        lookahead=config.lookahead if restart_index else 0,
        exploration=EpsilonGreedyExploration(config.explorer_count, config.tasks.explorer_epsilon),
    )


def make_worker(run_spec: RunSpec, env_thread_count: int) -> RolloutWorker:
    config = run_spec.config

    def make_vector_env(group: int) -> VectorEnv:
        return run_spec.env_factory.make_vector_env(
            config.group_size,
            env_thread_count,
            first_index=group * config.group_size,
            seed=np.random.SeedSequence(config.seed, spawn_key=(group,)),
        )

    agent = make_acting_agent(config, run_spec.env_spec)
    return RolloutWorker(agent, make_vector_env, partial(make_collector, config))
