# One GPU learner and up to 128 actor cores: foray train --config examples/large-cluster.yaml
steps: 1e8
envs: 2048  # 128 groups of 16.
rollout:
  order: arrival  # A slow or lost node does not block updates.
  groups_per_update: 32  # 32,768 steps per update, so that a GPU's kernels are large.
  lag: 6  # The minimum for 128 groups is 3; the rest is a margin for slow actors.
record:
  log_steps: 1e6
