"""Opens and cancels tasks, and records their usage, observations and answers.

A task permits nothing by itself, and the policy still judges each of its calls. These functions
raise `Refused`, which is journaled, or `JournalUnavailable`.
"""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

from msgspec.structs import replace

from effectgate.config import InvalidArguments, Scope, TaskKind
from effectgate.config.schema.task_kinds import BudgetSettings
from effectgate.engine import access
from effectgate.engine.conversation import serving
from effectgate.engine.reading import PreReads, Unmet, read_before
from effectgate.identity import Principal, Role, caller_name
from effectgate.identity.principal import EVERY_TENANT
from effectgate.payloads.manifests import TrueValues, actor_of
from effectgate.payloads.masking import holds_mask, redacted_anywhere
from effectgate.payloads.redaction import unreadable
from effectgate.runtime.offload import offload
from effectgate.runtime.runtime import Runtime
from effectgate.tasks.labels import label_as_writer, labels_of_writer
from effectgate.tasks.masking import input_paths, masking_of, must_encrypt
from effectgate_journal.commands import tasks as commands
from effectgate_journal.errors import Refused
from effectgate_journal.model import dedup_keys, evidence, task_text
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Actor, Json
from effectgate_journal.model.tasks import Budget, Observation, Task, Use

_DIGEST_ID = re.compile("obs_[0-9a-f]{32}")


@dataclass(frozen=True, slots=True)
class Opening:
    kind: str
    input: dict[str, Json]
    budget: BudgetSettings
    objective: str | None = None
    questions: Sequence[str] = ()
    agents: Sequence[str] | None = None
    key: str | None = None


async def open_task(runtime: Runtime, caller: Principal, opening: Opening) -> tuple[Task, bool]:
    """Open a task. Also return whether its idempotency key had opened it already."""
    async with access.refusals_journaled(runtime, caller):
        access.require_role(caller, "agent", "operator")
        if caller.task_id:
            raise Refused("forbidden", "a task token cannot open a task")
        kind = _kind(runtime, caller, opening.kind)
        access.require_role(caller, *kind.opened_by)
        draft = _draft(runtime, caller, kind, opening)
        await offload((caller.tenant, caller.subject), partial(_check_input, runtime, kind, draft))
        if opening.key is not None and (earlier := await _opened_by(runtime, draft, opening.key)):
            return earlier, True  # its pre-reads need not hold any longer
        await refuse_if_halted(runtime, caller, draft)
        scope = scope_of_task(draft, runtime.data_key)
        with serving(caller_name(draft.tenant, draft.subject, None), caller.delegation):
            before = await read_before(runtime.setup, kind.plan, scope, runtime.now_ms)
        if isinstance(before, Unmet):
            hide = redacted_anywhere(draft.input, input_paths(runtime.setup.config))[1]
            raise Refused(
                "wrong_state", f"the task cannot be opened: {hide(before.reason.message)}"
            )
        stored = await _as_stored(runtime, draft, before)
        labels = await labels_of_writer(runtime, caller)
        task, replayed = await runtime.commit(
            commands.OpenTask(stored, kind.plan.document, opening.key, labels)
        )
        return _same_task(runtime, task, draft) if replayed else task, replayed


async def _as_stored(runtime: Runtime, draft: Task, before: PreReads) -> Task:
    stored, shown = draft, before.without_credentials
    if await must_encrypt(runtime, draft, (draft.input, draft.objective, draft.questions)):
        stored, shown = task_text.encrypted(draft, draft.id, runtime.data_key), unreadable(shown)
    if shown != before.responses or holds_mask(shown):
        encrypted = task_text.encrypt(before.responses, draft.id, runtime.data_key)
        stored = replace(stored, encrypted_before=encrypted)
    return replace(stored, before=shown)


def scope_of_task(task: Task, key: DataKey) -> Scope:
    """Return the unmasked variables of the task kind's expressions. Raises `Undecryptable`."""
    about = {"id": task.id, "tenant": task.tenant, "subject": task.subject}
    arguments, true = task_text.decrypted(task, key).input, TrueValues(None)
    before = task_text.true_pre_reads(task, key) or true.at(("before",), task.before, None)
    return true.scope({"args": arguments, "task": about, "before": before})


async def refuse_if_halted(runtime: Runtime, caller: Principal, task: Task) -> None:
    """Refuse a halted caller before any target is read. The commit checks for halts again."""
    for halt in await runtime.journal.read.halts():
        if halt.silences(caller.subject, task.tenant):
            raise Refused("halted", halt.as_reason.message)


def _kind(runtime: Runtime, caller: Principal, name: str) -> TaskKind:
    if caller.tenant == EVERY_TENANT:
        raise Refused("forbidden", 'a task belongs to one tenant, so tenant "*" cannot open one')
    kinds = {
        each.name: each
        for each in runtime.setup.config.task_kinds.values()
        if each.tenants is None or caller.tenant in each.tenants
    }
    if name not in kinds:
        known = ", ".join(kinds) or "none"
        raise Refused("invalid_arguments", f"there is no task kind {name!r}. The kinds: {known}")
    return kinds[name]


