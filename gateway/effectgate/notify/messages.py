"""Chooses the events that need a person, and writes their messages. These never hold arguments."""

import html
import json
import re
from typing import Any
from urllib.parse import urlencode

from effectgate import wire
from effectgate.config import Config
from effectgate.config.schema.notify import Receiver, Topic
from effectgate.identity.principal import EVERY_TENANT
from effectgate.notify import outages
from effectgate.payloads.redaction import redaction
from effectgate.printable import printable
from effectgate.views import documents, event_documents, timeline
from effectgate.views.summary import KEEPS_LOOKING
from effectgate_journal.model import events
from effectgate_journal.model.operation import Operation
from effectgate_journal.rules.authority import WHY_APPROVAL

_TOPICS: dict[str, Topic] = {
    "handed_off": "handoff",
    "task_exhausted": "handoff",
    "validation_failed": "validation_failed",
    "reopened": "validation_failed",
    "halted": "halt",
    "quarantined": "quarantine",
    "outage_began": "outage",
    "outage_ended": "outage",
}
EVENT_TYPES = ("waiting", *_TOPICS)

_HEADLINES: dict[Topic, str] = {
    "approval_needed": "Approval needed",
    "handoff": "Operator needed",
    "validation_failed": "Validation failed",
    "halt": "Halted",
    "quarantine": "Journal quarantined",
}
_LONGEST_TEXT = 2000
_GROUP_MENTIONS = re.compile(r"@(?=all|channel|everyone|here)", re.IGNORECASE)


def topic_of(event: events.Event) -> Topic | None:
    if isinstance(event, events.Proposed | events.Waiting):
        wait = event.operation.wait if isinstance(event, events.Proposed) else event.wait
        needs_one = wait and (wait.on == "approval" or _needs_review(event))
        return "approval_needed" if needs_one else None
    return _TOPICS.get(str(event.__struct_config__.tag))


def _needs_review(event: events.Event) -> bool:
    reasons = event.wait.reasons if isinstance(event, events.Waiting) else ()
    return any(each.code == "stale_evidence" for each in reasons)


def _why_approval(config: Config, event: events.Event, operation: Operation | None) -> str:
    wait = event.operation.wait if isinstance(event, events.Proposed) else None
    wait = event.wait if isinstance(event, events.Waiting) else wait
    why = [e.message for e in (wait.reasons if wait else ()) if e.code in WHY_APPROVAL]
    if not (why and operation):
        return ""
    return str(redaction(config, operation, also=operation.fetched)[1](f"Why: {'; '.join(why)}."))


def compose(
    config: Config, receiver: Receiver, stored: events.StoredEvent, operation: Operation | None
) -> str:
    entry = event_documents.event(config, stored, operation, oversees=False)
    is_global = stored.tenant is None and receiver.tenant != EVERY_TENANT
    if is_global and isinstance(stored.event, events.Halted):
        entry["data"]["halt"]["reason"] = documents.reason_for_a_tenant(stored.event.halt)
    topic = _TOPICS.get(entry["type"], "approval_needed")
    headline = "Review needed" if _needs_review(stored.event) else _HEADLINES[topic]
    detail = timeline.sentence(entry)
    if topic == "approval_needed":
        detail = _why_approval(config, stored.event, operation)
    if topic == "handoff" and operation and operation.keeps_looking:
        detail += f" {KEEPS_LOOKING}"
    text = f"{headline}{_about(entry, operation)}. {detail}".strip()
    page = f"/operations/{operation.id}" if operation else ""
    if task_id := entry["data"].get("task_id"):
        page = f"/tasks/{task_id}"
    names = {key: operation and getattr(operation, key) for key in ("tool", "service")}
    return _body(config, receiver, topic, text, page, {**names, "event": entry})


def compose_outage(
    config: Config,
    receiver: Receiver,
    stored: events.StoredEvent,
    operation: Operation | None,
    report: outages.Report,
) -> str:
    entry = event_documents.event(config, stored, operation, oversees=False)
    for name in ("already_for", "still_for"):  # each may name another tenant
        entry["data"].pop(name, None)
    page = f"/operations?{urlencode({'state': 'unresolved', 'service': report.service})}"
    data = {"tool": None, "service": report.service, "outage": report.data, "event": entry}
    return _body(config, receiver, "outage", outages.text(report, stored), page, data)


def _body(
    config: Config, receiver: Receiver, topic: Topic, text: str, page: str, data: dict[str, Any]
) -> str:
    text = printable(text)[:_LONGEST_TEXT]
    link = receiver.gateway_url and f"{receiver.gateway_url.rstrip('/')}/console{page}"
    if receiver.format == "slack":
        return json.dumps(_for_slack(f"[{config.deployment}] {text}", link))
    about = {"deployment": config.deployment, "text": text, "url": link}
    return json.dumps({"type": topic, "timestamp": data["event"]["at"], "data": about | data})


def _about(event: wire.Event, operation: Operation | None) -> str:
    if operation:
        who = f"{operation.proposer.subject} of {operation.tenant}"
        return f": {operation.tool} by {who} ({operation.id})"
    task_id = event["data"].get("task_id")
    return f": task {task_id} of {event['tenant']}" if task_id else ""


def _for_slack(text: str, link: str | None) -> dict[str, Any]:
    """Format a message for Slack, so that quoted text cannot become a link, mention or emphasis.

    Slack shows `blocks`. Services that imitate it may read only `text`, and ping on a bare @here.
    """
    escaped = html.escape(text, quote=False)
    said = _GROUP_MENTIONS.sub("@\N{ZERO WIDTH SPACE}", escaped)[:_LONGEST_TEXT]
    parts: list[dict[str, Any]] = [{"type": "plain_text", "text": said, "emoji": False}]
    if link:
        parts.append({"type": "mrkdwn", "text": f"<{html.escape(link, quote=False)}|Open>"})
    return {
        "text": " ".join(each["text"] for each in parts),
        "blocks": [{"type": "section", "text": each} for each in parts],
        "unfurl_links": False,
    }
