"""Turning a proposal into a draft: the operation that it would become, not yet recorded."""

from dataclasses import dataclass
from functools import partial

from msgspec.json import encode
from msgspec.structs import replace

from effectgate.config import ExpressionError, InvalidArguments, Prepared, Tool
from effectgate.engine import access
from effectgate.engine.shedding import effort_for
from effectgate.identity import Principal
from effectgate.identity.principal import EVERY_TENANT
from effectgate.payloads.manifests import draft_operation, manifest_of, scope_of
from effectgate.payloads.masking import REDACTED, paths_to_hidden
from effectgate.payloads.redaction import NO_ARGUMENT, carries_mask, protected, redaction
from effectgate.runtime.listeners import ClientInfo
from effectgate.runtime.offload import offload
from effectgate.runtime.runtime import Runtime
from effectgate.runtime.setup import Setup
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Json, Operation

_CARRIES_MASK = (
    f"the arguments contain {REDACTED}, the placeholder for a masked value. Sending it would "
    "replace the real value at the target, so leave that part out of the change. If the value is "
    "no secret, the gateway's owner can list its variable under `not_secret`"
)


@dataclass(frozen=True, slots=True)
class Proposal:
    tool: str
    arguments: Json
    key: str | None = None
    task_id: str | None = None
    repeat_of: str | None = None
    manifest_digest: str | None = None
    compensates: Operation | None = None
    reason: str | None = None
    forced: bool = False

    fetched: tuple[str, ...] = ()
    """The paths of a compensation's arguments that are made from what the gateway fetched."""

    secret: tuple[str, ...] = ()
    """The paths of those that are made from what the original operation redacts."""

    labels: tuple[str, ...] = ()
    """Those under which its arguments were written, if they are taken from an earlier call."""

    waits: bool = True
    """False if the caller has asked for an answer at once, and so will be told to wait."""

    client: ClientInfo | None = None
    """The program that makes the call. Without one, its target can ask for no input."""


async def draft_of(
    runtime: Runtime, setup: Setup, caller: Principal, proposal: Proposal
) -> tuple[Tool, Operation, Operation]:
    """The tool, the draft, and the draft with its digests in their other form. Raises `Refused`."""
    original = proposal.compensates
    tenant = original.tenant if original else caller.tenant
    if tenant == EVERY_TENANT:
        raise Refused("forbidden", 'a call belongs to one tenant: use a token that is not for "*"')
    tool = setup.config.tools.get(proposal.tool)
    if tool is None:
        raise Refused("unknown_tool", f"there is no tool {proposal.tool[:200]!r}")
    task = None
    if (task_id := access.task_meant(caller, proposal.task_id)) is not None:
        task = await access.find_task(runtime, caller, task_id)
        access.require_part_in(caller, task)
    elif original and original.task_id:
        task = await runtime.journal.read.task(original.task_id)
    party, size_bytes = (caller.tenant, caller.subject), len(encode(proposal.arguments))
    cpu_limit = None if original else partial(effort_for, runtime, setup, caller, tool, size_bytes)
    drafted = partial(
        draft_operation,
        *(runtime.new_id("op"), tool, proposal.arguments, caller, tenant, task),
        for_admission=True,
    )
    try:
        draft = await offload(party, drafted, size_bytes, cpu_limit)
    except InvalidArguments as error:
        raise Refused("invalid_arguments", str(error)) from None
    if carries_mask(draft, proposal.fetched) and setup.masks():
        raise Refused("invalid_arguments", _CARRIES_MASK)
    if proposal.labels:
        draft = replace(draft, proposed_under=proposal.labels)
    earlier = original
    if original:
        draft = _as_compensation(runtime, setup, draft, original, proposal)
    elif proposal.repeat_of is not None and draft.kind == "mutation" and not draft.hinted_read:
        earlier = await access.find(runtime, caller, proposal.repeat_of)
        redact = tuple(dict.fromkeys((*draft.redact, *earlier.redact)))
        draft = replace(draft, repeat_of=earlier.id, redact=redact, fetched=earlier.fetched)
        draft = replace(draft, encrypted_echoes=earlier.encrypted_echoes, serves=earlier.serves)
        draft = replace(draft, serves_task=earlier.serves_task)
    protect = partial(protected, draft, tool, runtime.data_key, earlier)
    draft, alias = await offload(party, protect, size_bytes)
    if proposal.manifest_digest not in (None, draft.manifest_digest):
        raise Refused(
            "manifest_mismatch",
            "this call's manifest is not the one that was reviewed. Either its arguments "
            "differ, or the tool or the task's evidence has changed. Review it again",
        )
    return tool, draft, alias


def _as_compensation(
    runtime: Runtime, setup: Setup, draft: Operation, original: Operation, proposal: Proposal
) -> Operation:
    """Link it to the original, and redact any argument that holds a secret or a credential."""
    arguments = manifest_of(draft)["arguments"]
    maskers = redaction(setup.config, original, runtime.data_key)[1], setup.credentials()
    paths = [
        *draft.redact,
        *proposal.secret,
        *(path for each in maskers for path in paths_to_hidden(arguments, each)),
    ]
    echoes, serves = maskers[0].values, original.serves or original.proposer.subject
    return replace(
        draft,
        encrypted_echoes=runtime.data_key.encrypt(echoes) if echoes else None,
        compensates=original.id,
        serves=None if serves == draft.proposer.subject else serves,
        serves_task=original.proposer.task_id or original.serves_task,
        forced=proposal.forced,
        redact=tuple(dict.fromkeys(paths)) or ((NO_ARGUMENT,) if echoes else ()),
        fetched=proposal.fetched,
    )


async def repeat_window_ms(
    caller: Principal, tool: Tool, proposal: Proposal, draft: Operation
) -> int:
    if tool.repeatable_when is None:
        return tool.repeat_window_ms
    party, size_bytes = (caller.tenant, caller.subject), len(draft.manifest)
    return await offload(party, partial(tool.repeat_window_for, proposal.arguments), size_bytes)


async def first_request(
    runtime: Runtime, setup: Setup, caller: Principal, tool: Tool, draft: Operation
) -> Prepared | None:
    """The first step's request, or None if it cannot be built before the pre-reads."""
    if tool.plan.before:
        return None
    try:
        return await offload(
            (caller.tenant, caller.subject),
            lambda: tool.plan.steps[0].call.prepare(scope_of(draft, runtime.data_key)),
            len(draft.encrypted_arguments or draft.manifest),
            None if draft.compensates else partial(effort_for, runtime, setup, caller, tool, 0),
        )
    except ExpressionError as error:
        raise Refused("invalid_arguments", str(error)) from None
