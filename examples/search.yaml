# foray sweep examples/search.yaml --out runs/search
preset: ppo
env: CartPole-v1
steps: 100_000
envs: 16
record.log_steps: 5000

search:
  trials: 20

grid:
  learner.learning_rate: {min: 1e-5, max: 1e-2, log: true}
  learner.clip: {min: 0.05, max: 0.4}
  learner.passes: {min: 1, max: 8}  # An integer range, since the setting is an integer.
  rollout.unroll: [32, 128]         # A categorical choice.
  seed: [0, 1]                      # A trial's score is the mean over these seeds.
