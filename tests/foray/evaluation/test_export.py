"""`foray export`, checked against `foray.load` in a process that cannot import Foray."""

import copy
import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import foray
from actors.config import EnvConfig
from actors.envs.preprocessing import ObservationPreprocessor
from curiosity.core.errors import InputError, RunError
from foray.cli.commands import run as run_command
from foray.evaluation.export import export, formats
from foray.evaluation.export.observations import ObservationReader
from foray.evaluation.trained_agent import load

from paths import REPOSITORY
from saved_runs import make_saved_run
from test_envs import Spaces

REPLAY_SCRIPT = Path(__file__).with_name("replay_exported_policy.py")
MIXED_OBSERVATIONS = spaces.Dict(
    {
        "camera": spaces.Box(0, 255, (3, 50, 60), np.uint8),
        "map": spaces.Box(0, 255, (12, 18), np.uint8),
        "mission": spaces.Text(4),
        "robot arm": spaces.Tuple(
            [spaces.Discrete(3, start=-1), spaces.Box(-9, 9, (2, 2), np.float64)]
        ),
        "switches": spaces.MultiDiscrete([2, 3], start=[1, 0]),
    }
)
BOUNDS = np.array([[-3.0, 0.1]]), np.array([[5.0, 0.3]])
for env_name, action_space in {
    "ExportChoices-v0": spaces.MultiDiscrete([3, 4], start=[5, -2]),
    "ExportControls-v0": spaces.Box(*BOUNDS, dtype=np.float64),
}.items():
    env_kwargs = {"observations": MIXED_OBSERVATIONS, "actions": action_space}
    gymnasium.register(env_name, Spaces, max_episode_steps=7, kwargs=env_kwargs)

RECURRENT_SETTINGS = {"agent.lstm": 16, "emulator.frame_stack": 3, "emulator.grey": True}
CASES = {
    "feed-forward.onnx": ("ppo", "ALE/Breakout-v5", {}),
    "categories.pt2": ("ppo", "BabyAI-GoToLocal-v0", {}),
    "recurrent.onnx": ("a3c", "foray/RandomGoalMaze-v0", {}),
    "controls.onnx": ("a3c", "ExportControls-v0", RECURRENT_SETTINGS),
    "choices.pt2": ("a3c", "ExportChoices-v0", RECURRENT_SETTINGS),
}


def record_trajectory(run_path, seed, step_count=None):
    """Record `step_count` steps of the loaded agent, or one complete episode and 10 more steps."""
    agent, generator, records = load(run_path, seed=seed), torch.Generator().manual_seed(seed), []
    env, actions = agent.make_env(), agent.network.spec.actions
    observation, reward, is_first = env.reset(seed=seed)[0], 7.0, True
    while len(records) != step_count:
        action = agent.begin(env, observation) if is_first else agent.act(observation, reward)
        record = {"observation": copy.deepcopy(observation), "reward": reward, "action": action}
        noise = torch.empty(actions.width)
        if actions.controls:
            record["noise"] = noise.normal_(generator=generator).numpy()
        else:
            record["noise"] = -noise.exponential_(generator=generator).log().numpy()
            record["probabilities"] = agent.probabilities
        records.append(record | {"is_first": is_first})
        observation, reward, terminated, truncated, _ = env.step(action)
        if is_first := terminated or truncated:
            observation, step_count = env.reset()[0], step_count or len(records) + 10
    env.close()
    return records