def _draft(runtime: Runtime, caller: Principal, kind: TaskKind, opening: Opening) -> Task:
    agents = None if opening.agents is None else tuple(opening.agents)
    if "agent" in caller.roles:
        agents = tuple(dict.fromkeys((caller.subject, *(agents or ()))))
    return Task(
        id=runtime.new_id("task"),
        tenant=caller.tenant,
        subject=caller.subject,
        kind=kind.name,
        revision=kind.plan.revision,
        input=opening.input,
        budget=_tightest(kind.budget, opening.budget),
        objective=opening.objective,
        agents=agents,
        questions=tuple(dict.fromkeys((*kind.questions, *opening.questions))),
        by_operator="operator" in caller.roles,
    )


def _check_input(runtime: Runtime, kind: TaskKind, draft: Task) -> None:
    try:
        kind.input_schema.check(draft.input)
        kind.plan.bind(scope_of_task(draft, runtime.data_key))
    except InvalidArguments as error:
        raise Refused("invalid_arguments", f"the task's input is invalid: {error}") from None


def _tightest(*budgets: BudgetSettings) -> Budget:
    def least(name: str) -> Json:
        limits = (getattr(each, name) for each in budgets)
        return min((each for each in limits if each is not None), default=None)

    return Budget(*map(least, ("operations", "attempts", "cost", "tokens", "spend", "deadline")))


async def _opened_by(runtime: Runtime, draft: Task, key: str) -> Task | None:
    task_id = await runtime.journal.read.key_holder(dedup_keys.task_key(draft, key))
    if task_id is None:
        return None
    earlier = commands.unless_pruned(await runtime.journal.read.task(task_id), task_id)
    return _same_task(runtime, earlier, draft)


def _same_task(runtime: Runtime, earlier: Task, draft: Task) -> Task:
    """Return the task that this key opened earlier. Raises `Refused` if the request differs."""
    asked = task_text.decrypted(earlier, runtime.data_key)
    if (asked.kind, asked.input, asked.objective) != (draft.kind, draft.input, draft.objective):
        raise Refused(
            "idempotency_key_reused",
            f"this key belongs to task {earlier.id}, whose kind, input or objective is different",
        )
    return earlier


@asynccontextmanager
async def taking_part(
    runtime: Runtime, caller: Principal, task_id: str, *or_roles: Role
) -> AsyncIterator[Task]:
    async with access.refusals_journaled(runtime, caller):
        task = await access.find_task(runtime, caller, task_id)
        access.require_part_in(caller, task, *or_roles)
        yield task


class _CommonFields(TypedDict):
    task_id: str
    actor: Actor
    key: DataKey
    encrypts: bool


async def common_fields(
    runtime: Runtime, caller: Principal, task: Task, text: object
) -> _CommonFields:
    """Return the fields shared by every command that adds this text to a task.

    The task's scope first gets the labels of an agent that writes the text.
    """
    await label_as_writer(runtime, caller, task)
    encrypts = await must_encrypt(runtime, task, text)
    return _CommonFields(
        task_id=task.id, actor=actor_of(caller), key=runtime.data_key, encrypts=encrypts
    )


async def report_usage(
    runtime: Runtime, caller: Principal, task_id: str, report_id: str | None, use: Use
) -> Task:
    async with taking_part(runtime, caller, task_id, "operator"):
        actor = actor_of(caller)
        return await runtime.commit(
            commands.ReportUsage(task_id=task_id, actor=actor, report_id=report_id, use=use)
        )


async def observe(
    runtime: Runtime, caller: Principal, task_id: str, new: Observation
) -> tuple[Task, Observation, bool]:
    async with taking_part(runtime, caller, task_id, "approver", "operator") as task:
        if new.material:
            access.require_role(caller, "approver", "operator")
        # Otherwise an agent could take the id of a contradiction that it expects, and block it.
        own_ids = evidence.plain_id(new), evidence.keyed_id(new, task.id, runtime.data_key)
        if _DIGEST_ID.fullmatch(new.id) and new.id not in own_ids:
            message = "id: an id of this form must be the observation's digest. Choose another"
            raise Refused("malformed_request", message)
        common = await common_fields(runtime, caller, task, new)
        return await runtime.commit(commands.Observe(**common, observation=new))


async def answer(
    runtime: Runtime, caller: Principal, task_id: str, question: str, text: str
) -> Task:
    """Answer a question, which may be named by its true name or by its masked one."""
    async with taking_part(runtime, caller, task_id, "approver", "operator") as task:
        access.require_role(caller, "approver", "operator")
        masking = await masking_of(runtime, task)
        names = dict(zip(masking.task.questions, task.questions, strict=True))
        names = {masking.question(each): each for each in task.questions} | names
        if question not in names:
            raise Refused("not_found", f"task {task.id} has no question with that name")
        common = await common_fields(runtime, caller, task, text)
        return await runtime.commit(
            commands.AnswerQuestion(**common, question=names[question], answer=text)
        )


async def cancel(runtime: Runtime, caller: Principal, task_id: str, reason: str | None) -> Task:
    async with taking_part(runtime, caller, task_id, "operator") as task:
        common = await common_fields(runtime, caller, task, reason)
        return await runtime.commit(commands.CancelTask(**common, reason=reason))
