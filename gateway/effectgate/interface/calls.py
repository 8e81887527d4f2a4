"""Proposing a call, or trying one as a dry run, with what its caller is shown of the result."""

from effectgate import wire
from effectgate.engine import access, admit, exposure, operator_actions, questions
from effectgate.engine.proposals import Proposal
from effectgate.identity import Principal
from effectgate.payloads import thresholds
from effectgate.payloads.manifests import arguments_of
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.views import documents
from effectgate_journal.commands.admission import Admission
from effectgate_journal.errors import Refused
from effectgate_journal.model.states import State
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
    if thresholds.are_hidden_from(runtime.setup.config, caller):
        decision = thresholds.of_decision(decision)
    halts = await runtime.journal.read.halts_on(draft)
    obstacles = [halt.as_reason for halt in halts]
    if draft.kind == "mutation" and (imposed := await runtime.journal.read.quarantine_in_force()):
        obstacles.append(imposed.as_reason)
    return documents.dry_run(draft, runtime.data_key, decision, obstacles)


async def repeat_of(
    runtime: Runtime, caller: Principal, operation_id: str, key: str | None, task_id: str | None
) -> Proposal:
    """The proposal that makes one of the caller's earlier calls again."""
    earlier = await access.find(runtime, caller, operation_id)
    # Permission to see it is not enough, since its redacted arguments would be sent again.
    if earlier.tenant != caller.tenant or not earlier.proposed_by(caller.subject):
        raise Refused("forbidden", "only the caller that made a call can repeat it")
    arguments = arguments_of(earlier, runtime.data_key)
    task_id = task_id or caller.task_id or earlier.task_id
    labels = exposure.labels_of_arguments(caller, earlier)
    return Proposal(earlier.tool, arguments, key, task_id, earlier.id, labels=labels)


async def cancel_if_unsent(runtime: Runtime, caller: Principal, id: str, reason: str) -> None:
    """Cancel nothing that may have been sent, or that another caller has joined.

    If its target is waiting for input, it is told that none will come.
    """
    if runtime.stage is Stage.STOPPED:
        return
    operation = await access.find(runtime, caller, id)
    is_sent = operation.may_have_effect or operation.state is State.IN_FLIGHT
    if operation.question:
        await questions.answer_input(runtime, caller, id, operation.question.number, None)
    elif not (operation.ending or is_sent or operation.joined_by):
        await operator_actions.cancel(runtime, caller, id, reason, only_if_unsent=True)
