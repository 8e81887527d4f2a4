"""Every event that the journal can record reads as a sentence."""

from typing import get_args

import pytest
from msgspec import inspect

from effectgate.cli.operation_text import timeline
from effectgate.views.timeline import sentence
from effectgate_journal.model import events


def event(kind, data, at="2027-01-04T09:30:00.000Z"):
    return {"type": kind, "data": data, "at": at}


def samples(kind):
    """Values with only their required fields: one, or one for each choice of a literal."""
    match kind:
        case inspect.StructType():
            fields = {e.encode_name: samples(e.type) for e in kind.fields if e.required}
            most = max(map(len, fields.values()), default=1)
            return [{name: of[n % len(of)] for name, of in fields.items()} for n in range(most)]
        case inspect.LiteralType():
            return list(kind.values)
        case inspect.UnionType():
            return [value for each in kind.types for value in samples(each)]
        case inspect.VarTupleType():
            return [[each] for each in samples(kind.item_type)]
        case inspect.DictType():
            return [{"phase": "propose", "principal": {"subject": "s"}}]
        case inspect.BoolType():
            return [True, False]
        case inspect.NoneType():
            return [None]
        case inspect.IntType() | inspect.FloatType():
            return [1]
    return ["text"]


# The gateway gives `proposed` a shape of its own, which the test of `explain` reads.
EVENTS = [each for each in get_args(events.Event) if each is not events.Proposed]


@pytest.mark.parametrize("event_type", EVENTS, ids=lambda of: of.__name__)
def test_each_event_has_a_sentence_that_needs_no_optional_field(event_type):
    kind = inspect.type_info(event_type)
    for data in samples(kind):
        assert not sentence(event(kind.tag, data)).startswith(f"{kind.tag}: "), "add its sentence"


def test_an_event_from_a_later_release_is_still_shown():
    assert sentence(event("teleported", {"to": "Mars"})) == 'teleported: {"to": "Mars"}'
    assert sentence(event("resolved", {"finding": "new"})) == 'resolved: {"finding": "new"}'


def test_a_run_of_the_same_sentence_is_told_once():
    kinds = ["turn_given", "turn_given", "verified"]
    events = [event(kind, {}, f"2027-01-04T09:30:0{n}.000Z") for n, kind in enumerate(kinds)]
    assert list(timeline(events)) == [
        "  2027-01-04",
        "  09:30:00.000  It reached the front of the queue. (2 times)",
        "  09:30:02.000  Every probe passed, so the operation is verified.",
    ]
