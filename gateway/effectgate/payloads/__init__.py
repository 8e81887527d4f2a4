"""A call's data: its manifest and digests, and the masking of the secrets in it."""
