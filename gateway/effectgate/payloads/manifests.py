"""Builds a draft operation from a caller's arguments: its manifest, digests and keys.

Ids, step keys and digests are stored and sent to targets, so their formulas must never change.
"""

import json
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256

import rfc8785
from msgspec.json import encode
from msgspec.structs import replace

from effectgate.config import InvalidArguments, Scope, Tool
from effectgate.config.errors import Location
from effectgate.config.expressions.cel import MASKED
from effectgate.identity import Principal
from effectgate.payloads.masking import holds_mask, paths_to_masks
from effectgate_journal.errors import Undecryptable
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Actor, Json, Operation, Step
from effectgate_journal.model.tasks import Task
from effectgate_policies.policy_input import ManifestFacts

LARGEST_INTEGER = 2**53 - 1

DELEGATION = "delegation"
"""The key of a scope that says whose token its reads may use. No expression can name it."""


def _number(digits: str) -> int | float:
    # RFC 8785 writes the float 1e16 as digits, and no integer that large is ever admitted.
    number = int(digits)
    return number if abs(number) <= LARGEST_INTEGER else float(number)


_read_canonical = json.JSONDecoder(parse_int=_number).decode


def manifest_of(operation: Operation) -> ManifestFacts:
    """Return the stored manifest, in which keyed digests may replace redacted arguments."""
    manifest: ManifestFacts = _read_canonical(operation.manifest)
    return manifest


def arguments_of(operation: Operation, key: DataKey | None) -> Json:
    """Return the arguments as the caller gave them. Raises `Undecryptable`."""
    if operation.encrypted_arguments:
        return _read_canonical(_decrypted(operation.encrypted_arguments, key))
    if operation.ordered_arguments:
        return _read_canonical(operation.ordered_arguments)
    return manifest_of(operation)["arguments"]


def true_manifest(operation: Operation, key: DataKey | None) -> ManifestFacts:
    """Return the unmasked manifest, which the policy judges. Raises `Undecryptable`."""
    manifest = manifest_of(operation)
    if operation.encrypted_arguments:
        encrypted = operation.encrypted_resource
        true = _decrypted(encrypted, key) if encrypted else operation.resources
        names = [true] if isinstance(true, str) else true
        manifest = naming({**manifest, "arguments": arguments_of(operation, key)}, names)
    return manifest


def resources_in(manifest: Json) -> list[str]:
    return (
        [manifest["resource"], *manifest.get("other_resources", ())] if manifest["resource"] else []
    )


def naming(manifest: Json, resources: Sequence[str]) -> Json:
    """The manifest with these in place of its resources, of which it has as many."""
    others = {"other_resources": list(resources[1:])} if resources[1:] else {}
    return {**manifest, "resource": next(iter(resources), None), **others}


def _decrypted(encrypted: str, key: DataKey | None) -> Json:
    if key is None:
        raise Undecryptable("the value is encrypted, and needs the data key")
    return key.decrypt(encrypted)


class TrueValues:
    """Decrypts stored replies, and notes the places where only a masked value is left."""

    def __init__(self, key: DataKey | None) -> None:
        self._key = key
        self._masked: list[Location] = []

    def at(self, path: Location, shown: Json, encrypted: str | None) -> Json:
        if encrypted:
            with suppress(Undecryptable):
                return _decrypted(encrypted, self._key)
        if shown and holds_mask(shown):
            self._masked += paths_to_masks(shown, path)
        return shown

    def scope(self, variables: Scope) -> Scope:
        """Return a scope in which an expression fails if it reads one of those places."""
        return {**variables, MASKED: self._masked} if self._masked else variables


def _in_order_of(given: Json, canonical: Json) -> Json:
    if isinstance(canonical, dict):
        return {name: _in_order_of(item, canonical[name]) for name, item in given.items()}
    if isinstance(canonical, list):
        return [_in_order_of(*pair) for pair in zip(given, canonical, strict=True)]
    return canonical


def digest_of(manifest: Json) -> str:
    return _digest(rfc8785.dumps(manifest))


def with_manifest(draft: Operation, manifest: Json) -> Operation:
    canonical = rfc8785.dumps(manifest)
    return replace(draft, manifest=canonical.decode(), manifest_digest=_digest(canonical))


def _digest(manifest: bytes) -> str:
    return f"sha256:{sha256(manifest).hexdigest()}"


def actor_of(principal: Principal) -> Actor:
    return Actor(
        principal.subject,
        principal.tenant,
        tuple(sorted(principal.roles)),
        principal.issuer,
        dict(principal.claims),
        principal.expires_ms,
        principal.delegation,
        principal.task_id,
    )


