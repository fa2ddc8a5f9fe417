"""The learner's unroll against the actor's single steps."""

import torch
from torch.testing import assert_close

from harness import make_feature_batch, make_small_run


@torch.no_grad()
def test_unroll_on_cached_features_reproduces_the_behavior_policy():
    settings = {"encoder": "features", "sees_action": True, "sees_reward": True, "policy_gain": 1}
    run = make_small_run(
        agent=settings, curiosity={"weights": [1]}, learner={"extrinsic_weight": 1}
    )
    agent, batch = run.learner.agent, make_feature_batch(run, run.collect_trajectory())
    log_probs = agent.distribution.log_prob(agent.policy(agent.unroll(batch)), batch.actions)
    assert_close(log_probs, batch.log_probs, rtol=1e-4, atol=1e-4)
