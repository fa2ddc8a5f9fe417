"""One `Provider` implementation for each value of PROVIDER, and their base classes."""
