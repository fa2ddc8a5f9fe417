"""The benchmark suites, compared with plain loops over their own packages."""

import sys
from contextlib import chdir, closing
from dataclasses import replace

import cv2
import envpool
import gymnasium
import numpy as np
import psutil
import pytest

import foray
from actors.config import EnvConfig
from actors.envs.backends.gymnasium import GymnasiumVectorEnv
from actors.envs.registry import resolve_env_factory
from cluster.training.run_spec import make_run_spec

pytestmark = pytest.mark.slow

SEEDS = [11, 5, 8]


def resolve(env_id, **settings):
    return resolve_env_factory(env_id, EnvConfig(**settings))


def encode_grid(observation):
    cells = observation["image"].reshape(-1, 3)
    parts = [np.eye(count)[cells[:, channel]] for channel, count in enumerate((11, 6, 4))]
    return np.concatenate([np.eye(4)[observation["direction"]], np.hstack(parts).ravel()])


def run_vector_env(vector_env, step_count, seeds=SEEDS):
    """Return the random actions [T, B, A], the first frames and the steps."""
    spec, rng = vector_env.spec.actions, np.random.default_rng(0)
    shape = step_count, len(seeds), spec.size
    actions = rng.uniform(-1, 1, shape) if spec.controls else rng.integers(spec.choices, size=shape)
    with closing(vector_env):
        first_frames = vector_env.reset(seeds)
        return actions, first_frames, [vector_env.step(action) for action in actions]


def assert_matches_plain_loop(env_factory, make_plain_env, encode, step_count, seeds=SEEDS):
    """Compare each column with its own environment, and return the episode ends."""
    vector_env = env_factory.make_vector_env(len(seeds))
    actions, first_frames, steps = run_vector_env(vector_env, step_count, seeds)
    (key,) = first_frames
    for index, seed in enumerate(seeds):
        with closing(make_plain_env(seed)) as env:
            observation = env.reset(seed=seed)[0]
            np.testing.assert_array_equal(first_frames[key][index], encode(observation))
            for action, step in zip(actions[:, index], steps, strict=True):
                previous = observation
                observation, reward, terminated, truncated, _ = env.step(
                    action if vector_env.spec.actions.controls else int(action[0])
                )
                assert step.rewards[index] == pytest.approx(reward, abs=1e-6)
                assert (index in step.episode_ends) == (terminated or truncated)
                if end := step.episode_ends.get(index):
                    assert end.terminated == (terminated and not truncated)
                    final = previous if end.final_observation_missing else observation
                    np.testing.assert_allclose(end.final_observation[key], encode(final), atol=1e-5)
                    observation = env.reset()[0]
                np.testing.assert_allclose(step.frames[key][index], encode(observation), atol=1e-5)
    ends = [end for step in steps for end in step.episode_ends.values()]
    assert ends
    return ends


class PlainPool:
    """One EnvPool environment that starts later episodes by its own next-step autoreset."""

    def __init__(self, name, seed, **options):
        self.pool = envpool.make_gymnasium(name, num_envs=1, num_threads=1, seed=[seed], **options)
        self.close = self.pool.close

    def reset(self, seed=None):
        result = self.pool.step(np.zeros(1, int)) if seed is None else self.pool.reset()
        return self.get_row(result[0]), {}

    def step(self, action):
        return *map(self.get_row, self.pool.step(np.array([action]))[:4]), {}

    def get_row(self, batch):
        return {key: batch[key][0] for key in batch} if isinstance(batch, dict) else batch[0]


@pytest.mark.parametrize("prefix", ["", "envpool/"])
def test_minigrid_matches_plain_loop(prefix):
    name = "MiniGrid-Empty-Random-5x5-v0"
    ends = assert_matches_plain_loop(
        resolve(prefix + name),
        lambda seed: PlainPool(name, seed) if prefix else gymnasium.make(name),
        encode_grid,
        step_count=300,
    )
    assert {(end.terminated, end.episode_metrics["success"]) for end in ends} == {
        (True, 1.0),
        (False, 0.0),
    }
    assert not any(end.final_observation_missing for end in ends)


