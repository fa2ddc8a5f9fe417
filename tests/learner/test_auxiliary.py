"""The enabled auxiliary losses, as the learner combines them."""

import pytest
import torch

from harness import get_module_prefixes, get_parameters_with_gradients, make_noise_run


@pytest.mark.slow
def test_each_auxiliary_loss_trains_the_expected_networks():
    run = make_noise_run("surprise")
    run.update()
    learner, trajectory = run.learner, run.collect_trajectory()
    agent, batch = learner.agent, run.make_batch(trajectory)
    with torch.no_grad():
        outputs = agent.unroll_with_bootstrap(batch)
        targets, _ = learner.auxiliary_losses.compute_targets(agent, batch, outputs)
    losses = learner.auxiliary_losses.compute_losses(
        agent, agent.unroll(batch), batch, targets, learner.make_extrinsic_inputs
    )
    shared = {"agent.encoder", "agent.core"}
    assert {
        name: get_module_prefixes(get_parameters_with_gradients(run, loss), 2)
        for name, loss in losses.items()
    } == {
        "surprise_loss": shared | {"agent.surprise_q"},
        "prediction_loss": shared | {"auxiliary_losses.prediction"},
        "pixel_control_loss": shared | {"auxiliary_losses.pixel_control"},
        "value_replay_loss": shared | {"agent.value"},
        "reward_prediction_loss": {"agent.encoder", "auxiliary_losses.reward_prediction"},
    }
