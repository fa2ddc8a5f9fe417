# At which horizon does multi-step prediction stop helping, and do learned features change that?
steps: 1e7
record: {log_steps: 1e5}
grid:
  env: [BreakoutNoFrameskip-v4, MsPacmanNoFrameskip-v4]
  curiosity.features: [random, inverse, vae, pixels]
  curiosity.weights:
    - [1]
    - [1, 0.2]
    - [1, 0.2, 0.2, 0.2]
    - [1, 0.2, 0.2, 0.2, 0.2, 0.2, 0.2, 0.2]
  seed: [0, 1, 2, 3, 4]