def test_envpool_procgen_matches_plain_loop():
    ends = assert_matches_plain_loop(
        resolve("envpool/StarpilotEasy-v0", image_size=64, info_keys=("level_seed",)),
        lambda seed: PlainPool("StarpilotEasy-v0", seed),
        lambda image: image.transpose(1, 2, 0),
        step_count=150,
    )
    assert len({end.episode_metrics["level_seed"] for end in ends}) == len(ends) > 1
    assert not any(end.final_observation_missing for end in ends)


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        ("envpool/BabyAI-GoToLocal-v0", {"frame_stack": 2, "max_episode_steps": 7}),
        ("envpool/Pendulum-v1", {"kwargs": {"max_episode_steps": 9}}),
        ("envpool/Pong-v5", {"kwargs": {"max_episode_steps": 9}}),
        ("envpool/FetchReach-v4", {"max_episode_steps": 9, "info_keys": ("distance",)}),
    ],
)
def test_envpool_make_env_has_the_dynamics_of_the_vector_env(env_id, settings):
    env_factory = resolve(env_id, **settings)
    sequential_env = GymnasiumVectorEnv(env_factory.make_env, len(SEEDS), env_factory.config)
    results = [
        [first_frames]
        + [
            (step.frames, step.rewards, {i: vars(end) for i, end in step.episode_ends.items()})
            for step in steps
        ]
        for _, first_frames, steps in (
            run_vector_env(env, 20) for env in (env_factory.make_vector_env(3), sequential_env)
        )
    ]
    np.testing.assert_equal(*results)
    assert any(ends for *_, ends in results[0][1:])


def test_vizdoom_matches_plain_loop_and_leaves_no_file_or_socket(tmp_path, monkeypatch):
    (working_directory := tmp_path / "working").mkdir()
    monkeypatch.chdir(working_directory)

    def make_plain_env(seed):
        env = gymnasium.make("VizdoomBasic-v1", frame_skip=4)
        with chdir(tmp_path):
            env.reset()
        return env

    def encode(observation):
        gray = cv2.cvtColor(observation["screen"], cv2.COLOR_RGB2GRAY)
        return cv2.resize(gray, (84, 84), interpolation=cv2.INTER_AREA)[..., None]

    env_factory = resolve("VizdoomBasic-v1")
    ends = assert_matches_plain_loop(env_factory, make_plain_env, encode, 400, seeds=[3])
    assert {end.terminated for end in ends} == {True, False}
    assert all(end.final_observation_missing for end in ends)
    with closing(env_factory.make_env()) as env:
        env.reset(seed=0)
        engines = [child for child in psutil.Process().children() if "vizdoom" in child.name()]
        assert [engine.net_connections() for engine in engines] == [[]]
    assert not list(working_directory.iterdir())


def test_robotics_matches_plain_loop_and_reports_success():
    ends = assert_matches_plain_loop(
        resolve("FetchReach-v4"),
        lambda seed: gymnasium.make("FetchReach-v4"),
        lambda observation: np.concatenate(
            [observation[key] for key in ("achieved_goal", "desired_goal", "observation")],
            dtype=np.float32,
        ),
        step_count=55,
        seeds=[3],
    )
    assert ends[0].episode_metrics == {"success": 0.0}


def test_atari_mode_and_difficulty_match_plain_loop():
    kwargs = {"mode": 3, "difficulty": 1}

    def make_plain_env(seed):
        env = gymnasium.make("ALE/Freeway-v5", frameskip=1, **kwargs)
        env = gymnasium.wrappers.AtariPreprocessing(env, grayscale_newaxis=True)
        return gymnasium.wrappers.TimeLimit(env, 15)

    env_factory = resolve("ALE/Freeway-v5", kwargs=kwargs, max_episode_steps=15)
    assert_matches_plain_loop(env_factory, make_plain_env, lambda image: image, 20, seeds=[3])
    with closing(env_factory.make_vector_env(1)) as vector_env:
        assert (vector_env.spec.reward_scaling, vector_env.spec.sticky_actions) == ("clip", 0.25)


