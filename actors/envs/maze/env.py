"""One maze as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from actors.envs.maze.renderer import render_frames
from actors.envs.maze.simulation import EPISODE_STEPS, FRAMES_PER_STEP, NUM_ACTIONS, MazeSimulation
from actors.envs.maze.strips import FRAME_SIZE
from actors.envs.vector_env import MAZE_ACTIONS, NamedActionEnv
from curiosity.core.errors import require


class RandomGoalMazeEnv(NamedActionEnv):
    """Find the goal, then return to it as often as possible. See docs/mazes.md."""

    def __init__(self, render_mode: str | None = None, step_limit: int = EPISODE_STEPS) -> None:
        super().__init__(MAZE_ACTIONS, FRAMES_PER_STEP, render_mode)
        self._step_limit = step_limit
        self.observation_space = gymnasium.spaces.Box(0, 255, (FRAME_SIZE, FRAME_SIZE, 3), np.uint8)
        self._mazes = MazeSimulation(1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._mazes.reset_env(0, self.np_random)
        return render_frames(self._mazes)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        require(
            self.action_space.contains(action),
            f"action must be an integer from 0 to {NUM_ACTIONS - 1}, not {action!r}.",
        )
        reward = float(self._mazes.step(np.array([int(action)]))[0])
        truncated = bool(self._mazes.steps[0] >= self._step_limit)
        info = {"figures": self._mazes.get_episode_metrics(0)} if truncated else {}
        return render_frames(self._mazes)[0], reward, False, truncated, info

    def render(self) -> Any:
        return render_frames(self._mazes)[0] if self.render_mode else None
