"""Reads Rego and data files, checks them, and compiles them with `opa`. Start with `compiler`."""
