# Random-policy scores for the sweeps that have no baseline of their own.
preset: random
steps: 1.5e5  # Several episodes per environment, and over 100 in total.
learner.threads: 1
grid:
  env:
    - BreakoutNoFrameskip-v4
    - SpaceInvadersNoFrameskip-v4
    - PongNoFrameskip-v4
    - foray/RandomGoalMaze-v0
