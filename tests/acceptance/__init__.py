"""Tests of a running gateway, used as its users would use it."""
