# The multi-step paper's experiment: its three weightings, and Burda's architecture as its baseline.
steps: 36_044_800  # The 2,200 updates that the paper gives for Ms. Pac-Man.
record: {log_steps: 1e5}
grid:
  env:
    - SpaceInvadersNoFrameskip-v4
    - BreakoutNoFrameskip-v4
    - MsPacmanNoFrameskip-v4
    - SuperMarioBros-v0
  seed: [0, 1, 2, 3, 4]
variants:
  burda: {preset: burda}
  one-step: {preset: multistep-paper, curiosity.weights: [1, 0]}
  two-step: {preset: multistep-paper, curiosity.weights: [1, 0.2]}
  second-step: {preset: multistep-paper, curiosity.weights: [0.2, 1]}
