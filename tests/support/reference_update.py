"""Slow reference loops over single steps, written from docs/methods.md: returns and one update.

They share only the networks' forward passes with the learner. Minibatch indices are inputs.
"""

import copy
import itertools
import math
from collections import defaultdict

import numpy as np
import torch
from torch.distributions import Categorical
from torch.nn.functional import avg_pool2d, cross_entropy, one_hot

from curiosity.data.returns import ReturnInputs, make_episodic_inputs

EXTRINSIC, INTRINSIC = 0, 1
DISCOUNT = 0.875


def make_random_inputs(seed, rollout_length):
    """Return episodic `ReturnInputs` with γ = `DISCOUNT`, and values. All are [T, 3]."""
    torch.manual_seed(seed)
    rewards, final_values = torch.randn(2, rollout_length, 3, dtype=torch.float64)
    values = torch.randn(rollout_length + 1, 3, dtype=torch.float64)
    dones = torch.rand(rollout_length, 3) < 0.25
    terminated = dones & (torch.rand(rollout_length, 3) < 0.5)
    next_values = torch.where(dones, final_values, values[1:])
    return make_episodic_inputs(rewards, next_values, dones, terminated, DISCOUNT), values[:-1]


def compute_reference_return(inputs, time, env_index, discount, max_steps=math.inf):
    """Return one step's n-step return, for `ReturnInputs` whose γ is `discount`."""
    last_time = min(time + max_steps - 1, find_last_step(inputs, time, env_index))
    total = sum(
        discount ** (t - time) * inputs.rewards[t, env_index] for t in range(time, last_time + 1)
    )
    bootstrap = inputs.discounts[last_time, env_index] * inputs.next_values[last_time, env_index]
    return total + discount ** (last_time - time) * bootstrap


def find_last_step(inputs, time, env_index):
    """Return the time index of the last step of the return that starts at `time`."""
    end_times = [t for t in range(time, len(inputs.rewards)) if not inputs.continues[t, env_index]]
    return min(end_times, default=len(inputs.rewards) - 1)


def compute_episodic_returns(trajectory, rewards, next_values, discount, max_steps=math.inf):
    """Return n-step returns [T, B, ...] within the episodes of `trajectory`.

    `rewards` and `next_values` are [T, B, ...].
    """
    discounts = discount * ~trajectory.terminated
    inputs = ReturnInputs(
        np.asarray(rewards), discounts, np.asarray(next_values), ~trajectory.dones
    )
    returns = np.zeros(rewards.shape)
    for step in np.ndindex(rewards.shape[:2]):
        returns[step] = compute_reference_return(inputs, *step, discount, max_steps)
    return returns


def build_observation(trajectory, normalizer, time, env_index, *, is_next=False):
    """Return the observation before a step or, with `is_next`, the one that the step led to."""
    history, final_index = trajectory.history, trajectory.final_index[time, env_index]
    history_length, observation = trajectory.history_lengths[time, env_index], {}
    for key, frames in trajectory.frames.items():
        offsets = [min(offset, history_length) for offset in range(history, -1, -1)]
        stack = [frames[history + time - offset, env_index] for offset in offsets]
        if is_next and not trajectory.final_observation_missing[time, env_index]:
            next_frame = frames[history + time + 1, env_index]
            if final_index >= 0:
                next_frame = trajectory.final_observations[key][final_index]
            stack = [*stack[1:], next_frame]
        values = normalizer(key, torch.tensor(np.array(stack)))
        observation[key] = values[None, ..., 0] if key == "image" else values[-1:]
    return observation


