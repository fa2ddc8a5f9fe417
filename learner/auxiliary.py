"""The enabled auxiliary losses, and the replay buffer that some of them sample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from curiosity.auxiliary.base import AuxiliaryLoss, NamedTensors
from curiosity.auxiliary.reward_prediction import WINDOW_LENGTH
from curiosity.config import TasksConfig, UserLossConfig
from curiosity.core.errors import require
from curiosity.core.registry import AUXILIARY_LOSSES, translate_component_errors
from curiosity.data.batch import Batch
from curiosity.data.returns import ReturnInputs
from curiosity.data.trajectory import DeviceTrajectory
from curiosity.data.trajectory_buffer import TrajectoryBuffer
from curiosity.models.actor_critic import ActorCritic, UnrollOutput
from learner.component_validator import ComponentValidator
from learner.metrics import merge_metrics, tag_metrics, untag_metric_name
from learner.replay_buffer import ReplayBuffer
from learner.vtrace import compute_vtrace


class AuxiliaryLosses(nn.Module):
    """Each `AuxiliaryLoss` is a submodule under its registered name, or its `module:Class`."""

    is_explorer: Tensor

    def __init__(
        self, config: TasksConfig, agent: ActorCritic, *, is_explorer: Tensor, rollout_length: int
    ) -> None:
        """`is_explorer` [num_envs] marks the environments that act on the surprise Q-values."""
        super().__init__()
        self.register_buffer("is_explorer", is_explorer, persistent=False)
        self.config, self.rollout_length = config, rollout_length
        max_steps = config.replay_steps * len(is_explorer)
        self.replay_buffer = ReplayBuffer(rollout_length, max_steps, config.replay_megabytes << 20)
        self.components: list[AuxiliaryLoss] = []
        for name in config.enabled_losses:
            loss_class: Any = AUXILIARY_LOSSES.resolve_class(name)
            self.components.append(loss_class(config, agent))
            self.add_module(name, self.components[-1])
        # Losses on new steps go first. The order determines the random numbers that each draws.
        self.components.sort(key=lambda component: component.uses_replay)
        self._weights = {n: w for c in self.components for n, w in c.loss_weights.items()}
        self.validators: dict[AuxiliaryLoss, ComponentValidator] = {}
        """One for each user-defined loss."""
        self._user_weights: dict[AuxiliaryLoss, float] = {}
        for entry in config.losses:
            component = _make_user_loss(entry, agent)
            self.components.append(component)
            self.add_module(entry.name.replace(".", "/"), component)
            self._user_weights[component] = entry.weight

    def start_validation(self) -> None:
        """Record the structure of the user-defined losses, once they are on their device."""
        self.validators = {
            component: ComponentValidator(component, "tasks.losses", fixed_buffers=True)
            for component in self._user_weights
        }

    def calibrate(self, batches: Sequence[Batch]) -> None:
        for component in self.components:
            component.calibrate(batches)

    def add_to_replay(self, buffer: TrajectoryBuffer) -> None:
        if any(component.uses_replay for component in self.components):
            self.replay_buffer.add(buffer.trajectory, buffer.dones)

    def compute_targets(
        self, agent: ActorCritic, batch: Batch, outputs: UnrollOutput
    ) -> tuple[NamedTensors, NamedTensors]:
        """Return every component's targets, [T, B, ...] each, and metrics."""
        results = []
        for index, component in enumerate(self.components):
            result = component.compute_targets(agent, batch, outputs)
            if validator := self.validators.get(component):
                validator.check_targets(result, (batch.rollout_length, batch.num_envs))
                result = result[0], tag_metrics(result[1], f"metrics_{index}")
            results.append(result)
        return merge_metrics(t for t, _ in results), merge_metrics(m for _, m in results)

    def compute_losses(
        self,
        agent: ActorCritic,
        hidden: Tensor,
        minibatch: Batch,
        targets: NamedTensors,
        make_extrinsic_inputs: Callable[[Batch, UnrollOutput], ReturnInputs],
    ) -> NamedTensors:
        """Return every component's unweighted losses. `LossInputs` documents the arguments."""
        inputs = _LossInputs(self, agent, minibatch, hidden, targets, make_extrinsic_inputs)
        results = []
        for index, component in enumerate(self.components):
            losses = component.compute_losses(inputs)
            if validator := self.validators.get(component):
                validator.check_losses(losses, agent.parameters())
                losses = tag_metrics(losses, f"losses_{index}")
                for name in losses:
                    relative_weight = component.loss_weights.get(untag_metric_name(name), 1.0)
                    self._weights[name] = self._user_weights[component] * relative_weight
            results.append(losses)
        return merge_metrics(results)

    def sum_weighted_losses(self, losses: NamedTensors) -> Tensor | float:
        return sum(self._weights[name] * loss for name, loss in losses.items())


