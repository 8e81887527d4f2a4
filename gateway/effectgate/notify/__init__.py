"""Telling people when they are needed: webhooks, delivered from the journal at least once."""

from effectgate.notify.notifier import Notifier, notifying

__all__ = ["Notifier", "notifying"]
