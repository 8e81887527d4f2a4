"""Keeping redacted arguments and echoed credentials out of what is stored and shown.

Masking never changes what is sent or judged. The journal holds the masked form of everything, so
that it can be shown, copied and exported as it is. Beside that it holds, encrypted under the data
key, the true values that are still needed: the arguments, pre-reads and steps' results. Digests
of redacted values are keyed, so they cannot confirm a guess.

Views mask once more, since a tool may have gained a `redact` path after an operation was stored.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import unquote

import rfc8785
from msgspec import convert, to_builtins
from msgspec.json import encode
from msgspec.structs import replace

from effectgate import wire
from effectgate.config import Config, Tool
from effectgate.payloads.manifests import arguments_of, manifest_of, true_manifest, with_manifest
from effectgate.payloads.masking import REDACTED, Masker, holds_mask, redacted
from effectgate_journal.errors import Undecryptable
from effectgate_journal.model import events
from effectgate_journal.model.encryption import KEYED, DataKey
from effectgate_journal.model.operation import Json, Lookup, Operation

NOTHING_HIDDEN = Masker(())
NO_ARGUMENT = "(none)"
"""A `redact` path for an operation that has secrets to keep, though its arguments hold none."""
OVERSEERS = frozenset({"approver", "operator", "auditor"})
"""The roles that see other subjects' operations."""

# In an event, the keys under which a target's, a policy's or a person's words can stand.
FREE_TEXT = frozenset(
    {"record", "result", "observed", "responses", "detail", "message", "evidence", "comment"}
)


def redacted_paths(config: Config | None, op: Operation) -> tuple[str, ...]:
    tool = config and config.tools.get(op.tool)
    return (*op.redact, *(tool.redact if tool else ()))


def redaction(
    config: Config | None, op: Operation, key: DataKey | None = None, also: Collection[str] = ()
) -> tuple[wire.Manifest, Masker]:
    """The manifest as it may be shown, and what hides its secrets in any other text.

    Text that is not stored yet needs the `key`, and may then raise `Undecryptable`.
    """
    manifest = cast(wire.Manifest, true_manifest(op, key) if key else manifest_of(op))
    paths = (*redacted_paths(config, op), *also)
    if not paths:
        return manifest, NOTHING_HIDDEN
    arguments, hide = redacted(manifest["arguments"], paths)
    if key and op.encrypted_echoes:
        hide = hide.with_all([Masker(key.decrypt(op.encrypted_echoes))])
    tool, resource = config and config.tools.get(op.tool), manifest["resource"]
    # A resource is escaped in its own way, and a cost is computed, so neither is a plain echo.
    # A keyed one is the same for every caller, so a dry run of a guess could be compared with it.
    if op.resource and (resource != op.resource or op.resource.startswith(KEYED)):
        hide = hide.with_also(op.resource)
    if resource and (
        _is_echo(resource, hide)
        or (tool and tool.makes("resource", also))
        or (key and op.encrypted_resource and manifest_of(op)["resource"] == REDACTED)
    ):
        hide = hide.with_also(resource)
    if op.hides_cost or (tool and (tool.redacts_cost or tool.makes("cost", also))):
        hide = hide.with_also(str(op.cost))
    return {**manifest, "arguments": arguments, "resource": hide(resource)}, hide


def _is_echo(resource: str, hide: Masker) -> bool:
    return bool(hide(unescaped := unquote(resource)) != unescaped)


