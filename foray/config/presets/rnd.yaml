# Random network distillation, with the extrinsic reward (Burda et al. 2018)
envs: 128
rollout: {unroll: 128}
agent: {encoder: nature}
curiosity: {reward: rnd}
learner:
  extrinsic_weight: 2
  extrinsic_discount: 0.999
  passes: 4
  minibatches: 4
  curiosity_passes: null
  learning_rate: 1e-4
