# One GPU and about 16 cores: foray train --config examples/gpu-workstation.yaml
envs: 256  # 16 groups of 16, one group per core.
rollout:
  unroll: 32  # 8,192 steps per update.
learner:
  minibatches: 32  # 256 steps per minibatch, as in the default batch.
record:
  log_steps: 1e5
