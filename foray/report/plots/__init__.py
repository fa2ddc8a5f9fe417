"""Matplotlib plots, rendered as PNG and PDF."""
