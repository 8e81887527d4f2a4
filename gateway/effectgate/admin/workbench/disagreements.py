"""Sums up where the shadow policy has answered otherwise than the live one."""

from dataclasses import dataclass

from effectgate.admin.workbench.bench import NO_DECISION, verdict
from effectgate.admin.workbench.past import journal_of
from effectgate.config import Config
from effectgate.engine.decisions import is_no_answer
from effectgate.payloads.redaction import redaction
from effectgate_journal import reads
from effectgate_journal.model import events
from effectgate_policies import moment


@dataclass(frozen=True, slots=True)
class Disagreement:
    """Decisions that went the same way. The time, the id and the reasons are the latest one's."""

    shadow_revision: str
    tenant: str
    subject: str
    tool: str
    phase: str
    live: str
    shadow: str
    count: int
    at: str
    operation_id: str
    reasons: tuple[str, ...]


def disagreements(config: Config, since_ms: int) -> tuple[int, list[Disagreement]]:
    """How many decisions there were, and the disagreements, the commonest first.

    Raises `ConfigError`, `JournalError`.
    """
    url, key = journal_of(config)
    decisions, asker = 0, ""
    found: dict[tuple[str, ...], Disagreement] = {}
    for stored, op in reads.all_events(url):
        event = stored.event
        if op is None or stored.at_ms < since_ms:
            continue
        if isinstance(event, events.Decided):  # a disagreement directly follows its decision
            decisions, asker = decisions + 1, event.input["principal"]["subject"]
        elif isinstance(event, events.ShadowDisagreed):
            live, shadow = event.live, event.shadow
            was = verdict(live.allow, live.approvals_required)
            tried = verdict(shadow.allow, shadow.approvals_required)
            tried = NO_DECISION if is_no_answer(shadow) else tried
            kind = shadow.policy_revision, op.tenant, asker, op.tool, event.phase, was, tried
            hide = redaction(config, op, key)[1]
            found[kind] = Disagreement(
                *kind,
                count=1 + (found[kind].count if kind in found else 0),
                at=moment(stored.at_ms)["rfc3339"],
                operation_id=op.id,
                reasons=tuple(hide(each.message) for each in shadow.reasons),
            )
    return decisions, sorted(found.values(), key=lambda each: -each.count)
