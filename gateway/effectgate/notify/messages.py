"""Which events call for a person, and what is said of each. Arguments are never part of it."""

import html
import json
from dataclasses import dataclass
from typing import Any

from effectgate import story, wire
from effectgate.config import Config
from effectgate.config.notify import Receiver, Topic
from effectgate.engine import views
from effectgate.printable import printable
from effectgate_journal import facts
from effectgate_journal.operation import Operation

_TOPICS: dict[str, Topic] = {
    "handed_off": "handoff",
    "task_exhausted": "handoff",
    "validation_failed": "validation_failed",
    "halted": "halt",
    "quarantined": "quarantine",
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


@dataclass(frozen=True, slots=True)
class Message:
    id: str
    body: str


def topic_of(fact: facts.Fact) -> Topic | None:
    if isinstance(fact, facts.Proposed | facts.Waiting):
        wait = fact.operation.wait if isinstance(fact, facts.Proposed) else fact.wait
        return "approval_needed" if wait and wait.on == "approval" else None
    return _TOPICS.get(str(fact.__struct_config__.tag))


def compose(
    config: Config, receiver: Receiver, stored: facts.Event, operation: Operation | None
) -> Message:
    event = views.event(config, stored, operation, with_claims=False)
    topic = _TOPICS.get(event["type"], "approval_needed")
    text = _text(topic, event, operation)
    page = f"/operations/{operation.id}" if operation else ""
    if task_id := event["data"].get("task_id"):
        page = f"/tasks/{task_id}"
    link = receiver.gateway_url and f"{receiver.gateway_url.rstrip('/')}/console{page}"
    body: dict[str, Any]
    if receiver.format == "slack":
        # Escaping these three is what keeps someone's words from becoming a link or a mention.
        said = html.escape(f"[{config.deployment}] {text}", quote=False)
        body = {"text": f"{said} <{link}|Open>" if link else said, "unfurl_links": False}
    else:
        about = {"deployment": config.deployment, "text": text, "url": link}
        names = {key: operation and getattr(operation, key) for key in ("tool", "service")}
        body = {"type": topic, "timestamp": event["at"], "data": {**about, **names, "event": event}}
    # A number could be used again after a restore. The hash covers the whole history before it.
    return Message(f"evt_{stored.hash[-32:]}", json.dumps(body))


def _text(topic: Topic, event: wire.Event, operation: Operation | None) -> str:
    text = _HEADLINES[topic]
    if operation:
        who = f"{operation.proposer.subject} of {operation.tenant}"
        text += f": {operation.tool} by {who} ({operation.id})"
    elif task_id := event["data"].get("task_id"):
        text += f": task {task_id} of {event['tenant']}"
    detail = "" if topic == "approval_needed" else story.sentence(event)
    return printable(f"{text}. {detail}".strip())[:_LONGEST_TEXT]
