# Do the other curiosity presets learn Breakout, each at its own batch size?
# Metric: final score.
steps: 5e5
learner.threads: 1
grid:
  preset: [burda, icm, multistep-paper, rnd]