@pytest.fixture(scope="module")
def replays(tmp_path_factory):
    """By file name: its path, the agent's [B][T] records, and the file's [T] outputs."""
    directory, recorded = tmp_path_factory.mktemp("export"), {}
    for name, (preset, env, settings) in CASES.items():
        run_path = directory / Path(name).stem
        make_saved_run(run_path, preset, env, **settings)
        export(run_path, directory / name)
        trajectories = recorded[name] = [record_trajectory(run_path, 1)]
        if name != "recurrent.onnx":
            trajectories.append(record_trajectory(run_path, 2, len(trajectories[0])))
        (directory / f"{name}.inputs").write_bytes(pickle.dumps(trajectories))
    subprocess.run([sys.executable, "-I", REPLAY_SCRIPT, *CASES], cwd=directory, check=True)
    return {
        name: (
            directory / name,
            trajectories,
            pickle.loads((directory / f"{name}.outputs").read_bytes()),
        )
        for name, trajectories in recorded.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_exported_policy_matches_the_agent_over_a_whole_episode(replays, name):
    path, trajectories, outputs = replays[name]
    for key in trajectories[0][0].keys() & {"action", "probabilities"}:
        expected = np.array([[record[key] for record in records] for records in trajectories])
        assert np.ptp(expected, axis=1).max() > 0.01
        actual = np.stack([output[key] for output in outputs], 1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
    assert str(REPOSITORY).encode() not in path.read_bytes()


@pytest.mark.slow
def test_continuous_actions_reach_their_bounds_and_never_exceed_them(replays):
    actions = np.concatenate([output["action"] for output in replays["controls.onnx"][2]])
    assert ((BOUNDS[0] <= actions) & (actions <= BOUNDS[1])).all()
    assert np.isin(actions, BOUNDS).any()


@pytest.fixture(scope="module")
def coin_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("coin")
    settings = {"scores": {100: 7.0, 200: 3.0}, "learner.precision": "bfloat16"}
    make_saved_run(path, "ppo", "test_envs:ShiftedCoin-v0", **settings)
    return path


@pytest.mark.slow
def test_command_exports_a_checkpoint_of_a_bfloat16_run_in_float32(coin_run, tmp_path, capsys):
    path = tmp_path / "new" / "policy.pt2"
    assert run_command(["export", str(coin_run), "--out", str(path), "--checkpoint", "best"]) == 0
    assert "checkpoint at step 100" in capsys.readouterr().out
    agent = load(coin_run, checkpoint=100)
    env = agent.make_env()
    observation = torch.tensor(env.reset(seed=0)[0])[None]
    frames = torch.tensor(spaces.flatten(env.observation_space, observation[0].numpy()))[None]
    outputs = torch.export.load(path).module()(observation=observation, noise=torch.zeros(1, 2))
    network = agent.network
    vector = network.observation_normalizer("vector", frames)
    expected = network.policy(network.step({"vector": vector}, torch.zeros(1, 0))[0]).softmax(1)
    torch.testing.assert_close(outputs["probabilities"], expected)
    assert outputs["action"].tolist() == [5 + expected.argmax().item()]


@pytest.mark.slow
def test_export_that_differs_from_the_agent_is_not_written(coin_run, tmp_path, monkeypatch):
    read_frames = ObservationReader.read_frames
    monkeypatch.setattr(
        ObservationReader,
        "read_frames",
        lambda self, inputs: {"vector": read_frames(self, inputs)["vector"] + 1},
    )
    (tmp_path / "policy.pt2").write_text("previous export")
    with pytest.raises(RunError, match="differs from the agent's"):
        export(coin_run, tmp_path / "policy.pt2")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous export"]


def test_invalid_output_path_and_missing_extra_are_rejected_first(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"must end in \.onnx or \.pt2"):
        export(tmp_path, "policy.pt")
    (tmp_path / "policy.pt2").mkdir()
    with pytest.raises(InputError, match="is a directory"):
        export(tmp_path, tmp_path / "policy.pt2")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"foray-rl\[onnx\]"):
        export(tmp_path, "policy.onnx")


def test_telemetry_is_disabled_before_onnxruntime_is_imported(monkeypatch):
    values = []

    def record_import(name):
        values.append((name, os.environ["ORT_DISABLE_TELEMETRY"]))
        raise ImportError(name)

    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    with monkeypatch.context() as patch:
        patch.setattr(formats.importlib, "import_module", record_import)
        with pytest.raises(InputError):
            formats.OnnxFormat()
    assert values == [("onnxruntime", "1")]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize(
    "space",
    [
        MIXED_OBSERVATIONS,
        spaces.Box(0, 255, (36, 36, 3), np.uint8),
        spaces.Box(0, 255, (20, 30, 3), np.uint8),
        spaces.Box(0, 255, (2, 40, 50, 3), np.uint8),
        spaces.Box(0, 1, (6, 36, 36)),
        spaces.Box(0, 1, (3, 48, 48), np.float64),
        spaces.MultiBinary((2, 3)),
    ],
)
def test_documented_conversion_and_graph_equal_training_preprocessing(space, grey, version):
    config = EnvConfig(image_size=36, grey=grey, frame_stack=1, preprocessing_version=version)
    reader, inputs = ObservationReader(space, config), {}
    space.seed(0)
    observation = space.sample()
    for name, source in reader.describe_sources().items():
        value = runpy.run_path(REPLAY_SCRIPT)["read_observation"](observation, source)
        inputs[name] = torch.tensor(np.array([value], reader.input_specs[name].dtype))
    frames, expected = (
        reader.read_frames(inputs),
        ObservationPreprocessor(space, config)(observation),
    )
    assert frames.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_array_equal(frames[key][0], values)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "encoder"),
    [
        ("envpool/MiniGrid-DoorKey-5x5-v0", "gated_encoder:GatedEncoder"),
        ("test_envs:Noise-v0", "impala"),
    ],
)
def test_user_and_resnet_encoders_pass_the_exports_verification(tmp_path, env, encoder):
    make_saved_run(tmp_path / "run", "ppo", env, **{"agent.encoder": encoder})
    foray.export(tmp_path / "run", tmp_path / "policy.onnx")
    assert (tmp_path / "policy.onnx").stat().st_size > 0
