"""What is hidden when a task is shown, and when its text is stored encrypted.

A task's secrets are the redacted arguments of its operations, the parts of its input that have the
path of some tool's redacted argument, and the gateway's credentials. They are masked when the task
is shown, because most of them become known only after the text that quotes them was written.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.json import decode, encode
from msgspec.structs import replace

from effectgate.config import Config
from effectgate.payloads.masking import REDACTED, Masker, redacted_anywhere
from effectgate.payloads.redaction import redaction, unreadable
from effectgate.runtime.runtime import Runtime
from effectgate_journal.errors import Undecryptable
from effectgate_journal.model import events, evidence, task_events, task_text
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Json, Operation, Reason
from effectgate_journal.model.tasks import Answer, Claim, Observation, Task

_Part = TypeVar("_Part", Observation, Answer, Claim)


@dataclass(frozen=True, slots=True)
class Masking:
    """One task, and how to show it and its events."""

    stored: Task
    task: Task
    """With its text decrypted, and not yet masked."""

    input: dict[str, Json]
    """As it may be shown."""

    hide: Masker
    key: DataKey
    is_readable: bool
    """False if a lost key has made some of its secrets unknown. Then no text is shown."""

    hides_pre_reads: bool
    hides_observations: bool
    """Its probes may have seen a secret that one of its operations was replacing."""

    def shown(self, value: _Part) -> _Part:
        if not self.is_readable:
            return replace(task_text.without_text(value), encrypted=None)
        value = task_text.readable(value, self.key)
        if isinstance(value, Claim) and self.hides_observations:
            probes = tuple(replace(e, observed=e.observed and REDACTED) for e in value.probes)
            value = replace(value, probes=probes)
        return replace(_masked(value, self.hide), encrypted=None)

    def reason(self, reason: Reason, encrypted: str | None) -> Reason:
        if not (self.is_readable or encrypted):
            return task_text.without_text(reason)
        if self.is_readable:
            reason = task_text.readable_reason(reason, encrypted, self.key)
        return replace(reason, message=self.hide(reason.message))

    def question(self, stored_name: str) -> str:
        """A name that is masked gets its number, so that it can still be told from the others."""
        index = self.stored.questions.index(stored_name)
        name = self.task.questions[index]
        return name if self.hide(name) == name else f"{self.hide(name)} (question {index + 1})"

    def event(self, event: events.Event) -> events.Event:
        """One of the task's events, as an overseer may see it."""
        match event:
            case task_events.Opened(task=first):
                opened = replace(
                    first,
                    input=self.input,
                    objective=self.hide(self.task.objective),
                    questions=tuple(map(self.question, first.questions)),
                    before=unreadable(first.before) if self.hides_pre_reads else first.before,
                    encrypted=None,
                    encrypted_before=None,
                )
                return replace(event, task=opened)
            case task_events.Observed():
                return replace(event, observation=self.shown(event.observation))
            case task_events.Answered():
                question = self.question(event.question)
                return replace(event, question=question, answer=self.shown(event.answer))
            case task_events.Claimed():
                return replace(event, claim=self.shown(event.claim))
            case task_events.Cancelled():
                reason = self.reason(event.reason, event.encrypted)
                return replace(event, reason=reason, encrypted=None)
        return event


def _masked(value: _Part, hide: Masker) -> _Part:
    def each_of(*names: str) -> dict[str, Json]:
        return {name: tuple(map(hide, getattr(value, name))) for name in names}

    if isinstance(value, Answer):
        return replace(value, text=hide(value.text))
    if isinstance(value, Claim):
        probes = tuple(
            replace(
                each, name=hide(each.name), detail=hide(each.detail), observed=hide(each.observed)
            )
            for each in value.probes
        )
        findings = each_of("confirmed", "unconfirmed")
        return replace(value, statement=hide(value.statement), probes=probes, **findings)
    return replace(
        value,
        id=hide(value.id),
        source=hide(value.source),
        statement=hide(value.statement),
        **each_of("supports", "contradicts", "derived_from"),
    )


async def masking_of(runtime: Runtime, stored: Task) -> Masking:
    return (await maskings(runtime, [stored]))[0]


async def maskings(
    runtime: Runtime, tasks: Sequence[Task], to_work_on: Collection[str] = ()
) -> list[Masking]:
    """`to_work_on` holds the ids of those that an agent is reading in order to make their calls.

    It is shown each value until a call that carries it is pending, or may have had its effect.
    """
    by_task: defaultdict[str | None, list[Operation]] = defaultdict(list)
    for op in await _redacting_operations(runtime, [each.id for each in tasks]):
        if not (op.task_id in to_work_on and op.ended_with_nothing):
            by_task[op.task_id].append(op)
    credentials, paths = runtime.setup.credentials(), input_paths(runtime.setup.config)
    return [
        _masking(
            runtime, each, by_task[each.id], () if each.id in to_work_on else paths, credentials
        )
        for each in tasks
    ]


async def shown_events(
    runtime: Runtime, recorded: Sequence[events.StoredEvent]
) -> list[events.StoredEvent]:
    """The same events, with the text of those about tasks as an overseer may see it."""
    ids = {each.event.task_id for each in recorded if isinstance(each.event, task_events.WithText)}
    if not ids:
        return list(recorded)
    tasks = await runtime.journal.read.tasks_by_id(ids)
    known = {each.task.id: each for each in await maskings(runtime, tasks)}

    def shown(event: events.Event) -> events.Event:
        if not isinstance(event, task_events.WithText):
            return event
        masking = known.get(event.task_id)  # it may have been pruned since its events were read
        return masking.event(event) if masking else task_text.event_without_text(event)

    return [replace(each, event=shown(each.event)) for each in recorded]


async def must_encrypt(runtime: Runtime, task: Task, text: object) -> bool:
    """Whether this text, which is to be added to the task, could hold one of its secrets."""
    if task.encrypted or runtime.setup.redacts():
        return True
    plain = decode(encode(text))
    if runtime.setup.credentials()(plain) != plain:
        return True
    return bool(task.used.operations and await _redacting_operations(runtime, [task.id]))


def input_paths(config: Config) -> tuple[str, ...]:
    return tuple(sorted({path for tool in config.tools.values() for path in tool.redact}))


async def _redacting_operations(runtime: Runtime, task_ids: Sequence[str]) -> list[Operation]:
    tools = [name for name, tool in runtime.setup.config.tools.items() if tool.redact]
    return await runtime.journal.read.redacting_operations(task_ids, tools) if task_ids else []


def _masking(
    runtime: Runtime,
    stored: Task,
    operations: Sequence[Operation],
    paths: Iterable[str],
    credentials: Masker,
) -> Masking:
    key, is_readable = runtime.data_key, True
    task = task_text.readable_task(stored, key)
    try:
        of_calls = [redaction(runtime.setup.config, op, key)[1] for op in operations]
    except Undecryptable:
        of_calls, is_readable = [], False
        task = task_text.task_without_text(stored)
    shown_input, of_input = redacted_anywhere(task.input, paths)
    hide = credentials.with_all([of_input, *of_calls])
    # An id that is a plain digest of masked text would confirm a guess of what was masked.
    telling_ids = [
        each.id
        for each in task.observations
        if _masked(each, hide) != each and each.id == evidence.plain_id(each)
    ]
    hide = hide.with_all([Masker(telling_ids)])
    hides_pre_reads = bool(operations) or runtime.setup.redacts()
    return Masking(
        stored, task, hide(shown_input), hide, key, is_readable, hides_pre_reads, bool(operations)
    )
