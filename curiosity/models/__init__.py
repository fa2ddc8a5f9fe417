"""The actor-critic and the networks that it and the other components are built from."""
