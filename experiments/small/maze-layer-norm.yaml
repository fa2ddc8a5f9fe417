# Does layer normalization prevent the LSTM saturation of a3c's seed 1 in maze.yaml?
# Metric: final score, compared with that sweep's score at the same step.
preset: a3c
agent.layer_norm: true
steps: 5e5
learner.threads: 1
grid:
  seed: [0, 1, 2]
