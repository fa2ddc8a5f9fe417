"""Print the steps/s of RLlib's IMPALA on Breakout: Nature CNN, one epoch, no intrinsic reward.

Only trained steps count, because IMPALA drops samples when its learner falls behind.
It starts Ray, so run it through benchmarks/compare.py, which restricts Ray to loopback.
"""

import argparse
import logging
import os
import sys
import time

import ale_py
import gymnasium
import ray
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.tune import register_env

NATURE_CNN_FILTERS = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]


def make_breakout(_: object) -> gymnasium.Env:
    """Use Gymnasium's wrapper, which resizes one frame in four; RLlib's resizes every frame."""
    gymnasium.register_envs(ale_py)
    env = gymnasium.make("BreakoutNoFrameskip-v4")
    return gymnasium.wrappers.AtariPreprocessing(env, grayscale_newaxis=True, scale_obs=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    options = parser.parse_args()
    if os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        sys.exit(__doc__)
    runner_count = max(1, options.cores // 2)
    ray.init("local", include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    register_env("breakout", make_breakout)
    model = DefaultModelConfig(
        conv_filters=NATURE_CNN_FILTERS, head_fcnet_hiddens=[], vf_share_layers=True
    )
    algorithm = (
        IMPALAConfig()
        .environment("breakout", clip_rewards=True)
        .env_runners(
            num_env_runners=runner_count,
            num_envs_per_env_runner=16,
            rollout_fragment_length=32,
            env_to_module_connector=lambda *_: FrameStackingEnvToModule(num_frames=4),
        )
        .learners(num_learners=0)
        .training(
            train_batch_size_per_learner=512,
            learner_connector=lambda *_: FrameStackingLearner(num_frames=4),
        )
        .rl_module(model_config=model)
        .reporting(min_time_s_per_iteration=5)
        .build_algo()
    )

    def train_and_count_steps() -> float:
        totals = algorithm.train().get("learners", {}).get("__all_modules__", {})
        return totals.get("num_env_steps_trained_lifetime", 0)

    while not (first_step := train_and_count_steps()):
        pass
    start_time, last_step = time.monotonic(), first_step
    while time.monotonic() - start_time < options.seconds:
        last_step = train_and_count_steps()
    print((last_step - first_step) / (time.monotonic() - start_time))
    algorithm.stop()
    ray.shutdown()


if __name__ == "__main__":
    main()
