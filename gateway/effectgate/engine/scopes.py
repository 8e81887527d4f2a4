"""Deciding a call on its proposer's scope, and adding what a tool's answer vouches for.

The scope is read before the policy is asked. The command that records the decision runs only if
the scope is still the same, and otherwise the call is decided again.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from msgspec.json import encode

from effectgate.config import Config, ExpressionError, Tool
from effectgate.engine.decisions import ShadowInput
from effectgate.engine.policy_input import policy_input
from effectgate.engine.pre_reads import with_pre_reads
from effectgate.identity import Principal
from effectgate.payloads.manifests import actor_of, arguments_of
from effectgate.payloads.masking import holds_mask
from effectgate.payloads.redaction import redaction
from effectgate.payloads.scope_facts import scope_facts, vouched_by
from effectgate.payloads.task_trust import TaskTrust
from effectgate.runtime.earlier_calls import NOTHING_ASKED, Earlier
from effectgate.runtime.offload import offload
from effectgate.runtime.open_target import OpenTarget
from effectgate.runtime.runtime import Runtime
from effectgate.runtime.setup import Setup
from effectgate_journal.commands.command import Command
from effectgate_journal.commands.earlier_calls import IfStillCounting
from effectgate_journal.commands.scopes import IfUnchanged, Seen
from effectgate_journal.errors import JournalUnavailable, StaleScope
from effectgate_journal.model import task_text
from effectgate_journal.model.operation import Json, Operation
from effectgate_journal.model.scopes import MOST_VALUES, Labelling, ScopeKey, Trusted
from effectgate_policies import Phase, PolicyInput
from effectgate_policies.policy_input import ScopeFacts

log = logging.getLogger(__name__)

T = TypeVar("T")

_EXACT_ROUNDS = 3
"""After these, new trusted values no longer void a decision, so a stream of them starves none."""
_MOST_ROUNDS = 100
"""Each further round takes a new label or an operator's clearing, so no caller can cause them."""


@dataclass(slots=True)
class ScopeReading:
    """One round of deciding a call. `seen` is None until `read`, and if no scope is used."""

    round: int = 0
    seen: Seen | None = None
    earlier: Earlier = NOTHING_ASKED
    """The calls that its grants' `after`s ask for, which are read and guarded with the scope."""
    for_shadow: ShadowInput | None = None

    async def read(self, runtime: Runtime, setup: Setup, op: Operation) -> ScopeFacts | None:
        self.for_shadow = partial(shadow_input, runtime, setup, op) if setup.shadow else None
        self.earlier = await runtime.earlier_calls.of(setup.config, op)
        facts = await facts_for(runtime, setup, op)
        if facts:
            key, version = ScopeKey.of(op.proposer, op.tenant), facts["version"]
            self.seen = Seen(key, version, may_gain_values=self.round >= _EXACT_ROUNDS)
        return facts

    def guarding(self, command: Command[T]) -> Command[T]:
        """The command, made to raise `StaleScope` if the scope has changed since it was read."""
        if self.earlier.reliances:
            command = IfStillCounting(self.earlier.reliances, command)
        return IfUnchanged(self.seen, command) if self.seen else command


async def until_current(deciding: Callable[[ScopeReading], Awaitable[T]]) -> T:
    """Decide and record a call, again for as long as its scope changes in between."""
    for index in range(_MOST_ROUNDS):
        try:
            return await deciding(ScopeReading(index))
        except StaleScope:
            continue
    raise JournalUnavailable("the caller's scope keeps changing")


async def current_input(
    runtime: Runtime, setup: Setup, phase: Phase, principal: Principal, op: Operation
) -> PolicyInput:
    """The input for a decision that sends nothing, and so needs no guard."""
    reading = ScopeReading()
    scope, earlier = await reading.read(runtime, setup, op), reading.earlier.facts
    now_ms, key = runtime.now_ms(), runtime.data_key
    asked = policy_input(phase, principal, op, now_ms, key, scope=scope, earlier=earlier)
    return with_pre_reads(asked, setup, op, key)


