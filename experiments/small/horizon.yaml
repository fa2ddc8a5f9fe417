# Does a longer prediction horizon help?
# Metrics: final score, and the score at half of the steps for sample efficiency.
env: BreakoutNoFrameskip-v4
steps: 1e6
learner.threads: 1
grid:
  curiosity.weights: [[1], [1, 0.2], [1, 0.2, 0.2, 0.2]]
  seed: [0, 1, 2]
