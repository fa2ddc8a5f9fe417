# PPO on the extrinsic reward only
learner:
  extrinsic_weight: 1
  intrinsic_weight: 0
  learning_rate: 7e-4
  clip: 0.2
  entropy_weight: 0.01
  max_gradient_norm: 0.5
