"""The driver and the Ray backend. No other package imports Ray."""
