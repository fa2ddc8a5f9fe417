"""Presets, config files and overrides, validated into a `RunConfig`."""
