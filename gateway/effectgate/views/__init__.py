"""What callers are shown: JSON documents, summaries, timelines, reports and receipts."""
