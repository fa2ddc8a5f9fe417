"""The DeepMind Lab adapter. Tests that take `engine` run on a fake, and on the real one if any."""

import socket
import sys

import gymnasium
import numpy as np
import psutil
import pytest

from actors.config import EnvConfig
from actors.envs.backends import dmlab
from actors.envs.backends.dmlab import EpisodeTracker, LabEnv
from actors.envs.backends.level_cache import LevelCache
from actors.envs.registry import resolve_env_factory
from curiosity.core.errors import InputError

NAV_MAZE = "nav_maze_random_goal_01"
COMPILED = "contributed/dmlab30/explore_goal_locations_small"
LOOK_LEFT, LOOK_RIGHT, STRAFE_LEFT, STRAFE_RIGHT, FORWARD, BACK = range(6)

pytestmark = pytest.mark.usefixtures("isolated_level_cache")


@pytest.fixture(params=["fake", "real"])
def engine(request):
    if request.param == "fake":
        return request.getfixturevalue("fake_dmlab")
    return pytest.importorskip("deepmind_lab", exc_type=ImportError)


@pytest.fixture
def make_env():
    envs = []

    def make(level=NAV_MAZE, **settings):
        envs.append(LabEnv(level, settings))
        return envs[-1]

    yield make
    for env in envs:
        env.close()


def make_vector_env(level, num_envs, config):
    return resolve_env_factory(f"dmlab/{level}", config).make_vector_env(num_envs)


def finish_episode(env, actions=(FORWARD, FORWARD, LOOK_LEFT)):
    steps = [env.step(actions[0])]
    while not any(steps[-1][2:4]):
        steps.append(env.step(actions[len(steps) % len(actions)]))
    return steps


def collect_frames(env, seed):
    first, _ = env.reset(seed=seed)
    return np.stack([first, *(step[0] for step in finish_episode(env))])


def test_complete_episode_has_expected_length_and_metrics(engine, make_env):
    env = make_env()
    first, _ = env.reset(seed=3)
    steps = finish_episode(env, np.random.default_rng(0).choice([0, 1, 2, 3, 4, 4, 4, 5], 900))
    last, _, terminated, truncated, info = steps[-1]
    assert first.shape == (84, 84, 3)
    assert len(steps) == 900
    assert (terminated, truncated, info["unseen"]) == (False, True, True)
    assert np.array_equal(last, steps[-2][0])
    assert not np.shares_memory(last, steps[-2][0])
    metrics = info["figures"]
    assert 10 * metrics["goals"] + metrics["apples"] == sum(step[1] for step in steps) > 0
    assert len(metrics["cells"]) == metrics["cells_visited"] > 1
    assert set(metrics["cells"]) <= set(range(50))
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(FORWARD)


@pytest.mark.parametrize("fps", [30, 60])
def test_timer_expiry_is_truncation_at_any_frame_rate(engine, make_env, fps):
    env = make_env(episodeLengthSeconds=2, fps=fps)
    env.reset(seed=0)
    steps = finish_episode(env)
    assert len(steps) == 2 * fps // 4
    assert steps[-1][2:4] == (False, True)


def test_first_frame_is_not_stale(engine, make_env):
    env = make_env(episodeLengthSeconds=0.5)
    env.reset(seed=0)
    for _ in range(30):
        last = finish_episode(env, [LOOK_LEFT])[-1][0]
        first, _ = env.reset()
        # The engine's stale frames differ from the last by up to 10, and fresh ones by over 30.
        assert np.abs(first.astype(int) - last).mean() > 15


def test_seeded_reset_is_independent_of_earlier_episodes(engine, make_env):
    env = make_env(episodeLengthSeconds=1)
    fresh = collect_frames(env, 7), collect_frames(env, None)
    assert not np.array_equal(*fresh)
    assert not np.array_equal(collect_frames(env, 8), fresh[0])
    assert np.array_equal(collect_frames(env, np.int64(7)), fresh[0])
    assert np.array_equal(collect_frames(env, None), fresh[1])


def test_closed_env_can_be_reset(engine, make_env):
    env = make_env(episodeLengthSeconds=1)
    before, _ = env.reset(seed=1)
    env.close()
    env.close()
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(FORWARD)
    assert env.observation_space.contains(env.reset()[0])
    assert np.array_equal(env.reset(seed=1)[0], before)


def test_actions_move_in_expected_directions(engine, make_env):
    env = make_env()

    def measure_displacement(*actions):
        env.reset(seed=2)
        start = env._observations[dmlab.POSITION]
        for action in actions:
            env.step(action)
        return complex(*(env._observations[dmlab.POSITION] - start)[:2])

    forward = measure_displacement(FORWARD)
    displacements = [
        measure_displacement(LOOK_LEFT, FORWARD),
        measure_displacement(LOOK_RIGHT, FORWARD),
        measure_displacement(STRAFE_LEFT),
    ]
    angles = np.angle(
        np.array([*displacements, measure_displacement(STRAFE_RIGHT), -measure_displacement(BACK)])
        / forward,
        deg=True,
    )
    assert angles == pytest.approx([8.45, -8.45, 90, -90, 0], abs=3)


