"""Environments behind one vector interface. `registry` resolves an id to its backend."""
