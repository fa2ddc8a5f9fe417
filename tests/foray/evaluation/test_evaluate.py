"""`foray.evaluate`: its result, its episodes and its validation."""

import json
from collections import Counter

import numpy as np
import pytest
import torch

from actors import evaluator
from actors.envs.backends.gymnasium import BACKEND
from curiosity.core.errors import InputError
from foray.estimates import estimate_mean
from foray.evaluation.evaluate import evaluate, format_evaluation
from foray.evaluation.trained_agent import load

from saved_runs import make_saved_run


@pytest.fixture(scope="module")
def coin_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("coin")
    make_saved_run(path, "ppo", "test_envs:Coin-v0", scores={0: None, 100: 7.0, 200: 3.0})
    return path


def test_the_confidence_interval_matches_a_manual_calculation():
    # The variance is 10 / 4, and Student's t for 4 degrees of freedom is 2.776.
    margin = 2.776 * (2.5 / 5) ** 0.5
    estimate = estimate_mean([1, 2, 3, 4, 5])
    assert estimate["interval"] == pytest.approx([3 - margin, 3 + margin], abs=1e-3)
    assert estimate_mean([4]) == {"mean": 4, "sd": None, "interval": None}


@pytest.mark.slow
def test_the_result_is_seeded_and_serializable_and_has_no_side_effects(coin_run):
    def get_global_state():
        files = {path: path.stat().st_mtime_ns for path in [coin_run, *coin_run.rglob("*")]}
        return files, torch.get_rng_state().tolist()

    initial_state, result = get_global_state(), evaluate(coin_run)
    assert get_global_state() == initial_state
    assert result == json.loads(json.dumps(result)) == evaluate(coin_run)
    assert result["episodes"] != evaluate(coin_run, seed=1)["episodes"]
    scores = [episode["score"] for episode in result["episodes"]]
    assert (len(scores), set(scores), result["mean"]) == (30, {1, 40}, np.mean(scores))
    expected_text = f"{result['mean']:.2f}  (95% interval {result['interval'][0]:.2f}"
    assert expected_text in format_evaluation(result)
    assert "1 episode," in format_evaluation(evaluate(coin_run, episodes=1))


def test_each_env_runs_its_quota_from_a_seed_not_used_in_training(tmp_path):
    run = make_saved_run(tmp_path, "ppo", "test_envs:Coin-v0", envs=16)
    while len({episode["seed"] for episode in run.episodes}) < 16:
        run.collect_trajectory()
    quotas = Counter(episode["seed"] for episode in evaluate(tmp_path, episodes=20)["episodes"])
    assert list(quotas.values()) == [1, 3, 3, 3, 3, 3, 2, 2]
    assert not quotas.keys() & {episode["seed"] for episode in run.episodes}


@pytest.mark.slow
def test_the_mean_is_not_biased_toward_short_episodes(coin_run):
    # The first nine episodes to end on nine environments would nearly all be short.
    means = [evaluate(coin_run, episodes=9, seed=seed)["mean"] for seed in range(12)]
    assert np.mean(means) == pytest.approx(20.5, abs=5)


@pytest.mark.slow
def test_an_endless_episode_is_rejected_unless_it_has_a_time_limit(coin_run, monkeypatch):
    monkeypatch.setattr(evaluator, "MAX_STEPS_WITHOUT_TIME_LIMIT", 100)
    with pytest.raises(InputError, match=r"no time limit.*max-episode-steps"):
        evaluate(coin_run, env="Endless-v0")
    result = evaluate(coin_run, env="Endless-v0", episodes=2, max_episode_steps=200)
    assert (result["mean"], result["timed_out"]) == (200, 2)
    assert (
        evaluate(coin_run, episodes=100)["timed_out"] == 0
    )  # The limit is per episode, not in total.


def test_a_checkpoint_is_selected_by_step_or_score(coin_run):
    results = [
        evaluate(coin_run, episodes=1, checkpoint=checkpoint)
        for checkpoint in (None, "best", 0, "100")
    ]
    assert [result["step"] for result in results] == [200, 100, 0, 100]
    assert len({result["weights_sha256"] for result in results}) == 3
    biases = [load(coin_run, checkpoint=step).network.policy.bias[0].item() for step in (0, 200)]
    assert biases == pytest.approx([0.1, 0.3])


def test_a_changed_backend_default_does_not_affect_a_saved_run(coin_run, monkeypatch):
    expected = evaluate(coin_run, episodes=5)
    monkeypatch.setitem(BACKEND.defaults, "frame_skip", 2)
    assert evaluate(coin_run, episodes=5) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0}, "episodes must be"),
        ({"episodes": 2.5}, "episodes must be"),
        ({"seed": -1}, "seed must be"),
        ({"max_episode_steps": 0}, "max_episode_steps must be"),
        ({"checkpoint": "last"}, "a step or `best`"),
        ({"checkpoint": 5}, "step 5.* 0, 100, 200"),
        ({"env": "Coin-v1"}, "nearest is 'Coin-v0'"),
        ({"env": "CartPole-v1"}, r"observations are Box.*Discrete\(2\)"),
        ({"env": "ShiftedCoin-v0"}, r"actions are Discrete\(2, start=5\)"),
        ({"directory": "nowhere"}, "not a run directory"),
    ],
)
def test_invalid_input_is_rejected_before_any_episode(coin_run, monkeypatch, arguments, message):
    monkeypatch.setattr(evaluator.Evaluator, "run_episodes", pytest.fail)
    with pytest.raises(InputError, match=message):
        evaluate(**{"directory": coin_run} | arguments)


@pytest.mark.slow
def test_another_env_must_have_the_same_action_meanings(tmp_path):
    make_saved_run(tmp_path, "ppo", "ALE/Pong-v5")
    result = evaluate(tmp_path, env="ALE/SpaceInvaders-v5", episodes=1, max_episode_steps=20)
    assert (result["env"], result["timed_out"]) == ("ALE/SpaceInvaders-v5", 1)
    with pytest.raises(InputError, match="its actions mean noop, fire, up"):
        evaluate(tmp_path, env="ALE/Qbert-v5")
