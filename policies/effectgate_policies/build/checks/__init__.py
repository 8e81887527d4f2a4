"""Checks that run when a policy loads. Most of them find a rule that could never take effect."""
