"""Examines a configuration that loads: what it guarantees, and what is probably a mistake."""
