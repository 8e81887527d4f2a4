"""Halts, limits and tool revisions: what governs many operations at once."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from effectgate_journal.commands.command import Command
from effectgate_journal.commands.effect_keys import ToolRecord, register_tools
from effectgate_journal.commands.groupings import regroup
from effectgate_journal.errors import Refused
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.limits import Limits
from effectgate_journal.model.operation import Actor, Operation
from effectgate_journal.storage.transaction import Transaction


class SetHalt(Command[tuple[Halt, list[Operation]]]):
    """Returns the halt, and the operations it covers whose attempts were already in flight."""

    alone = True
    halt: Halt
    lifetime_ms: int | None = None

    def run(self, tx: Transaction) -> tuple[Halt, list[Operation]]:
        halt = replace(self.halt, at_ms=tx.now_ms)
        if self.lifetime_ms is not None:
            halt = replace(halt, expires_ms=tx.now_ms + self.lifetime_ms, skew=tx.cache.skew)
        tx.set_halt(halt)
        operations = (tx.operation(active.id) for active in tx.cache.in_flight())
        return halt, [each for each in operations if halt.stops(each, tx.cache.renamed_tools)]


class LiftHalt(Command[Halt]):
    halt_id: str
    actor: Actor
    is_fleet_operator: Callable[[str], bool]

    def run(self, tx: Transaction) -> Halt:
        halt = tx.cache.halts.get(self.halt_id)
        if halt is None or self.actor.tenant not in ("*", halt.tenant or self.actor.tenant):
            raise Refused("not_found", f"no halt {self.halt_id} is in force")
        if self.actor.tenant not in ("*", halt.tenant):
            raise Refused("forbidden", 'only an operator of tenant "*" can lift a global halt')
        by_fleet = self.is_fleet_operator(halt.by) if halt.by_fleet is None else halt.by_fleet
        if by_fleet and self.actor.tenant != "*":
            raise Refused("forbidden", 'only an operator of tenant "*" can lift this halt')
        refuse_if_revoked(tx, self.actor)
        tx.lift_halt(halt, self.actor.subject)
        return halt


def refuse_if_revoked(tx: Transaction, actor: Actor) -> None:
    for halt in tx.cache.halts.values():
        if halt.subject == actor.subject and halt.tenant in (None, actor.tenant):
            raise Refused("halted", f"{halt.as_reason.message}. Another operator must lift it")


class ApplyLimits(Command[list[str]]):
    """Set these limits, even where they are looser. Returns the services that changed."""

    limits: Mapping[str, Limits]
    actor: Actor

    def run(self, tx: Transaction) -> list[str]:
        refuse_if_revoked(tx, self.actor)
        changed = tx.set_limits(self.limits, self.actor.subject)
        regroup(tx)
        return changed


class Register(Command[list[str]]):
    """Record a configuration's tools and limits, all or none.

    Returns the services whose limits stay stricter than this configuration asks.
    """

    tools: Sequence[ToolRecord]
    limits: Mapping[str, Limits]

    data_key_id: str | None = None
    """Given if the configuration cannot do without a data key."""

    def run(self, tx: Transaction) -> list[str]:
        if self.data_key_id:
            tx.refuse_other_key(self.data_key_id)
        register_tools(tx, self.tools)
        if self.data_key_id:
            tx.depend_on_key(self.data_key_id, in_digests=True)
        tx.put_revisions({tool.revision: tool.document for tool in self.tools})

        wanted = dict(self.limits)
        if tx.shared:
            for name, (_, held) in tx.cache.limits.items():
                if name in wanted:
                    wanted[name] = held.tightened_by(wanted[name])
        tx.set_limits(wanted, None)
        regroup(tx)
        return [name for name, limits in wanted.items() if limits != self.limits[name]]
