# CNN and LSTM policy, trained on the extrinsic reward only
env: foray/RandomGoalMaze-v0
rollout: {unroll: 20}
agent: {lstm: 256, sees_action: true, sees_reward: true}
learner:
  extrinsic_weight: 1
  intrinsic_weight: 0
  passes: 2
  minibatches: 4
  clip: 0.2
  learning_rate: 4e-4
  entropy_weight: 0.005
  max_gradient_norm: 1
