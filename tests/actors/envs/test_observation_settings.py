"""Observation keys and types, wrappers, and metrics from `info`."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

import foray
from actors.config import EnvConfig
from actors.envs.backends.episode_metrics import read_episode_metrics
from actors.envs.mission import tokenize_mission
from actors.envs.preprocessing import ObservationPreprocessor
from actors.envs.registry import resolve_env_factory
from cluster.training.run_spec import make_run_spec
from curiosity.data.specs import ActionSpec, EnvSpec
from curiosity.models.normalizer import ObservationNormalizer

SPACE = spaces.Dict(
    grid=spaces.Box(1, 3, (12, 12), np.uint8),
    state=spaces.Dict(position=spaces.Box(-9, 9, (2,)), sensor=spaces.Box(0, 1, (4, 4))),
)


def make_preprocessor(**settings):
    return ObservationPreprocessor(SPACE, EnvConfig(**settings))


@pytest.mark.parametrize(
    ("settings", "has_image", "vector_length"),
    [
        ({}, True, 18),
        ({"observation_keys": ("state",)}, False, 18),
        ({"observation_keys": ("grid", "state.position")}, True, 2),
        ({"observation_types": {"grid": "vector"}}, False, 18 + 144),
        ({"observation_types": {"grid": "categories"}}, False, 18 + 144 * 3),
        ({"observation_types": {"grid": (5,), "state.sensor": "image"}}, True, 2 + 144 * 5),
    ],
)
def test_keys_and_types_select_the_preprocessing(settings, has_image, vector_length):
    frames = make_preprocessor(**settings)(SPACE.sample())
    assert ("image" in frames, len(frames["vector"])) == (has_image, vector_length)


def test_categories_are_one_hot_and_not_standardized():
    preprocessor = make_preprocessor(observation_types={"grid": "categories"}, frame_stack=2)
    SPACE.seed(0)
    observations = [SPACE.sample() for _ in range(9)]
    vectors = np.array([preprocessor(observation)["vector"] for observation in observations])
    expected = np.eye(3)[[observation["grid"].ravel() - 1 for observation in observations]]
    np.testing.assert_array_equal(vectors[:, 18:], expected.reshape(9, -1))
    stacks = np.hstack([vectors, vectors])
    normalizer = ObservationNormalizer(EnvSpec(ActionSpec((2,)), **preprocessor.spec_fields))
    normalizer.calibrate([SimpleNamespace(frames={"vector": stacks[:, None]}, history=0)])
    for frame in normalizer("vector", torch.tensor(stacks)).chunk(2, dim=1):
        np.testing.assert_array_equal(frame[:, 18:], vectors[:, 18:])
        values = vectors[1:, :18]
        standardized = (values - values.mean(0)) / values.std(0)
        np.testing.assert_allclose(frame[1:, :18], np.arcsinh(standardized), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"observation_keys": ("gird",)}, "keys are grid, state, state.position"),
        ({"observation_keys": ("state",), "observation_types": {"grid": "vector"}}, "'grid'"),
        ({"observation_types": {"state.position": "image"}}, "2 to 4 axes"),
        ({"observation_types": {"state.position": "categories"}}, "no integer bounds"),
        ({"observation_types": {"state.position": "mission"}}, "cannot be mission"),
        ({"observation_types": {"grid": (3, 3)}}, "1 or 12 positive"),
        ({"observation_types": {"grid": (10**6,)}}, "the limit is"),
        ({"observation_types": {"grid": (1,)}}, "categories are 0 to 0"),
        ({"observation_types": {"state.sensor": (2,)}}, "categories are 0 to 1"),
    ],
)
def test_invalid_key_type_or_category_is_rejected(settings, message):
    with pytest.raises(foray.InputError, match=message):
        make_preprocessor(**settings)(SPACE.sample())


def test_longest_babyai_mission_fits():
    instruction = "put the red ball in front of you next to a grey key on your left"
    mission = f"{instruction} and {instruction}, then {instruction} and {instruction}"
    assert 0 not in tokenize_mission(mission)
    with pytest.raises(foray.InputError, match="the limit is 35"):
        tokenize_mission(f"{mission} red")


def test_wrappers_are_applied_innermost_first():
    wrappers = [
        {"ClipReward": {"min_reward": 5, "max_reward": 6}},
        {"gymnasium.wrappers:ClipReward": {"min_reward": 2, "max_reward": 3}},
        "TimeAwareObservation",
    ]
    config = foray.make_config(env="CartPole-v1", emulator={"wrappers": wrappers})
    with closing(resolve_env_factory(config.env, config.emulator).make_vector_env(1)) as vector_env:
        assert vector_env.reset([0])["vector"].shape == (1, 5)
        assert vector_env.step(np.zeros((1, 1), int)).rewards.tolist() == [3]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("builtins:print", "not a subclass of gymnasium.Wrapper"),
        ("Missing", "cannot import"),
        ("../file:Class", "each entry must be"),
        ({"ClipReward": {}, "ClipAction": {}}, "each entry must be"),
        ("NormalizeReward", "not checkpointed"),
    ],
)
def test_invalid_wrapper_is_rejected(entry, message):
    with pytest.raises(foray.InputError, match=message):
        make_run_spec(foray.make_config(env="CartPole-v1", emulator={"wrappers": [entry]}))


def test_episode_metrics_have_success_and_the_listed_keys():
    info = {"is_success": np.True_, "distance": np.array([0.5]), "other": 1, "figures": {"a": 2}}
    assert read_episode_metrics(info, ["distance"]) == {"success": 1.0, "distance": 0.5, "a": 2}
    assert read_episode_metrics({"success": False}, []) == {"success": 0.0}
    assert read_episode_metrics({"success": "yes"}, []) == {}
    with pytest.raises(foray.InputError, match="names 'distance'"):
        read_episode_metrics({}, ["distance"])
