"""Auxiliary losses, which train the actor-critic's encoder and recurrent core."""