def principal_of(actor: Actor) -> Principal:
    roles = frozenset(actor.roles)
    return Principal(
        actor.subject,
        actor.tenant,
        roles,
        actor.issuer,
        actor.claims,
        actor.expires_ms,
        actor.delegation,
        actor.task_id,
    )


def draft_operation(
    operation_id: str,
    tool: Tool,
    arguments: Json,
    proposer: Principal,
    tenant: str,
    task: Task | None = None,
    *,
    for_admission: bool = False,
) -> Operation:
    """Check the arguments and build an operation from them. Raises `InvalidArguments`.

    `for_admission` skips the checks that building the first request will make anyway.
    """
    try:
        canonical = rfc8785.dumps(arguments)
    except rfc8785.CanonicalizationError:
        raise InvalidArguments("the arguments contain a value that is not valid JSON") from None
    # From here on only the canonical values are used, so what is checked is what will run.
    in_canonical_order = _read_canonical(canonical.decode())
    arguments = _in_order_of(arguments, in_canonical_order)
    ordered = encode(arguments)
    tool.check_arguments(arguments)
    plan = tool.plan
    about = {"id": operation_id, "tenant": tenant, "subject": proposer.subject}
    binding = plan.bind({"args": arguments, "operation": about}, but_first=for_admission)
    evidence_revision = task.evidence_revision if task else None
    resource, others = next(iter(binding.resources), None), binding.resources[1:]
    rest = {
        "evidence_revision": evidence_revision,
        **({"other_resources": others} if others else {}),
        "resource": resource,
        "tenant": tenant,
        "tool": tool.name,
        "tool_revision": plan.revision,
    }
    # Plain JSON is canonical for these: sorted keys, and no number but a small integer.
    manifest = b'{"arguments":' + canonical + b"," + encode(rest)[1:]
    return Operation(
        id=operation_id,
        tenant=tenant,
        proposer=actor_of(proposer),
        tool=tool.name,
        service=plan.service,
        revision=plan.revision,
        manifest=manifest.decode(),
        manifest_digest=_digest(manifest),
        ordered_arguments=None if ordered == encode(in_canonical_order) else ordered.decode(),
        call_digest=sha256(encode(tool.name) + canonical).hexdigest(),
        steps=tuple(
            Step(
                step.name,
                "always" if plan.kind == "read" else step.resend,
                step.resend_within_ms,
                step.reconcile.absent_after_ms if step.reconcile else None,
                step.timeout_ms,
                key_order=step.call.key_order,
            )
            for step in plan.steps
        ),
        probe_names=binding.probe_names,
        chooses_probes=any(each.when for each in plan.probes),
        kind=plan.kind,
        hinted_read=plan.hinted_read,
        resource=resource,
        other_resources=tuple(others),
        resource_scopes=tool.resource_scopes,
        effect_key=binding.effect_key,
        cost=binding.cost,
        release_slot_when_applied=tool.release_slot == "applied",
        undoable=tool.compensate is not None,
        redact=tool.redact,
        labels=tool.labels,
        task_id=task.id if task else None,
        task_kind=task.kind if task else None,
        evidence_revision=evidence_revision,
    )


def keyed_id(deployment: str, draft: Operation, key: str) -> str:
    """Give the same request the same id, and so the same step keys, even in an empty journal."""
    parts = (deployment, draft.tenant, draft.proposer.subject, key, draft.call_digest)
    return f"op_{sha256(encode(parts)).hexdigest()[:32]}"


@lru_cache(maxsize=1024)
def step_key(operation_id: str, step: str) -> str:
    """Return the step's idempotency key. It is a UUID, because some targets require one."""
    return str(uuid.UUID(bytes=sha256(encode((operation_id, step))).digest()[:16], version=4))


def scope_of(operation: Operation, key: DataKey | None) -> Scope:
    """Return the unmasked variables of the open step's expressions. Raises `Undecryptable`."""
    step, true = operation.open_step or operation.steps[-1], TrueValues(key)
    variables = {
        "args": arguments_of(operation, key),
        "operation": {
            "id": operation.id,
            "tenant": operation.tenant,
            "subject": operation.proposer.subject,
        },
        "step": {"key": step_key(operation.id, step.name)},
        "before": true.at(("before",), operation.before or {}, operation.encrypted_before),
        "steps": {
            each.name: {
                "result": true.at(
                    ("steps", each.name, "result"), each.result, each.encrypted_result
                )
            }
            for each in operation.steps
            if each.applied_by
        },
    }
    if operation.proposer.delegation:
        variables[DELEGATION] = operation.proposer.delegation
    return true.scope(variables)
