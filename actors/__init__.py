"""Environments, inference and rollout collection."""
