"""The commands that the journal's writer runs. Each one sees only a `Transaction`."""
