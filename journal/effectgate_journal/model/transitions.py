"""The table of transitions: in each state, where each event may move an operation.

The reducer checks every event against this table. An event that leaves the state as it is needs no
entry. Which of the listed states follows depends on the event's data and on the steps that remain.
The table says what the journal can record, and the rules and commands allow less than that.
"""

from collections.abc import Mapping, Set
from typing import TypeAlias

from effectgate_journal.model import events
from effectgate_journal.model.states import NOTHING_APPLIED, State

_Row: TypeAlias = dict[type[events.Change], Set[State]]

_APPROVAL, _PENDING, _BLOCKED = {State.AWAITING_APPROVAL}, {State.DISPATCH_PENDING}, {State.BLOCKED}
_UNKNOWN, _CLOSED, _FAILED = {State.OUTCOME_UNKNOWN}, {State.CLOSED_UNVERIFIED}, {State.FAILED}
_REFUTED = {State.VALIDATION_FAILED}
_APPLIED = _PENDING | _CLOSED | {State.APPLIED_UNVERIFIED}
"""Once a step has applied: on to the next step, to the end if there are no probes, or to them."""
_ATTEMPT_OVER = _APPLIED | _BLOCKED | _UNKNOWN | NOTHING_APPLIED | {State.ANSWERED}

_UNSETTLED: _Row = {events.Closed: _CLOSED, events.Compensated: _CLOSED}
_SENDABLE: _Row = _UNSETTLED | {events.AttemptStarted: {State.IN_FLIGHT}}
_UNSENT: _Row = _SENDABLE | {
    events.Waiting: _APPROVAL | _PENDING | _BLOCKED,
    events.Stopped: _BLOCKED | NOTHING_APPLIED,
    events.RuledOut: _BLOCKED | NOTHING_APPLIED,
    events.JournalRestored: _UNKNOWN | _PENDING,
    events.LookedUp: _APPLIED | _UNKNOWN,
    events.Resolved: _APPLIED | _UNKNOWN | _BLOCKED | _FAILED | {State.CANCELLED},
}
_HELD: _Row = _UNSENT | dict.fromkeys(
    (events.TurnGiven, events.Reviewed, events.Resumed, events.HandedOff), _PENDING
)
_PROBING: _Row = _UNSETTLED | {events.Verified: {State.OUTCOME_VERIFIED}, events.Resolved: _CLOSED}

INITIAL = _APPROVAL | _PENDING | {State.DENIED}

TRANSITIONS: Mapping[State, _Row] = {
    State.AWAITING_APPROVAL: _HELD | {events.ApprovalGiven: _PENDING},
    State.DISPATCH_PENDING: _UNSENT,
    State.BLOCKED: _HELD,
    State.IN_FLIGHT: {
        **_UNSETTLED,
        **dict.fromkeys((events.AttemptFinished, events.LookedUp, events.Resolved), _ATTEMPT_OVER),
        events.JournalRestored: _UNKNOWN | _PENDING | NOTHING_APPLIED,
    },
    State.OUTCOME_UNKNOWN: {
        **_SENDABLE,
        events.LookedUp: _APPLIED | _BLOCKED,
        # Only an operator's finding, or a lookup's proof of absence, can make it `failed`.
        events.Resolved: _APPLIED | _BLOCKED | _FAILED,
        events.RuledOut: _PENDING | _BLOCKED | _FAILED,
    },
    State.APPLIED_UNVERIFIED: _PROBING | {events.Refuted: _REFUTED, events.Reopened: _REFUTED},
    State.VALIDATION_FAILED: _PROBING,
    State.OUTCOME_VERIFIED: {events.Reopened: _REFUTED},
}
