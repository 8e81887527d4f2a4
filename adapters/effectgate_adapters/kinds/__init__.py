"""The built-in adapters. A module named `sql` here that defines `SqlKind` is the adapter `sql`."""
