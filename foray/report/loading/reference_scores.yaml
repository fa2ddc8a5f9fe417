# Published scores, which reports show beside the runs on the same environment.
# `rewards` is what the agent trained on: intrinsic, extrinsic, both, or any for a random policy.
# Each entry of `scores` is [agent steps, score]. Without a step count, `budget` has the source's.
# `max_episode_steps` and `frame_skip` are the values that a run may set and still match.

- &random
  envs: [BreakoutNoFrameskip-v4, ALE/Breakout-v5]
  method: Random policy
  rewards: any
  scores: [[0, 1.7]]
  source: Commonly quoted baseline; the primary source was not checked
  protocol: Mean score of random actions. Sticky actions and the time limit are not stated
  frame_skip: 4
- {<<: *random, envs: [PongNoFrameskip-v4, ALE/Pong-v5], scores: [[0, -20.7]]}
- {<<: *random, envs: [SpaceInvadersNoFrameskip-v4, ALE/SpaceInvaders-v5], scores: [[0, 148]]}
- {<<: *random, envs: [MsPacmanNoFrameskip-v4, ALE/MsPacman-v5], scores: [[0, 307]]}

- &multistep
  envs: [BreakoutNoFrameskip-v4]
  method: One-step curiosity (Burda et al. 2019)
  rewards: intrinsic
  scores: [[250000, 2.1], [500000, 6.2], [750000, 8.4], [1000000, 10.5], [2000000, 17.0], [7200000, 47.7]]
  source: Runs of the multi-step curiosity authors, github.com/denncli/multi-step-curiosity-driven-learning
  protocol: Mean score, one seed. No sticky actions, up to 30 no-ops, complete games of at most 4,500 steps
  frame_skip: 4
  max_episode_steps: 4500
- <<: *multistep
  envs: [SpaceInvadersNoFrameskip-v4]
  method: Forward-model curiosity
  scores: [[1000000, 200]]
  is_approximate: true
  protocol: &atari_protocol No sticky actions, up to 30 no-ops, complete games of at most 4,500 steps
- &pacman
  <<: *multistep
  envs: [MsPacmanNoFrameskip-v4]
  method: Two-step curiosity
  scores: [[null, 440]]
  budget: 2,200 updates
  protocol: *atari_protocol
- {<<: *pacman, method: One-step curiosity, scores: [[null, 500]]}

- &montezuma
  envs: [MontezumaRevengeNoFrameskip-v4, ALE/MontezumaRevenge-v5]
  method: RND
  rewards: both
  scores: [[80000000, 0], [280000000, 4600], [1250000000, 7100]]
  is_approximate: true
  source: A figure of CleanRL
  protocol: Mean return of one PPO run. Sticky actions and the time limit were not checked
  frame_skip: 4
- <<: *montezuma
  method: NGU
  scores: [[null, 10400]]
  budget: 35 billion frames
  is_approximate: false
  source: A third-party summary of Badia et al. 2020
  protocol: R2D2 with 32 (β, γ) policies
- &byol
  <<: *montezuma
  method: BYOL-Explore
  scores: [[null, 13518]]
  budget: Not stated
  is_approximate: false
  source: A third-party summary of Guo et al. 2022
  protocol: Maximum over training, with V-MPO
- {<<: *byol, method: RND in BYOL-Explore's agent, scores: [[null, 4554]]}

- envs: [MiniGrid-DoorKey-8x8-v0]
  method: DEIR
  rewards: both
  scores: [[82000, 0.52], [98000, 0.78], [123000, 0.91]]
  source: Wan et al. 2023, README of github.com/swan-utokyo/deir
  protocol: Mean return of one PPO run

- &ride
  envs: [MiniGrid-KeyCorridorS3R3-v0]
  method: RIDE
  rewards: both
  scores: [[11000000, 0.9]]
  is_approximate: true
  source: Raileanu and Rocktäschel 2020, a figure of github.com/facebookresearch/impact-driven-exploration
  protocol: Mean return, with IMPALA
- {<<: *ride, method: RND, scores: [[22000000, 0.9]]}
- {<<: *ride, method: ICM, scores: [[30000000, 0]]}
- {<<: *ride, method: No intrinsic reward, rewards: extrinsic, scores: [[30000000, 0]]}
# MiniGrid does not register this id. It is `MultiRoomEnv` with 7 rooms of maximum size 4.
- &multiroom {<<: *ride, envs: [MiniGrid-MultiRoom-N7-S4-v0], scores: [[6000000, 0.78]]}
- {<<: *multiroom, method: RND, scores: [[12000000, 0.78]]}
- {<<: *multiroom, method: ICM, scores: [[15000000, 0.78]]}
- {<<: *multiroom, method: No intrinsic reward, rewards: extrinsic, scores: [[30000000, 0]]}

- &rlexplore
  envs: [MiniGrid-DoorKey-16x16-v0]
  method: E3B
  rewards: both
  scores: [[null, 0.98]]
  budget: 10M steps, unverified
  is_approximate: true
  source: A figure of github.com/RLE-Foundation/RLeXplore
  protocol: A normalized score, not a return. PPO, in the baseline configuration
- {<<: *rlexplore, method: Disagreement, scores: [[null, 0.95]]}
- {<<: *rlexplore, method: RE3, scores: [[null, 0.94]]}
- {<<: *rlexplore, method: Pseudo-counts, scores: [[null, 0.67]]}
- {<<: *rlexplore, method: NGU, scores: [[null, 0.49]]}
- {<<: *rlexplore, method: RIDE, scores: [[null, 0.11]]}
- {<<: *rlexplore, method: ICM, scores: [[null, 0.07]]}
- {<<: *rlexplore, method: RND, scores: [[null, 0.02]]}
