# Uniform random actions, as a baseline
# The policy ignores its observations, so they are as small as possible.
emulator: {image_size: 36, frame_stack: 1, warmup_steps: 64}
agent: {policy_gain: 1e-9}
learner: {extrinsic_weight: 1, intrinsic_weight: 0, learning_rate: 0, passes: 1, minibatches: 1}
