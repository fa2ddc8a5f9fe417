"""Read run directories, and group the runs by environment and settings."""
