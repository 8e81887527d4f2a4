"""Tests of one module at a time, with no gateway process."""
