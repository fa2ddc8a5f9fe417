"""Value replay's off-policy correction."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from harness import make_noise_run


@pytest.mark.slow
@torch.no_grad()
def test_value_replay_corrects_explorers_steps_and_no_others():
    tasks = {"explorers": 0.5, "replay_steps": 12, "replay_share": 4}
    run = make_noise_run("surprise", tasks=tasks, **{"learner.extrinsic_scaling": "none"})
    learner, agent, trajectory = run.learner, run.learner.agent, run.collect_trajectory()
    with torch.enable_grad():
        run.update(trajectory)
    batch = run.make_batch(trajectory)
    outputs = agent.unroll_with_bootstrap(batch)
    values, next_values = (agent.value(h)[..., 0] for h in (outputs.hidden, outputs.next_hidden))
    log_probs = agent.distribution.log_prob(agent.policy(outputs.hidden), batch.actions)
    importance_ratios = (log_probs - batch.log_probs).exp().clamp(max=1)
    importance_ratios[:, 1::2] = 1
    corrections = torch.zeros(13, 4)
    for time, env_index in reversed(list(np.ndindex(12, 4))):
        step = time, env_index
        bootstrap = next_values[step] + corrections[time + 1, env_index] * ~batch.ended[step]
        target = batch.rewards[step] + 0.99 * bootstrap * ~batch.terminated[step]
        corrections[step] = importance_ratios[step] * (target - values[step])
    # Without the other losses, the replayed rollouts are the first random draw.
    learner.auxiliary_losses.components = [learner.auxiliary_losses.value_replay]
    with torch.random.fork_rng(devices=[]):
        env_ids = learner.auxiliary_losses.replay_buffer.sample_sequences(16).env_ids
    losses = learner.auxiliary_losses.compute_losses(
        agent, outputs.hidden, batch, {}, learner.make_extrinsic_inputs
    )
    assert set((env_ids % 2).tolist()) == {0, 1}
    assert_close(losses["value_replay_loss"], corrections[:-1, env_ids].square().mean())
