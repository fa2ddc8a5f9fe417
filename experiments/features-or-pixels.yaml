# Should surprise pursuit predict features or pixels? Every node needs DeepMind Lab.
preset: surprise
env: dmlab/nav_maze_random_goal_01
steps: 2.5e7
record: {log_steps: 1e5, picture_steps: 1e6}
grid:
  tasks.predict: [pixels, features]
  tasks.surprise: [0, 1]  # 0 keeps the prediction loss and drops the surprise Q-loss.
  seed: [0, 1, 2, 3, 4]
