"""Posts one message to a receiver, signed as the Standard Webhooks specification describes."""

import hmac
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path

from effectgate.config.schema.notify import Receiver
from effectgate_adapters import InvalidTarget, adapter_kind

TIMEOUT_S = 15.0

_LONGEST_REPLY_BYTES = 65_536
_LONGEST_RETRY_AFTER_S = 3600


@dataclass(frozen=True, slots=True)
class Failure:
    detail: str
    retry_after_ms: int = 0


async def post(
    receiver: Receiver, folder: Path, event_hash: str, body: str, now_ms: int
) -> Failure | None:
    # The id uses the event's hash, because a sequence number can be used again after a restore.
    message_id, sent_at = f"evt_{event_hash[-32:]}", str(now_ms // 1000)
    headers = {"Content-Type": "application/json"}
    headers |= {"webhook-id": message_id, "webhook-timestamp": sent_at}
    if key := receiver.key:
        signature = hmac.digest(key, f"{message_id}.{sent_at}.{body}".encode(), "sha256")
        headers["webhook-signature"] = f"v1,{b64encode(signature).decode()}"
    http = adapter_kind("http")
    request = http.prepare({"method": "POST", "headers": headers, "body": body})
    settings = http.settings(url=receiver.url, ca_file=receiver.ca_file)
    try:
        adapter = http.open(settings, folder=folder, max_reply_bytes=_LONGEST_REPLY_BYTES)
    except InvalidTarget as error:
        return Failure(str(error))
    try:
        reply = await adapter.send(request, timeout_s=TIMEOUT_S)
    finally:
        await adapter.close()
    status = reply.record["status"] if reply.record else 0  # The body does not matter.
    if 200 <= status < 300:
        return None
    pause_ms = int(min(reply.retry_after_s or 0, _LONGEST_RETRY_AFTER_S) * 1000)
    return Failure(f"HTTP {status}" if status else reply.detail, pause_ms)
