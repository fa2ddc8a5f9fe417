"""Starts, accesses and terminates clusters, for `deploy/cluster.mk`. Not part of the wheel."""
