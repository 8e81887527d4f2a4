"""The values that the journal stores, and how each event changes them. Nothing here does I/O."""