def _make_user_loss(entry: UserLossConfig, agent: ActorCritic) -> AuxiliaryLoss:
    with translate_component_errors("tasks.losses", entry.name):
        loss_class = AUXILIARY_LOSSES.resolve_class(entry.name)
        require(
            loss_class.compute_losses is not AuxiliaryLoss.compute_losses,
            "it has no `compute_losses` method",
        )
        loss = loss_class(agent, **entry.kwargs)
        require(hasattr(loss, "loss_weights"), "its __init__ must call super().__init__(agent)")
        require(not loss.uses_replay, "only built-in losses can set uses_replay")
        require(
            set(loss.parameters()).isdisjoint(agent.parameters()),
            "it keeps the agent's parameters in an attribute. Use inputs.agent instead",
        )
    return loss


@dataclass
class _LossInputs:
    """Implements `LossInputs`."""

    owner: AuxiliaryLosses
    agent: ActorCritic
    minibatch: Batch
    hidden: Tensor
    targets: NamedTensors
    make_extrinsic_inputs: Callable[[Batch, UnrollOutput], ReturnInputs]

    @cached_property
    def replayed_rollouts(self) -> tuple[Batch, UnrollOutput]:
        replay_buffer, rollout_length = self.owner.replay_buffer, self.owner.rollout_length
        step_count = (
            self.owner.config.replay_share * self.minibatch.next_observation_indices.numel()
        )
        rollouts = replay_buffer.sample_sequences(math.ceil(step_count / rollout_length))
        batch = self._build_batch(rollouts, rollout_length, replay_buffer.final_slot_count)
        return batch, self.agent.unroll_with_bootstrap(batch)

    def sample_reward_windows(self, pair_count: int) -> tuple[Batch, Tensor]:
        windows, valid_mask = self.owner.replay_buffer.sample_windows(pair_count)
        # Only a window's last step can end an episode, so it has at most one final observation.
        return self._build_batch(windows, WINDOW_LENGTH, 1), valid_mask

    @torch.no_grad()
    def compute_value_targets(self, batch: Batch, outputs: UnrollOutput, values: Tensor) -> Tensor:
        # UNREAL's return has no off-policy correction. Only explorers' steps get one.
        agent, importance_ratios = self.agent, torch.ones_like(batch.log_probs)
        if self.owner.config.explorers:
            log_probs = agent.distribution.log_prob(agent.policy(outputs.hidden), batch.actions)
            is_explorer = self.owner.is_explorer[batch.env_ids]
            importance_ratios = torch.where(is_explorer, (log_probs - batch.log_probs).exp(), 1)
        inputs = self.make_extrinsic_inputs(batch, outputs)
        return compute_vtrace(inputs, values, importance_ratios, gae_lambda=1.0).value_targets

    def _build_batch(self, trajectory: DeviceTrajectory, length: int, slot_count: int) -> Batch:
        normalizer, device_context = (
            self.agent.observation_normalizer,
            self.minibatch.device_context,
        )
        return Batch.build(trajectory, length, slot_count, normalizer, device_context)