async def shadow_input(
    runtime: Runtime, setup: Setup, op: Operation, asked: PolicyInput
) -> PolicyInput:
    """A copy of the live input, with what the shadow's own grants ask about.

    None of it is guarded or shown to the live policy, so it cannot change a live decision.
    """
    config, own = setup.config, asked.copy()
    if config.shadow_grants != config.grants:
        own.pop("earlier", None)
        earlier = await runtime.earlier_calls.of(config, op, for_shadow=True)
        if earlier.facts is not None:
            own["earlier"] = earlier.facts
    if "scope" not in own and any(each.reads_scope for each in config.shadow_grants):
        own["scope"] = await _read_facts(runtime, setup, op, whole=True)
    return own


def scope_key(caller: Principal) -> ScopeKey:
    return ScopeKey.of(actor_of(caller), caller.tenant)


async def facts_for(runtime: Runtime, setup: Setup, op: Operation) -> ScopeFacts | None:
    """`input.scope` for an operation or a draft, or None if nothing uses scopes."""
    is_custom = setup.policy.custom or setup.shadow is not None
    if not (setup.config.uses_scopes or op.proposed_under or (is_custom and op.proposer.task_id)):
        return None
    return await _read_facts(runtime, setup, op, whole=is_custom)


async def _read_facts(runtime: Runtime, setup: Setup, op: Operation, *, whole: bool) -> ScopeFacts:
    scope = await runtime.journal.scope(ScopeKey.of(op.proposer, op.tenant))
    in_task = await _task_trust(runtime, op)

    def facts() -> ScopeFacts:
        arguments = arguments_of(op, runtime.data_key) if scope.trusted or in_task else None
        given = setup.config, scope, arguments, runtime.now()
        return scope_facts(*given, whole=whole, in_task=in_task, kept_labels=op.proposed_under)

    if not (scope.trusted or in_task):  # it need not look at the arguments
        return facts()
    party = op.tenant, op.proposer.subject
    return await offload(party, facts, len(op.encrypted_arguments or op.manifest))


async def _task_trust(runtime: Runtime, op: Operation) -> Callable[[Trusted], bool] | None:
    """Whether the text of the proposer's task trusts a value. None if it trusts nothing."""
    task = await runtime.journal.read.task(op.proposer.task_id) if op.proposer.task_id else None
    if task is None or not task.by_operator:
        return None
    opened = task_text.readable(task, runtime.data_key)
    if opened.encrypted:  # its key is lost, and it has only placeholders
        return None
    reading = partial(TaskTrust, opened.objective, opened.input)
    size_bytes = len(encode((opened.objective, opened.input)))
    return await offload((op.tenant, op.proposer.subject), reading, size_bytes)


def labels_of(config: Config, op: Operation) -> Labelling:
    """Those that its tool has now, and those that it had, in case the tool has been removed."""
    tool = config.tools.get(op.tool)
    names = tuple(dict.fromkeys((*op.labels, *tool.labels))) if tool and tool.labels else op.labels
    return Labelling(names, config.label_lifetime_ms)


async def vouched(
    runtime: Runtime, config: Config, op: Operation, opened: OpenTarget, response: Json
) -> tuple[Trusted, ...]:
    """What the successful answer to an operation's open step vouches for. Only the last does."""
    tool = config.tools.get(op.tool)
    if tool is None or tool.vouches is None or op.open_step is not op.steps[-1]:
        return ()
    hide = redaction(config, op, runtime.data_key, op.fetched)[1]
    work = partial(unmasked_values, tool, response, lambda value: hide(opened.masked(value)))
    try:
        return await offload(("reply", opened.target.name), work)
    except ExpressionError:  # its text may quote the answer
        log.warning("operation %s vouches for nothing: `vouches` of %s failed", op.id, op.tool)
        return ()


def unmasked_values(
    tool: Tool, response: Json, hide: Callable[[Json], Json]
) -> tuple[Trusted, ...]:
    """A value with a secret in it is left out. One more than fits shows that the scope is full."""
    values = vouched_by(tool, response)[: MOST_VALUES + 1]
    compared = zip(values, hide(values), strict=True)
    return tuple(each for each, shown in compared if each == shown and not holds_mask(each))
