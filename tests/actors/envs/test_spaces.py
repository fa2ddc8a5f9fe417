"""Observation preprocessing and action conversion, over all supported spaces."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from hypothesis import given, settings
from hypothesis import strategies as st

import foray
from actors.config import EnvConfig
from actors.envs.backends.gymnasium import GymnasiumVectorEnv
from actors.envs.preprocessing import ObservationPreprocessor
from actors.envs.registry import resolve_env_factory
from actors.envs.spaces import ActionConverter
from curiosity.models.distributions import DiagGaussian, MultiCategorical

from harness import LocalRun
from vector_envs import make_vector_env

BINARY_SPACE = spaces.Discrete(2)
SHAPES = st.sampled_from([(), (1,), (3,), (2, 3)])
SIDES = st.sampled_from([12, 13, 20, 35, 36])
GRID_SHAPES = st.one_of(
    st.tuples(SIDES, SIDES),
    st.tuples(SIDES, SIDES, st.sampled_from([1, 3, 27])),
    st.tuples(st.sampled_from([1, 4, 27]), SIDES, SIDES),
    st.tuples(st.just(2), SIDES, SIDES, st.just(3)),
)
BOUNDS = [
    (0, 1, np.uint8),
    (0, 255, np.uint8),
    (0, 1, np.bool_),
    (0, 9, np.int32),
    (-100, 100, np.int8),
    (-3, 500, np.int64),
    (-1, 1, np.float16),
    (0, 1, np.float32),
    (0.1, 0.7, np.float64),
    (-1e6, 3e7, np.float32),
]


def make_box(bounds, shape):
    low, high, dtype = bounds
    return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)


ACTION_SPACES = st.one_of(
    st.builds(spaces.Discrete, st.integers(2, 9), start=st.integers(-5, 5)),
    st.builds(
        lambda shape, count, start: spaces.MultiDiscrete(
            np.full(shape, count), start=np.full(shape, start)
        ),
        SHAPES.filter(len),
        st.integers(2, 4),
        st.integers(-5, 5),
    ),
    st.builds(spaces.MultiBinary, SHAPES.filter(len)),
    st.builds(make_box, st.sampled_from(BOUNDS), SHAPES),
)
OBSERVATION_SPACES = st.recursive(
    ACTION_SPACES
    | st.builds(make_box, st.sampled_from([*BOUNDS, (-np.inf, np.inf, np.float32)]), GRID_SHAPES),
    lambda subspaces: (
        st.tuples(subspaces, subspaces).map(spaces.Tuple)
        | st.fixed_dictionaries({"a": subspaces}, optional={"b": subspaces}).map(spaces.Dict)
    ),
    max_leaves=4,
)


def make_spaces_env(observations, actions=BINARY_SPACE, **config):
    kwargs = {"observations": observations, "actions": actions}
    config = EnvConfig(kwargs=kwargs, **{"image_size": 36} | config)
    return resolve_env_factory("test_envs:Spaces-v0", config).make_vector_env(1)


def change_one_value(space, value, generator):
    """Return a copy of `value` that differs in a single element."""
    if isinstance(space, spaces.Dict):
        key = generator.choice(list(value))
        return value | {key: change_one_value(space[key], value[key], generator)}
    if isinstance(space, spaces.Tuple):
        index = generator.integers(len(value))
        changed = change_one_value(space[index], value[index], generator)
        return (*value[:index], changed, *value[index + 1 :])
    changed = np.array(value)
    index = generator.integers(changed.size)
    while np.array_equal(changed, value):
        changed.flat[index] = np.ravel(space.sample())[index]
    return changed


class ObservationPair(gymnasium.Env):
    action_space = BINARY_SPACE

    def __init__(self, space, seed):
        self.observation_space = space
        space.seed(seed)
        self.first = space.sample()
        self.second = change_one_value(space, self.first, np.random.default_rng(seed))

    def reset(self, *, seed=None, options=None):
        return self.first, {}

    def step(self, action):
        return self.second, 0, False, False, {}


@settings(max_examples=200)
@given(OBSERVATION_SPACES, st.integers(0, 1000))
@pytest.mark.slow
def test_observations_that_differ_in_one_value_stay_distinct(space, seed):
    vector_env = GymnasiumVectorEnv(
        lambda: ObservationPair(space, seed), 1, EnvConfig(image_size=36)
    )
    first, second = vector_env.reset([0]), vector_env.step(np.zeros((1, 1), np.int64)).frames
    shapes = {"image": vector_env.spec.image, "vector": (vector_env.spec.vector,)}
    assert all(frames.shape[1:] == shapes[key] for key, frames in first.items())
    assert any(not np.array_equal(first[key], second[key]) for key in first)


@settings(max_examples=100)
@given(ACTION_SPACES, st.integers(0, 1000))
@pytest.mark.slow
def test_sampled_actions_reach_env_valid(space, seed):
    """`test_envs.Spaces.step` asserts that its action space contains each action."""
    vector_env, generator = (
        make_spaces_env(BINARY_SPACE, space),
        torch.Generator().manual_seed(seed),
    )
    spec = vector_env.spec.actions
    distribution = (DiagGaussian if spec.controls else MultiCategorical)(spec).requires_grad_(False)
    vector_env.reset([seed])
    for _ in range(10):
        inputs = 3 * torch.randn(1, spec.width, generator=generator)
        vector_env.step(distribution.sample(inputs, generator).numpy())


def test_integer_box_actions_cover_their_bounds():
    space = spaces.Box(np.int8([-100, 0]), np.int8([100, 1]), dtype=np.int8)
    assert make_spaces_env(BINARY_SPACE, space).spec.actions.choices == (201, 2)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_max_action_bounds_are_rejected(dtype):
    limits = np.finfo(dtype)
    with pytest.raises(foray.InputError, match="unbounded"):
        make_spaces_env(BINARY_SPACE, make_box((limits.min, limits.max, dtype), (1,)))


@pytest.mark.parametrize(
    ("space", "config", "expected", "expected_in_version_1"),
    [
        (spaces.Box(-np.inf, np.inf, (12, 12)), {}, (0, 144), (1, 0)),
        (spaces.Box(-np.inf, np.inf, (4, 20, 12)), {}, (0, 960), (4, 0)),
        (spaces.Box(0, 1, (100, 12)), {}, (0, 1200), (1, 0)),
        (spaces.Box(0, 1, (40, 40)), {}, (1, 0), (1, 0)),
        (spaces.Box(-np.inf, np.inf, (3, 64, 64)), {}, (3, 0), (3, 0)),
        (spaces.Box(0, 1, (16, 16, 27), np.int32), {}, (27, 0), (16, 0)),
        (spaces.Box(0, 1, (27, 16, 16), np.int32), {}, (27, 0), (16, 0)),
        (spaces.Box(0, 255, (4, 36, 36, 3), np.uint8), {"grey": True}, (4, 0), (12, 0)),
        (spaces.Box(0, 1, (5,)), {"frame_stack": 3}, (0, 15), (0, 5)),
        (spaces.Box(0, 1, (16, 20, 27)), {"image_layout": "channels_last"}, (27, 0), (27, 0)),
        (spaces.Box(0, np.inf, (40, 40)), {"image_layout": "channels_first"}, (1, 0), (1, 0)),
        (spaces.Box(0, 1, (40, 40)), {"image_layout": "flat"}, (0, 1600), (0, 1600)),
    ],
    ids=str,
)
def test_channel_count_and_vector_length(space, config, expected, expected_in_version_1):
    for version, sizes in [(None, expected), (1, expected_in_version_1)]:
        with closing(make_spaces_env(space, preprocessing_version=version, **config)) as vector_env:
            spec = vector_env.spec
        assert (spec.image[2] if spec.image else 0, spec.vector) == sizes


def test_vector_stack_is_oldest_first_and_restarts_with_each_episode():
    config = EnvConfig(frame_stack=3, max_episode_steps=2)
    vector_env = resolve_env_factory("CartPole-v1", config).make_vector_env(1)
    first = vector_env.reset([0])["vector"].reshape(3, 4)
    second = vector_env.step(np.array([[0]])).frames["vector"].reshape(3, 4)
    step = vector_env.step(np.array([[0]]))
    final, restarted = (
        step.episode_ends[0].final_observation["vector"],
        step.frames["vector"].reshape(3, 4),
    )
    assert np.array_equal(final[:8], [*first[2], *second[2]])
    assert (first == first[0]).all()
    assert (restarted == restarted[0]).all()


@pytest.mark.parametrize("side", [35, 100], ids=["enlarged", "shrunk"])
def test_resizing_keeps_a_single_cell_of_a_binary_grid(side):
    env = ObservationPair(spaces.Box(0, 1, (side, side), np.uint8), seed=0)
    env.first = np.zeros((side, side), np.uint8)
    env.first[17, 17] = 1
    assert GymnasiumVectorEnv(lambda: env, 1, EnvConfig(image_size=36)).reset([0])["image"].any()


SMALL_IMAGE_CONFIG = EnvConfig(image_size=36)


def make_pixel_box(*shape, dtype=np.uint8, high=255):
    return spaces.Box(0, high, shape, dtype)


@pytest.mark.parametrize(
    ("observations", "actions", "image", "vector"),
    [
        (make_pixel_box(60, 100, 3), spaces.Discrete(3, start=-1), (36, 36, 3), 0),
        (
            make_pixel_box(3, 50, 20),
            spaces.MultiDiscrete([[2, 3]], start=[[5, -2]]),
            (36, 36, 3),
            0,
        ),
        (make_pixel_box(40, 40, dtype=np.float64, high=1), spaces.MultiBinary(3), (36, 36, 1), 0),
        (make_pixel_box(2, 40, 40, 3), spaces.Box(-3, 7, (2, 2)), (36, 36, 6), 0),
        (make_pixel_box(5, 5, 3), spaces.Box(0, 1, ()), None, 75),
        (spaces.Discrete(5, start=3), BINARY_SPACE, None, 5),
        (
            spaces.Tuple([BINARY_SPACE, spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
            BINARY_SPACE,
            None,
            9,
        ),
        (
            spaces.Dict(
                eye=make_pixel_box(20, 20, 1), more=spaces.Dict(a=BINARY_SPACE, b=make_pixel_box(3))
            ),
            BINARY_SPACE,
            (36, 36, 1),
            5,
        ),
    ],
    ids=lambda value: str(value)[:24],
)
@pytest.mark.parametrize("features", ["inverse", "vae"])
def test_update_runs_on_supported_spaces(
    observations, actions, image, vector, features, monkeypatch
):
    kwargs = {"observations": observations, "actions": actions}
    registration = EnvSpec("GivenSpaces-v0", "test_envs:Spaces", max_episode_steps=5, kwargs=kwargs)
    monkeypatch.setitem(gymnasium.registry, registration.id, registration)
    run = LocalRun(
        env=registration.id,
        envs=2,
        emulator={"image_size": 36, "warmup_steps": 64},
        curiosity={"features": features, "width": 8},
        learner={"passes": 1},
        rollout={"unroll": 8},
    )
    assert (run.run_spec.env_spec.image, run.run_spec.env_spec.vector) == (image, vector)
    assert np.isfinite(list(run.update().values())).all()
    assert [episode["score"] for episode in run.episodes] == [5, 5]


def test_channels_first_and_last_give_the_same_image():
    pixels = np.random.default_rng(0).integers(256, size=(50, 70, 3), dtype=np.uint8)
    last = ObservationPreprocessor(make_pixel_box(50, 70, 3), SMALL_IMAGE_CONFIG)(pixels)
    first = ObservationPreprocessor(make_pixel_box(3, 50, 70), SMALL_IMAGE_CONFIG)(
        pixels.transpose(2, 0, 1)
    )
    assert np.array_equal(first["image"], last["image"])


def test_float_image_is_not_rescaled_by_its_bounds():
    pixels = np.random.default_rng(0).random((36, 36), np.float32) / 1000
    preprocess = ObservationPreprocessor(
        make_pixel_box(36, 36, dtype=np.float32), SMALL_IMAGE_CONFIG
    )
    assert np.array_equal(preprocess(pixels)["image"][..., 0], pixels)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (make_pixel_box(36, 36), np.full((36, 36), 0.5), "Declare the space as float32"),
        (make_pixel_box(36, 36), np.full((36, 36), 300), "outside 0 to 255"),
        (make_pixel_box(4), np.zeros(5), r"shape \(5,\)"),
        (spaces.Discrete(3), -1, "not in Discrete"),
    ],
)
def test_observation_outside_its_space_is_rejected(space, value, message):
    with pytest.raises(foray.InputError, match=message):
        ObservationPreprocessor(space, SMALL_IMAGE_CONFIG)(value)


def test_actions_span_their_space():
    convert = ActionConverter(spaces.Box(np.float32([0, -4]), np.float32([10, 4])))
    assert np.array_equal(convert(np.float32([[-1, 0.5], [9, -9]])), [[0, 2], [10, -4]])
    assert ActionConverter(spaces.Discrete(3, start=7))(np.array([[2], [0]])) == [9, 7]


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Dict(mission=spaces.Text(5)), BINARY_SPACE, "mission.*no supported subspace"),
        (BINARY_SPACE, spaces.Dict(a=BINARY_SPACE), "ActionWrapper"),
        (BINARY_SPACE, spaces.Box(-np.inf, np.inf, (1,)), "unbounded"),
    ],
)
def test_unsupported_spaces_are_rejected(observations, actions, message):
    with pytest.raises(foray.InputError, match=message):
        make_vector_env(
            "test_envs:Spaces-v0", kwargs={"observations": observations, "actions": actions}
        )
