"""Evaluating the `by` of a service's limits: for a new call, and for earlier ones in a recount.

The expressions are those in the journal, not those in this replica's configuration. So every
replica enforces a limit as soon as one of them has registered it.
"""

import asyncio
import logging
from functools import lru_cache, partial

from msgspec.structs import replace

from effectgate.config import ExpressionError
from effectgate.config.expressions.cel import InvalidExpression
from effectgate.config.plans.keys import compile_key
from effectgate.payloads.manifests import arguments_of
from effectgate.runtime.offload import offload
from effectgate.runtime.runtime import Runtime
from effectgate_journal.commands.groupings import Recount
from effectgate_journal.errors import Refused
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.groupings import Grouping
from effectgate_journal.model.operation import Operation

log = logging.getLogger(__name__)

_RECOUNT_POLLS, _RECOUNT_POLL_S = 40, 0.05

_compiled = lru_cache(maxsize=1024)(compile_key)


async def with_values(runtime: Runtime, draft: Operation, *, strict: bool) -> Operation:
    """The draft with its value for each `by`. If `strict`, raises `Refused` where it has none.

    Otherwise the journal asks for what is missing, and only of a call that is allowed and new.
    """
    groupings = runtime.journal.groupings.get(draft.service)
    if not groupings or draft.kind == "read":
        return draft
    values = {}
    for grouping in groupings:
        try:
            values[grouping.name] = await _value(runtime, grouping, draft)
        except Refused:
            if strict:
                raise
    return replace(draft, by_values=values)


async def wait_for_recount(runtime: Runtime, draft: Operation) -> None:
    """Most recounts are brief, so a call waits a little before the journal would refuse it."""
    for _ in range(_RECOUNT_POLLS if draft.by_values else 0):
        if not any(e.is_recounting for e in runtime.journal.groupings.get(draft.service, ())):
            return
        await asyncio.sleep(_RECOUNT_POLL_S)


async def _value(runtime: Runtime, grouping: Grouping, operation: Operation) -> str:
    """The digest of its value. Raises `Refused`, and never quotes the value."""
    if operation.redact and grouping.key_id is None and runtime.setup.redacts():
        # A plain digest would confirm a guess at a redacted value.
        raise Refused(
            "wrong_state",
            f"the journal's limits for service {operation.service} date from before `redact` was "
            "used, as after a restore. Reload or restart this gateway",
        )
    return await offload(
        (operation.tenant, operation.proposer.subject),
        partial(_digest, grouping, operation, runtime.data_key),
        len(operation.encrypted_arguments or operation.manifest),
    )


def value_of(by: str, operation: Operation, key: DataKey | None) -> str:
    """Raises `ExpressionError`, `InvalidExpression`."""
    caller = {"tenant": operation.tenant, "subject": operation.proposer.subject}
    return _compiled(by).render({"args": arguments_of(operation, key), "operation": caller})


def _digest(grouping: Grouping, operation: Operation, key: DataKey) -> str:
    limit = f"service {operation.service} has a limit for each {grouping.by}"
    if grouping.key_id not in (None, key.id):
        needs = f"which needs data key {grouping.key_id}, and this gateway has {key.id}"
        raise Refused("wrong_state", f"{limit}, {needs}")
    try:
        value = value_of(grouping.by, operation, key)
    except (ExpressionError, InvalidExpression) as error:
        raise Refused("invalid_arguments", f"{limit}, and this call has none: {error}") from None
    return grouping.digest(operation.tenant, value, key)


async def recount(runtime: Runtime) -> None:
    """Finish any recount that is under way. Raises `JournalUnavailable`."""
    journal = runtime.journal
    while due := [
        (service, each)
        for service, groupings in journal.groupings.items()
        for each in groupings
        if each.is_recounting and each.key_id in (None, runtime.data_key.id)
    ]:
        for service, grouping in due:
            await _recount_page(runtime, service, grouping)


async def _recount_page(runtime: Runtime, service: str, grouping: Grouping) -> None:
    page = await runtime.journal.read.uncounted(service, grouping)
    operations = [each for each in page.operations if each.kind == "mutation"]
    values = {}
    for each in operations:
        try:
            values[each.id] = await _value(runtime, grouping, each)
        except Refused:
            values[each.id] = grouping.valueless(each.tenant)
    now = await runtime.journal.submit(Recount(service, grouping, operations, values, page.through))
    if now is None or now.is_recounting:
        return
    if now.has_valueless or now.pruned_ms > now.from_ms:
        log.warning(
            "service %s has a new limit for each %s, and some earlier calls have no such value or "
            "were pruned. `effectgate status` says how they count",
            *(service, now.by),
        )
