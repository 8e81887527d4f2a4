"""Runs the WebAssembly module that `opa build` makes from Rego. Start with `evaluator`."""
