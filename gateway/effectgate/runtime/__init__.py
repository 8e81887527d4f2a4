"""What one gateway process keeps: its open journal and targets, its lease, and its load."""
