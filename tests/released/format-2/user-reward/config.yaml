preset: multistep
env: CartPole-v1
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
  image_size: 84
  grey: null
  max_episode_steps: null
  warmup_steps: 64
  image_layout: null
  index_kwarg: null
  preprocessing_version: null
rollout:
  unroll: 16
  group_size: 1
  groups_per_update: 2
  order: ordered
  lag: 1
agent:
  encoder: small
  hidden: []
  layer_norm: true
  lstm: 0
  policy_gain: 3.0
  sees_action: false
  sees_reward: false
curiosity:
  reward: disagreement:Disagreement
  kwargs:
    models: 2
  weights:
  - 1.0
  - 0.2
  ensemble: []
  actions: taken
  distance: norm
  eta: 1.0
  features: random
  encoder: small
  width: 256
  blocks: 1
  beta: null
tasks:
  pixel_control: 0.0
  reward_prediction: 0.0
  value_replay: 0.0
  prediction: 0.0
  surprise: 0.0
  replay_steps: 2000
  replay_megabytes: 2048
  replay_share: 0.25
  predict: pixels
  decoder_width: 16
  decoder_share: 0.25
  surprise_discount: 0.99
  surprise_steps: null
  explorers: 0.0
  explorer_epsilon: 0.1
learner:
  extrinsic_weight: 0.0
  intrinsic_weight: 1.0
  intrinsic_half_life: null
  extrinsic_discount: 0.99
  intrinsic_discount: 0.99
  extrinsic_scaling: null
  intrinsic_scaling: standardise
  max_normalized_reward: 10.0
  trace: 0.9
  clip: 0.15
  entropy_weight: 0.005
  value_weight: 0.5
  passes: 2
  minibatches: 2
  learning_rate: 0.0005
  curiosity_learning_rate: 0.0003
  curiosity_passes: 1
  curiosity_loss_weight: 1.0
  max_gradient_norm: 1.0
  gradient_clipping: separate
  device: auto
  precision: float32
  cuda_graphs: true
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
  backend: ray
  dashboard: false
  gpu_share: null
  actor_timeout: 300.0
  placement_timeout: 900.0
