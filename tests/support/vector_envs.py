"""Construct and step vector environments in the backend tests."""

import numpy as np

from actors.config import EnvConfig
from actors.envs.registry import resolve_env_factory


def make_vector_env(env_id, num_envs=1, **config):
    return resolve_env_factory(env_id, EnvConfig(**config)).make_vector_env(num_envs)


def run_episode(vector_env, action):
    """Repeat `action` for one episode. Return its length, score and `EpisodeEnd`."""
    vector_env.reset([0])
    score = 0
    for length in range(1, 20_000):
        step = vector_env.step(np.array([[action]]))
        score += step.rewards[0]
        if step.episode_ends:
            return length, score, step.episode_ends[0]
    raise AssertionError("the episode did not end within 20,000 steps")
