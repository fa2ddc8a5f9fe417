preset: surprise
env: foray/RandomGoalMaze-v0
steps: 64
seed: 3
envs: 2
actors: null
init_from: null
mirror: null
emulator:
  kwargs: {}
  frame_skip: null
  frame_stack: null
  image_size: 36
  grey: null
  max_episode_steps: 20
  warmup_steps: 64
rollout:
  unroll: 16
  group_size: 1
  groups_per_update: 2
  order: ordered
  lag: 1
agent:
  encoder: icm
  hidden: []
  layer_norm: false
  lstm: 4
  policy_gain: 3.0
  sees_action: true
  sees_reward: true
curiosity:
  reward: multistep
  kwargs: {}
  weights:
  - 1.0
  - 0.2
  ensemble: []
  actions: taken
  distance: squared
  eta: 1.0
  features: random
  encoder: burda
  width: 512
  blocks: 1
  beta: null
tasks:
  pixel_control: 0.025
  reward_prediction: 1.0
  value_replay: 0.5
  prediction: 1.0
  surprise: 1.0
  replay_steps: 2000
  replay_megabytes: 2048
  replay_share: 0.25
  predict: pixels
  decoder_width: 2
  decoder_share: 0.25
  surprise_discount: 0.99
  surprise_steps: null
  explorers: 0.0
  explorer_epsilon: 0.1
learner:
  extrinsic_weight: 1.0
  intrinsic_weight: 0.0
  intrinsic_half_life: null
  extrinsic_discount: 0.99
  intrinsic_discount: 0.99
  extrinsic_scaling: null
  intrinsic_scaling: normalise
  trace: 0.95
  clip: 0.2
  entropy_weight: 0.005
  value_weight: 0.5
  passes: 2
  minibatches: 2
  learning_rate: 0.0004
  curiosity_learning_rate: null
  curiosity_passes: 1
  curiosity_loss_weight: 1.0
  max_gradient_norm: 1.0
  device: auto
  precision: float32
  compile: false
  threads: 1
record:
  log_steps: 10000
  checkpoint_seconds: 120.0
  picture_steps: 100000
  keep: 3
  milestone_steps: null
  wandb: null
cluster:
  dashboard: false
  gpu_share: null
  actor_timeout: 300.0
  placement_timeout: 900.0
