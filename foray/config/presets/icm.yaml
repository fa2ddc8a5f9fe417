# The intrinsic curiosity module, with an LSTM policy (Pathak et al. 2017)
emulator: {image_size: 42}
rollout: {unroll: 32}
agent: {encoder: icm, lstm: 256}
curiosity:
  weights: [1]
  features: inverse
  encoder: icm
  width: 256
  blocks: 0
  beta: 0.2
  eta: 0.01
learner:
  intrinsic_scaling: clip
  minibatches: 4
  learning_rate: 5e-4
  curiosity_learning_rate: 1e-4
  curiosity_loss_weight: 10
  max_gradient_norm: 40
