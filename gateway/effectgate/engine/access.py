"""Deciding who may see what, and journaling refused requests.

These rules are code and not policy, so that viewing and halting work while the policy is down.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from effectgate.engine import exposure
from effectgate.engine.signing_in import is_another_user, offer_token
from effectgate.identity import Principal, Role
from effectgate.identity.principal import EVERY_TENANT
from effectgate.payloads.manifests import actor_of
from effectgate.payloads.redaction import OVERSEERS
from effectgate.runtime.runtime import Runtime
from effectgate.telemetry.instruments import REFUSALS
from effectgate_journal.commands.admission import Refuse
from effectgate_journal.commands.operator_actions import RenewProposer, renews
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.model import events
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.operation import Operation, Reason
from effectgate_journal.model.tasks import Task

_REFUSAL_PATIENCE_S = 0.5
_LONGEST_NAME = 200
_LONGEST_MESSAGE = 1000


def oversees(caller: Principal) -> bool:
    """Whether the caller sees other subjects' operations."""
    return not OVERSEERS.isdisjoint(caller.roles)


def is_proposer(caller: Principal, operation: Operation) -> bool:
    """A task token is the proposer only within its own task."""
    proposer = operation.proposer
    is_same = (caller.subject, caller.tenant) == (proposer.subject, proposer.tenant)
    return is_same and caller.task_id in (None, operation.task_id)


def shares_answer(caller: Principal, operation: Operation) -> bool:
    """Identical calls are matched across a subject's tasks, so any that joined may be answered."""
    proposer = operation.proposer
    is_same = (caller.subject, caller.tenant) == (proposer.subject, proposer.tenant)
    return is_same and operation.is_known_in(caller.task_id)


def is_own_call(caller: Principal, operation: Operation) -> bool:
    """One subject may act for many users and tasks. Each has its own questions and messages."""
    proposer = operation.proposer
    is_same = (caller.delegation, caller.task_id) == (proposer.delegation, proposer.task_id)
    return is_same and is_proposer(caller, operation)


def require_role(caller: Principal, *roles: Role) -> None:
    if caller.roles.isdisjoint(roles):
        raise Refused("forbidden", f"{caller.subject} needs the role {' or '.join(roles)}")


def oversees_fleet(caller: Principal) -> bool:
    return caller.tenant == EVERY_TENANT and oversees(caller)


def require_fleet_operator(caller: Principal, because: str) -> None:
    require_role(caller, "operator")
    if caller.tenant != EVERY_TENANT:
        raise Refused("forbidden", f'{because}, so this takes an operator of "*"')


def tenant_meant(caller: Principal, named: str | None) -> str | None:
    """The tenant that a request is about. None means all of them."""
    if caller.tenant == EVERY_TENANT:
        return None if named == EVERY_TENANT else named
    if named not in (None, caller.tenant):
        raise Refused("forbidden", 'only a principal of tenant "*" acts across tenants')
    return caller.tenant


async def find(runtime: Runtime, caller: Principal, operation_id: str) -> Operation:
    """Raises `not_found`, also for an operation that the caller may not see."""
    operation = await runtime.journal.read.operation(operation_id)
    if operation is None or not _may_see(caller, operation):
        raise Refused("not_found", f"there is no operation {operation_id[:_LONGEST_NAME]}")
    exposure.note(operation)
    return await renew_proposer(runtime, caller, runtime.watches.shared(operation))


def _may_see(caller: Principal, operation: Operation) -> bool:
    if oversees(caller):
        return caller.tenant in (operation.tenant, EVERY_TENANT)
    is_theirs = caller.tenant == operation.tenant and operation.proposed_by(caller.subject)
    return is_theirs and operation.is_known_in(caller.task_id)


async def find_task(runtime: Runtime, caller: Principal, task_id: str) -> Task:
    task = await runtime.journal.read.task(task_id)
    if task is None or not may_see_task(caller, task):
        raise Refused("not_found", f"there is no task {task_id[:_LONGEST_NAME]}")
    return task


