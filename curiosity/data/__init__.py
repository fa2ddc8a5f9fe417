"""Trajectories, batches and returns."""
