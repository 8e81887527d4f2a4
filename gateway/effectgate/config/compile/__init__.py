"""Checks the settings of each section, and turns them into the values in `plans`."""
