"""The acting step for a batch of environments, in training and in `foray.load`."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from actors.envs.frame_stack import push_frames
from actors.envs.vector_env import Frames, StepResult
from curiosity.core.device import DeviceContext
from curiosity.core.errors import NonFiniteError
from curiosity.data.frame_stack import Observations
from curiosity.models.actor_critic import ActorCritic


@dataclass(frozen=True)
class EpsilonGreedyExploration:
    """The first `num_envs` environments act ε-greedily on the surprise Q-values."""

    num_envs: int = 0
    epsilon: float = 1.0

    def compute_logits(self, q_values: Tensor) -> Tensor:
        """Return the ε-greedy log-probabilities [B, A] for `q_values` [B, A]."""
        num_actions = q_values.shape[-1]
        greedy = torch.nn.functional.one_hot(q_values.argmax(-1), num_actions)
        return (self.epsilon / num_actions + (1 - self.epsilon) * greedy).log()


class InferencePolicy:
    """Keeps each environment's image stack, recurrent state and previous action.

    Call `observe_first`, then alternate `select_actions` and `observe`. For an agent that takes
    the previous action and reward, both observe methods add the key "prev_action_reward" to the
    observations that they are given, so that the caller can record the agent's complete input.
    """

    def __init__(
        self,
        agent: ActorCritic,
        device_context: DeviceContext,
        num_envs: int,
        seed: int,
        exploration: EpsilonGreedyExploration,
        *,
        is_greedy: bool = False,
    ) -> None:
        """With `is_greedy`, each action is the mode of its distribution instead of a sample."""
        self._agent, self._device_context, self._exploration = agent, device_context, exploration
        self._num_envs, self._is_greedy = num_envs, is_greedy
        self._generator = torch.Generator().manual_seed(seed)
        height, width, channel_count = agent.spec.image or (0, 0, 0)
        shape = num_envs, height, width, agent.spec.stack, channel_count
        self._image_stacks = torch.zeros(shape, dtype=device_context.dtype)
        self._frames: Frames = {}
        self._first_indices: list[int] = []
        self._actions = torch.empty(0)
        self.recurrent_state = torch.zeros(num_envs, agent.recurrent_state_size)
        self.observations: Observations = {}
        """The normalized, stacked input of the last `select_actions`."""
        self.distribution_inputs = torch.zeros(num_envs, agent.spec.actions.width)
        """The logits, or the Gaussian means, that the last actions were sampled from."""

    def observe_first(self, frames: Frames) -> None:
        """Start an episode in every environment, with the observations `frames` [B, ...]."""
        if size := self._agent.prev_action_reward_size:
            frames["prev_action_reward"] = np.zeros((self._num_envs, size), np.float32)
        self._set_frames(frames, list(range(self._num_envs)))

    def observe(self, step: StepResult) -> None:
        """Take the result of the last selected actions."""
        rewards = step.rewards.astype(np.float32)
        _check_finite({"reward": rewards})
        for episode_end in step.episode_ends.values():
            _check_finite(episode_end.final_observation)
        if self._agent.prev_action_reward_size:
            encoded = self._agent.encode_prev_action_reward(
                self._actions, torch.from_numpy(rewards)
            )
            inputs = step.frames["prev_action_reward"] = encoded.numpy()
            for index, episode_end in step.episode_ends.items():
                episode_end.final_observation["prev_action_reward"] = inputs[index].copy()
                inputs[index] = 0
        self._set_frames(step.frames, list(step.episode_ends))

    def select_actions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return actions [B, A] for the last observations, and their log-probabilities [B].

        Call it under `torch.no_grad()` and `device_context.autocast()`.
        """
        agent = self._agent
        _check_finite(self._frames)
        self.observations = self._build_observations()
        hidden, self.recurrent_state = agent.step(self.observations, self.recurrent_state)
        distribution_inputs = agent.policy(hidden)
        if (explorer_count := self._exploration.num_envs) and agent.surprise_q:
            q_values = agent.surprise_q(hidden[:explorer_count])
            distribution_inputs[:explorer_count] = self._exploration.compute_logits(q_values)
        return self._sample_actions(distribution_inputs)

    def select_random_actions(self) -> tuple[np.ndarray, np.ndarray]:
        """Sample uniform discrete actions, or zero-mean continuous ones, without the network."""
        _check_finite(self._frames)
        return self._sample_actions(torch.zeros(self._num_envs, self._agent.spec.actions.width))

    def _set_frames(self, frames: Frames, first_indices: list[int]) -> None:
        self._frames, self._first_indices = frames, first_indices
        if first_indices:
            self.recurrent_state = self.recurrent_state.index_fill(
                0, torch.tensor(first_indices), 0
            )

    def _build_observations(self) -> Observations:
        # Not done in `observe`: the normalizer's statistics may be replaced between two rollouts.
        observations = {
            key: self._agent.observation_normalizer(key, torch.from_numpy(values))
            for key, values in self._frames.items()
        }
        if "image" in observations:
            images = observations["image"].to(self._device_context.dtype)
            stacks, self._image_stacks = self._image_stacks, torch.empty_like(self._image_stacks)
            push_frames(stacks, images, self._first_indices, output=self._image_stacks)
            observations["image"] = self._image_stacks.flatten(3).permute(0, 3, 1, 2)
        return observations

    def _sample_actions(self, distribution_inputs: Tensor) -> tuple[np.ndarray, np.ndarray]:
        distribution, self.distribution_inputs = self._agent.distribution, distribution_inputs
        if self._is_greedy:
            self._actions = distribution.compute_mode(distribution_inputs)
        else:
            self._actions = distribution.sample(distribution_inputs, self._generator)
        log_probs = distribution.log_prob(distribution_inputs, self._actions)
        return self._actions.numpy(), log_probs.numpy()


def _check_finite(arrays: dict[str, np.ndarray]) -> None:
    for key, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            name = key if key == "reward" else f"observation (key {key!r})"
            raise NonFiniteError(f"The environment returned a non-finite {name}.")
