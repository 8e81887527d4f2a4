"""Encrypting the text of a task: its input, and whatever users, agents and probes wrote into it.

That text may hold a value that a tool redacts. It usually arrives before the call that shows which
part is the secret, so it is encrypted whole. The stored value then has placeholders where its text
was, and the text in its `encrypted` field. A task's state can be derived from the placeholders
alone, so its events can be replayed and checked without the key.
"""

import re
from contextlib import suppress
from typing import TypeVar

from msgspec import convert, to_builtins
from msgspec.structs import replace

from effectgate_journal.errors import Undecryptable
from effectgate_journal.model import task_events
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Json, Reason
from effectgate_journal.model.tasks import Answer, Claim, Observation, Task

T = TypeVar("T", Task, Observation, Answer, Claim, Reason)
_Part = TypeVar("_Part", Task, Observation, Answer, Claim)

PLACEHOLDER = "[redacted]"

_NUMBERED_QUESTION = re.compile(r"question \d{1,3}")


def _placeholders(value: Task | Observation | Answer | Claim | Reason) -> dict[str, Json]:
    """What stands in each of its fields that hold text."""
    match value:
        case Task():
            return {
                "input": {},
                "objective": value.objective and PLACEHOLDER,
                "questions": tuple(f"question {n + 1}" for n in range(len(value.questions))),
            }
        case Observation():
            lists = ("supports", "contradicts", "derived_from")
            return {
                "id": PLACEHOLDER,
                "source": PLACEHOLDER,
                "statement": value.statement and PLACEHOLDER,
                **{name: (PLACEHOLDER,) * len(getattr(value, name)) for name in lists},
            }
        case Answer():
            return {"text": PLACEHOLDER}
        case Claim():
            return {
                "statement": value.statement and PLACEHOLDER,
                "confirmed": (PLACEHOLDER,) * len(value.confirmed),
                "unconfirmed": (PLACEHOLDER,) * len(value.unconfirmed),
                "probes": tuple(
                    replace(each, name=PLACEHOLDER, detail=PLACEHOLDER, observed=None)
                    for each in value.probes
                ),
            }
        case Reason():
            return {"message": PLACEHOLDER}


def without_text(value: T) -> T:
    return replace(value, **_placeholders(value))


def encrypted(value: _Part, task_id: str, key: DataKey) -> _Part:
    text = {name: getattr(value, name) for name in _placeholders(value)}
    return replace(without_text(value), encrypted=encrypt(text, task_id, key))


def decrypted(value: _Part, key: DataKey) -> _Part:
    """Of a task, only what it was opened with. Raises `Undecryptable`."""
    if value.encrypted is None:
        return value
    text = decrypt(value.encrypted, key)
    typed = convert(to_builtins(value) | text, type(value))
    return replace(value, encrypted=None, **{name: getattr(typed, name) for name in text})


def readable(value: _Part, key: DataKey) -> _Part:
    """As `decrypted`, but it keeps its placeholders if the key is not the one that it needs."""
    with suppress(Undecryptable):
        return decrypted(value, key)
    return value


def readable_reason(reason: Reason, whole: str | None, key: DataKey) -> Reason:
    """A cancellation's reason, with the words of whoever cancelled if they can be read."""
    with suppress(Undecryptable):
        return replace(reason, message=decrypt(whole, key)) if whole else reason
    return reason


def true_pre_reads(task: Task, key: DataKey) -> Json:
    """None if they are not encrypted, or if the key is not the one that they need."""
    with suppress(Undecryptable):
        return task.encrypted_before and decrypt(task.encrypted_before, key)
    return None


def readable_task(stored: Task, key: DataKey) -> Task:
    """With as much of its text as the key can read. Its pre-reads stay as they are stored."""
    task = readable(stored, key)
    return replace(
        task,
        observations=tuple(readable(each, key) for each in stored.observations),
        answers={name: readable(each, key) for name, each in _answers(stored, task).items()},
        claim=stored.claim and readable(stored.claim, key),
    )


def task_without_text(stored: Task) -> Task:
    task = without_text(stored)
    return replace(
        task,
        observations=tuple(map(without_text, stored.observations)),
        answers={name: without_text(each) for name, each in _answers(stored, task).items()},
        claim=stored.claim and without_text(stored.claim),
        before=dict.fromkeys(stored.before, PLACEHOLDER),
    )


def _answers(stored: Task, renamed: Task) -> dict[str, Answer]:
    names = dict(zip(stored.questions, renamed.questions, strict=True))
    return {names[name]: each for name, each in stored.answers.items()}


def event_without_text(event: task_events.WithText) -> task_events.WithText:
    """One whose text is encrypted comes back unchanged."""
    match event:
        case task_events.Opened():
            return replace(event, task=task_without_text(event.task))
        case task_events.Observed():
            return replace(event, observation=without_text(event.observation))
        case task_events.Answered():
            is_numbered = _NUMBERED_QUESTION.fullmatch(event.question)
            question = event.question if is_numbered else PLACEHOLDER
            return replace(event, question=question, answer=without_text(event.answer))
        case task_events.Claimed():
            return replace(event, claim=without_text(event.claim))
        case task_events.Cancelled():
            return replace(event, reason=cancellation(event.task_id, event.by))


def cancellation(task_id: str, by: str, words: str | None = None) -> Reason:
    said = f": {words}" if words else ""
    return Reason("cancelled", f"task {task_id} was cancelled by {by}{said}")


def encrypt(value: Json, task_id: str, key: DataKey) -> str:
    """With its task's id, so that writing a guess into another task gives other ciphertext."""
    return key.encrypt((task_id, value))


def decrypt(text: str, key: DataKey) -> Json:
    """Raises `Undecryptable`."""
    return key.decrypt(text)[1]
