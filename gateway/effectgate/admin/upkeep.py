"""Upkeep of an open journal: its status, releasing a quarantine, and pruning."""

from collections.abc import Callable
from dataclasses import replace

from effectgate import wire
from effectgate.config import Config
from effectgate.payloads.earlier_facts import Preconditions
from effectgate.payloads.masking import Masker
from effectgate.runtime.open_journal import files_of, public_keys
from effectgate.views.documents import timestamp, timestamp_if
from effectgate_journal.commands import pruning
from effectgate_journal.commands.restoring import ReleaseQuarantine
from effectgate_journal.errors import CannotOpen, Refused
from effectgate_journal.journal import Journal
from effectgate_journal.model.operation import Actor
from effectgate_journal.model.quarantine import Quarantine

DEFAULT_POST_RESTORE_MS = 24 * 3_600_000
_PATIENCE_S = 30


async def status(journal: Journal) -> wire.Journal:
    latest = await journal.read.quarantine()
    return {
        "quarantined": latest is not None and latest.release is None,
        "quarantine": _quarantine(latest) if latest else None,
        "public_key": journal.signer.public_pem if journal.signer else None,
    }


async def release(
    journal: Journal, credentials: Masker, actor: Actor, evidence: str, period_ms: int
) -> wire.Journal:
    evidence = credentials(evidence)
    await journal.submit(ReleaseQuarantine(actor, evidence, period_ms), timeout_s=_PATIENCE_S)
    return await status(journal)


async def prune(
    journal: Journal,
    config: Config,
    actor: Actor,
    older_than_ms: int,
    advance: Callable[[int], None] = lambda events: None,
    *,
    sign_earlier: bool = False,
) -> wire.Pruned:
    """Prune in batches, with other commands between. If cut short, the journal still verifies."""
    before_ms = journal.now_ms() - older_than_ms
    windows_ms = {name: tool.repeat_window_ms for name, tool in config.tools.items()}
    afters = sorted(Preconditions(config.all_grants).all, key=lambda each: each.within_ms)
    precedents_ms = {each.tool: each.within_ms for each in afters}
    found = await journal.read.identity()
    if found.signing_keys and journal.signer is None:
        message = "a pruning must be signed, and the journal's signing key is not on this machine"
        advice = "Prune where the key is, or name a copy in journal.signing_key_file"
        raise Refused("wrong_state", f"{message}. {advice}")
    try:
        trusted = public_keys(files_of(config, found).signing_key)
    except CannotOpen as error:
        raise Refused("wrong_state", str(error)) from None
    events = 0

    async def sweep(kind: type[pruning.Prune]) -> int:
        nonlocal events
        removed = 0
        command = kind(actor, before_ms, windows_ms, journal.signer, trusted, sign_earlier)
        command = replace(command, precedents_ms=precedents_ms)
        while True:
            batch = await journal.submit(command, timeout_s=_PATIENCE_S)
            removed, events = removed + batch.removed, events + batch.events
            advance(batch.events)
            if batch.last is None:
                return removed
            command = replace(command, after=batch.last)

    tasks = await sweep(pruning.PruneTasks)
    operations = await sweep(pruning.PruneOperations)
    await sweep(pruning.PruneRefusals)
    await journal.checkpoint(_PATIENCE_S)
    before = timestamp(max(before_ms, 0))
    return {"before": before, "operations": operations, "tasks": tasks, "events": events}


def _quarantine(latest: Quarantine) -> wire.Quarantine:
    lifted = latest.release
    return {
        "cause": latest.cause,
        "at": timestamp(latest.at_ms),
        "forgotten_from": timestamp_if(latest.forgotten_from_ms or None),
        "forgotten_until": timestamp(latest.at_ms),
        "only_lost_key": latest.only_lost_key,
        "released_by": lifted.by if lifted else None,
        "released_at": timestamp(lifted.at_ms) if lifted else None,
        "evidence": lifted.evidence if lifted else None,
        "caution_until": timestamp(lifted.post_restore_until_ms) if lifted else None,
    }
