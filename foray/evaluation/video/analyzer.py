"""Split the components' video panels into the diagnostics of each step of one episode."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from matplotlib import colormaps

from actors.evaluator import EVALUATION_ROLLOUT_LENGTH
from cluster.training.builder import make_learner
from curiosity.data.trajectory import Trajectory
from curiosity.data.video_panels import PlotLine, VideoPanels
from foray.evaluation.saved_run import SavedRun
from learner.state import load_pretrained_weights

SCORE_PLOT_TITLE = "Score"


@dataclass(frozen=True)
class StepDiagnostics:
    """Of one step, and of the observation that followed it. Dicts are keyed by panel title."""

    step: int
    score: float
    plots: dict[str, dict[str, float]]
    """Each line's value, by label. NaN leaves a gap."""
    baseline_labels: frozenset[str]
    images: dict[str, np.ndarray]
    """uint8 [H, W, 3]."""
    action_values: dict[str, np.ndarray]
    """[actions]."""
    action: int
    """The one taken, if there are `action_values`."""


class StepAnalyzer:
    """Follows the first episode of one environment."""

    def __init__(self, run: SavedRun) -> None:
        self._learner = make_learner(run.run_spec.config, run.run_spec.env_spec, run.device_context)
        load_pretrained_weights(self._learner, run.checkpoint.arrays)
        self._step, self._score = 0, 0.0
        self._pending_values: dict[tuple[str, str], deque[float]] = {}

    def analyze_steps(self, trajectory: Trajectory) -> Iterator[StepDiagnostics]:
        """Yield the rollout's steps, up to the end of the episode."""
        panels = self._compute_panels(trajectory)
        plots = {
            title: {label: self._apply_delay((title, label), line) for label, line in lines.items()}
            for title, lines in panels.plots.items()
        }
        baseline_labels = frozenset(
            label
            for lines in panels.plots.values()
            for label, line in lines.items()
            if line.is_baseline
        )
        images = panels.images | {
            title: colormaps["inferno"](values, bytes=True)[..., :3]
            for title, values in panels.heatmaps.items()
        }
        end_times = np.flatnonzero(trajectory.dones[:EVALUATION_ROLLOUT_LENGTH, 0])
        for time in range(end_times[0] + 1 if end_times.size else EVALUATION_ROLLOUT_LENGTH):
            self._step += 1
            self._score += float(trajectory.rewards[time, 0])
            step_plots = {
                title: {label: values[time] for label, values in lines.items()}
                for title, lines in plots.items()
            }
            yield StepDiagnostics(
                self._step,
                self._score,
                step_plots or {SCORE_PLOT_TITLE: {SCORE_PLOT_TITLE: self._score}},
                baseline_labels,
                {title: frames[time] for title, frames in images.items()},
                {title: values[time, 0].numpy() for title, values in panels.action_values.items()},
                int(trajectory.actions[time, 0, 0]) if panels.action_values else 0,
            )

    @torch.no_grad()
    def _compute_panels(self, trajectory: Trajectory) -> VideoPanels:
        learner, panels = self._learner, VideoPanels()
        with learner.device_context.autocast():
            batch = learner.make_batch(trajectory, np.zeros(1, np.int64), EVALUATION_ROLLOUT_LENGTH)
            if (reward := learner.intrinsic_reward) is not None:
                state = learner.env_states.gather(batch.env_ids)
                features = reward.precompute_batch_features(batch)
                reward_batch = replace(batch, features=features, reward_state=state)
                panels |= reward.compute_video_panels(reward_batch)
                learner.env_states.scatter(batch.env_ids, state)
            for auxiliary_loss in learner.auxiliary_losses.components:
                panels |= auxiliary_loss.compute_video_panels(learner.agent, batch)
        return panels

    def _apply_delay(self, key: tuple[str, str], line: PlotLine) -> list[float]:
        """Return the values to draw in this rollout. The last `line.delay` wait for the next."""
        pending = self._pending_values.setdefault(key, deque([np.nan] * line.delay))
        pending.extend(line.values[:, 0].float().tolist())
        return [pending.popleft() for _ in line.values]
