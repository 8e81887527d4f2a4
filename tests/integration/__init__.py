"""Tests of one part against the real programs that it works with."""