@pytest.mark.parametrize("commands", ["", "+set cg_drawFPS 0", "+set a 1 " * 4])
def test_no_port_is_opened(engine, make_env, commands):
    def list_udp_sockets():
        connections = psutil.Process().net_connections()
        return {
            connection.laddr for connection in connections if connection.type == socket.SOCK_DGRAM
        }

    before = list_udp_sockets()
    make_env(appendCommand=commands).reset(seed=0)
    assert list_udp_sockets() <= before


def test_compiled_map_is_cached_and_reused(engine, make_env, monkeypatch):
    first, _ = make_env(COMPILED).reset(seed=0)
    assert len(list(LevelCache().directory.iterdir())) == 1
    monkeypatch.setattr(LevelCache, "write", lambda *_: pytest.fail("The map was compiled again."))
    env = make_env(COMPILED, episodeLengthSeconds=1)
    assert env.reset(seed=0)[0].shape == first.shape
    assert finish_episode(env)[-1][4]["figures"].keys() == {"cells_visited"}


@pytest.mark.parametrize(
    ("level", "settings", "message"),
    [
        ("nav_maze_random_gaol_01", {}, f"nearest is '{NAV_MAZE}'"),
        ("explore_goal_locations_small", {}, f"nearest is '{COMPILED}'"),
        ("", {}, "must include a level name"),
        (NAV_MAZE, {"color": "red"}, 'Invalid setting: "color"'),
        (NAV_MAZE, {"width": 96}, "image_size"),
        (NAV_MAZE, {"fps": [60]}, "a string, a number or a boolean"),
        (NAV_MAZE, {"appendCommand": "+set NET_ENABLED 1"}, "net_enabled"),
        (NAV_MAZE, {"appendCommand": "set a 1"}, "must start with"),
    ],
)
def test_invalid_input_raises_single_line_error(engine, level, settings, message):
    with pytest.raises(InputError, match=message) as raised:
        make_vector_env(level, 1, EnvConfig(kwargs=settings))
    assert "\n" not in str(raised.value)


def test_vector_env_applies_config(engine):
    settings = {"episodeLengthSeconds": 1, "allowHoldOutLevels": True}
    config = EnvConfig(kwargs=settings, frame_skip=10, frame_stack=2, image_size=42, grey=True)
    vector_env = make_vector_env(NAV_MAZE, 2, config)
    assert (vector_env.spec.image, vector_env.spec.stack) == ((42, 42, 1), 2)
    assert (vector_env.spec.actions.choices, vector_env.spec.reward_scaling) == ((6,), "none")
    assert vector_env.reset([1, 2])["image"].shape == (2, 42, 42, 1)
    steps = [vector_env.step(np.full((2, 1), FORWARD)) for _ in range(7)]
    vector_env.close()
    assert [len(step.episode_ends) for step in steps] == [0, 0, 0, 0, 0, 2, 0]
    assert all(
        episode_end.final_observation_missing and not episode_end.terminated
        for episode_end in steps[5].episode_ends.values()
    )


def test_truncated_episode_has_final_observation_and_metrics(engine):
    vector_env = make_vector_env(NAV_MAZE, 1, EnvConfig(max_episode_steps=2))
    vector_env.reset([0])
    steps = [vector_env.step(np.full((1, 1), LOOK_LEFT)) for _ in range(4)]
    vector_env.close()
    assert [len(step.episode_ends) for step in steps] == [0, 1, 0, 1]
    episode_end = steps[3].episode_ends[0]
    assert (
        episode_end.terminated,
        episode_end.final_observation_missing,
        episode_end.episode_metrics["cells_visited"],
    ) == (False, False, 1)


def test_image_only_level_terminates_without_metrics(fake_dmlab, make_env):
    env = make_env(fake_dmlab.IMAGE_ONLY, episodeLengthSeconds=1)
    env.reset(seed=0)
    assert finish_episode(env)[-1][2:] == (True, False, {"unseen": True, "figures": {}})


def test_long_command_line_does_not_open_port(fake_dmlab, make_env):
    env = make_env(appendCommand="+set a 1 " * 200)
    assert env.observation_space.contains(env.reset(seed=0)[0])


def test_missing_module_error_names_alternatives(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepmind_lab", None)
    with pytest.raises(InputError, match=r"google-deepmind/lab.*foray/RandomGoalMaze-v0"):
        make_vector_env(NAV_MAZE, 1, EnvConfig())


def test_cell_indices_start_at_top_left():
    tracker = EpisodeTracker(NAV_MAZE)
    for position in [(50, 450), (99, 401), (250, 350), (950, 50)]:
        tracker.add_position(np.array(position))
    tracker.add_step(11.0)
    assert tracker.get_episode_metrics() == {
        "goals": 1,
        "apples": 1,
        "cells_visited": 3,
        "cells": [0, 12, 49],
    }
