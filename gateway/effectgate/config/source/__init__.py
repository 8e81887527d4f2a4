"""Reads YAML, JSON and lock files, fills in environment variables, and locates problems."""
