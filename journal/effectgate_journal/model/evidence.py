"""Weighing a task's observations. Saying a thing again, or summarising it, adds no weight."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.json import encode
from msgspec.structs import replace

from effectgate_journal.model import dedup_keys
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.tasks import Observation


@dataclass(slots=True)
class Weight:
    """The independent sources for and against one thing."""

    supporting: set[str] = field(default_factory=set)
    contradicting: set[str] = field(default_factory=set)
    observations: list[str] = field(default_factory=list)


def content(observation: Observation) -> Observation:
    """What was observed, whoever passed it on, when, and under which id."""
    return replace(observation, id="", by="", recorded_ms=0, moved_revision=False)


def plain_id(observation: Observation) -> str:
    """The default id in a task whose text is stored in the clear."""
    return f"obs_{dedup_keys.digest(encode(content(observation)).decode())[:32]}"


def keyed_id(observation: Observation, task_id: str, key: DataKey) -> str:
    """The default id of one that is stored encrypted. It confirms no guess of what it says."""
    return f"obs_{key.digest(encode((task_id, content(observation))))[:32]}"


def is_news(observation: Observation, earlier: Sequence[Observation]) -> bool:
    """Whether what was proposed without knowing of it needs another look."""
    said = content(observation)
    if any(content(each) == said for each in earlier):
        return False
    parents = [each for each in earlier if each.id in observation.derived_from]
    if len(parents) < len(observation.derived_from):
        parents = []  # it draws on something that nobody has seen here
    retold = {name for each in parents for name in each.contradicts}
    return observation.material or not retold.issuperset(observation.contradicts)


def weights(observations: Sequence[Observation]) -> dict[str, Weight]:
    by_id = {each.id: each for each in observations}
    found: defaultdict[str, Weight] = defaultdict(Weight)
    for each in observations:
        sources = _first_sources(each, by_id)
        for name in dict.fromkeys((*each.supports, *each.contradicts)):
            weight = found[name]
            weight.observations.append(each.id)
            if name in each.supports:
                weight.supporting |= sources
            if name in each.contradicts:
                weight.contradicting |= sources
    return dict(found)


def _first_sources(observation: Observation, by_id: dict[str, Observation]) -> set[str]:
    """Where it comes from in the end. A name that is no observation's id is a source's."""
    sources, seen, pending = set(), {observation.id}, [observation.id]
    while pending:
        name = pending.pop()
        known = by_id.get(name)
        if known and known.derived_from:
            pending += set(known.derived_from) - seen
            seen.update(known.derived_from)
        else:
            sources.add(known.source if known else name)
    return sources
