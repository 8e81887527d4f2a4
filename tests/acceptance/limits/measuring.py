"""What a gateway takes up, as the operating system counts it."""

import re
from pathlib import Path


def memory_mib(gateway, field="VmHWM"):
    """By default, the most that it has ever had resident."""
    status = Path(f"/proc/{gateway.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) // 1024


def journal_bytes(gateway):
    return sum(each.stat().st_size for each in gateway.folder.glob("effectgate.db*"))
