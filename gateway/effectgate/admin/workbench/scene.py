"""What a gateway would remember of some made-up calls: their scopes, outcomes and the time.

Scopes, trust, earlier calls and the policy's input all come from the gateway's own functions.
Every method raises `WorkbenchError` for a mistake in a call, so that it is not taken for a denial.
"""

import time
from dataclasses import dataclass, replace

import rfc8785
from msgspec import structs

from effectgate.admin.workbench.bench import Bench, WorkbenchError
from effectgate.admin.workbench.calls import (
    Call,
    Caller,
    TaskToken,
    principal_for,
    tool_named,
    unix_ms,
)
from effectgate.config import ExpressionError, InvalidArguments, Tool
from effectgate.config.errors import suggestion
from effectgate.engine.policy_input import sample_input
from effectgate.engine.scopes import scope_key, unmasked_values
from effectgate.identity import Principal
from effectgate.payloads.earlier_facts import earlier_among
from effectgate.payloads.manifests import draft_operation
from effectgate.payloads.redaction import redaction
from effectgate.payloads.scope_facts import scope_facts
from effectgate.payloads.task_trust import TaskTrust
from effectgate_journal.model.operation import NO_SKEW, Ending, Json, Moment, Operation
from effectgate_journal.model.scopes import Scope, ScopeKey, with_labels, with_values
from effectgate_journal.model.states import TERMINAL, State
from effectgate_policies import Phase, PolicyInput
from effectgate_policies.policy_input import ScopeFacts


@dataclass(frozen=True, slots=True)
class Trial:
    """A call that has been checked, and the operation that it would become."""

    call: Call
    tool: Tool
    asker: Principal
    proposer: Principal
    draft: Operation | None
    """None in the phase `list`, which is about no call."""


class Scene:
    def __init__(self, bench: Bench, at: str | None = None) -> None:
        self._config, self._is_custom = bench.config, bench.policy.custom
        self.now = Moment(unix_ms(at) if at else time.time_ns() // 1_000_000, NO_SKEW)
        self.operations: list[Operation] = []
        self._scopes: dict[ScopeKey, Scope] = {}
        self._tasks: list[TaskToken] = []

    def wait(self, duration_ms: int) -> None:
        if self.now.ms + duration_ms >= unix_ms("9998-12-31T00:00:00Z"):
            raise WorkbenchError("this waits until after the year 9998")
        self.now = Moment(self.now.ms + duration_ms, NO_SKEW)

    def clear(self, caller: Caller) -> None:
        key = scope_key(self._proposer(caller, principal_for(self._config, caller)))
        self._scopes[key] = Scope(key, self._scope(key).version + 1)

    def begin(self, call: Call) -> Trial:
        """Checks a call, and gives its scope the labels and values that it lists."""
        config, tool = self._config, tool_named(self._config, call.tool)
        made = [each.name for each in tool.plan.before]
        if call.before is not None and sorted(call.before) != sorted(made):
            each = f"each of the pre-reads {', '.join(made)}"
            has = each if made else "nothing: it has no pre-reads"
            raise WorkbenchError(f"for {call.tool}, `before` must give {has}")
        for label in set(call.labels) - config.labels:
            near = suggestion(label, config.labels)
            raise WorkbenchError(f"no tool has the label `{label}`{near}")
        asker = principal_for(config, call)
        proposer = replace(self._proposer(call, asker), subject=call.proposer or call.subject)
        task = call.task.model_dump() if isinstance(call.task, TaskToken) else None
        name, draft = f"trial-{len(self.operations) + 1}", None
        try:
            rfc8785.dumps([call.arguments, call.claims, call.before, call.trusted, task])
            if call.phase != "list":
                draft = draft_operation(name, tool, call.arguments, proposer, proposer.tenant)
        except (InvalidArguments, rfc8785.CanonicalizationError) as error:
            cause = f"the call is refused before any policy is asked: {error}"
            raise WorkbenchError(cause) from None
        key = scope_key(proposer)
        scope = with_labels(self._scope(key), call.labels, self.now, config.label_lifetime_ms)
        self._scopes[key] = with_values(scope, call.trusted)
        return Trial(call, tool, asker, proposer, draft)

    def input_of(self, trial: Trial, phase: Phase | None, before: Json) -> PolicyInput:
        call, config, draft = trial.call, self._config, trial.draft
        earlier = earlier_among(config.grants, draft, self.operations, self.now) if draft else None
        asked = sample_input(
            config,
            trial.proposer,
            call.tool,
            call.arguments,
            phase=phase,
            now_ms=self.now.ms,
            scope=self._facts(trial),
            earlier=earlier,
            before=before,
        )
        asked["principal"]["subject"] = call.subject
        asked["principal"]["tenant"] = trial.asker.tenant
        if call.task:
            kind = call.task.kind if isinstance(call.task, TaskToken) else call.task
            asked["task"] = {"id": trial.proposer.task_id or "trial", "kind": kind}
        return asked

    def record(self, draft: Operation, state: State, *, is_compensated: bool = False) -> None:
        """Keeps an admitted call, as settled now if that state is final."""
        if state in TERMINAL:
            draft = structs.replace(draft, ending=Ending(state, ()), settled_ms=self.now.ms)
        undoing = "trial" if is_compensated else None
        self.operations.append(structs.replace(draft, compensated_by=undoing))

    def answer(self, tool: Tool, draft: Operation, response: Json) -> None:
        """Applies a sent call's labels, and what its successful response vouches for."""
        config, key = self._config, ScopeKey.of(draft.proposer, draft.tenant)
        scope = with_labels(self._scope(key), tool.labels, self.now, config.label_lifetime_ms)
        if response is not None:
            try:
                rfc8785.dumps(response)
                values = unmasked_values(tool, response, redaction(config, draft)[1])
            except (ExpressionError, rfc8785.CanonicalizationError) as error:
                raise WorkbenchError(f"`vouches` cannot use this response: {error}") from None
            scope = with_values(scope, values)
        self._scopes[key] = scope

    def _scope(self, key: ScopeKey) -> Scope:
        return self._scopes.get(key) or Scope(key)

    def _proposer(self, caller: Caller, principal: Principal) -> Principal:
        tenant, task_id = caller.tenant or principal.tenant, None
        if tenant == "*":
            raise WorkbenchError(f"{caller.subject} acts in every tenant; give the call's tenant")
        if isinstance(task := caller.task, TaskToken):
            if task not in self._tasks:
                if task.id and any(each.id == task.id for each in self._tasks):
                    raise WorkbenchError(f"task {task.id} was given differently in an earlier step")
                self._tasks.append(task)
            task_id = task.id or f"trial-task-{self._tasks.index(task) + 1}"
        return replace(principal, tenant=tenant, task_id=task_id)

    def _facts(self, trial: Trial) -> ScopeFacts | None:
        task, config = trial.call.task, self._config
        trust = TaskTrust(task.objective, task.input) if isinstance(task, TaskToken) else None
        if not (config.uses_scopes or (trust and self._is_custom)):
            return None
        scope, arguments = self._scope(scope_key(trial.proposer)), trial.call.arguments
        return scope_facts(config, scope, arguments, self.now, whole=self._is_custom, in_task=trust)
