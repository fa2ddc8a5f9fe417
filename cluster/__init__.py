"""Runs a training job: the Ray backend, the training loop, storage and monitoring."""
