"""The training loop, which is the same on every backend."""
