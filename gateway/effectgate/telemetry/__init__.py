"""Traces, metrics and log lines. They report on the journal, and no operation waits for them."""