def protected(
    draft: Operation, tool: Tool, key: DataKey, predecessor: Operation | None = None
) -> tuple[Operation, Operation]:
    """A draft as it may be stored, and the same with its digests in the other form."""
    resource, inherited = draft.resource, set(draft.redact).difference(tool.redact)
    # Its predecessor's resource is no secret if that is stored as it is, and they must share it.
    is_secret = tool.makes("resource", inherited) and not (
        predecessor and predecessor.resource == resource
    )
    other_resource = resource and _keyed(key, draft.tenant, resource)
    if resource and (tool.hides_resource or tool.keys_hold or is_secret):
        draft, other_resource = replace(draft, resource=other_resource), resource
    if resource and tool.hides_resource:
        resource = draft.resource
        manifest = {**manifest_of(draft), "resource": resource}
        draft = with_manifest(draft, rfc8785.dumps(cast(Json, manifest)))
    keyed = replace(
        draft,
        call_digest=key.digest(draft.call_digest.encode()),
        effect_key=draft.effect_key and _keyed(key, draft.tenant, draft.effect_key),
    )
    if not draft.redact:
        return draft, replace(keyed, resource=other_resource)

    shown, hide = redaction(None, draft)
    if is_secret:
        shown["resource"] = REDACTED
    # Whoever sees others' manifest digests must not be able to make one from a guess.
    only_for = "" if OVERSEERS.isdisjoint(draft.proposer.roles) else draft.proposer.subject
    stand_in = _keyed(key, draft.tenant, draft.call_digest + only_for)
    arguments = redacted(manifest_of(draft)["arguments"], draft.redact, stand_in)[0]
    # A plain effect key is recognised by a replica that lacks the data key, too.
    own, other = keyed, draft
    if not (tool.redact or tool.makes("effect_key", inherited)):
        own, other = draft, keyed
    stored = replace(
        with_manifest(keyed, rfc8785.dumps(cast(Json, {**shown, "arguments": arguments}))),
        effect_key=own.effect_key,
        ordered_arguments=None,
        encrypted_arguments=key.encrypt(encode(arguments_of(draft, None)).decode()),
        encrypted_resource=None if resource == draft.resource else key.encrypt(resource),
        hides_cost=tool.redacts_cost
        or tool.makes("cost", inherited)
        or hide(draft.cost) != draft.cost,
    )
    return stored, replace(draft, resource=other_resource, effect_key=other.effect_key)


def _keyed(key: DataKey, tenant: str, text: str) -> str:
    return f"{KEYED}{key.digest(encode((tenant, text)))[:40]}"


@dataclass(frozen=True, slots=True)
class Kept:
    """A value as the journal keeps it."""

    shown: Json
    masked: bool
    encrypted: str | None


def kept(value: Json, shown: Json, key: DataKey, *, needed: bool) -> Kept:
    """`needed` says whether a request may yet be built from the value.

    A mask with nothing encrypted beside it is never sent, so a true value that only looks like one
    is encrypted too.
    """
    masked = shown is not value and shown != value
    must_encrypt = needed and (masked or holds_mask(value))
    return Kept(shown, masked, key.encrypt(value) if must_encrypt else None)


def carries_mask(op: Operation, fetched: Iterable[str]) -> bool:
    """Whether it would write a mask. What the gateway has `fetched` for it is true as it stands."""
    if op.kind == "read" or op.hinted_read or REDACTED not in op.manifest:
        return False
    return holds_mask(redacted(manifest_of(op)["arguments"], fetched, "")[0])


def took_whole_answer(config: Config | None, op: Operation, step: str, last: Lookup | None) -> bool:
    """Whether a lookup made its whole answer the step's result. No grant lets an agent see that."""
    if last is None or last.finding != "applied" or last.picked_result:
        return False
    tool = config and config.tools.get(op.tool)
    if not tool or tool.plan.revision != op.revision:
        return True
    # The first release did not note whether a result was picked.
    lookup = next(each.reconcile for each in tool.plan.steps if each.name == step)
    return lookup is None or lookup.result is None


def unreadable(responses: Json) -> Json:
    """Pre-reads by their names alone."""
    return dict.fromkeys(responses, REDACTED)


def redacted_event(key: DataKey, op: Operation, event: events.Event) -> events.Event:
    """What the journal stores of a fact about an operation that has redacted arguments."""
    try:
        hide = redaction(None, op, key)[1]
    except Undecryptable:
        return event  # an operator must still be able to close it
    data = to_builtins(event)
    shown = masked_event(without_observations(data), hide)
    return event if shown == data else convert(shown, type(event))


def without_observations(data: Any) -> Json:
    """An event's data, less what its probes or its lookup saw.

    Until the change shows at the target, they see the secret that is being replaced.
    """
    if isinstance(data, list | tuple):
        return type(data)(map(without_observations, data))
    if not isinstance(data, dict):
        return data
    shown = {
        key: value if key in FREE_TEXT else without_observations(value)
        for key, value in data.items()
    }
    return shown if shown.get("observed") is None else {**shown, "observed": REDACTED}


def masked_event(data: Any, hide: Masker, also: Iterable[str] = ()) -> Json:
    """An event's data, with the masker run over its free text and over the keys in `also`."""
    if isinstance(data, list | tuple):
        return type(data)(masked_event(each, hide, also) for each in data)
    if not isinstance(data, dict):
        return data
    return {
        key: hide(value)
        if key in FREE_TEXT or key in also or (key == "reason" and isinstance(value, str))
        else masked_event(value, hide, also)
        for key, value in data.items()
    }
