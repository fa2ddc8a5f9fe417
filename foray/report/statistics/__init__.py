"""Estimates and significance tests over seeds, and the tables that hold them."""
