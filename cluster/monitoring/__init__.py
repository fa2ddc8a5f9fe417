"""Metrics, throughput and the run board. No other package imports Redis."""
