"""Merging and averaging the components' metrics."""

import pytest
import torch

from curiosity.core.errors import InputError
from learner.metrics import average_metrics, merge_metrics, pack_metrics, tag_metrics

from harness import make_small_run


def test_merging_keeps_distinct_names_and_rejects_duplicates():
    assert merge_metrics([{"a": 1}, {}, {"b": 2}]) == {"a": 1, "b": 2}
    with pytest.raises(InputError, match=r"Two components report \['a', 'c'\]"):
        merge_metrics([{"c": 0, "a": 1}, {"b": 2}, {"a": 3, "c": 4, "d": 5}])


def test_each_metric_is_averaged_over_the_calls_that_report_it():
    calls = [{"a": 1, "b": torch.tensor(5)}, {"a": 2}, {"a": 6} | tag_metrics({"c": 7}, "losses")]
    history = [pack_metrics(metrics, torch.device("cpu")) for metrics in calls]
    assert average_metrics(history) == {"a": 3, "b": 5, "c": 7}


@pytest.mark.parametrize("name", ["prediction_loss", "policy_loss"])
def test_auxiliary_loss_with_a_duplicate_name_is_rejected(name):
    run = make_small_run("surprise")
    component = run.learner.auxiliary_losses.value_replay
    component.compute_losses = lambda _: {name: torch.tensor(0.0)}
    run.learner.auxiliary_losses._weights[name] = 1
    with pytest.raises(InputError, match=rf"Two components report \['{name}'\]"):
        run.update()


@pytest.mark.parametrize("name", ["copy_error", "advantage", "intrinsic_reward"])
def test_auxiliary_metric_with_a_duplicate_name_is_rejected(name):
    run = make_small_run("combined")
    component = run.learner.auxiliary_losses.value_replay
    component.compute_targets = lambda *_: ({}, {name: torch.tensor(0.0)})
    with pytest.raises(InputError, match=rf"Two components report \['{name}'\]"):
        run.update()