class ReferenceLearner:
    """Supports extrinsic scaling `clip`, intrinsic scaling `normalise` and frozen features."""

    def __init__(self, config, learner):
        self.config, self.rollout_length = config, config.rollout.unroll
        names = "agent", "intrinsic_reward", "auxiliary_losses"
        networks = {name: getattr(learner, name) for name in names}
        self.networks = torch.nn.ModuleDict(copy.deepcopy(networks))
        self.agent, self.intrinsic_reward, self.auxiliary_losses = self.networks.values()
        learning_rates = defaultdict(lambda: config.learner.learning_rate)
        learning_rates["intrinsic_reward"] = config.learner.curiosity_learning_rate
        groups = [
            {"params": [parameter], "lr": learning_rates[name.partition(".")[0]]}
            for name, parameter in self.networks.named_parameters()
        ]
        self.optimizer = torch.optim.Adam(groups)
        self.intrinsic_sums, self.intrinsic_sum_history = np.zeros(config.envs), []
        self.intrinsic_reward_history, self.surprise_history = [], []

    def update(self, trajectory, minibatches):
        """`minibatches` has each optimizer step's (time, env_index) pairs and reward indices."""
        self.trajectory, self.metrics = trajectory, {}
        self.steps = list(np.ndindex(self.rollout_length, self.config.envs))
        with torch.no_grad():
            self.compute_targets()
        learner_config, history = self.config.learner, defaultdict(list)
        for index, (steps, reward_indices) in enumerate(minibatches):
            epoch = index // min(learner_config.minibatches, self.config.envs)
            hidden = self.unroll()[0]
            losses = self.compute_policy_losses(hidden, steps)
            total = losses["policy_loss"] + learner_config.value_weight * losses["value_loss"]
            total = total - learner_config.entropy_weight * losses["entropy"]
            for name, loss in self.compute_auxiliary_losses(hidden, steps).items():
                losses[f"{name}_loss"] = loss
                total = total + getattr(self.config.tasks, name) * loss
            if self.intrinsic_reward and epoch < learner_config.curiosity_passes:
                losses["forward_loss"] = self.compute_forward_loss(reward_indices)
                total = total + learner_config.curiosity_loss_weight * losses["forward_loss"]
            self.optimizer.zero_grad()
            total.backward()
            losses |= self.clip_gradients()
            self.optimizer.step()
            for name, loss in losses.items():
                history[name].append(loss.item())
        return self.metrics | {name: np.mean(values) for name, values in history.items()}

    def clip_gradients(self):
        learner_config, norms = self.config.learner, {}
        groups = {"gradient_norm": [self.networks]}
        if self.intrinsic_reward and learner_config.gradient_clipping == "separate":
            groups["gradient_norm"] = [self.agent, self.auxiliary_losses]
            groups["curiosity_gradient_norm"] = [self.intrinsic_reward]
        for name, modules in groups.items():
            gradients = [p.grad for m in modules for p in m.parameters() if p.grad is not None]
            if gradients:
                norms[name] = sum(gradient.square().sum() for gradient in gradients).sqrt()
            for gradient in gradients:
                gradient *= min(1, learner_config.max_gradient_norm / norms[name])
        return norms

    def get_observation(self, step, *, is_next=False):
        return build_observation(
            self.trajectory, self.agent.observation_normalizer, *step, is_next=is_next
        )

    def get_action(self, step):
        return torch.tensor(self.trajectory.actions[step][0])

    def encode_action(self, step):
        return one_hot(self.get_action(step), self.agent.spec.actions.width).float()[None]

    def unroll(self):
        """Return the hidden output before each step, after it, and after it and any reset."""
        trajectory, hidden, next_hidden = self.trajectory, {}, {}
        for env_index in range(self.config.envs):
            state = torch.tensor(trajectory.recurrent_state[env_index])[None]
            for time in range(self.rollout_length):
                step = time, env_index
                hidden[step], state = self.agent.step(self.get_observation(step), state)
                next_hidden[step] = self.agent.step(
                    self.get_observation(step, is_next=True), state
                )[0]
                if trajectory.dones[step]:
                    state = torch.zeros_like(state)
            # The last observation starts no step, so it needs a trajectory that is one longer.
            padded = copy.replace(
                trajectory, final_index=np.full_like(trajectory.history_lengths, -1, int)
            )
            last_observation = build_observation(
                padded, self.agent.observation_normalizer, self.rollout_length, env_index
            )
            hidden[self.rollout_length, env_index] = self.agent.step(last_observation, state)[0]
        return hidden, next_hidden, {(t, b): hidden[t + 1, b] for t, b in self.steps}

    def get_distribution(self, hidden):
        return Categorical(logits=self.agent.policy(hidden)[0])

    def compute_targets(self):
        learner_config, trajectory = self.config.learner, self.trajectory
        hidden, next_hidden, hidden_after_reset = self.unroll()
        self.log_probs = {
            step: self.get_distribution(hidden[step]).log_prob(self.get_action(step))
            for step in self.steps
        }
        self.importance_ratios = {
            step: min(1.0, float((self.log_probs[step] - trajectory.log_probs[step]).exp()))
            for step in self.steps
        }
        heads = {EXTRINSIC: (trajectory.rewards.clip(-1, 1), next_hidden)}
        if self.intrinsic_reward:
            heads[INTRINSIC] = (self.compute_intrinsic_rewards(), hidden_after_reset)
        weights = learner_config.extrinsic_weight, learner_config.intrinsic_weight
        self.value_targets, advantages = defaultdict(dict), np.zeros(trajectory.rewards.shape)
        for head, (rewards, bootstrap_hidden) in heads.items():
            discount = (learner_config.extrinsic_discount, learner_config.intrinsic_discount)[head]
            for time, env_index in reversed(self.steps):
                step, is_episodic = (time, env_index), head == EXTRINSIC
                value = float(self.agent.value(hidden[step])[0, head])
                bootstrap = float(self.agent.value(bootstrap_hidden[step])[0, head])
                if is_episodic and trajectory.terminated[step]:
                    bootstrap = 0
                elif time + 1 < self.rollout_length and not (
                    is_episodic and trajectory.dones[step]
                ):
                    next_target = self.value_targets[head][time + 1, env_index]
                    bootstrap += learner_config.trace * (next_target - bootstrap)
                advantage = float(rewards[step]) + discount * bootstrap - value
                self.value_targets[head][step] = value + self.importance_ratios[step] * advantage
                advantages[step] += weights[head] * advantage
        advantages = advantages[: self.rollout_length]
        self.metrics["advantage"] = advantages.mean()
        self.metrics["importance"] = np.mean(list(self.importance_ratios.values()))
        self.advantages = (advantages - advantages.mean()) / advantages.std()
        if self.config.tasks.surprise:
            self.surprise_targets = self.compute_surprise_targets(hidden, next_hidden)

    def compute_prediction_errors(self, time, env_index, end_time):
        """Return the squared error of each step ahead, up to the episode's end or `end_time`."""
        encoder, model = (
            self.intrinsic_reward.space.encoder,
            self.intrinsic_reward.predictors[0].model,
        )
        prediction, errors = encoder(self.get_observation((time, env_index))), []
        for target_time in range(time, min(end_time, time + len(self.config.curiosity.weights))):
            if self.trajectory.final_observation_missing[target_time, env_index]:
                break
            prediction = model(prediction, self.encode_action((target_time, env_index)))
            target = encoder(self.get_observation((target_time, env_index), is_next=True))
            errors.append((prediction - target).square().sum())
            if self.trajectory.dones[target_time, env_index]:
                break
        return errors

    def compute_intrinsic_rewards(self):
        weights = self.config.curiosity.weights
        rewards = np.zeros((self.rollout_length, self.config.envs))
        for step in self.steps:
            if errors := self.compute_prediction_errors(
                *step, end_time=len(self.trajectory.rewards)
            ):
                mean_error = np.average(errors, weights=weights[: len(errors)])
                rewards[step] = mean_error * sum(weights) / 2
        for row in rewards:
            self.intrinsic_sums = self.config.learner.intrinsic_discount * self.intrinsic_sums + row
            self.intrinsic_sum_history.append(self.intrinsic_sums)
        self.intrinsic_reward_history.append(rewards)
        bound = self.config.learner.max_normalized_reward
        min_std = np.mean(self.intrinsic_reward_history) / (bound / 2)
        scaled = (rewards / max(np.std(self.intrinsic_sum_history), min_std)).clip(-bound, bound)
        self.metrics["intrinsic_reward"] = rewards.mean()
        self.metrics["scaled_intrinsic_reward"] = scaled.mean()
        return scaled

    def compute_forward_loss(self, reward_indices):
        total = 0
        for time, env_index in itertools.product(range(self.rollout_length), reward_indices):
            errors = self.compute_prediction_errors(time, env_index, end_time=self.rollout_length)
            total += sum(w * e for w, e in zip(self.config.curiosity.weights, errors, strict=False))
        return total / (
            self.rollout_length * len(reward_indices) * self.intrinsic_reward.feature_size
        )

    def compute_policy_losses(self, hidden, steps):
        clip, losses = self.config.learner.clip, defaultdict(float)
        for step in steps:
            distribution = self.get_distribution(hidden[step])
            policy_ratio = (
                distribution.log_prob(self.get_action(step)) - self.log_probs[step]
            ).exp()
            advantage = float(self.advantages[step])
            objective = min(
                policy_ratio * advantage, policy_ratio.clamp(1 - clip, 1 + clip) * advantage
            )
            losses["policy_loss"] -= self.importance_ratios[step] * objective / len(steps)
            losses["kl"] += (policy_ratio - 1 - policy_ratio.log()) / len(steps)
            losses["entropy"] += distribution.entropy() / len(steps)
            for head, targets in self.value_targets.items():
                error = self.agent.value(hidden[step])[0, head] - targets[step]
                losses["value_loss"] += error**2 / len(steps)
        return losses

    def compute_returns(self, rewards, next_values, discount):
        """Return episodic n-step returns that run to the end of the rollout."""
        returns = {}
        for time, env_index in reversed(self.steps):
            step = time, env_index
            is_last = self.trajectory.dones[step] or time + 1 == self.rollout_length
            next_target = next_values[step] if is_last else returns[time + 1, env_index]
            is_terminal = bool(self.trajectory.terminated[step])
            returns[step] = (rewards[step] + discount * next_target * (not is_terminal)).detach()
        return returns

    def compute_frame_errors(self, hidden, steps):
        decoder_inputs = [torch.cat([hidden[step], self.encode_action(step)], 1) for step in steps]
        targets = [self.get_observation(step, is_next=True)["image"][:, -1:] for step in steps]
        errors = (
            self.auxiliary_losses.prediction.decoder(torch.cat(decoder_inputs)) - torch.cat(targets)
        ).square()
        has_next_frame = torch.tensor(
            [not self.trajectory.final_observation_missing[step] for step in steps]
        )
        return errors.flatten(1).mean(1) * has_next_frame

    def compute_surprise_targets(self, hidden, next_hidden):
        self.auxiliary_losses.eval()
        prediction_errors = self.compute_frame_errors(hidden, self.steps)
        self.auxiliary_losses.train()
        self.metrics["prediction_error"] = float(prediction_errors.mean())
        self.surprise_history.append(prediction_errors.mean())
        update_offsets = np.arange(len(self.surprise_history))[::-1]
        mean_surprise = np.average(self.surprise_history, weights=0.99**update_offsets)
        discount = self.config.tasks.surprise_discount
        rewards = dict(
            zip(self.steps, prediction_errors * (1 - discount) / mean_surprise, strict=True)
        )
        next_values = {s: self.agent.surprise_q(next_hidden[s]).max() for s in self.steps}
        return self.compute_returns(rewards, next_values, discount)

    def compute_auxiliary_losses(self, hidden, steps):
        """The replayed losses need a replay buffer that holds only the current, single rollout."""
        tasks, losses = self.config.tasks, {}
        if tasks.surprise:
            losses["prediction"] = self.compute_frame_errors(hidden, steps).mean()
            q_values = {s: self.agent.surprise_q(hidden[s])[0, self.get_action(s)] for s in steps}
            losses["surprise"] = compute_mean_error(q_values, self.surprise_targets)
        if tasks.value_replay:
            next_hidden = self.unroll()[1]
            values, next_values = (
                {step: self.agent.value(outputs[step])[0, EXTRINSIC] for step in self.steps}
                for outputs in (hidden, next_hidden)
            )
            rewards = torch.tensor(self.trajectory.rewards).clamp(-1, 1)
            discount = self.config.learner.extrinsic_discount
            returns = self.compute_returns(rewards, next_values, discount)
            losses["value_replay"] = compute_mean_error(values, returns)
        if tasks.pixel_control:
            losses["pixel_control"] = self.compute_pixel_control_loss(hidden, self.unroll()[1])
        if tasks.reward_prediction:
            images = torch.cat([self.get_observation((time, 0))["image"] for time in range(3)])
            features = self.agent.encoder.encode_images(images).flatten()
            label = torch.tensor(int(np.sign(self.trajectory.rewards[2, 0])) + 1)
            logits = self.auxiliary_losses.reward_prediction.classifier(features)
            losses["reward_prediction"] = cross_entropy(logits, label)
        return losses

    def compute_pixel_control_loss(self, hidden, next_hidden):
        head, q_values, next_values, rewards = self.auxiliary_losses.pixel_control, {}, {}, {}
        for step in self.steps:
            change = (
                self.get_observation(step, is_next=True)["image"]
                - self.get_observation(step)["image"]
            )
            cells = avg_pool2d(change[:, -1, 2:-2, 2:-2].abs(), 4)[0]
            rewards[step] = cells / self.agent.observation_normalizer.image_range
            q_values[step] = head(hidden[step][None])[0, 0, self.get_action(step)]
            next_values[step] = head(next_hidden[step][None])[0, 0].amax(0)
        return compute_mean_error(q_values, self.compute_returns(rewards, next_values, 0.9))


def compute_mean_error(predictions, targets):
    errors = [(value - targets[step]).square().sum() for step, value in predictions.items()]
    return torch.stack(errors).mean()
