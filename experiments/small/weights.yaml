# The paper's weightings on its own architecture, at the default preset's batch size.
# Metrics: final score, and the score at half of the steps for sample efficiency.
preset: multistep-paper
env: SpaceInvadersNoFrameskip-v4
steps: 5e5
envs: 32
rollout.unroll: 64
learner.threads: 1
grid:
  curiosity.weights: [[1, 0], [1, 0.2], [0.2, 1]]
  seed: [0, 1, 2]
