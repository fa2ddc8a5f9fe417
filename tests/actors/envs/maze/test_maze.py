"""The built-in maze."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import foray  # noqa: F401  (registers the maze)
from actors.config import EnvConfig
from actors.envs.images import resize_image
from actors.envs.maze import art, layout
from actors.envs.maze.baselines import ScriptedPolicy, evaluate_policy, make_random_policy
from actors.envs.maze.env import RandomGoalMazeEnv
from actors.envs.maze.renderer import render_frames
from actors.envs.maze.simulation import (
    BACK,
    BODY_RADIUS,
    FORWARD,
    LOOK_LEFT,
    LOOK_RIGHT,
    STRAFE_LEFT,
    STRAFE_RIGHT,
    MazeSimulation,
)
from actors.envs.registry import resolve_env_factory
from curiosity.core.errors import InputError

EAST, SOUTH = 0, math.pi / 2


def make_mazes(num_envs):
    mazes = MazeSimulation(num_envs)
    for env_index in range(num_envs):
        mazes.reset_env(env_index, np.random.default_rng(env_index))
    return mazes


def make_scene(position, heading, goal=9, apples=(0, 1, 2, 3, 4)):
    """Return one maze. By default its items are in the top row, not visible from the bottom row."""
    mazes = make_mazes(1)
    mazes.position[0], mazes.heading[0], mazes.item_cells[0] = position, heading, (goal, *apples)
    return mazes


def repeat_action(mazes, action, repeat_count=1):
    return sum(mazes.step(np.array([action]))[0] for _ in range(repeat_count))


def make_vector_env(num_envs, **settings):
    env_factory = resolve_env_factory("foray/RandomGoalMaze-v0", EnvConfig(**settings))
    return env_factory.make_vector_env(num_envs)


def find_red_pixels(frame):
    return (frame[..., 0] > 220) & (frame[..., 1] < 50)


def find_gold_pixels(frame):
    return (frame[..., 0] > 240) & (frame[..., 1] > 130) & (frame[..., 2] < 50)


def test_layout_is_closed_connected_and_has_five_cycles():
    assert (layout.COLUMNS, layout.ROWS) == (10, 5)
    assert layout.X_WALLS[[0, -1]].all()
    assert layout.Y_WALLS[[0, -1]].all()
    assert layout.PATH_LENGTHS.max() < layout.CELLS
    assert (layout.PATH_LENGTHS.max(axis=1) >= 5).all()
    passages = (~layout.HAS_WALL).sum() // 2
    assert passages - (layout.CELLS - 1) == 5


def test_walls_have_fourteen_distinct_decals():
    assert len(layout.DECALS) == 14
    assert all(layout.HAS_WALL[cell, side] for cell, side in layout.DECALS)
    mazes = make_mazes(14)
    cells, sides = np.array(layout.DECALS).T
    mazes.position[:] = layout.CENTERS[cells]
    mazes.heading[:] = np.array([math.pi, 0, -math.pi / 2, math.pi / 2])[sides]
    mazes.is_item_present[:] = False
    crops = render_frames(mazes)[:, 18:61, 21:63].reshape(14, 1, -1).astype(int)
    differences = np.abs(crops - crops.swapaxes(0, 1)).mean(axis=2)
    assert differences[~np.eye(14, dtype=bool)].min() > 30
    assert len(art.draw_decals()) == 14


def test_room_and_corridor_colors_differ():
    room = render_frames(make_scene((4.5, 1.5), -SOUTH))[0].mean(axis=(0, 1))
    corridor = render_frames(make_scene((6.5, 4.5), SOUTH))[0].mean(axis=(0, 1))
    assert room[0] > room[1]
    assert corridor[0] < corridor[1]


def test_item_cells_are_distinct_and_spawn_is_far_from_goal():
    mazes = make_mazes(500)
    assert all(len(set(cells)) == 6 for cells in mazes.item_cells.tolist())
    assert len(set(mazes.item_cells[:, 0])) == layout.CELLS
    paths = layout.PATH_LENGTHS[layout.get_cell_indices(mazes.position), mazes.item_cells[:, 0]]
    assert paths.min() == 5


def test_max_speed_is_reached_on_third_step():
    mazes, speeds = make_scene((4.5, 4.5), EAST), []
    for _ in range(5):
        repeat_action(mazes, FORWARD)
        speeds.append(mazes.velocity[0, 0])
    assert speeds[0] < speeds[1] < 0.2
    assert speeds[2:] == pytest.approx([0.205] * 3)


@pytest.mark.parametrize(
    ("action", "displacement", "degrees"),
    [
        (LOOK_LEFT, (0, 0), -8.45),
        (LOOK_RIGHT, (0, 0), 8.45),
        (STRAFE_LEFT, (0, -0.1), 0),
        (STRAFE_RIGHT, (0, 0.1), 0),
        (FORWARD, (0.1, 0), 0),
        (BACK, (-0.1, 0), 0),
    ],
)
def test_actions_when_facing_east(action, displacement, degrees):
    mazes = make_scene((6.5, 4.5), EAST)
    repeat_action(mazes, action)
    assert mazes.position[0] - (6.5, 4.5) == pytest.approx(displacement)
    assert math.degrees(mazes.heading[0]) == pytest.approx(degrees)


def test_agent_slides_along_wall():
    mazes = make_scene((4.5, 4.5), math.radians(45))
    repeat_action(mazes, FORWARD, 15)
    assert mazes.position[0, 1] == pytest.approx(5 - BODY_RADIUS)
    assert mazes.position[0, 0] > 6


def test_no_move_enters_or_crosses_a_wall():
    mazes, generator = make_mazes(64), np.random.default_rng(0)
    mazes.is_item_present[:] = False
    starts = np.concatenate([np.argwhere(layout.X_WALLS), np.argwhere(layout.Y_WALLS.T)])
    is_vertical = np.arange(len(starts))[:, None] < layout.X_WALLS.sum()
    ends = starts + np.where(is_vertical, [0, 1], [1, 0])
    for actions in generator.choice([0, 1, 2, 3, 4, 4, 4, 4], (600, 64)):
        before = mazes.position.copy()
        mazes.step(actions)
        positions = mazes.position[:, None]
        gaps = np.linalg.norm(positions - np.clip(positions, starts, ends), axis=2)
        assert gaps.min() > BODY_RADIUS - 1e-9
        # A step this short cannot get from one side of a wall to the other.
        assert np.linalg.norm(mazes.position - before, axis=1).max() < 2 * BODY_RADIUS


def test_apple_is_rewarded_once_until_goal_restores_it():
    mazes = make_scene((4.5, 4.5), EAST, goal=48, apples=(45, 0, 1, 2, 3))
    assert repeat_action(mazes, FORWARD, 10) == 1
    assert repeat_action(mazes, BACK, 12) == 0
    assert not mazes.is_item_present[0, 1]
    rewards = [repeat_action(mazes, FORWARD) for _ in range(30) if not mazes.goals[0]]
    assert (rewards[-1], sum(rewards)) == (10, 10)
    assert mazes.is_item_present.all()
    assert mazes.item_cells[0].tolist() == [48, 45, 0, 1, 2, 3]
    spawn = layout.get_cell_indices(mazes.position[0])
    assert layout.PATH_LENGTHS[spawn, 48] >= 5
    metrics = mazes.get_episode_metrics(0)
    assert (metrics["goals"], metrics["apples"]) == (1, 1)
    assert {44, 45, 46, 47, 48, spawn} <= set(metrics["cells"])


def test_items_are_rendered_with_expected_size_and_position():
    assert (
        find_red_pixels(render_frames(make_scene((4.5, 4.5), EAST, apples=(45, 0, 1, 2, 3)))).sum()
        > 200
    )
    assert find_gold_pixels(render_frames(make_scene((4.5, 4.5), EAST, goal=45))).sum() > 300
    turned_left = render_frames(make_scene((4.5, 4.5), -0.5, goal=46))[0]
    assert np.nonzero(find_gold_pixels(turned_left))[1].mean() == pytest.approx(
        42 + 42 * math.tan(0.5), abs=2
    )


def test_occluded_and_collected_items_are_not_rendered():
    assert not find_gold_pixels(render_frames(make_scene((2.5, 4.5), EAST, goal=44))).any()
    alone = render_frames(make_scene((4.5, 4.5), EAST, apples=(45, 0, 1, 2, 3)))
    mazes = make_scene((4.5, 4.5), EAST, goal=46, apples=(45, 0, 1, 2, 3))
    assert find_red_pixels(render_frames(mazes))[find_red_pixels(alone)].mean() > 0.95
    mazes.is_item_present[0, 1] = False
    assert not find_red_pixels(render_frames(mazes)).any()


def test_env_passes_gymnasium_check_env():
    entry_point = "actors.envs.maze.env:RandomGoalMazeEnv"
    spec = gymnasium.envs.registration.EnvSpec("Maze-v0", entry_point)
    env = gymnasium.make(spec, render_mode="rgb_array").unwrapped
    check_env(env)
    assert np.array_equal(env.reset(seed=0)[0], env.render())
    with pytest.raises(InputError, match="0 to 5"):
        env.step(-1)


@pytest.mark.slow
def test_vector_env_equals_single_envs_across_autoreset():
    seeds = [11, 5, 2**31 - 1]
    actions = np.random.default_rng(0).choice([0, 1, 2, 3, 4, 4, 4, 5], (910, 3, 1))
    vector_env, envs = make_vector_env(3), [RandomGoalMazeEnv() for _ in seeds]
    first_frames = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)]
    assert np.array_equal(vector_env.reset(seeds)["image"], first_frames)
    scores = np.zeros(3)
    for step_count, step_actions in enumerate(actions, 1):
        step = vector_env.step(step_actions)
        scores += step.rewards
        assert list(step.episode_ends) == ([0, 1, 2] if step_count == 900 else [])
        for index, env in enumerate(envs):
            frame, reward, terminated, truncated, info = env.step(step_actions[index, 0])
            assert (reward, terminated, truncated) == (
                step.rewards[index],
                False,
                step_count == 900,
            )
            if truncated:
                episode_end, metrics = step.episode_ends[index], info["figures"]
                assert np.array_equal(episode_end.final_observation["image"], frame)
                assert (
                    episode_end.episode_metrics,
                    episode_end.terminated,
                    episode_end.final_observation_missing,
                ) == (metrics, False, False)
                assert 10 * metrics["goals"] + metrics["apples"] == scores[index]
                assert metrics["cells_visited"] == len(metrics["cells"])
                frame, _ = env.reset()
            assert np.array_equal(step.frames["image"][index], frame)
    assert scores.sum() > 0


def test_seeded_reset_is_independent_of_earlier_episodes():
    vector_env = make_vector_env(2)
    first = vector_env.reset([1, 2])["image"]
    assert not np.array_equal(*first)
    moved = vector_env.step(np.full((2, 1), FORWARD)).frames["image"]
    assert np.array_equal(vector_env.reset([2, 1])["image"], first[::-1])
    assert np.array_equal(vector_env.step(np.full((2, 1), FORWARD)).frames["image"], moved[::-1])


def test_vector_env_applies_config():
    vector_env = make_vector_env(2, image_size=42, grey=True, frame_stack=3, max_episode_steps=2)
    assert (vector_env.spec.image, vector_env.spec.stack) == ((42, 42, 1), 3)
    assert (vector_env.spec.actions.choices, vector_env.spec.reward_scaling) == ((6,), "none")
    full = make_vector_env(1).reset([4])["image"][0]
    assert np.array_equal(
        vector_env.reset([4, 5])["image"][0], resize_image(full, 42, grayscale=True)
    )
    steps = [vector_env.step(np.zeros((2, 1), np.int64)) for _ in range(4)]
    assert [len(step.episode_ends) for step in steps] == [0, 2, 0, 2]
    assert steps[1].episode_ends[0].final_observation["image"].shape == (42, 42, 1)


@pytest.mark.parametrize(
    ("settings", "message"), [({"frame_skip": 2}, "frame_skip"), ({"kwargs": {"size": 3}}, "size")]
)
def test_unsupported_config_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        make_vector_env(1, **settings)


def test_random_policy_score_matches_dmlab_level():
    results = evaluate_policy(make_random_policy(400, seed=0), 400, seed=0)
    assert 1 <= results["score"].mean() <= 2.5
    assert 8 <= results["cells_visited"].mean() <= 13


def test_scripted_policy_score_matches_dmlab_level():
    assert 45 <= evaluate_policy(ScriptedPolicy(200), 200, seed=0)["score"].mean() <= 70
