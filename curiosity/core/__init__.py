"""Errors, config fields, the device context and other utilities that every package uses."""
