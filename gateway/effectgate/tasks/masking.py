"""Masks a task's secrets when it is shown, and decides when its text is stored encrypted.

A task's secrets are the redacted arguments of its operations, the parts of its input at some tool's
`redact` path, and the gateway's credentials. They are masked on the way out, because most of them
become known only after the text that quotes them was stored.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast

from msgspec.json import decode, encode
from msgspec.structs import replace

from effectgate.config import Config
from effectgate.payloads.masking import REDACTED, Masker, redacted_anywhere
from effectgate.payloads.redaction import redaction, unreadable
from effectgate.runtime.runtime import Runtime
from effectgate_journal.errors import Undecryptable
from effectgate_journal.model import events, evidence, task_events, task_text
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Json, Operation, ProbeResult, Reason
from effectgate_journal.model.tasks import Answer, Claim, Observation, Task

_Part = TypeVar("_Part", Observation, Answer, Claim)
_TEXT_FIELDS: dict[type, tuple[str, ...]] = {
    Answer: ("text",),
    Claim: ("statement", "confirmed", "unconfirmed", "probes"),
    ProbeResult: ("name", "detail", "observed"),
    Observation: ("id", "source", "statement", "supports", "contradicts", "derived_from"),
}


@dataclass(frozen=True, slots=True)
class Masking:
    """A task, with what is needed to show it and its events safely."""

    stored: Task
    task: Task
    """The task with its text decrypted, but not yet masked."""

    input: dict[str, Json]
    """The task's input, masked."""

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
        """Show a question's name. A masked name gets a number, so that it stays distinct."""
        index = self.stored.questions.index(stored_name)
        name = self.task.questions[index]
        return name if self.hide(name) == name else f"{self.hide(name)} (question {index + 1})"

    def event(self, event: events.Event) -> events.Event:
        """Mask one of the task's events for an overseer."""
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
    def masked(part: Json) -> Json:
        if isinstance(part, tuple):
            return tuple(map(masked, part))
        if fields := _TEXT_FIELDS.get(type(part)):
            return replace(part, **{name: masked(getattr(part, name)) for name in fields})
        return hide(part)

    return cast(_Part, masked(value))


async def masking_of(runtime: Runtime, stored: Task) -> Masking:
    return (await maskings(runtime, [stored]))[0]


async def maskings(
    runtime: Runtime, tasks: Sequence[Task], to_work_on: Collection[str] = ()
) -> list[Masking]:
    """Prepare to show tasks. `to_work_on` has the ids of those whose own agent is reading them.

    That agent sees each value until a call that carries it is pending or may have had an effect.
    """
    by_task: defaultdict[str | None, list[Operation]] = defaultdict(list)
    for op in await _redacting_operations(runtime, [each.id for each in tasks]):
        if not (op.task_id in to_work_on and op.ended_with_nothing):
            by_task[op.task_id].append(op)
    hide, paths = runtime.setup.credentials(), input_paths(runtime.setup.config)
    return [
        _masking(runtime, each, by_task[each.id], () if each.id in to_work_on else paths, hide)
        for each in tasks
    ]


async def shown_events(
    runtime: Runtime, recorded: Sequence[events.StoredEvent]
) -> list[events.StoredEvent]:
    """Mask the text of those events that are about tasks, for an overseer."""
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
    runtime: Runtime, stored: Task, operations: list[Operation], paths: Iterable[str], hide: Masker
) -> Masking:
    key, is_readable = runtime.data_key, True
    task = task_text.readable_task(stored, key)
    try:
        of_calls = [redaction(runtime.setup.config, op, key)[1] for op in operations]
    except Undecryptable:
        of_calls, is_readable = [], False
        task = task_text.task_without_text(stored)
    shown_input, of_input = redacted_anywhere(task.input, paths)
    hide = hide.with_all([of_input, *of_calls])
    # An id that is a plain digest of masked text would confirm a guess of what was masked.
    revealing_ids = [
        each.id
        for each in task.observations
        if _masked(each, hide) != each and each.id == evidence.plain_id(each)
    ]
    hide = hide.with_all([Masker(revealing_ids)])
    hides_pre_reads = bool(operations) or runtime.setup.redacts()
    return Masking(
        stored, task, hide(shown_input), hide, key, is_readable, hides_pre_reads, bool(operations)
    )
