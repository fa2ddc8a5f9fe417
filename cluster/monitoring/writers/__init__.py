"""One module for each destination of metrics."""
