"""Builds the JSON that shows an event, in the API and in exports, with its secrets masked."""

from typing import cast, get_args

from msgspec import convert, to_builtins
from msgspec.json import Decoder, decode, encode

from effectgate import wire
from effectgate.config import Config
from effectgate.engine import exposure
from effectgate.payloads import redaction, thresholds
from effectgate.payloads.manifests import digest_of
from effectgate.payloads.masking import REDACTED
from effectgate.views.documents import timestamp, timestamp_if
from effectgate_journal.model import events, scopes, task_events, task_text
from effectgate_journal.model.operation import Json, Lookup, Operation
from effectgate_journal.reads import Entry

_CHANGED_BY_REDACTION = ("resource", "other_resources", "cost")
"""These fields are stored unmasked, because holds and limits are counted by them."""

_FOR_OVERSEERS = ("encrypted", "claims", "observed", "trusted_arguments", "reason_digests")

_TASK_TEXT: Decoder[task_events.WithText] = Decoder(task_events.WithText)
_WITH_TASK_TEXT = {each.__struct_config__.tag for each in get_args(task_events.WithText)}


def event(
    config: Config | None, stored: events.StoredEvent, op: Operation | None, oversees: bool
) -> wire.Event:
    """Show an event. Only overseers see a token's claims, and what the gateway's reads fetched.

    An event that holds a task's text must first go through `tasks.masking.shown_events`.
    """
    hides = not oversees and config is not None and config.policy.hides_thresholds
    data = to_builtins(thresholds.of_event(stored.event, op) if hides else stored.event)
    event_type = data.pop("type")
    if isinstance(stored.event, events.Proposed):
        first = stored.event.operation
        who = first.proposer.subject
        data = {"tool": first.tool, "subject": who, "manifest_digest": first.manifest_digest}
    elif isinstance(stored.event, task_events.Charged) and stored.event.hidden:
        data["use"]["cost_micros"] = REDACTED
    elif isinstance(stored.event, events.Grouped):  # digests could be compared with a guess's
        data = {}
    elif isinstance(stored.event, events.Halted):
        data["halt"]["expires_at"] = timestamp_if(stored.event.halt.expires_ms)
    elif isinstance(stored.event, scopes.Vouched):  # a tool may redact any of them, now or later
        data["values"] = len(stored.event.values)
    elif isinstance(stored.event, task_events.TokenIssued):
        token = stored.event.token
        data["token"] = {"subject": token.subject, "expires_at": timestamp(token.expires_ms)}
    if op:
        exposure.note(op)
        manifest, hide = redaction.redaction(config, op, also=() if oversees else op.fetched)
        if redaction.redacted_paths(config, op) or not oversees:
            data = _without_reads(config, op, event_type, data)
        replaced = {}
        if op.fetched and not oversees:
            replaced["manifest_digest"] = digest_of(manifest)
            hide = hide.with_also(op.manifest_digest)
        dropped = ("encrypted",) if oversees else _FOR_OVERSEERS
        data = redaction.rewrite_fields(data, replaced.get, dropped)
        data = redaction.masked_event(data, hide, _CHANGED_BY_REDACTION)
    return {
        "seq": stored.seq,
        "at": timestamp(stored.at_ms),
        "type": event_type,
        "tenant": stored.tenant,
        "operation_id": stored.operation_id,
        "state": cast(wire.State | None, stored.state),
        "data": data,
        "hash": stored.hash,
    }


def _without_reads(config: Config | None, op: Operation, event_type: str, data: Json) -> Json:
    """Mask whatever the gateway's own pre-reads, lookups and probes fetched."""
    data = redaction.without_observations(data)
    if event_type == "pre_read":
        data["responses"] = redaction.unreadable(data["responses"])
    elif event_type == "looked_up" and redaction.took_whole_answer(
        config, op, data["step"], convert(data["lookup"], Lookup)
    ):
        data["result"] = REDACTED
    return data


def exported(config: Config, entry: Entry, op: Operation | None) -> bytes | None:
    """Return an event's data with its secrets masked, or None if it has none."""
    if entry.type == "scope_vouched" and any(each.redact for each in config.tools.values()):
        return encode({**decode(entry.data), "values": [REDACTED]})
    if op is None:
        return _exported_of_task(config, entry)
    if not redaction.redacted_paths(config, op):
        return None
    (manifest, hide), data = redaction.redaction(config, op), decode(entry.data)
    shown = _without_reads(config, op, entry.type, data)
    shown = redaction.masked_event(shown, hide, _CHANGED_BY_REDACTION)
    if entry.type == "proposed":
        # An effect key is escaped, so a secret in it might not be recognised.
        shown["operation"] |= {"manifest": encode(manifest).decode(), "effect_key": REDACTED}
        shown["operation"].pop("ordered_arguments", None)
        shown["operation"].pop("by_values", None)
    elif entry.type == "grouped":
        shown["by_values"] = REDACTED
    return None if shown == data else encode(shown)


def _exported_of_task(config: Config, entry: Entry) -> bytes | None:
    """Leave out a task's text, because a later call may show that part of it was secret."""
    if entry.type == "task_charged" and (data := decode(entry.data)).get("hidden"):
        return encode({**data, "use": {**data["use"], "cost_micros": REDACTED}})
    if entry.type not in _WITH_TASK_TEXT or not any(each.redact for each in config.tools.values()):
        return None
    event = _TASK_TEXT.decode(entry.data)
    shown = task_text.event_without_text(event)
    return None if shown == event else encode(shown)
