"""Intrinsic rewards, one module each. `base` has their interface."""
