"""Evaluate or load a saved run's policy."""
