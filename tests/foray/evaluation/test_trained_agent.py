"""`foray.load`, and the agent that it returns."""

import gymnasium
import numpy as np
import pytest

from cluster.training.builder import make_collector
from curiosity.core.errors import InputError
from foray.evaluation.trained_agent import load

from saved_runs import make_saved_run

MAZE, BREAKOUT, MARIO = "foray/RandomGoalMaze-v0", "ALE/Breakout-v5", "SuperMarioBros-1-1-v0"
RECURRENT_SETTINGS = {"agent.lstm": 16, "agent.sees_action": True, "agent.sees_reward": True}


@pytest.fixture(scope="module")
def coin_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("coin")
    make_saved_run(path, "ppo", "test_envs:Coin-v0", scores={0: None, 100: 7.0, 200: 3.0})
    return path


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("test_envs:Noise-v0", {"emulator.frame_stack": 3, "emulator.frame_skip": 2}),
        ("test_envs:Noise-v0", {"learner.precision": "bfloat16"}),
        ("test_envs:Reach-v0", {}),
        ("test_envs:ShiftedCoin-v0", {"emulator.kwargs": {"long": 9}}),
        pytest.param(
            MAZE, {"emulator.grey": True, "emulator.max_episode_steps": 25}, marks=pytest.mark.slow
        ),
        pytest.param(BREAKOUT, {"emulator.max_episode_steps": 30}, marks=pytest.mark.slow),
        pytest.param(MARIO, {"emulator.max_episode_steps": 25}, marks=pytest.mark.slow),
        ("dmlab/nav_maze_random_goal_01", {"emulator.max_episode_steps": 25}),
    ],
)
@pytest.mark.usefixtures("fake_dmlab")
def test_a_loaded_agent_reproduces_a_training_rollout(tmp_path, env, settings):
    run = make_saved_run(
        tmp_path / "run", "ppo", env, **RECURRENT_SETTINGS | settings | {"rollout.unroll": 64}
    )
    vector_env = run.run_spec.env_factory.make_vector_env(1)
    group, restart_index = 0, 1
    collector = make_collector(run.config, vector_env, run.learner.agent, group, restart_index)
    trajectory, _ = collector.collect_rollout(0)
    assert trajectory.dones.sum() > 1
    assert np.ptp(trajectory.log_probs) > 0.1

    seeds = np.random.SeedSequence(0, spawn_key=(group, restart_index)).generate_state(2) >> 1
    agent = load(tmp_path / "run", seed=int(seeds[0]))
    env = gymnasium.wrappers.RecordEpisodeStatistics(agent.make_env())
    action = agent.begin(env, env.reset(seed=int(seeds[1]))[0])
    for step, log_prob in enumerate(trajectory.log_probs[:, 0]):
        assert agent.log_probability == log_prob
        if run.run_spec.env_spec.actions.choices:
            action_index = trajectory.actions[step, 0, 0]
            assert agent.probabilities[action_index] == pytest.approx(np.exp(log_prob), rel=1e-5)
        observation, reward, terminated, truncated, _ = env.step(action)
        assert env.observation_space.contains(observation)
        assert np.float32(reward) == trajectory.rewards[step, 0]
        is_done = terminated or truncated
        assert is_done == trajectory.dones[step, 0]
        action = agent.begin(env, env.reset()[0]) if is_done else agent.act(observation, reward)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        pytest.param(BREAKOUT, {"emulator.grey": False}, marks=pytest.mark.slow),
        ("CartPole-v1", {"emulator.frame_skip": 2}),
    ],
)
def test_an_unwrapped_env_is_rejected_if_training_preprocessed_it(tmp_path, env, settings):
    make_saved_run(tmp_path, "ppo", env, **settings)
    unwrapped = gymnasium.make(env)
    with pytest.raises(InputError, match="make_env"):
        load(tmp_path).begin(unwrapped, unwrapped.reset()[0])


def test_an_unwrapped_env_is_accepted_if_its_spaces_match(coin_run):
    agent, unwrapped, shifted = (
        load(coin_run),
        gymnasium.make("Coin-v0"),
        gymnasium.make("ShiftedCoin-v0"),
    )
    assert agent.begin(unwrapped, unwrapped.reset(seed=1)[0]) in (0, 1)
    with pytest.raises(InputError, match="its actions are"):
        agent.begin(shifted, shifted.reset(seed=1)[0])
    with pytest.raises(InputError, match="not a SyncVectorEnv"):
        agent.begin(gymnasium.make_vec("Coin-v0", 2), [0, 0])


def test_act_requires_exactly_one_step_since_the_last_call(coin_run):
    agent = load(coin_run, env="Endless-v0")
    env = agent.make_env()
    with pytest.raises(InputError, match=r"agent\.begin"):
        agent.act(0, 0.0)
    action = agent.begin(env, env.reset(seed=1)[0])
    env.step(action)
    with pytest.raises(InputError, match="took 2 steps"):
        agent.act(*env.step(action)[:2])
    env.step(agent.begin(env, env.reset()[0]))
    with pytest.raises(InputError, match="was reset"):
        agent.act(env.reset()[0], 0.0)
