"""Print the steps/s of Stable-Baselines3's PPO on Breakout, alone or with rllte-core's ICM.

It uses ale-py's native vector environment, as Foray does, which is faster than SB3's wrappers.
"""

import argparse
import time

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

EPOCHS = 3


class AtariVecEnv(VecEnv):
    def __init__(self, num_envs: int, thread_count: int) -> None:
        self.vector_env = AtariVectorEnv(
            "breakout", num_envs, num_threads=thread_count, autoreset_mode="SameStep"
        )
        super().__init__(
            num_envs, self.vector_env.single_observation_space, self.vector_env.single_action_space
        )

    def reset(self) -> np.ndarray:
        return self.vector_env.reset(seed=0)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple:
        frames, rewards, terminated, truncated, _ = self.vector_env.step(self.actions)
        return frames, rewards.astype(np.float32), terminated | truncated, [{}] * self.num_envs

    def get_attr(self, *_: object) -> list:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


class ICMCallback(BaseCallback):
    """Replaces the rollout's rewards with ICM's, and trains ICM on it for one epoch."""

    def __init__(self, env: AtariVecEnv, minibatch_size: int) -> None:
        from rllte.xplore.reward import ICM

        super().__init__()
        self.icm = ICM(env.vector_env, batch_size=minibatch_size)

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        buffer, rollout_locals = self.model.rollout_buffer, self.locals
        frames = torch.as_tensor(
            np.concatenate([buffer.observations, rollout_locals["new_obs"][None]])
        )
        samples = dict.fromkeys(["rewards", "terminateds", "truncateds"]) | {
            "observations": frames[:-1],
            "next_observations": frames[1:],
            "actions": torch.as_tensor(buffer.actions),
        }
        buffer.rewards[:] = self.icm.compute(samples).numpy()
        buffer.compute_returns_and_advantage(rollout_locals["values"], rollout_locals["dones"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--icm", action="store_true")
    parser.add_argument("--envs", type=int, default=32)
    parser.add_argument("--unroll", type=int, default=128)
    parser.add_argument("--minibatches", type=int, default=8)
    options = parser.parse_args()
    torch.set_num_threads(options.cores)
    env, batch_size = AtariVecEnv(options.envs, options.cores), options.envs * options.unroll
    minibatch_size = batch_size // options.minibatches
    model = PPO(
        "CnnPolicy", env, n_steps=options.unroll, n_epochs=EPOCHS, batch_size=minibatch_size
    )
    callback = ICMCallback(env, minibatch_size) if options.icm else None
    model.learn(batch_size, callback)  # The first update counts as startup.
    start_time, first_step = time.monotonic(), model.num_timesteps
    while model.num_timesteps == first_step or time.monotonic() - start_time < options.seconds:
        model.learn(batch_size, callback, reset_num_timesteps=False)
    print((model.num_timesteps - first_step) / (time.monotonic() - start_time))


if __name__ == "__main__":
    main()
