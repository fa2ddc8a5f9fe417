"""Compare `ppo` on EnvPool's MiniGrid with Stable-Baselines3's PPO on the Python MiniGrid.

Both have one-hot observations, two shared layers of 128, 32×64 steps, 3 epochs and 8 minibatches.
"""

import argparse
import time

import gymnasium
import minigrid  # noqa: F401  (registers its ids)
import torch
from measure import measure_training
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from actors.config import EnvConfig
from actors.envs.preprocessing import ObservationPreprocessor
from actors.envs.registry import resolve_env_factory
from cluster.training.threads import count_usable_cores

ENV_ID = "MiniGrid-DoorKey-8x8-v0"


class SharedLayers(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.spaces.Box) -> None:
        super().__init__(space, 128)
        self.first, self.second = torch.nn.Linear(space.shape[0], 128), torch.nn.Linear(128, 128)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(observations).relu()).relu()


def make_one_hot_env() -> gymnasium.Env:
    env, config = gymnasium.make(ENV_ID), resolve_env_factory(ENV_ID, EnvConfig()).config
    preprocess = ObservationPreprocessor(env.observation_space, config)
    space = gymnasium.spaces.Box(0, 1, (preprocess.vector_length,))
    return gymnasium.wrappers.TransformObservation(
        env, lambda obs: preprocess(obs)["vector"], space
    )


def measure_sb3(seconds: float) -> float:
    torch.set_num_threads(count_usable_cores())
    policy_kwargs = {"features_extractor_class": SharedLayers, "net_arch": []}
    env = DummyVecEnv([make_one_hot_env] * 32)
    model = PPO(
        "MlpPolicy", env, n_steps=64, n_epochs=3, batch_size=256, policy_kwargs=policy_kwargs
    )
    model.learn(1)  # The first update counts as startup.
    start_time, first_step = time.monotonic(), model.num_timesteps
    while time.monotonic() - start_time < seconds:
        model.learn(1, reset_num_timesteps=False)
    return (model.num_timesteps - first_step) / (time.monotonic() - start_time)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    seconds = parser.parse_args().seconds
    run = measure_training(["ppo", "--env", f"envpool/{ENV_ID}"], seconds)
    print(f"Foray              {run.steps_per_second:,.0f} steps/s", flush=True)
    print(f"bottleneck         {run.summary['bottleneck']}", flush=True)
    peer_speed = measure_sb3(seconds)
    print(f"Stable-Baselines3  {peer_speed:,.0f} steps/s")
    print(f"ratio              {run.steps_per_second / peer_speed:.1f}")
