"""Webhooks that say when a person is needed. Each is delivered from the journal at least once."""
