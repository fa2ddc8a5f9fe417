"""Turns trajectories into weights. It imports neither Ray nor any environment."""

NETWORK_PREFIXES = ("agent.", "intrinsic_reward.", "auxiliary_losses.")
"""Of the names of the networks' tensors in a learner's state."""