def test_babyai_missions_are_encoded_equally_on_both_backends():
    name, vectors = "BabyAI-GoToRedBallNoDists-v0", []
    for env_id in (name, f"envpool/{name}"):
        with closing(resolve(env_id).make_vector_env(1)) as vector_env:
            vectors.append(vector_env.reset([0])["vector"][0, 4 + 49 * 21 :].reshape(35, 30))
    np.testing.assert_array_equal(*vectors)
    assert vectors[0].argmax(1)[:4].tolist() == [14, 1, 8, 0]  # go, red, ball, padding


def test_earlier_preprocessing_version_keeps_minigrid_as_a_flat_vector():
    env_factory = resolve("minigrid:MiniGrid-Empty-5x5-v0", preprocessing_version=2)
    with closing(env_factory.make_vector_env(1)) as vector_env:
        assert (vector_env.spec.vector, vector_env.spec.one_hot_ranges) == (4 + 147, ())


@pytest.mark.parametrize(
    ("env_id", "module", "extra"),
    [
        ("BabyAI-GoToLocal-v0", "minigrid", "minigrid"),
        ("VizdoomBasic-v1", "vizdoom.gymnasium_wrapper", "vizdoom"),
        ("FetchPush-v4", "gymnasium_robotics", "robotics"),
        ("envpool/Pong-v5", "envpool", "envpool"),
    ],
)
def test_missing_suite_names_its_extra(monkeypatch, env_id, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(foray.InputError, match=rf"foray-rl\[{extra}\]"):
        resolve(env_id)


@pytest.mark.parametrize(
    ("env_id", "settings", "message"),
    [
        ("envpool/CartPoel-v1", {}, "nearest is 'envpool/CartPole-v1'"),
        ("envpool/Go9x9-v1", {}, "2 players"),
        ("envpool/Craftax-Symbolic-AutoReset-v1", {}, "Use envpool/Craftax-Symbolic-v1"),
        ("envpool/Basic-v1", {}, "shaped rewards"),
        ("envpool/CartPole-v1", {"frame_skip": 2}, "frame_skip must be 1"),
        ("envpool/CartPole-v1", {"kwargs": {"seed": 1}}, "cannot set seed"),
        ("envpool/CartPole-v1", {"kwargs": {"gravty": 1}}, "gravty"),
        ("envpool/CartPole-v1", {"max_episode_steps": 501}, "exceeds the time limit"),
        ("envpool/CartPole-v1", {"wrappers": ["ClipReward"]}, "wrappers does not apply"),
        ("envpool/CartPole-v1", {"info_keys": ["lives"]}, "info_keys"),
        ("envpool/MiniGrid-Empty-5x5-v0", {"info_keys": ["agent_pos"]}, "one number"),
        ("VizdoomBasic-v1", {"kwargs": {"frame_skip": 2}}, "emulator.frame_skip"),
        ("ALE/Freeway-v5", {"kwargs": {"mode": 99}}, "mode"),
        ("ALE/Freeway-v5", {"info_keys": ["lives"]}, "info_keys does not apply"),
    ],
)
def test_unsupported_id_or_setting_is_rejected(env_id, settings, message):
    with pytest.raises(foray.InputError, match=message):
        make_run_spec(foray.make_config(env=env_id, emulator=settings))


@pytest.mark.parametrize("env_id", ["BabyAI-GoToObj-v0", "envpool/BabyAI-GoToObj-v0"])
def test_suite_trains_resumes_and_records_a_video(env_id, tmp_path):
    settings = {"cluster.backend": "local", "emulator.warmup_steps": 64, "rollout.unroll": 16}
    config = foray.make_config(
        "ppo", env=env_id, envs=2, steps=32, out=tmp_path / "run", **settings
    )
    foray.train(config, quiet=True)
    assert foray.train(replace(config, steps=64), quiet=True)["steps"] == 64
    video = tmp_path / "video.mp4"
    result = foray.evaluate(tmp_path / "run", episodes=2, video=video, max_episode_steps=4)
    assert "success" in result["figures"]
    assert video.stat().st_size
    agent = foray.load(tmp_path / "run")
    with closing(agent.make_env()) as env:
        observation, reward, *_ = env.step(agent.begin(env, env.reset(seed=0)[0]))
        assert agent.act(observation, reward) in env.action_space
