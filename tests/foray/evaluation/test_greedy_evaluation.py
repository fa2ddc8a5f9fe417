"""`foray eval --greedy`."""

import json

import numpy as np
import pytest

import foray
from actors.policy import InferencePolicy
from foray.cli.commands import run as run_command

from saved_runs import make_saved_run


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_greedy_actions_are_the_mode_of_the_policy(tmp_path, monkeypatch, capsys, env):
    make_saved_run(tmp_path, "ppo", env, **{"emulator.max_episode_steps": 20})
    actions_and_inputs = []
    select_actions = InferencePolicy.select_actions

    def record_actions(policy):
        actions, log_probs = select_actions(policy)
        actions_and_inputs.append((actions[0], policy.distribution_inputs[0].numpy()))
        return actions, log_probs

    def count_other_actions():
        return sum(
            not np.array_equal(action, inputs if env == "Pendulum-v1" else [inputs.argmax()])
            for action, inputs in actions_and_inputs
        )

    monkeypatch.setattr(InferencePolicy, "select_actions", record_actions)
    assert run_command(["eval", str(tmp_path), "--episodes", "2", "--greedy", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["greedy"] is True
    assert actions_and_inputs
    assert count_other_actions() == 0
    foray.evaluate(tmp_path, episodes=2)
    assert count_other_actions() > 0
