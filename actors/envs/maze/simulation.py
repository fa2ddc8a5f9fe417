"""Rewards and physics of a batch of mazes."""

import math
from typing import Any

import numpy as np

from actors.envs.maze import layout

NUM_ACTIONS = 6
LOOK_LEFT, LOOK_RIGHT, STRAFE_LEFT, STRAFE_RIGHT, FORWARD, BACK = range(NUM_ACTIONS)

FRAMES_PER_STEP = 4
"""The number of DeepMind Lab frames, at 60 fps, that one step corresponds to."""
EPISODE_STEPS = 900
NUM_APPLES = 5
GOAL_REWARD, APPLE_REWARD = 10.0, 1.0
MIN_SPAWN_PATH_LENGTH = 5

TURN_ANGLE = math.radians(8.45)
MAX_SPEED = 0.205
# Together these reach MAX_SPEED on the third step, and give the agent some inertia.
ACCELERATION, VELOCITY_DECAY = 0.1, 0.65
# Larger than MAX_SPEED, so that no step can cross a wall.
BODY_RADIUS = 0.21
PICKUP_RADIUS = 0.35

_TURN_ANGLES = np.array([-TURN_ANGLE, TURN_ANGLE, 0, 0, 0, 0])
_ACCELERATION_ANGLES = np.array([0, 0, -math.pi / 2, math.pi / 2, 0, math.pi])
_ACCELERATIONS = np.array([0, 0, 1, 1, 1, 1]) * ACCELERATION
_ITEM_REWARDS = np.array([GOAL_REWARD] + [APPLE_REWARD] * NUM_APPLES)
_MAX_OFFSETS = np.where(layout.HAS_WALL, 0.5 - BODY_RADIUS, np.inf)
_MIN_POSITIONS = layout.CENTERS - _MAX_OFFSETS[:, [layout.WEST, layout.NORTH]]
_MAX_POSITIONS = layout.CENTERS + _MAX_OFFSETS[:, [layout.EAST, layout.SOUTH]]


class MazeSimulation:
    """`num_envs` independent mazes. Call `reset_env` for each before the first `step`."""

    def __init__(self, num_envs: int) -> None:
        self.position = np.zeros((num_envs, 2))
        self.velocity = np.zeros((num_envs, 2))
        self.heading = np.zeros(num_envs)
        """Radians from east toward south, so a right turn increases it."""
        self.item_cells = np.zeros((num_envs, 1 + NUM_APPLES), np.intp)
        """The goal's cell, then the apples'."""
        self.is_item_present = np.zeros((num_envs, 1 + NUM_APPLES), bool)
        self.steps = np.zeros(num_envs, np.int64)
        self.goals = np.zeros(num_envs, np.int64)
        self.apples = np.zeros(num_envs, np.int64)
        self.visited = np.zeros((num_envs, layout.CELLS), bool)
        self._generators: dict[int, np.random.Generator] = {}
        self._env_indices = np.arange(num_envs)

    def reset_env(self, env_index: int, generator: np.random.Generator | None = None) -> None:
        """Start an episode. Without `generator`, the maze keeps its current one."""
        if generator is not None:
            self._generators[env_index] = generator
        self.item_cells[env_index] = self._generators[env_index].permutation(layout.CELLS)[
            : 1 + NUM_APPLES
        ]
        self.steps[env_index] = self.goals[env_index] = self.apples[env_index] = 0
        self.visited[env_index] = False
        self._spawn_agent(env_index)

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Apply `actions` [B] and return the rewards [B]."""
        self._move_agents(actions)
        self.steps += 1
        cells = layout.get_cell_indices(self.position)
        self.visited[self._env_indices, cells] = True
        is_in_range = _compute_norms(self.position - layout.CENTERS[cells]) < PICKUP_RADIUS
        is_collected = (
            self.is_item_present & (self.item_cells == cells[:, None]) & is_in_range[:, None]
        )
        if is_collected.any():
            self.is_item_present &= ~is_collected
            self.goals += is_collected[:, 0]
            self.apples += is_collected[:, 1:].sum(axis=1)
            for env_index in np.flatnonzero(is_collected[:, 0]).tolist():
                self._spawn_agent(env_index)
        return is_collected @ _ITEM_REWARDS

    def get_episode_metrics(self, env_index: int) -> dict[str, Any]:
        """Return the current episode's metrics as plain Python values."""
        cells = np.flatnonzero(self.visited[env_index]).tolist()
        return {
            "goals": int(self.goals[env_index]),
            "apples": int(self.apples[env_index]),
            "cells_visited": len(cells),
            "cells": cells,
        }

    def _spawn_agent(self, env_index: int) -> None:
        generator = self._generators[env_index]
        is_allowed = layout.PATH_LENGTHS[self.item_cells[env_index, 0]] >= MIN_SPAWN_PATH_LENGTH
        cell = generator.choice(np.flatnonzero(is_allowed))
        self.position[env_index] = layout.CENTERS[cell]
        self.velocity[env_index] = 0
        self.heading[env_index] = generator.uniform(0, math.tau)
        self.is_item_present[env_index] = True
        self.visited[env_index, cell] = True

    def _move_agents(self, actions: np.ndarray) -> None:
        self.heading += _TURN_ANGLES[actions]
        angles = self.heading + _ACCELERATION_ANGLES[actions]
        velocity = self.velocity * VELOCITY_DECAY
        velocity[:, 0] += _ACCELERATIONS[actions] * np.cos(angles)
        velocity[:, 1] += _ACCELERATIONS[actions] * np.sin(angles)
        velocity *= (MAX_SPEED / np.maximum(_compute_norms(velocity), MAX_SPEED))[:, None]
        position = _resolve_collisions(self.position + velocity)
        # Only the velocity component normal to a wall is removed, so the agent slides.
        self.velocity = position - self.position
        self.position = position


def _resolve_collisions(positions: np.ndarray) -> np.ndarray:
    """Move circular bodies at `positions` [B, 2] out of walls and wall corners."""
    cells = layout.get_cell_indices(positions)
    positions = np.minimum(np.maximum(positions, _MIN_POSITIONS[cells]), _MAX_POSITIONS[cells])
    corners = np.rint(positions).astype(np.intp)
    offsets = positions - corners
    overlap = np.maximum(BODY_RADIUS / _compute_norms(offsets) - 1, 0)
    return (
        positions
        + offsets * (overlap * layout.HAS_CORNER_WALL[corners[:, 0], corners[:, 1]])[:, None]
    )


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.hypot(vectors[:, 0], vectors[:, 1])
