"""These modules hold the measurements of `notebooks/benchmark`. They are not installed."""
