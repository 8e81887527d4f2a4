"""Builds a receipt: a signed record of one settled operation, which can be checked offline.

It holds no reply and no redacted value. Its event hashes can be looked up in an export.
"""

from collections.abc import Mapping
from contextlib import suppress

import rfc8785

from effectgate import wire
from effectgate.config import Plan
from effectgate.engine import access, waiting
from effectgate.identity import Principal
from effectgate.runtime.runtime import Runtime
from effectgate.views import documents
from effectgate_journal.errors import IllegalTransition, Refused
from effectgate_journal.model import events, reducer
from effectgate_journal.model.operation import Attempt, Json, Operation

_PAGE = 500
_COPIED = frozenset(
    {"state", "verified", "reasons", "tenant", "tool", "manifest", "manifest_digest", "approvals"}
    | {"task_id", "repeat_of", "compensates", "compensated_by", "created_at", "settled_at"}
)


async def receipt(runtime: Runtime, caller: Principal, operation_id: str) -> wire.Receipt:
    op, signer = await access.find(runtime, caller, operation_id), runtime.journal.signer
    if not op.ending or signer is None:
        why = "it has not settled yet" if signer else "`journal.signing_key_file` is not set"
        message = f"operation {op.id} has no receipt: {why}"
        raise Refused("wrong_state", message, operation_id=op.id)
    await waiting.note_as_told(runtime, caller, [op])
    op, recorded = await _rebuilt(runtime, op)
    shown, plan = documents.operation(runtime, op, caller), await runtime.plan_of(op)
    attempts = [each for step in op.steps for each in step.attempts]
    account: dict[str, Json] = {
        "deployment": runtime.setup.config.deployment,
        "issued_at": documents.timestamp(runtime.now_ms()),
        "operation_id": op.id,
        **{name: value for name, value in shown.items() if name in _COPIED},
        "proposer": {"subject": op.proposer.subject, "issuer": op.proposer.issuer},
        "decisions": [
            _decision(each, each.event)
            for each in recorded
            if isinstance(each.event, events.Decided)
        ],
        "attempts": [
            {**_without(seen, "reply"), "executor": await _executor(runtime, plan, attempt)}
            for seen, attempt in zip(shown["attempts"], attempts, strict=True)
        ],
        "steps": [_without(each, "last_lookup") for each in shown["steps"]],
        "probes": [_without(each, "observed") for each in shown["probes"]],
        "events": [
            {"seq": each.seq, "type": each.event.__struct_config__.tag, "hash": each.hash}
            for each in recorded
        ],
    }
    signature = signer.sign("receipt", rfc8785.dumps(account))
    return {"receipt": account, "public_key": signature.public_key, "signature": signature.value}


async def _rebuilt(
    runtime: Runtime, stored: Operation
) -> tuple[Operation, list[events.StoredEvent]]:
    """Rebuild the operation from its events, because no hash covers its stored state."""
    recorded: list[events.StoredEvent] = []
    while page := await runtime.journal.read.linked_events(
        stored.number, recorded[-1].seq if recorded else 0, _PAGE
    ):
        recorded += page
    with suppress(IllegalTransition):
        op = reducer.rebuild(recorded)
        if op and op.id == stored.id and op.ending and op.version >= stored.version:
            return op, recorded
    message = f"operation {stored.id} does not match its events. Run `effectgate journal verify`"
    raise Refused("wrong_state", message)


def _without(shown: Mapping[str, object], name: str) -> Json:
    return {key: value for key, value in shown.items() if key != name}


def _decision(event: events.StoredEvent, decided: events.Decided) -> Json:
    decision = decided.decision
    return {
        "seq": event.seq,
        "at": documents.timestamp(event.at_ms),
        "phase": decided.input["phase"],
        "subject": decided.input["principal"]["subject"],
        "allow": decision.allow,
        "approvals_required": decision.approvals_required,
        "codes": [each.code for each in decision.reasons],
        "policy_revision": decision.policy_revision,
    }


async def _executor(runtime: Runtime, plan: Plan, attempt: Attempt) -> Json:
    """Say which gateway sent an attempt, and as which account at the target."""
    pin = plan.targets.get(attempt.target)
    name = await runtime.journal.read.replica_name(attempt.replica)
    return {"replica": attempt.replica, "name": name, "account": pin.account if pin else None}
