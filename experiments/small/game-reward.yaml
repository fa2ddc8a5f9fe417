# Do ppo and combined learn from the extrinsic reward?
# Metric: final score.
learner.threads: 1
variants:
  ppo: {preset: ppo, env: PongNoFrameskip-v4, steps: 1.5e6}
  combined: {preset: combined, steps: 5e5}
