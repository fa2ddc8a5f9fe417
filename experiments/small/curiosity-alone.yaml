# Does the default preset learn other environments without extrinsic reward?
# Metrics: final score, and distance in Mario.
learner.threads: 1
grid:
  preset: [multistep, random]
variants:
  ms-pacman: {env: MsPacmanNoFrameskip-v4, steps: 1e6}
  mario: {env: SuperMarioBros-1-1-v0, steps: 3e5}
  hopper: {env: Hopper-v5, steps: 1e6}
