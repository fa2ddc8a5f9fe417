"""`foray.load`: a trained agent for use in a custom environment loop."""

import math
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from actors.envs.preprocessing import ObservationPreprocessor, batch_frames
from actors.envs.signature import EnvSignature
from actors.envs.spaces import ActionConverter
from actors.envs.training_wrapper import TrainingEnvWrapper, find_training_wrapper
from actors.envs.vector_env import Frames, StepResult
from actors.policy import EpsilonGreedyExploration, InferencePolicy
from curiosity.core.errors import InputError, require
from foray.evaluation.saved_run import SavedRun


def load(
    directory: str | Path,
    *,
    checkpoint: int | str | None = None,
    env: str | None = None,
    seed: int = 0,
) -> TrainedAgent:
    """Load the agent of a run directory.

    Args:
        directory: The run directory.
        checkpoint: A checkpoint's step, "best", or None for the latest.
        env: Another environment id with the same spaces, for `TrainedAgent.make_env`.
        seed: Seed of action sampling.

    Returns:
        The agent, on the CPU.

    Raises:
        InputError: The run or the checkpoint does not exist, or `env` has different spaces.
    """
    return TrainedAgent(SavedRun.read(directory, checkpoint, env), seed)


class TrainedAgent:
    """Acts in one episode at a time, and keeps its frame stack, LSTM state and previous action.

    Attributes:
        config: The run's config.
        step: The checkpoint's step.
        network: The actor-critic, a PyTorch module.
        log_probability: Log-probability of the last action. NaN before the first.
    """

    def __init__(self, run: SavedRun, seed: int) -> None:
        self.config = run.run_spec.config
        self.step = run.checkpoint.counters.step
        self.network = run.agent
        self.log_probability = math.nan
        self._env_factory, self._signature = run.env_factory, run.signature
        self._device_context, self._seed = run.device_context, seed
        env_config = run.env_factory.config
        self._preprocessor = ObservationPreprocessor(run.signature.observation_space, env_config)
        self._action_converter = ActionConverter(
            run.signature.action_space, env_config.preprocessing_version
        )
        self._policy = InferencePolicy(
            run.agent, self._device_context, 1, seed, EpsilonGreedyExploration()
        )
        self._previous_frames: Frames | None = None
        self._training_wrapper: TrainingEnvWrapper | None = None

    def make_env(self, render_mode: str | None = None, *, index: int = 0) -> gymnasium.Env:
        """Construct an environment with training's frame skip, images, actions and time limit.

        Args:
            render_mode: Gymnasium's render mode, such as "rgb_array".
            index: The value of the keyword argument that `emulator.index_kwarg` names.

        Returns:
            A new environment, which the caller closes.

        Raises:
            InputError: Construction fails, or `index` is set without `emulator.index_kwarg`.
        """
        require(
            index == 0 or self._env_factory.config.index_kwarg,
            f"index={index} applies only to a run that sets emulator.index_kwarg.",
        )
        return TrainingEnvWrapper(self._env_factory, render_mode, index, self._seed)

    def begin(self, env: gymnasium.Env, observation: Any) -> Any:
        """Start an episode.

        Args:
            env: The environment, usually from `make_env`. It may be wrapped.
            observation: The observation that `env.reset` returned.

        Returns:
            The first action, an element of `env.action_space`.

        Raises:
            InputError: The spaces or the frame skip of `env` differ from those in training.
        """
        self._training_wrapper = find_training_wrapper(env, self._env_factory)
        self._signature.require_compatible(EnvSignature.from_env(env), "this environment")
        frames = self._preprocess(observation, first_indices=[0])
        self._policy.observe_first(frames)
        return self._select_action(frames)

    def act(self, observation: Any, reward: float) -> Any:
        """Select the next action. Call it once after each `env.step`.

        Args:
            observation: The observation that `env.step` returned.
            reward: The raw reward that `env.step` returned.

        Returns:
            An element of `env.action_space`.

        Raises:
            InputError: `begin` was not called for this episode, or a `make_env` environment did
                not take exactly one step since the last action.
        """
        if self._previous_frames is None:
            raise InputError("Start each episode with agent.begin(env, observation).")
        if self._training_wrapper:
            self._training_wrapper.require_one_step()
        frames = self._preprocess(observation, first_indices=[])
        rewards = np.array(reward, np.float32).reshape(1)
        self._policy.observe(StepResult(frames, rewards, episode_ends={}))
        return self._select_action(frames)

    @property
    def probabilities(self) -> np.ndarray:
        """The probabilities that the last action was sampled from, concatenated over dimensions.

        Raises:
            InputError: The actions are continuous.
        """
        choices = self.network.spec.actions.choices
        require(choices, "Continuous actions have no probabilities. See log_probability.")
        logits_by_dimension = self._policy.distribution_inputs[0].split(list(choices))
        return torch.cat([logits.softmax(0) for logits in logits_by_dimension]).numpy()

    def _preprocess(self, observation: Any, first_indices: list[int]) -> Frames:
        frames = batch_frames([self._preprocessor(observation)])
        return self._preprocessor.stack_vectors(frames, self._previous_frames, first_indices)

    def _select_action(self, frames: Frames) -> Any:
        with torch.no_grad(), self._device_context.autocast():
            actions, log_probs = self._policy.select_actions()
        self._previous_frames, self.log_probability = frames, float(log_probs[0])
        if self._training_wrapper:
            self._training_wrapper.clear_call_history()
        return self._action_converter(actions)[0]