def may_see_task(caller: Principal, task: Task) -> bool:
    if oversees(caller):
        return caller.tenant in (task.tenant, EVERY_TENANT)
    return works_on(caller, task)


def require_part_in(caller: Principal, task: Task, *or_roles: Role) -> None:
    if not works_on(caller, task) and caller.roles.isdisjoint(or_roles):
        others = "".join(f", nor an {role}" for role in or_roles)
        raise Refused("forbidden", f"{caller.subject} is not an agent of task {task.id}{others}")


def works_on(caller: Principal, task: Task) -> bool:
    is_agent = "agent" in caller.roles and caller.tenant == task.tenant
    return is_agent and task.is_worked_by(caller.subject) and caller.task_id in (None, task.id)


def task_meant(caller: Principal, named: str | None) -> str | None:
    """The task that a call belongs to. Raises `Refused`."""
    if caller.task_id and named not in (None, caller.task_id):
        raise Refused("forbidden", f"this token is for task {caller.task_id}, and for no other")
    return caller.task_id or named


def may_see_halt(runtime: Runtime, caller: Principal, halt: Halt) -> bool:
    """A halt on a subject in every tenant is shown only where that subject is known to be."""
    if caller.tenant not in (EVERY_TENANT, halt.tenant or caller.tenant):
        return False
    if halt.subject is None or halt.subject == caller.subject:
        return True
    if caller.tenant in (EVERY_TENANT, halt.tenant):
        return oversees(caller)
    return oversees(caller) and names_a_principal(runtime, halt.subject, caller.tenant)


def names_a_principal(runtime: Runtime, subject: str, tenant: str | None) -> bool:
    """Whether a static principal of this name can act in the tenant. None means any tenant."""
    known = runtime.setup.config.directory.find(subject)
    return any(tenant is None or each.tenant in (tenant, EVERY_TENANT) for each in known)


async def renew_proposer(runtime: Runtime, caller: Principal, operation: Operation) -> Operation:
    """If the caller is its proposer and has a newer token, record that, so that it can go on."""
    if not caller.issuer or operation.ending or is_another_user(runtime.setup, caller, operation):
        return operation
    if renews(actor_of(caller), operation.proposer):
        operation = await runtime.commit(RenewProposer(operation.id, actor_of(caller)))
    return await offer_token(runtime, caller, operation)


@asynccontextmanager
async def refusals_journaled(
    runtime: Runtime,
    caller: Principal,
    *,
    tool: str | None = None,
    about: Operation | None = None,
    notes: list[events.Note] | None = None,
) -> AsyncIterator[None]:
    try:
        yield
    except Refused as refusal:
        await journal_refusal(runtime, caller, refusal, tool=tool, about=about, notes=notes)
        raise


async def journal_refusal(
    runtime: Runtime,
    caller: Principal,
    refusal: Refused,
    *,
    tool: str | None = None,
    about: Operation | None = None,
    notes: list[events.Note] | None = None,
) -> None:
    """Journal a refusal if the caller's quota allows. It stands even if the journal is down."""
    if refusal.refusal_id:
        return
    if not runtime.load.refusals.has_quota(caller, runtime.now_ms()):
        runtime.load.refusals.skip(caller)
        REFUSALS.labels(refusal.code).inc()
        return
    runtime.load.refusals.charge(caller, runtime.now_ms())
    hide = runtime.setup.credentials()  # a refusal may quote what its caller typed
    event = events.RequestRefused(
        runtime.new_id("ref"),
        caller.subject,
        Reason(refusal.code, hide(str(refusal))[:_LONGEST_MESSAGE]),
        tool and hide(tool)[:_LONGEST_NAME],
        about.id if about else None,
        runtime.load.refusals.take_skipped(caller),
    )
    command = Refuse(about.tenant if about else caller.tenant, event, tuple(notes or ()))
    with suppress(JournalUnavailable):
        await runtime.journal.submit(command, timeout_s=_REFUSAL_PATIENCE_S)
        refusal.refusal_id = event.id
