"""Intrinsic rewards for the tests."""

import json
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import foray


class Slow(foray.IntrinsicReward):
    def reward(self, batch):
        time.sleep(0.1)
        return batch.ended.float()


class Debugged(foray.IntrinsicReward):
    def reward(self, batch):
        breakpoint()
        return batch.ended.float()


class Retaining(foray.IntrinsicReward):
    """Keeps every batch, as a reward with its own replay buffer might."""

    def __init__(self, spec):
        super().__init__(spec)
        self.batches = []

    def reward(self, batch):
        self.batches.append(batch)
        return batch.actions[..., 0].float()


class FalselyCapturable(foray.IntrinsicReward):
    capturable = True

    def __init__(self, spec, fault):
        super().__init__(spec)
        self.fault, self.call_count, self.total = fault, 0, torch.zeros(())

    def reward(self, batch):
        rewards = batch.rewards.abs()
        self.call_count += 1
        match self.fault:
            case "item":
                return rewards / rewards.max().item()
            case "mask":
                return rewards + rewards[batch.ended].sum()
            case "counter":
                return rewards * self.call_count
        self.total = self.total + rewards.sum()
        return rewards / self.total


class Auditing(foray.IntrinsicReward):
    """For test_envs:Clock-v0. Appends its inputs and its scanned state to a JSON Lines file."""

    def __init__(self, spec, path):
        super().__init__(spec)
        self.path = Path(path)

    def make_env_state(self):
        return {"episode_steps": torch.tensor(0), "reward_sum": torch.tensor(0.0).double()}

    def reward(self, batch):
        def accumulate_step(state, rewards):
            state = {
                "episode_steps": state["episode_steps"] + 1,
                "reward_sum": state["reward_sum"] + rewards,
            }
            return state, torch.stack([state["episode_steps"], state["reward_sum"]], -1)

        rollout_length = batch.rollout_length
        scanned = batch.scan(accumulate_step, batch.rewards[:rollout_length])
        record = {
            "env_ids": batch.env_ids,
            "is_first": batch.is_first[:rollout_length].T,
            "ended": batch.ended[:rollout_length].T,
            "rewards": batch.rewards[:rollout_length].T,
            "episode_steps": scanned[..., 0].T,
            "reward_sum": scanned[..., 1].T,
        }
        with self.path.open("a") as file:
            print(json.dumps({name: value.tolist() for name, value in record.items()}), file=file)
        return scanned[..., 0]


class EmptyMemory(foray.IntrinsicReward):
    """Has length 0, like a reward with an empty episodic memory, so it is falsy."""

    def __init__(self, spec):
        super().__init__(spec)
        self.weight = nn.Parameter(torch.zeros(()))
        self.is_calibrated = False

    def __len__(self):
        return 0

    def calibrate(self, batches):
        self.is_calibrated = True

    def reward(self, batch):
        return batch.actions[..., 0]

    def losses(self, batch):
        return {"weight_loss": (self.weight - 1).square()}


class Logging(foray.IntrinsicReward):
    """Reports 1 under the name `metric`, and a loss of 2 under the name `loss`."""

    def __init__(self, spec, metric="user_metric", loss="user_loss"):
        super().__init__(spec)
        self.metric_name, self.loss_name = metric, loss

    def reward(self, batch):
        self.metrics[self.metric_name] = torch.tensor(1.0)
        return batch.ended

    def losses(self, batch):
        return {self.loss_name: torch.tensor(2.0)}


class NumberMetrics(foray.IntrinsicReward):
    def reward(self, batch):
        self.metrics = {"int": 3, "float": 0.5, "bool": True, "numpy": np.float64(2)}
        self.metrics |= {"array": np.ones(1), "a:b": torch.tensor([4])}
        return batch.ended


class ChangingBuffers(foray.IntrinsicReward):
    """Its rewards depend on buffers that are created, resized and retyped after `__init__`."""

    def __init__(self, spec, size=1):
        super().__init__(spec)
        self.register_buffer("history", torch.zeros(size))
        self.register_buffer("lazy", None)
        self.register_buffer("retyped", torch.zeros(()))
        self.register_buffer("low_precision", torch.zeros((), dtype=torch.bfloat16))

    def calibrate(self, batches):
        self.register_buffer("calibrated", batches[0].rewards.mean(0))

    def reward(self, batch):
        mean = batch.next_observations["image"].mean()
        self.history = torch.cat([self.history, mean[None]])
        self.lazy = mean if self.lazy is None else self.lazy
        self.retyped = self.retyped.double() + 1 / 3
        self.low_precision += 1 / 3
        terms = self.history, self.lazy, self.retyped, self.low_precision, self.calibrated
        return batch.actions[..., 0] * sum(term.sum().double() for term in terms)


class Invalid(foray.IntrinsicReward):
    """Violates the interface in the way that `fault` names."""

    def __init__(self, spec, fault):
        super().__init__(spec)
        self.fault = fault
        self.layer = nn.LazyLinear(1) if fault == "lazy module" else nn.Linear(1, 1)
        self.layer_list = [nn.Linear(1, 1)]
        self.frozen = nn.Linear(1, 1).requires_grad_(False)
        self.register_buffer("count", torch.zeros(()))
        if fault == "bfloat16 parameter":
            self.layer.bfloat16()
        if fault == "sparse buffer":
            self.count = torch.eye(2).to_sparse()

    def calibrate(self, batches):
        match self.fault:
            case "module in calibrate":
                self.late = nn.Linear(1, 1)
            case "buffer module in calibrate":
                self.late = nn.BatchNorm1d(1, affine=False)
            case "replaced module":
                self.layer = nn.Linear(1, 1)
            case "resized parameter":
                self.layer.bias.data = torch.zeros(2)
            case "unfrozen module":
                self.frozen.requires_grad_()
            case "removed buffer":
                self.count = None

    def reward(self, batch):
        match self.fault:
            case "module in reward":
                self.late = nn.Linear(1, 1)
            case "vector metric":
                self.metrics["errors"] = torch.zeros(2)
            case "text metric":
                self.metrics["phase"] = "early"
            case "array reward":
                return batch.rewards.numpy()
            case "transposed reward":
                return batch.rewards.T
        return batch.ended

    def losses(self, batch):
        layer = self.layer_list[0] if self.fault == "module in list" else self.layer
        errors = layer(batch.rewards[..., None]).square()
        if self.fault == "unnamed loss":
            return errors.mean()
        return {"layer_loss": errors if self.fault == "unreduced loss" else errors.mean()}


class MisspelledMethod(foray.IntrinsicReward):
    def rewards(self, batch):
        return batch.ended


class Uninitialized(NumberMetrics):
    def __init__(self, spec):
        pass
