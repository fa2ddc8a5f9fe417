# The surprise-pursuit poster's experiment. Every node needs DeepMind Lab.
env: dmlab/nav_maze_random_goal_01
steps: 2.5e7  # The poster gives no step count.
record: {log_steps: 1e5, picture_steps: 1e6}
grid:
  preset: [a3c, unreal, surprise]
  seed: [0, 1, 2, 3, 4]
