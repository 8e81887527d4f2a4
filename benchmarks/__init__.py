"""Measurements of speed and memory. `make bench` runs them; no test depends on them."""
