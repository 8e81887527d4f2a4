"""What operators find and do at the target. They are honest about what they could see there."""

import asyncio
from dataclasses import dataclass
from functools import partial

from effectgate.engine import operator_actions


@dataclass(frozen=True)
class Look:
    """What an operator knew when they looked at the target. It goes in the finding's evidence."""

    at_ms: int
    step: str
    attempts: tuple[str, ...]


class Operators:
    def __init__(self, world, random):
        self._world, self._random = world, random
        self.is_hasty = False
        """They may take their time over a finding, leave out its attempt, or force it."""

    def finding(self, operation, *, close=False):
        """The request that reports what the target shows now."""
        world, random = self._world, self._random
        step = operation.open_step or operation.steps[-1]
        applied = world.target.shown(world.target.effects_of(operation.id, step.name))
        later = [each for each in operation.steps if each.unknown_attempts and each is not step]
        if any(world.target.shown(world.target.effects_of(operation.id, e.name)) for e in later):
            close = close or not applied  # `not_applied` would not be true of every step in doubt
        evidence = f"look-{len(world.looks)}"
        ids = tuple(each.id for each in step.attempts)
        world.looks[evidence] = Look(world.clock.now_ms, step.name, ids)
        attempt_id = ids[-1] if ids else None
        is_hasty = self.is_hasty and not world.chance.calm
        if is_hasty and step.unknown_attempts and not step.in_flight and random.random() < 0.5:
            attempt_id = None
        return partial(
            operator_actions.resolve,
            finding="close" if close else "applied" if applied else "not_applied",
            # With nothing to name and nothing to report, the finding must be refused.
            attempt_id=attempt_id if ids or applied else "none",
            evidence=evidence,
            result={"id": 1},
            force=is_hasty and random.random() < 0.05,
        )

    async def think(self):
        if self.is_hasty and not self._world.chance.calm:
            await asyncio.sleep(self._random.random() ** 3 * 1.5)

    def finish_by_hand(self, operation):
        """Do the open step of an accepted handoff, if that is safe. Returns whether it was done."""
        target, step = self._world.target, operation.open_step
        is_theirs = operation.accepted_by
        if not (is_theirs and step and operation.open_index > 0):
            return False
        if operation.repeated_by or operation.compensation:
            return False
        if target.effects_of(operation.id, step.name):
            return False
        target.do_by_hand(operation.id, step.name)
        self._world.chance.struck["done by hand"] += 1
        return True
