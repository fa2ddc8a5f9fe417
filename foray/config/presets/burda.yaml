# One-step curiosity on frozen random features (Burda et al. 2019)
envs: 128
rollout: {unroll: 128, lag: 0}
agent: {encoder: burda, hidden: [512, 512], policy_gain: 1}
curiosity: {weights: [1], blocks: 4}
learner: {learning_rate: 1e-4, curiosity_passes: null}
