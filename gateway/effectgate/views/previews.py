"""Lists the operations that a bulk action would touch. It changes nothing.

A broad filter must not overrule a person by accident. So a preview skips a handoff that someone
else has accepted, and a resume skips what was cancelled or rejected, unless the filter names them.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from effectgate import wire
from effectgate.actions import Action
from effectgate.config import Config
from effectgate.config.errors import suggestion
from effectgate.engine import access
from effectgate.identity import Principal
from effectgate.runtime.pacing import give_way
from effectgate.runtime.runtime import Runtime
from effectgate.strict_json import malformed
from effectgate.views import documents
from effectgate.views.filters import Filter, matching
from effectgate_journal.commands.fingerprints import fingerprint
from effectgate_journal.model.operation import Operation

_STOPS_BY_PEOPLE = {"cancelled", "rejected"}


async def preview(
    runtime: Runtime,
    caller: Principal,
    action: Action,
    choices: Mapping[str, str],
    wanted: Filter,
    cursor: int | None,
    limit: int,
) -> wire.Preview:
    """One page, newest first. Settled operations are left out unless the filter asks for them."""
    if wanted.is_empty:
        raise malformed("give a filter. For every unsettled operation, give `unresolved=true`")
    if wanted.unresolved is None and wanted.state is None:
        wanted = replace(wanted, unresolved=True)
    items: list[wire.Previewed] = []
    skipped: wire.Skipped = {"not_applicable": 0, "unrecoverable": 0, "accepted": 0, "stopped": 0}

    def keeps(operation: Operation) -> bool:
        shown = documents.operation(runtime, operation, caller)
        if not (action.applies_to and action.applies_to(shown, **choices)):
            skipped["not_applicable"] += 1
        elif action.name == "resume" and _would_be_handed_off_again(operation):
            skipped["unrecoverable"] += 1
        elif cause := _overrules(caller, action, wanted, operation):
            skipped[cause] += 1
        else:
            items.append(_previewed(operation, shown))
            return True
        return False

    await give_way()
    _, next_cursor = await matching(runtime, caller, wanted, cursor, limit, keeps)
    if not (items or cursor or next_cursor or any(skipped.values())) and access.oversees(caller):
        _refuse_unknown_names(runtime.setup.config, wanted)
    return {"items": items, "skipped": skipped, "next_cursor": next_cursor}


def _refuse_unknown_names(config: Config, wanted: Filter) -> None:
    """Otherwise a misspelt name would read as if nothing were left to do."""
    named = ("service", wanted.service, config.services), ("tool", wanted.tool, config.tools)
    for kind, name, known in named:
        if name is not None and name not in known:
            raise malformed(f"this gateway has no {kind} `{name}`{suggestion(name, known)}")


def _would_be_handed_off_again(operation: Operation) -> bool:
    step, handoff = operation.open_step, operation.handoff
    if step is None or handoff is None or handoff.reason.code != "outcome_unknown":
        return False
    return step.resend == "never" and step.last_lookup is None


def _overrules(
    caller: Principal, action: Action, wanted: Filter, operation: Operation
) -> Literal["accepted", "stopped"] | None:
    if operation.accepted_by not in (None, caller.subject, wanted.accepted_by):
        return "accepted"
    if action.name == "resume" and (stop := operation.stop):
        codes = {each.code for each in stop.reasons}
        if (stop.by or codes & _STOPS_BY_PEOPLE) and wanted.reason_code not in codes:
            return "stopped"
    return None


def _previewed(operation: Operation, shown: wire.Operation) -> wire.Previewed:
    step = operation.open_step
    return {
        "id": shown["id"],
        "state": shown["state"],
        "tenant": shown["tenant"],
        "subject": shown["subject"],
        "tool": shown["tool"],
        "service": shown["service"],
        "resource": shown["manifest"]["resource"],
        "reason_codes": list(dict.fromkeys(each["code"] for each in shown["reasons"])),
        "handed_off": operation.handoff is not None,
        "accepted_by": operation.accepted_by,
        "attempt_id": step.attempts[-1].id if step and step.attempts else None,
        "created_at": shown["created_at"],
        "fingerprint": fingerprint(operation),
    }
