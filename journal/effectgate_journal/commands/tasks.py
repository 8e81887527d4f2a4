"""The commands that open a task, add evidence, answers and claims to it, and end it."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from effectgate_journal.commands.command import Command, T_co
from effectgate_journal.commands.operator_actions import stop_by
from effectgate_journal.commands.scopes import add_labels
from effectgate_journal.errors import Refused
from effectgate_journal.model import dedup_keys, events, evidence, task_events, task_text
from effectgate_journal.model.encryption import DataKey, key_id_of
from effectgate_journal.model.operation import Actor, Operation, Reason, Stop
from effectgate_journal.model.scopes import ScopeKey
from effectgate_journal.model.states import State
from effectgate_journal.model.tasks import Answer, Claim, Observation, Task, TaskToken, Use
from effectgate_journal.rules.follow_ups import is_exempt_from_budget
from effectgate_journal.rules.objections import wait_for_review
from effectgate_journal.storage.transaction import Transaction

_Part = TypeVar("_Part", Observation, Answer, Claim)

MOST_OBSERVATIONS = 200
"""For each subject, so that nobody can use up the room that another's contradiction needs."""
MOST_TOKENS = 100
"""Of one task, not counting those that have expired."""


class OpenTask(Command[tuple[Task, bool]]):
    """Returns the task, and whether its key had opened it already, with whatever input."""

    draft: Task
    plan_document: str
    key: str | None
    labels: tuple[str, ...] = ()
    """Its opener's. The task's scope has them before anyone can read its text."""

    def run(self, tx: Transaction) -> tuple[Task, bool]:
        draft = self.draft
        _refuse_if_revoked(tx, draft.subject, draft.tenant)
        if self.key is not None:
            digest = dedup_keys.task_key(draft, self.key)
            if earlier_id := tx.key_holder(digest):
                return unless_pruned(tx.find_task(earlier_id), earlier_id), True
            draft = replace(draft, key_digest=digest)
        if draft.encrypted:
            tx.depend_on_key(key_id_of(draft.encrypted))
        elif draft.encrypted_before and not tx.takes_key(key_id_of(draft.encrypted_before)):
            draft = replace(draft, encrypted_before=None)
        if draft.key_digest:
            tx.set_key(draft.key_digest, draft.id)
        tx.put_revisions({draft.revision: self.plan_document})
        task = tx.begin_task(draft)
        if self.labels:
            add_labels(tx, ScopeKey("task", task.tenant, task.id), self.labels)
        return task, False


def unless_pruned(earlier: Task | None, earlier_id: str) -> Task:
    """The task that a request's key has opened before. Raises `Refused`."""
    if earlier is None:
        message = f"this key opened task {earlier_id}, which is no longer in the journal"
        raise Refused("key_expired", message)
    return earlier


class TaskAction(Command[T_co], kw_only=True):
    """An action on a task. It is refused if a halt names the subject."""

    task_id: str
    actor: Actor

    def run(self, tx: Transaction) -> T_co:
        task = tx.task(self.task_id)
        _refuse_if_revoked(tx, self.actor.subject, task.tenant)
        return self.apply(tx, task)

    @abstractmethod
    def apply(self, tx: Transaction, task: Task) -> T_co: ...


class TextAction(TaskAction[T_co], kw_only=True):
    """An action that adds text to a task."""

    key: DataKey
    encrypts: bool

    def stored(self, tx: Transaction, value: _Part) -> _Part:
        if not self.encrypts:
            return value
        tx.depend_on_key(self.key.id)
        return task_text.encrypted(value, self.task_id, self.key)


def _refuse_if_revoked(tx: Transaction, subject: str, tenant: str) -> None:
    for halt in tx.cache.halts.values():
        if halt.silences(subject, tenant):
            raise Refused("halted", halt.as_reason.message)


def _unsettled(tx: Transaction, task: Task) -> Iterator[Operation]:
    """The task's unsettled operations, except compensations, which are left to finish."""
    for active in [each for each in tx.cache.unsettled.values() if each.task_id == task.id]:
        operation = tx.operation(active.id)
        if not (operation.ending or is_exempt_from_budget(tx, operation)):
            yield operation


class ReportUsage(TaskAction[Task], kw_only=True):
    report_id: str | None
    use: Use

    def apply(self, tx: Transaction, task: Task) -> Task:
        if self.report_id is not None:
            digest = dedup_keys.digest("usage", task.id, self.actor.subject, self.report_id)
            if tx.key_holder(digest):
                return task
            tx.set_key(digest, task.id)
        reported = task_events.UsageReported(task.id, self.actor.subject, self.use)
        return _stop_if_spent(tx, tx.record_of_task(reported))


class IssueToken(TaskAction[TaskToken], kw_only=True):
    """Whoever submits it has checked the actor's role, and that the subject is an agent."""

    subject: str
    sha256: str
    lifetime_ms: int

    def apply(self, tx: Transaction, task: Task) -> TaskToken:
        if task.state != "open":
            raise Refused("wrong_state", f"task {task.id} is {task.state}, and takes no new token")
        if sum(each.lasts_until(tx.now) for each in task.tokens) >= MOST_TOKENS:
            message = f"task {task.id} already has {MOST_TOKENS} tokens that have not expired"
            raise Refused("limit_exceeded", message)
        token = TaskToken(self.sha256, self.subject, tx.now_ms + self.lifetime_ms, tx.now.skew)
        tx.record_of_task(task_events.TokenIssued(task.id, self.actor.subject, token))
        return token


