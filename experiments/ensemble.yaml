# Do several forward models of different horizons outperform a single one?
steps: 1e7
record: {log_steps: 1e5}
grid:
  env: [SpaceInvadersNoFrameskip-v4, BreakoutNoFrameskip-v4, MsPacmanNoFrameskip-v4]
  seed: [0, 1, 2, 3, 4]
variants:
  one-model: {curiosity.weights: [1, 0.2, 0.2, 0.2]}
  # The control, which separates the effect of several models from that of several horizons.
  same-depths:
    curiosity.ensemble:
      - {weights: [1, 0.2, 0.2, 0.2]}
      - {weights: [1, 0.2, 0.2, 0.2]}
      - {weights: [1, 0.2, 0.2, 0.2]}
  mixed-depths:
    curiosity.ensemble:
      - {weights: [1, 0.2]}
      - {weights: [1, 0.2, 0.2]}
      - {weights: [1, 0.2, 0.2, 0.2]}
