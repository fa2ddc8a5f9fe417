# Multi-step curiosity, tuned for score per second. No extrinsic reward (the default)
agent: {layer_norm: true}
curiosity: {distance: norm, encoder: small, width: 256}
learner:
  intrinsic_scaling: standardise
  passes: 2
  trace: 0.9
  clip: 0.15
  entropy_weight: 0.005
  learning_rate: 5e-4
  curiosity_learning_rate: 3e-4
  max_gradient_norm: 1
