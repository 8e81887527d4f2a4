"""Everything that can be asked of the journal's writer, grouped by who asks."""
