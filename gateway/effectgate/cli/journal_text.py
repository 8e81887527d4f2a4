"""What the journal's commands print."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from effectgate import wire
from effectgate.cli.terminal import Line, Styled, columns

if TYPE_CHECKING:
    from effectgate_journal.audit.findings import Findings


def findings(found: "Findings") -> Iterator[Line]:
    if count := found.problem_count:
        yield Styled(f"Not intact: {count} problem{'s' * (count != 1)}.", "red")
        yield from columns((each.kind, each.where, each.message) for each in found.problems)
        return
    counts = f"{found.events} events, {found.pruned} pruned, {found.redacted} redacted"
    yield Styled(f"Intact: {counts}.", "green")
    if found.events:
        yield f"The last is event {found.last_seq}, with hash {found.last_hash}."
    if found.restores:
        yield Styled(f"Restores: {found.restores}. What each one forgot is not here.", "yellow")
    if found.signed_through < found.last_seq:
        yield f"No trusted key has signed those from event {found.signed_through + 1} on."


def quarantine(status: wire.Journal) -> Iterator[Line]:
    latest = status["quarantine"]
    if latest is None:
        return
    if status["quarantined"]:
        yield Styled(f"The journal is in quarantine, since {latest['cause']}.", "yellow")
    else:
        yield f"Released. Until {latest['caution_until']}, each new send is looked for first."
    since = latest["forgotten_from"] or "its beginning"
    yield f"It has forgotten what happened from {since} to {latest['forgotten_until']}."
    yield "Do again any halt, cancellation or observation from that time."
    yield "Limits and budgets do not count what was used in it."
    yield "A call from that time may run again if it comes under another idempotency key."
    yield "`effectgate ops --unresolved` lists what is in doubt."
    if status["quarantined"]:
        yield "Then run: effectgate journal release --evidence TEXT"
