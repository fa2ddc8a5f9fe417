"""One update: compute rewards and V-trace targets, then run epochs of minibatch steps."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from curiosity.core.device import DeviceContext
from curiosity.core.workspace import Workspace
from curiosity.data.batch import Batch
from curiosity.data.env_state import EnvStateTable
from curiosity.data.returns import ReturnInputs, make_episodic_inputs, make_non_episodic_inputs
from curiosity.data.trajectory import Trajectory, count_final_slots
from curiosity.data.trajectory_buffer import TrajectoryBuffer
from curiosity.models.actor_critic import EXTRINSIC, INTRINSIC, ActorCritic, UnrollOutput
from curiosity.models.encoder_factory import UserEncoder
from curiosity.rewards.base import IntrinsicReward
from learner.auxiliary import AuxiliaryLosses
from learner.component_validator import ComponentValidator
from learner.config import LearnerConfig
from learner.cuda_graphs import CudaGraphCache
from learner.losses import compute_actor_critic_loss
from learner.metrics import (
    DIAGNOSTICS_SOURCE,
    Metrics,
    PackedMetrics,
    average_metrics,
    check_metric_names,
    merge_metrics,
    pack_metrics,
    tag_metrics,
)
from learner.minibatch_sampler import sample_minibatches, select_minibatch
from learner.optimizer import Adam
from learner.reward_normalizer import RewardNormalizer
from learner.targets import (
    Targets,
    ValueHeadInputs,
    combine_value_heads,
    compute_explained_variance,
)


@dataclass(frozen=True)
class _TrainingData:
    """What `compute_targets` leaves in the workspace for `train_minibatch`."""

    batch: Batch
    reward_batch: Batch
    """`batch`, or a copy for a reward that is not capturable, which may keep or modify it."""
    targets: Targets


class Learner(nn.Module):
    """Every network and statistic of a run. All randomness derives from `seed` and `updates`."""

    def __init__(
        self,
        agent: ActorCritic,
        intrinsic_reward: IntrinsicReward | None,
        auxiliary_losses: AuxiliaryLosses,
        config: LearnerConfig,
        *,
        device_context: DeviceContext,
        num_envs: int,
        rollout_length: int,
        seed: int,
    ) -> None:
        super().__init__()
        self.agent, self.intrinsic_reward = agent, intrinsic_reward
        self.auxiliary_losses, self.config = auxiliary_losses, config
        self.device_context, self.rollout_length, self.seed = device_context, rollout_length, seed
        self.updates = self.steps = 0
        extrinsic_scaling = config.extrinsic_scaling or agent.spec.reward_scaling
        max_reward = config.max_normalized_reward
        self.extrinsic_normalizer = RewardNormalizer(
            extrinsic_scaling, num_envs, config.extrinsic_discount, max_reward
        )
        self.intrinsic_normalizer = RewardNormalizer(
            config.intrinsic_scaling, num_envs, config.intrinsic_discount, max_reward
        )
        device, reward = device_context.device, intrinsic_reward
        self.to(device)
        self._validator = None if reward is None else ComponentValidator(reward, "curiosity.reward")
        self.user_encoders = [m for m in self.modules() if isinstance(m, UserEncoder)]
        auxiliary_losses.start_validation()
        self._validators = [
            *(
                ComponentValidator(e.network, "encoder", fixed_buffers=True)
                for e in self.user_encoders
            ),
            *auxiliary_losses.validators.values(),
            *([self._validator] if self._validator else []),
        ]
        self._is_capturable = all(e.capturable for e in self.user_encoders) and all(
            loss.capturable for loss in auxiliary_losses.components
        )
        self._reward_parameters = set(() if reward is None else reward.parameters())
        self._is_reward_capturable = reward is None or reward.capturable
        self.optimizer = self._make_optimizer()
        initial_state = {} if reward is None else reward.make_env_state()
        self.env_states = EnvStateTable(initial_state, num_envs, device)
        self._intrinsic_weight = torch.zeros((), device=device)
        self._entropy_weight = torch.zeros((), device=device)
        self._buffer: TrajectoryBuffer | None = None
        self._workspace = Workspace()
        self._data_by_slot_count: dict[int, _TrainingData] = {}
        use_graphs = config.cuda_graphs and device_context.is_cuda
        self.graphs = CudaGraphCache(device) if use_graphs else None
        self._compute_loss = compute_actor_critic_loss
        if config.compile:
            self._compute_loss = torch.compile(compute_actor_critic_loss)
            for module in self.modules():
                if getattr(module, "compilable", False):
                    module.compile()

    @torch.no_grad()
    def calibrate(
        self,
        trajectories: Sequence[Trajectory],
        env_ids: Sequence[np.ndarray],
        *,
        keep_observation_statistics: bool = False,
    ) -> None:
        """Compute the frozen statistics of observations and features from random actions.

        `env_ids` has each trajectory's global environment indices, [B].
        """
        torch.manual_seed(self.seed)
        if not keep_observation_statistics:
            self.agent.observation_normalizer.calibrate(trajectories)
        batches = [self.make_batch(*pair) for pair in zip(trajectories, env_ids, strict=True)]
        with self.device_context.autocast():
            self.auxiliary_losses.calibrate(batches)
            if self.intrinsic_reward is not None:
                self.intrinsic_reward.calibrate(batches)
        for validator in self._validators:
            validator.check_state()

    def update(self, trajectories: Sequence[Trajectory], env_ids: np.ndarray) -> dict[str, float]:
        """Train on the trajectories' first `rollout_length` steps, and return the mean metrics.

        `env_ids` [B] identifies the concatenated environments. B is the same in every call.
        """
        config, device = self.config, self.device_context.device
        seed_sequence = np.random.SeedSequence([self.seed, self.updates])
        torch.manual_seed(int(seed_sequence.generate_state(1)[0]))
        if self._buffer is None:
            self._buffer = TrajectoryBuffer(trajectories[0], len(env_ids), self.device_context)
        self._buffer.load(trajectories, env_ids)
        self.auxiliary_losses.add_to_replay(self._buffer)
        scheduled_values = self._apply_schedules()

        run = partial(self._run_captured, count_final_slots(self._buffer.dones))
        history = [run(self.compute_targets, calls_reward=True)]
        is_recurrent = self.agent.core is not None
        for indices, reward_indices in sample_minibatches(
            config, self.rollout_length, len(env_ids), device, is_recurrent=is_recurrent
        ):
            if self.intrinsic_reward is None or reward_indices is None:
                history.append(run(self.train_minibatch, indices, calls_reward=False))
            else:
                history.append(
                    run(self.train_minibatch, indices, reward_indices, calls_reward=True)
                )

        for validator in self._validators:
            validator.check_state()
        self.updates += 1
        self.steps += self.rollout_length * len(env_ids)
        metrics = average_metrics(history)
        check_metric_names(scheduled_values, metrics)
        return metrics | scheduled_values

    def _apply_schedules(self) -> dict[str, float]:
        """Set the 0-d tensors for the update at `steps`, and return the scheduled values."""
        config = self.config
        values = config.compute_scheduled_values(self.steps)
        half_lives = self.steps / (config.intrinsic_half_life or np.inf)
        decayed_weight = config.intrinsic_weight * 0.5**half_lives
        self._intrinsic_weight.fill_(values.get("intrinsic_weight", decayed_weight))
        self._entropy_weight.fill_(values.get("entropy_weight", config.entropy_weight))
        if "learning_rate" in values:
            self.optimizer.scale_learning_rates(values["learning_rate"] / config.learning_rate)
        return values

    @torch.no_grad()
    def compute_targets(self, slot_count: int) -> PackedMetrics:
        """Compute V-trace value targets and normalized advantages with the pre-update policy π₀.

        `slot_count` is the number of slots for final observations of each environment.
        """
        agent, config, steps = self.agent, self.config, slice(self.rollout_length)
        if not self._is_reward_capturable:
            # Free the previous copy of the batch. This call is eager, so it stores its own data.
            self._data_by_slot_count.clear()
        with self.device_context.autocast():
            batch = self._build_batch(slot_count)
            reward_batch = batch if self._is_reward_capturable else batch.clone()
            outputs = agent.unroll_with_bootstrap(batch)
            values, distribution_inputs = agent.value(outputs.hidden), agent.policy(outputs.hidden)
            log_probs = agent.distribution.log_prob(distribution_inputs, batch.actions[steps])
            importance_ratios = (log_probs - batch.log_probs[steps]).exp()

            heads: dict[int, ValueHeadInputs] = {}
            reward_metrics: Metrics = {}
            if config.extrinsic_weight:
                rewards, dones = batch.rewards[steps], batch.ended[steps]
                self.extrinsic_normalizer.update_statistics(rewards, batch.env_ids, dones)
                inputs = self.make_extrinsic_inputs(batch, outputs)
                heads[EXTRINSIC] = ValueHeadInputs(config.extrinsic_weight, inputs)
            if self.intrinsic_reward is not None:
                inputs, reward_metrics = self._make_intrinsic_inputs(reward_batch, outputs)
                heads[INTRINSIC] = ValueHeadInputs(self._intrinsic_weight, inputs)
            vtrace = combine_value_heads(heads, values, importance_ratios, config.trace)
            std, mean = torch.std_mean(vtrace.advantages, correction=0)
            targets, loss_metrics = self.auxiliary_losses.compute_targets(agent, batch, outputs)

        policy_targets = {
            "log_probs": log_probs,
            "importance_ratios": importance_ratios,
            "advantages": (vtrace.advantages - mean) / (std + 1e-8),
            "value_targets": vtrace.value_targets,
        }
        targets = merge_metrics([targets, policy_targets])
        targets = {n: self._workspace.store(f"targets/{n}", value) for n, value in targets.items()}
        self._data_by_slot_count[slot_count] = _TrainingData(batch, reward_batch, targets)
        metrics = {"advantage": mean, "importance": importance_ratios.clamp(max=1).mean()}
        # The second name applies only if both heads are in use.
        for name, head in zip(
            ("explained_variance", "intrinsic_explained_variance"), heads, strict=False
        ):
            value = compute_explained_variance(values[..., head], vtrace.value_targets[..., head])
            metrics |= tag_metrics({name: value}, DIAGNOSTICS_SOURCE)
        metrics = merge_metrics([reward_metrics, loss_metrics, metrics])
        return pack_metrics(metrics, self.device_context.device)

    def make_extrinsic_inputs(self, batch: Batch, outputs: UnrollOutput) -> ReturnInputs:
        """Return the inputs of the episodic extrinsic return, for new or replayed steps."""
        steps, discount = slice(batch.rollout_length), self.config.extrinsic_discount
        next_values = self.agent.value(outputs.next_hidden)[..., EXTRINSIC]
        rewards = self.extrinsic_normalizer(batch.rewards[steps])
        dones, terminated = batch.ended[steps], batch.terminated[steps]
        return make_episodic_inputs(rewards, next_values, dones, terminated, discount)

    def _make_intrinsic_inputs(
        self, batch: Batch, outputs: UnrollOutput
    ) -> tuple[ReturnInputs, Metrics]:
        """Return the inputs of the non-episodic intrinsic return, and the reward's metrics."""
        assert self.intrinsic_reward is not None
        raw_rewards = self.compute_intrinsic_rewards(batch)
        self.intrinsic_normalizer.update_statistics(raw_rewards, batch.env_ids)
        rewards = self.intrinsic_normalizer(raw_rewards)
        next_values = self.agent.value(outputs.next_hidden_after_reset)[..., INTRINSIC]
        inputs = make_non_episodic_inputs(rewards, next_values, self.config.intrinsic_discount)
        metrics = {
            "intrinsic_reward": raw_rewards.mean(),
            "scaled_intrinsic_reward": rewards.mean(),
        }
        return inputs, metrics | tag_metrics(self.intrinsic_reward.metrics, "metrics")

    def compute_intrinsic_rewards(self, batch: Batch) -> Tensor:
        """Return the raw rewards, [T, B], and advance the per-environment state."""
        assert self.intrinsic_reward is not None
        assert self._validator
        state = self.env_states.gather(batch.env_ids)
        rewards = self.intrinsic_reward.reward(replace(batch, reward_state=state))
        self._validator.check_rewards(rewards, (batch.rollout_length, batch.num_envs))
        self._validator.check_scalars(self.intrinsic_reward.metrics, "metrics")
        self.env_states.scatter(batch.env_ids, state)
        return rewards.to(self.device_context.device, torch.float32)

    def train_minibatch(
        self, slot_count: int, indices: Tensor, reward_indices: Tensor | None = None
    ) -> PackedMetrics:
        """Take one optimizer step. `sample_minibatches` documents the indices, which are [M]."""
        agent, config, data = self.agent, self.config, self._data_by_slot_count[slot_count]
        minibatch, targets = select_minibatch(
            data.batch, data.targets, indices, is_recurrent=agent.core is not None
        )
        with self.device_context.autocast():
            hidden = agent.unroll(minibatch)
            loss, metrics = self._compute_loss(
                agent, config, hidden, minibatch.actions, targets, self._entropy_weight
            )
            losses = self.auxiliary_losses.compute_losses(
                agent, hidden, minibatch, targets, self.make_extrinsic_inputs
            )
            loss = loss + self.auxiliary_losses.sum_weighted_losses(losses)
            metrics = merge_metrics([metrics, losses])
            if self.intrinsic_reward is not None and reward_indices is not None:
                assert self._validator
                losses = self.intrinsic_reward.losses(data.reward_batch.select_envs(reward_indices))
                self._validator.check_losses(losses)
                loss = loss + config.curiosity_loss_weight * sum(losses.values())
                metrics |= tag_metrics(losses, "losses")
        loss.backward()
        if config.max_gradient_norm:
            metrics |= self._clip_gradients(config.max_gradient_norm)
        self.optimizer.step()
        return pack_metrics(metrics, self.device_context.device)

    def _clip_gradients(self, max_norm: float) -> Metrics:
        """Return the norms before clipping. Auxiliary losses count with the agent."""
        is_separate = self.config.gradient_clipping == "separate"
        groups = defaultdict(list)
        for parameter in self.parameters():
            if parameter.grad is not None:
                has_own_norm = is_separate and parameter in self._reward_parameters
                name = "curiosity_gradient_norm" if has_own_norm else "gradient_norm"
                groups[name].append(parameter)
        return {name: nn.utils.clip_grad_norm_(group, max_norm) for name, group in groups.items()}

    def make_batch(
        self, trajectory: Trajectory, env_ids: np.ndarray, rollout_length: int | None = None
    ) -> Batch:
        """Return a batch for use outside an update. `env_ids` is [B]."""
        length, normalizer = (
            rollout_length or self.rollout_length,
            self.agent.observation_normalizer,
        )
        return Batch.from_trajectory(trajectory, env_ids, length, normalizer, self.device_context)

    def _build_batch(self, slot_count: int) -> Batch:
        assert self._buffer is not None
        # A frozen encoder reads each image once, so stacking in advance would not pay off.
        is_trained = any(parameter.requires_grad for parameter in self.agent.encoder.parameters())
        batch = Batch.build(
            self._buffer.trajectory,
            self.rollout_length,
            slot_count,
            self.agent.observation_normalizer,
            self.device_context,
            workspace=self._workspace,
            prestack=is_trained and self.device_context.use_cpu_kernels,
        )
        reward = self.intrinsic_reward
        if reward is None or (features := reward.precompute_batch_features(batch)) is None:
            return batch
        spare_rows = (
            batch.next_observation_indices.numel() - batch.final_observation_indices.numel()
        )
        return replace(batch, features=self._workspace.store("features", features, spare_rows))

    def _run_captured(
        self,
        slot_count: int,
        method: Callable[..., PackedMetrics],
        *inputs: Tensor,
        calls_reward: bool,
    ) -> PackedMetrics:
        """Call `method(slot_count, *inputs)`, through a CUDA graph where possible."""
        is_capturable = self._is_capturable and (self._is_reward_capturable or not calls_reward)
        if self.graphs is None or not is_capturable:
            return method(slot_count, *inputs)
        key = method.__name__, slot_count, self.auxiliary_losses.replay_buffer.final_slot_count
        return self.graphs.run(key, partial(method, slot_count), *inputs)

    def _make_optimizer(self) -> Adam:
        agent_rate = self.config.learning_rate
        reward_rate = self.config.curiosity_learning_rate or agent_rate
        return Adam(
            (name, parameter, reward_rate if parameter in self._reward_parameters else agent_rate)
            for name, parameter in self.named_parameters()
            if parameter.requires_grad
        )
