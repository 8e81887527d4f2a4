"""Giving a call's pre-reads to the policy, and keeping to an approval that they called for.

A call with pre-reads is decided twice for each send. The first time, `input.before_pending` stands
in for them, and only a call that is allowed then goes on to make them. The second time they are
`input.before`. If that asks for approvals, the call gives up its slot and resource, and waits. Once
it has the approvals it starts again from the first decision, and so reads afresh. Those
approvals count unless the new pre-reads give a reason that the approvers were not shown.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from hashlib import sha256

from msgspec.json import encode
from msgspec.structs import replace as with_fields

from effectgate.payloads.masking import Masker
from effectgate.runtime.setup import Setup
from effectgate_journal.model import events
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Demand, Json, Operation, Reason
from effectgate_journal.model.states import TERMINAL
from effectgate_journal.rules.authority import CUSTOM_APPROVAL, Allowed
from effectgate_policies import PolicyInput
from effectgate_policies.policy_input import LARGEST_PRE_READ_BYTES, PHASES_WITH_PRE_READS

_WHY = (Reason(CUSTOM_APPROVAL, "the policy asked for it once it had seen the pre-reads"),)


def with_pre_reads(
    asked: PolicyInput, setup: Setup, op: Operation, key: DataKey, *, are_made: bool = False
) -> PolicyInput:
    """Adds to `asked`. `are_made` says that `op.before` is what its next send is built from.

    Raises `Undecryptable`.
    """
    if not (setup.policy.reads_before or (setup.shadow and setup.shadow.reads_before)):
        return asked
    tool, phase = setup.config.tools.get(op.tool), asked["phase"]
    if tool and not tool.plan.before:
        return asked
    if phase == "approve" and not are_made:
        are_made = op.before is not None and (op.may_have_effect or op.open_index > 0)
    if are_made and phase in PHASES_WITH_PRE_READS:
        shown, encrypted = op.before or {}, op.encrypted_before
    elif op.judged and phase == "approve":
        shown, encrypted = op.judged.responses, op.judged.encrypted
    else:
        asked["before_pending"] = True
        return asked
    asked["before"] = as_input(op, shown, encrypted, key, setup.credentials())
    return asked


def as_input(
    op: Operation, shown: Json, encrypted: str | None, key: DataKey | None, credentials: Masker
) -> dict[str, Json]:
    """`input.before` from stored pre-reads. Only a tool that redacts stores them unreadable."""
    return bounded(
        credentials(key.decrypt(encrypted)) if op.redact and encrypted and key else shown
    )


def bounded(responses: Mapping[str, Json]) -> dict[str, Json]:
    """With null for a response that is too large. A rule that reads it then denies the call."""
    return {
        name: each if len(encode(each)) <= LARGEST_PRE_READ_BYTES else None
        for name, each in responses.items()
    }


def demand_of(op: Operation, notes: Iterable[events.Note]) -> Demand | None:
    """The approvals that its pre-reads call for, given the decisions just made about a send.

    Without new pre-reads, what the last ones called for stands for as long as the policy does.
    """
    for note in notes:
        if isinstance(note, events.Decided) and note.input["phase"] in ("dispatch", "read"):
            decision = note.decision
            if "before" in note.input and decision.approvals_required:
                told = tuple(each for each in decision.reasons if each.code == CUSTOM_APPROVAL)
                return Demand(decision.approvals_required, decision.policy_revision, told or _WHY)
            is_same = op.judged and op.judged.demand.policy_revision == decision.policy_revision
            return op.judged.demand if op.judged and is_same else None
    return None


def with_digests(demand: Demand, op: Operation, known: Iterable[Reason], key: DataKey) -> Demand:
    """`known` are the reasons that the policy gives without the pre-reads."""
    texts = {each.observed or each.message for each in demand.reasons}
    texts -= {each.message for each in (*known, *_WHY)}
    encoded = (encode((op.id, each)) for each in texts)
    digests = (key.digest(each) if op.redact else sha256(each).hexdigest() for each in encoded)
    return with_fields(demand, reason_digests=tuple(sorted(digests)))


def meeting(allowed: Allowed, demand: Demand) -> Allowed:
    required = max(allowed.approvals_required, demand.approvals)
    why = tuple(dict.fromkeys((*allowed.why_approval, *demand.reasons)))
    return replace(allowed, approvals_required=required, why_approval=why)


class PastPreReads:
    """Follows a journal's events in order, to give each recorded decision its pre-reads again."""

    def __init__(self, key: DataKey | None) -> None:
        self._key = key
        self._latest: dict[str, tuple[events.PreRead, bool]] = {}
        """Of each operation that is unsettled so far, and whether a send could still use them."""

    def see(self, stored: events.StoredEvent, op: Operation) -> None:
        event = stored.event
        if isinstance(event, events.PreRead):
            self._latest[op.id] = event, True
        elif stored.state in TERMINAL:
            self._latest.pop(op.id, None)
        elif isinstance(event, events.Waiting) and op.id in self._latest:
            was_sent = any(each.started_ms <= stored.at_ms for each in op.steps[0].attempts)
            self._latest[op.id] = self._latest[op.id][0], was_sent or event.wait.on == "lookup"

    def restore(self, asked: PolicyInput, op: Operation, *, has_pre_reads: bool) -> None:
        """The policy of that time may not have read them, and a candidate may."""
        if "before_pending" in asked:
            return
        read, is_current = self._latest.get(op.id, (None, False))
        was_given = asked.pop("before", None) is not None
        if read and (was_given or (is_current and asked["phase"] in PHASES_WITH_PRE_READS)):
            asked["before"] = as_input(op, read.responses, read.encrypted, self._key, Masker(()))
        elif was_given or has_pre_reads:
            asked["before_pending"] = True
