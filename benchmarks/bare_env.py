"""Measure the bare environment on all cores: random actions, with no policy or learner.

python benchmarks/bare_env.py BreakoutNoFrameskip-v4
"""

import argparse
import multiprocessing
import threading
import time
from collections.abc import Callable
from functools import partial

import gymnasium
import numpy as np

import foray  # noqa: F401  (registers the maze)
from actors.config import EnvConfig
from actors.envs.registry import resolve_env_factory
from cluster.training.threads import count_usable_cores

ENVS_PER_CORE = 16
type StepFunction = Callable[[], int]
"""Runs one unit of work, and returns its number of agent steps."""


def make_step_function(env_id: str, num_envs: int) -> StepFunction:
    env_factory, rng = resolve_env_factory(env_id, EnvConfig()), np.random.default_rng(0)
    if env_factory.backend == "mario":
        from actors.envs.backends.mario import ACTIONS

        # The package's own environment, without grayscale conversion or resizing.
        nes = gymnasium.make(env_id).unwrapped
        nes.reset()

        def step_mario() -> int:
            action = ACTIONS[rng.integers(len(ACTIONS))]
            if any(nes.step(action)[2] for _ in range(4)):
                nes.reset()
            return 1

        return step_mario
    vector_env = env_factory.make_vector_env(num_envs)
    vector_env.reset(range(num_envs))
    action_spec = vector_env.spec.actions

    def step_vector_env() -> int:
        shape = (num_envs, action_spec.size)
        vector_env.step(
            rng.uniform(-1, 1, shape)
            if action_spec.controls
            else rng.integers(action_spec.choices, size=shape)
        )
        return num_envs

    return step_vector_env


def _measure_process_throughput(
    make_step: Callable[[], StepFunction], seconds: float, start_barrier: threading.Barrier
) -> float:
    step, step_count = make_step(), 0
    start_barrier.wait()
    start_time = time.perf_counter()
    while not step_count or time.perf_counter() < start_time + seconds:
        step_count += step()
    return step_count / (time.perf_counter() - start_time)


def measure_parallel_throughput(make_step: Callable[[], StepFunction], seconds: float) -> float:
    """Return the summed steps per second of one process on each usable core."""
    core_count, context = count_usable_cores(), multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(core_count) as pool:
        arguments = [(make_step, seconds, manager.Barrier(core_count))] * core_count
        return sum(pool.starmap(_measure_process_throughput, arguments, chunksize=1))


def measure_env_throughput(
    env_id: str, seconds: float = 10, envs_per_core: int = ENVS_PER_CORE
) -> float:
    return measure_parallel_throughput(partial(make_step_function, env_id, envs_per_core), seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    throughput = measure_env_throughput(parser.parse_args().env)
    print(f"{throughput:,.0f} steps/s on {count_usable_cores()} cores")
