"""Run the real training loop with the in-process rollout source, for tests that need no Ray."""

from dataclasses import replace

import numpy as np
import torch

from cluster.training.builder import make_learner
from cluster.training.rollout_source import LocalRolloutSource
from cluster.training.run_spec import make_run_spec
from cluster.training.trainer import Trainer
from foray.config.loader import DEFAULT_PRESET, build_config, get_preset_settings
from foray.config.validation import flatten_settings
from learner.state import export_state, restore_state

from trajectories import concatenate_trajectories

ON_POLICY = {"cluster.backend": "local", "rollout.lag": 0, "learner.threads": 1}


class LocalRun:
    """A calibrated `Trainer` on the CPU. `settings` may include some that the preset ignores."""

    def __init__(self, preset=None, **settings):
        self.config = build_config({"preset": preset} | ON_POLICY | flatten_settings(settings), ())
        self.run_spec = make_run_spec(self.config)
        self.trainer = Trainer(self.run_spec, "cpu", LocalRolloutSource)
        self.trainer.run_updates(0)
        self.worker = self.trainer.source.worker
        self.episodes = []
        self.env_ids = np.arange(self.config.envs)

    @property
    def learner(self):
        return self.trainer.learner

    def get_collector(self, group):
        """Return the group's collector, whose agent has the learner's current weights."""
        self.worker.agent.load_state_dict(self.learner.agent.state_dict())
        return self.worker.get_collector(group, restart_index=1)

    def collect_trajectory(self):
        """Return one rollout of every environment, without training on it."""
        groups, policy_version = range(self.config.group_count), self.learner.updates
        rollouts = [self.get_collector(group).collect_rollout(policy_version) for group in groups]
        self.episodes += [episode for _, episodes in rollouts for episode in episodes]
        return concatenate_trajectories([trajectory for trajectory, _ in rollouts])

    def update(self, trajectory=None):
        """Train on `trajectory`, or run the trainer's next update, and return the metrics."""
        if trajectory:
            return self.learner.update([trajectory], self.env_ids)
        (update,) = self.trainer.run_updates(self.learner.steps + 1).updates
        self.episodes += update.episodes
        return update.metrics

    def make_batch(self, trajectory, rollout_length=None):
        env_ids = np.arange(trajectory.rewards.shape[1])
        return self.learner.make_batch(trajectory, env_ids, rollout_length)

    def compute_score(self, episode_count=50):
        scores = [episode["score"] for episode in self.episodes if not episode.get("explorer")]
        return np.mean(scores[-episode_count:]) if scores else -np.inf

    def train_until(self, score, episode_count=50):
        """Return the step count at which the mean reaches `score`, or None after `config.steps`."""
        while self.learner.steps < self.config.steps:
            self.update()
            if len(self.episodes) >= episode_count and self.compute_score(episode_count) >= score:
                return self.learner.steps
        return None


def make_noise_run(preset=None, **settings):
    """Return a small float32 run on random images, with many episode ends."""
    defaults = {
        "env": "test_envs:Noise-v0",
        "envs": 4,
        "emulator.image_size": 36,
        "emulator.frame_stack": 3,
        "emulator.warmup_steps": 64,
        "rollout.unroll": 12,
        "curiosity.width": 16,
        "learner.precision": "float32",
        "learner.minibatches": 2,
    }
    return LocalRun(preset, **defaults | settings)


def make_small_run(preset=None, **settings):
    """Return a noise run with fewer steps and a narrower LSTM, for tests that trace operations."""
    has_lstm = get_preset_settings(preset or DEFAULT_PRESET).get("agent.lstm")
    defaults = {
        "agent.lstm": 8 if has_lstm else 0,
        "rollout.unroll": 6,
        "tasks.replay_steps": 12,
        "learner.passes": 2,
    }
    if "env" not in settings:
        defaults["emulator.kwargs"] = {"ending": 0.3}
    return make_noise_run(preset, **defaults | settings)


def restore_learner(run, device_context=None, **learner_settings):
    """Return a new learner that has loaded the run's state."""
    config = replace(run.config, learner=replace(run.config.learner, **learner_settings))
    learner = make_learner(
        config, run.run_spec.env_spec, device_context or run.learner.device_context
    )
    restore_state(learner, export_state(run.learner))
    return learner


@torch.no_grad()
def make_feature_batch(run, trajectory, rollout_length=None):
    """Return a batch with the intrinsic reward's cached features, as an update builds it."""
    batch = run.make_batch(trajectory, rollout_length)
    return replace(batch, features=run.learner.intrinsic_reward.precompute_batch_features(batch))


@torch.no_grad()
def compute_raw_rewards(run, trajectory, rollout_length=None):
    return run.learner.intrinsic_reward.reward(make_feature_batch(run, trajectory, rollout_length))


def assert_arrays_equal(actual, expected, prefix=""):
    """Compare the arrays whose names start with `prefix`, of which there must be at least one."""
    names = [name for name in actual | expected if name.startswith(prefix)]
    assert names
    for name in names:
        assert np.array_equal(actual[name], expected[name]), name


def get_parameters_with_gradients(run, loss):
    """Return the names of the parameters for which `loss` has a nonzero gradient."""
    trainable = {n: p for n, p in run.learner.named_parameters() if p.requires_grad}
    gradients = torch.autograd.grad(loss, trainable, allow_unused=True, retain_graph=True)
    return {n for n, gradient in gradients.items() if gradient is not None and gradient.any()}


def get_module_prefixes(names, depth):
    return {".".join(name.split(".")[:depth]) for name in names}
