# Does surprise pursuit help?
# Metrics: final score and cells visited.
env: foray/RandomGoalMaze-v0
steps: 1e6
learner.threads: 1
grid:
  preset: [a3c, unreal, surprise]
  seed: [0, 1, 2]
