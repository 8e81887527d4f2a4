"""Proposing a call, or trying one as a dry run, with what its caller is shown of the result."""

from effectgate import wire
from effectgate.engine import admit
from effectgate.engine.proposals import Proposal
from effectgate.identity import Principal
from effectgate.runtime.runtime import Runtime
from effectgate.views import documents
from effectgate_journal.commands.admission import Admission
from effectgate_journal.rules.duplicates import PossibleDuplicate


async def propose(runtime: Runtime, caller: Principal, proposal: Proposal) -> Admission:
    """A call that is refused as a possible duplicate is told how the earlier one went."""
    try:
        return await admit.propose(runtime, caller, proposal)
    except PossibleDuplicate as refusal:
        earlier = documents.operation(runtime, refusal.earlier, caller)
        refusal.details = {"summary": earlier["summary"], "result": earlier["result"]}
        raise


async def dry_run(runtime: Runtime, caller: Principal, proposal: Proposal) -> wire.DryRun:
    draft, decision = await admit.dry_run(runtime, caller, proposal)
    halts = await runtime.journal.read.halts_on(draft)
    obstacles = [halt.as_reason for halt in halts]
    latest = await runtime.journal.read.quarantine()
    if latest and latest.release is None and draft.kind == "mutation":
        obstacles.append(latest.as_reason)
    return documents.dry_run(draft, runtime.data_key, decision, obstacles)
