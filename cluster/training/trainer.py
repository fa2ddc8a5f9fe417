"""The training loop: get rollouts from a source, train on them, and publish the weights."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from cluster.monitoring.records import RUN_METRIC_NAMES, LearnerReport, UpdateResult
from cluster.storage.checkpoint_format import Checkpoint
from cluster.training.builder import make_learner
from cluster.training.frame_pool import FrameBufferPool
from cluster.training.pretrained import calibrate_pretrained
from cluster.training.rollout_source import DecodedRollout, RolloutSource, SourceContext
from cluster.training.run_spec import RunSpec
from cluster.training.threads import choose_learner_thread_count, count_usable_cores
from curiosity.core.device import DeviceContext
from curiosity.core.errors import NonFiniteError
from curiosity.models.weights import flatten_weights
from learner.metrics import check_metric_names
from learner.state import export_state, restore_state

REPORT_SECONDS = 0.25


class Trainer:
    """The driver calls `run_updates` in a loop. It sets PyTorch's threads and cuDNN's mode."""

    def __init__(
        self,
        run_spec: RunSpec,
        device_name: str,
        make_source: Callable[[SourceContext], RolloutSource],
        resumed_checkpoint: Checkpoint | None = None,
        source_checkpoint: Checkpoint | None = None,
    ) -> None:
        """`source_checkpoint` is that of `init_from`, whose weights replace the initial ones."""
        config = self._config = run_spec.config
        self._run_spec, self._source_checkpoint = run_spec, source_checkpoint
        device_context = DeviceContext.from_config(device_name, config.learner.precision)
        # A GPU learner's thread pool would only take cores from the actors.
        torch.set_num_threads(
            choose_learner_thread_count(
                config, 1 if device_context.is_cuda else count_usable_cores()
            )
        )
        torch.backends.cudnn.deterministic = True
        self.learner = make_learner(config, run_spec.env_spec, device_context)
        self._restart_counts = [1] * config.group_count
        if resumed_checkpoint:
            restore_state(self.learner, resumed_checkpoint.arrays)
            counters = resumed_checkpoint.counters
            self._restart_counts = [
                count + (counters.step > 0) for count in counters.restart_counts
            ]
        self._frame_pool = FrameBufferPool(device_context)
        self.source = make_source(
            SourceContext(run_spec, device_context, self._restart_counts, self._frame_pool.allocate)
        )
        self._is_calibrated = resumed_checkpoint is not None
        self._last_update_time: float | None = None
        self._wait_seconds = 0.0
        self._requested_updates = self.learner.updates
        if self._is_calibrated:
            self._publish_weights()
        else:
            self.source.request_rollouts(run_spec.warmup_groups)

    def run_updates(self, until_step: int) -> LearnerReport:
        """Work for about `REPORT_SECONDS`, but not past the update that reaches `until_step`."""
        updates, deadline = [], time.monotonic() + REPORT_SECONDS
        if not self._is_calibrated:
            self._calibrate()
        else:
            while self.learner.steps < until_step and time.monotonic() < deadline:
                if update := self._run_update():
                    updates.append(update)
        status = self.source.get_status()
        return LearnerReport(
            is_calibrated=self._is_calibrated,
            updates=updates,
            actor_restarts=status.actor_restarts,
            restart_counts=list(self._restart_counts),
            log_messages=status.log_messages,
            actors=status.actors,
            stall_seconds=self._wait_seconds,
            gpu_utilisation=self.learner.device_context.get_gpu_utilization(),
        )

    def export_state(self) -> dict[str, np.ndarray]:
        arrays = export_state(self.learner)
        self._require_finite(arrays)
        return arrays

    def _require_finite(self, values: Mapping[str, Any]) -> None:
        if names := [name for name, value in values.items() if not np.isfinite(value).all()]:
            raise NonFiniteError(
                f"Not finite at step {self.learner.steps:,}: {', '.join(names[:9])}."
            )

    def _get_env_ids(self, groups: Iterable[int]) -> np.ndarray:
        """Return [len(groups), group_size] global environment indices."""
        group_size = self._config.group_size
        return np.fromiter(groups, np.int64)[:, None] * group_size + np.arange(group_size)

    def _calibrate(self) -> None:
        if rollouts := self.source.get_rollouts(len(self._run_spec.warmup_groups), REPORT_SECONDS):
            env_ids = self._get_env_ids(rollout.group for rollout in rollouts)
            trajectories = [rollout.message.trajectory for rollout in rollouts]
            if source := self._source_checkpoint:
                calibrate_pretrained(self.learner, source, trajectories, list(env_ids))
            else:
                self.learner.calibrate(trajectories, list(env_ids))
            self._is_calibrated, self._source_checkpoint = True, None
            self._publish_weights()

    def _publish_weights(self, consumed_groups: Sequence[int] | None = None) -> None:
        """Publish the weights, and request the rollouts that `rollout.lag` now allows."""
        config, policy_version = self._config, self.learner.updates
        weights = flatten_weights(self.learner.agent)
        # This also waits for `weights`, which another thread may then copy to the host.
        self._require_finite({"the agent's weights": weights.sum().item()})
        self.source.publish_weights(policy_version, weights)
        if config.rollout.order == "arrival":
            self.source.request_rollouts(consumed_groups or range(config.group_count))
            return
        last_update = min(policy_version + config.rollout.lag + 1, config.update_count)
        request_indices = range(
            self._requested_updates * config.groups_per_update,
            last_update * config.groups_per_update,
        )
        self.source.request_rollouts(index % config.group_count for index in request_indices)
        self._requested_updates = last_update

    def _run_update(self) -> UpdateResult | None:
        """Return None if the rollouts did not arrive within `REPORT_SECONDS`."""
        config, learner = self._config, self.learner
        start_time = time.monotonic()
        # Start-up is over once the groups have actors.
        if self._last_update_time is None and self.source.get_active_actors():
            self._last_update_time = start_time
        rollouts = self.source.get_rollouts(config.groups_per_update, REPORT_SECONDS)
        if self._last_update_time is not None:
            self._wait_seconds += time.monotonic() - start_time
        if not rollouts:
            return None
        groups = tuple(rollout.group for rollout in rollouts)
        trajectories = [rollout.message.trajectory for rollout in rollouts]
        mean_version = fmean(
            t.policy_versions[: config.rollout.unroll].mean() for t in trajectories
        )
        policy_lag, episodes = learner.updates - mean_version, self._assign_episode_steps(rollouts)
        metrics = learner.update(trajectories, self._get_env_ids(groups).ravel())
        check_metric_names(metrics, RUN_METRIC_NAMES)
        self._require_finite(metrics)
        for trajectory in trajectories:
            self._frame_pool.release(trajectory)
        self._publish_weights(groups)
        now = time.monotonic()
        seconds, self._last_update_time = now - (self._last_update_time or start_time), now
        wait_seconds, self._wait_seconds = self._wait_seconds, 0.0
        acting_seconds = dict.fromkeys(self.source.get_active_actors(), 0.0)
        for rollout in rollouts:
            acting_seconds[rollout.actor_index] += rollout.message.seconds
        return UpdateResult(
            step=learner.steps,
            seconds=seconds,
            wait_seconds=wait_seconds,
            acting_seconds=acting_seconds,
            groups=groups,
            wire_bytes=sum(rollout.wire_bytes for rollout in rollouts),
            metrics=metrics | {"policy_lag": policy_lag},
            episodes=episodes,
            image=self._render_image(),
        )

    def _render_image(self) -> np.ndarray | None:
        config, learner = self._config, self.learner
        is_due = learner.steps % config.record.picture_steps < config.steps_per_update
        if not is_due and learner.updates != config.update_count:
            return None
        images = (loss.render_image(learner.agent) for loss in learner.auxiliary_losses.components)
        return next((image for image in images if image is not None), None)

    def _assign_episode_steps(self, rollouts: list[DecodedRollout]) -> list[dict]:
        """Return the episodes in the order that they ended, with the run's step count then."""
        num_envs = len(rollouts) * self._config.group_size
        episodes = [episode for rollout in rollouts for episode in rollout.message.episodes]
        for episode in episodes:
            episode["step"] = self.learner.steps + (episode["step"] + 1) * num_envs
        return sorted(episodes, key=lambda episode: episode["step"])
