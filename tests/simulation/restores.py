"""Putting the journal back to an earlier copy, and what must hold across that."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from effectgate_journal import backups
from tests.simulation import configs
from tests.simulation.gateway import host_clock
from tests.simulation.timeline import NOTHING_APPLIED, Story

RESTORES = ("journal restore", "copy put back")


@dataclass(frozen=True)
class Backup:
    image: bytes
    events: int
    requests: int
    readings: int
    asked: int


def back_up(world):
    target = world.target
    records = (world.store.events, target.requests, target.readings, world.asked)
    return Backup(world.store.image(), *map(len, records))


def restore(world, backup, how):
    """Every replica is killed first. `journal restore` can still read the journal it replaces."""
    store, target = world.store, world.target
    for each in list(world.gateways):
        each.crash()
    world.chance.struck[how] += 1
    world.past = Story(world)
    marks = [world.mark] if world.mark else []
    del target.requests[backup.requests :], world.asked[backup.asked :]
    del target.readings[backup.readings :]
    if how == "copy put back":
        store.put_back(backup.image, backup.events)
        return
    with TemporaryDirectory() as folder:
        files = Path(folder, "backup"), Path(folder, "replaced")
        for file, image in zip(files, (backup.image, store.image()), strict=True):
            file.write_bytes(image)
        store.put_back(None, backup.events)
        clock = host_clock(world, "the operator's host")
        plan = backups.Restore(*files, marks, lambda _: True, None, lambda _: None, clock)
        store.connection.begin()
        plan.run(world.gateways[-1].link, store.connection)
        store.commit()


def no_forgotten_effect_is_repeated(story):
    """Unless a person has approved it since, which is all that can be asked for some calls."""
    if story.past is None:
        return
    for earlier in story.past.lives.values():
        forgotten = [each for each in earlier.effects if story.is_forgotten(each)]
        if not forgotten or earlier.is_beyond_promise or earlier.tool == "pop":
            continue
        for life in story.lives.values():
            if life.is_beyond_promise or not (why := _sameness(story, earlier, life)):
                continue
            for first in forgotten:
                step = first.request.step
                is_declared = first.shows_ms <= first.request.lands_by_ms and not first.by_hand
                again = [e for e in life.effects if e.request.step == step and story.is_new(e)]
                is_harmless = configs.TOOLS[life.tool].steps[step] == "always"
                if (
                    again
                    and is_declared
                    and not is_harmless
                    and not _is_approved(story, life, again)
                ):
                    yield f"{life.id} repeated step {step} of the forgotten {earlier.id}, {why}"


def _sameness(story, earlier, life):
    if earlier.id == life.id:
        return "under the same id"
    if (earlier.tool, earlier.resource) != (life.tool, life.resource) or life.predecessor:
        return None
    if earlier.of("compensated") or (earlier.end and earlier.end.state in NOTHING_APPLIED):
        return None
    if configs.TOOLS[life.tool].has_effect_key:
        return "under one effect key"
    is_identical = (earlier.subject, earlier.arguments) == (life.subject, life.arguments)
    if not is_identical or life.events[0].at_ms < story.past.ends_ms:
        return None
    is_soon = earlier.end and life.events[0].at_ms - earlier.end.at_ms < configs.REPEAT_WINDOW_MS
    return (is_soon or not earlier.end) and "as an identical call"


def _is_approved(story, life, effects):
    """An approval does not permit a resend of what the journal still has in doubt."""
    approvals = life.of("approval_given", before=effects[0].request.seq + 1)
    return bool(approvals) and life.events[0].at_ms >= story.past.ends_ms
