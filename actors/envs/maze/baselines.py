"""Two baseline policies for the maze. `python -m actors.envs.maze.baselines` evaluates both."""

import math
from collections.abc import Callable

import numpy as np

from actors.envs.maze import layout
from actors.envs.maze.simulation import (
    EPISODE_STEPS,
    FORWARD,
    LOOK_LEFT,
    LOOK_RIGHT,
    NUM_ACTIONS,
    PICKUP_RADIUS,
    TURN_ANGLE,
    MazeSimulation,
)

MazePolicy = Callable[[MazeSimulation], np.ndarray]
"""Returns the next action in each maze, [B]."""


def make_random_policy(episode_count: int, seed: int) -> MazePolicy:
    generator = np.random.default_rng(seed)
    return lambda mazes: generator.integers(NUM_ACTIONS, size=episode_count)


class ScriptedPolicy:
    """A scripted policy that reads the layout and its own position, but not the goal's position.

    It visits the nearest unsearched cell until it reaches the goal, and then follows the shortest
    path. It turns to face each next cell, never strafes, and ignores apples.
    """

    def __init__(self, episode_count: int) -> None:
        self._is_searched = np.zeros((episode_count, layout.CELLS), bool)
        self._env_indices = np.arange(episode_count)

    def __call__(self, mazes: MazeSimulation) -> np.ndarray:
        cells = layout.get_cell_indices(mazes.position)
        center_distances = np.linalg.norm(mazes.position - layout.CENTERS[cells], axis=1)
        self._is_searched[self._env_indices, cells] |= center_distances < PICKUP_RADIUS
        nearest = np.where(self._is_searched, layout.CELLS, layout.PATH_LENGTHS[cells]).argmin(
            axis=1
        )
        targets = np.where(mazes.goals > 0, mazes.item_cells[:, 0], nearest)

        choices = np.column_stack([cells, layout.NEIGHBORS[cells]])
        best = layout.PATH_LENGTHS[choices, targets[:, None]].argmin(axis=1)
        x, y = (layout.CENTERS[choices[self._env_indices, best]] - mazes.position).T
        bearings = (np.arctan2(y, x) - mazes.heading + math.pi) % math.tau - math.pi
        turns = np.where(bearings < 0, LOOK_LEFT, LOOK_RIGHT)
        return np.where(np.abs(bearings) < TURN_ANGLE, FORWARD, turns)


def evaluate_policy(policy: MazePolicy, episode_count: int, seed: int) -> dict[str, np.ndarray]:
    """Return each episode's score and metrics, [episode_count], without rendering."""
    mazes = MazeSimulation(episode_count)
    for env_index, generator in enumerate(np.random.default_rng(seed).spawn(episode_count)):
        mazes.reset_env(env_index, generator)
    scores = np.zeros(episode_count)
    for _ in range(EPISODE_STEPS):
        scores += mazes.step(policy(mazes))
    return {
        "score": scores,
        "goals": mazes.goals,
        "apples": mazes.apples,
        "cells_visited": mazes.visited.sum(axis=1),
    }


def main(episode_count: int = 2000, seed: int = 0) -> None:
    policies: dict[str, MazePolicy] = {
        "random": make_random_policy(episode_count, seed),
        "script": ScriptedPolicy(episode_count),
    }
    for name, policy in policies.items():
        results = evaluate_policy(policy, episode_count, seed).items()
        print(name, *(f"{key} {v.mean():.2f} (SD {v.std():.2f})" for key, v in results), sep="  ")


if __name__ == "__main__":
    main()
