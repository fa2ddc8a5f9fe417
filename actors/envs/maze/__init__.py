"""A first-person maze with the rules, size and speed of DeepMind Lab's nav_maze_random_goal_01."""