class ExpireTasks(Command[None]):
    task_ids: tuple[str, ...]

    def run(self, tx: Transaction) -> None:
        for task_id in self.task_ids:
            _stop_if_spent(tx, tx.task(task_id))


def _stop_if_spent(tx: Transaction, task: Task) -> Task:
    lack = task.spent(tx.now_ms)
    if lack is None:
        return task
    exhaust(tx, task, lack)
    for operation in _unsettled(tx, task):
        if operation.open_step and not operation.stop:
            # Not for this step only: one in flight may yet apply, and no later one may follow.
            tx.record(operation, events.Stopped(Stop(State.FAILED, (lack,))))
    return tx.task(task.id)


class Observe(TextAction[tuple[Task, Observation, bool]], kw_only=True):
    """Returns the task, the observation as it is kept, and whether it was known already."""

    urgent = True
    observation: Observation
    """With no id, it gets the default one."""

    def apply(self, tx: Transaction, task: Task) -> tuple[Task, Observation, bool]:
        new = self.observation
        earlier = [task_text.readable(each, self.key) for each in task.observations]
        plain, keyed = evidence.plain_id(new), evidence.keyed_id(new, task.id, self.key)
        is_default = new.id in ("", plain, keyed)
        ids = (plain, keyed) if is_default else (new.id,)
        if is_default:
            new = replace(new, id=keyed if self.encrypts else plain)
        for each in earlier:
            if each.id in ids and evidence.content(each) == evidence.content(new):
                return task, each, True
            if each.id in ids:
                message = "the observation with this id says something else, and cannot be changed"
                raise Refused("wrong_state", f"{message}. Add another that contradicts it")
        if sum(each.by == new.by for each in earlier) >= MOST_OBSERVATIONS:
            message = f"{new.by} has made the {MOST_OBSERVATIONS} observations allowed on {task.id}"
            raise Refused("limit_exceeded", message)
        new = replace(new, recorded_ms=tx.now_ms, moved_revision=evidence.is_news(new, earlier))
        task = tx.record_of_task(task_events.Observed(task.id, self.stored(tx, new)))
        if new.moved_revision:
            _hold_for_review(tx, task)
        return task, new, False


def _hold_for_review(tx: Transaction, task: Task) -> None:
    """Dispatch would find this out too. Saying it now shows an approver what they are approving."""
    for operation in _unsettled(tx, task):
        step, wait = operation.open_step, wait_for_review(task, operation)
        if wait and step and not (step.in_flight or operation.stop or operation.handoff):
            tx.record(operation, events.Waiting(wait, operation.approvals_required))


class AnswerQuestion(TextAction[Task], kw_only=True):
    question: str
    """As the task stores its name."""

    answer: str

    def apply(self, tx: Transaction, task: Task) -> Task:
        if self.question not in task.questions:
            raise Refused("not_found", f"task {task.id} has no such question")
        answer = self.stored(tx, Answer(self.answer, self.actor.subject))
        return tx.record_of_task(task_events.Answered(task.id, self.question, answer))


class RecordClaim(TextAction[tuple[Task, Claim]], kw_only=True):
    """Record what was found, and whatever has happened meanwhile that stands against it."""

    claim: Claim
    seen: Use
    """What the task had used when its operations were looked at."""

    def apply(self, tx: Transaction, task: Task) -> tuple[Task, Claim]:
        task, against = _stop_if_spent(tx, task), []
        if ending := task.cancelled or (task.handoff and task.handoff.reason):
            against.append(ending.message)
        if (task.used.operations, task.used.attempts) != (self.seen.operations, self.seen.attempts):
            against.append("its work went on while the claim was being judged")
        if task.evidence_revision != self.claim.evidence_revision:
            against.append("its evidence changed while the claim was being judged")
        claim = replace(self.claim, unconfirmed=(*against, *self.claim.unconfirmed))
        claim = replace(claim, at_ms=tx.now_ms, operations=task.used.operations)
        return tx.record_of_task(task_events.Claimed(task.id, self.stored(tx, claim))), claim


class CancelTask(TextAction[Task], kw_only=True):
    urgent = True
    reason: str | None = None

    def apply(self, tx: Transaction, task: Task) -> Task:
        if task.cancelled:
            return task
        by = self.actor.subject
        if task.state == "accepted":
            raise Refused("wrong_state", f"task {task.id} is accepted, and cannot be cancelled")
        reason, encrypted = task_text.cancellation(task.id, by, self.reason), None
        if self.encrypts and self.reason:
            # Each operation gets a copy, and could mask only its own arguments in it.
            if tx.takes_key(self.key.id):
                encrypted = task_text.encrypt(reason.message, task.id, self.key)
            reason = task_text.cancellation(task.id, by)
        tx.record_of_task(task_events.Cancelled(task.id, by, reason, encrypted))
        for operation in _unsettled(tx, task):
            stop_by(tx, operation, self.actor, Stop(State.CANCELLED, (reason,)))
        return tx.task(task.id)


def exhaust(tx: Transaction, task: Task, lack: Reason) -> Task:
    if task.state != "open":
        return task
    return tx.record_of_task(task_events.Exhausted(task.id, lack))
