"""Gives each recorded decision the input that a candidate configuration would have had then.

The journal has the scope, the earlier calls and the pre-reads as they were. A candidate may ask for
more: a label that a tool did not yet give, an `after` that no grant had, or the text of a task.
Those are worked out from the events. What the journal cannot tell becomes a `Doubt`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from effectgate.admin import archive
from effectgate.admin.workbench.bench import pre_reads_wanted
from effectgate.config import Config, InvalidArguments
from effectgate.config.loading import load_for_journal
from effectgate.engine.decisions import Recorded, recorded_decisions
from effectgate.payloads.earlier_facts import History, Preconditions
from effectgate.payloads.manifests import draft_operation, manifest_of, principal_of
from effectgate.payloads.scope_facts import scope_facts, values_in
from effectgate.payloads.task_trust import TaskTrust
from effectgate_journal import reads
from effectgate_journal.model import events, scopes, task_events, task_text
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import NO_SKEW, Moment, Operation
from effectgate_journal.model.scopes import Scope, ScopeKey
from effectgate_journal.model.states import TERMINAL
from effectgate_journal.model.tasks import Task
from effectgate_journal.storage.key_files import read_data_key
from effectgate_policies import Policy, PolicyInput
from effectgate_policies.policy_input import ScopeFacts


@dataclass(frozen=True, slots=True)
class Doubt:
    """Something that the journal cannot tell. It matters only if it could change the answer."""

    why: str
    otherwise: PolicyInput | None = None
    """The input at the other extreme, if one can be made."""
    could_ease: bool = False
    """With no such input: whether the truth could only ease the answer, or only tighten it."""


@dataclass(frozen=True, slots=True)
class PastDecision:
    recorded: Recorded
    doubts: tuple[Doubt, ...]


def journal_of(config: Config) -> tuple[str, DataKey | None]:
    """The journal's URL and its data key. Raises `ConfigError`, `JournalError`."""
    config = load_for_journal(config.path)
    data_key = archive.keys(config).data_key
    return config.journal.url, read_data_key(data_key.file) if data_key.needed else None


def past_decisions(
    config: Config, policy: Policy, url: str, key: DataKey | None, since_ms: int
) -> Iterator[PastDecision]:
    """Oldest first. Earlier events than `since_ms` still count. Raises `JournalError`."""
    reading = {name for name, tool in config.tools.items() if tool.plan.before}
    with reads.past_scopes(url) as scope_at:
        pre_reads_of = _pre_read_names(url) if reading and policy.reads_before else {}
        memory = _Memory(config, policy, key, scope_at, pre_reads_of)
        for recorded in recorded_decisions(url, key, reading, memory.see):
            decision = memory.complete(recorded)
            if recorded.at_ms >= since_ms:
                yield decision


def _pre_read_names(url: str) -> dict[str, set[str]]:
    """By tool revision. A call's first decision comes before the event that would show them."""
    return {
        op.revision: set(stored.event.responses)
        for stored, op in reads.all_events(url)
        if op and isinstance(stored.event, events.PreRead)
    }


class _Memory:
    def __init__(
        self,
        config: Config,
        policy: Policy,
        key: DataKey | None,
        scope_at: Callable[[ScopeKey, int], Scope | None],
        pre_reads_of: Mapping[str, set[str]],
    ) -> None:
        self._pre_reads_of = pre_reads_of
        self._config, self._policy, self._key, self._scope_at = config, policy, key, scope_at
        self._history, self._afters = History(config.grants, key), Preconditions(config.grants)
        self._now, self._seq = Moment(0, NO_SKEW), 0
        self._pruned_ms: int | None = None
        """Some events from before this time are missing."""
        self._versions: dict[ScopeKey, int] = {}
        self._new_labels: dict[ScopeKey, Scope] = {}
        """Those that the candidate's tools would have given, and the real ones did not."""
        self._proposed_under: dict[str, list[str]] = {}
        self._heard: dict[ScopeKey, dict[str, str]] = defaultdict(dict)
        """For each scope, the latest call of each tool that vouches in the candidate."""
        self._vouched: set[str] = set()
        """The tools that really did vouch."""
        self._tasks: dict[str, Task | None] = {}
        """None for one whose text trusts nothing."""

    def see(self, stored: events.StoredEvent, op: Operation | None) -> None:
        event = stored.event
        self._history.see(stored, op)
        skew = event.skew if isinstance(event, events.ClockJumped) else self._now.skew
        if stored.seq != self._seq + 1:
            self._pruned_ms = stored.at_ms
        self._now, self._seq = Moment(stored.at_ms, skew), stored.seq
        match event:
            case scopes.ScopeEvent():
                self._see_scope(event)
            case task_events.Opened(task=task) if self._config.uses_scopes or self._policy.custom:
                self._tasks[task.id] = task if task.by_operator else None
            case events.Proposed() if op:
                if added := self._labels_added(ScopeKey.of(op.proposer, op.tenant)):
                    self._proposed_under[op.id] = added
            case events.AttemptStarted() if op:
                self._see_send(op)
        if op and stored.state in TERMINAL:
            self._proposed_under.pop(op.id, None)

    def _see_scope(self, event: scopes.ScopeEvent) -> None:
        self._versions[event.scope] = event.version
        if isinstance(event, scopes.Cleared):
            self._new_labels.pop(event.scope, None)
            self._heard.pop(event.scope, None)
        elif isinstance(event, scopes.Vouched):
            heard = self._heard.get(event.scope, {}).items()
            self._vouched.update(tool for tool, call in heard if call == event.operation_id)

    def _see_send(self, op: Operation) -> None:
        if (tool := self._config.tools.get(op.tool)) is None:
            return
        key = ScopeKey.of(op.proposer, op.tenant)
        if new := [each for each in tool.labels if each not in op.labels]:
            scope, lifetime_ms = self._new_labels.get(key), self._config.label_lifetime_ms
            scope = scopes.with_labels(scope or Scope(key), new, self._now, lifetime_ms)
            self._new_labels[key] = scope
        if tool.vouches:
            self._heard[key][op.tool] = op.id

    def complete(self, recorded: Recorded) -> PastDecision:
        """As of the last event seen."""
        asked, op = recorded.policy_input.copy(), recorded.operation
        if (about := asked["operation"]) and about["proposer"] != op.proposer.subject:
            # Another subject made the same call, and its decision is filed under this operation.
            joiner = structs.replace(op.proposer, subject=about["proposer"], task_id=None)
            op = structs.replace(op, proposer=joiner)
        self._name_resources(asked, op)
        # Each of these also completes `asked`. The last makes copies of it.
        doubts = (
            *self._earlier_calls(asked, op),
            *self._pre_reads(asked, op, recorded.allow),
            *self._scope(asked, op),
        )
        return PastDecision(replace(recorded, policy_input=asked), doubts)

    def _name_resources(self, asked: PolicyInput, op: Operation) -> None:
        """For a call made again after its tool changed. Its record may have only their digests."""
        manifest, tool = asked["manifest"], self._config.tools.get(op.tool)
        if not (tool and op.revision != manifest["tool_revision"] == tool.plan.revision):
            return
        proposer = principal_of(op.proposer)
        try:
            draft = draft_operation(op.id, tool, manifest["arguments"], proposer, op.tenant)
        except InvalidArguments:
            return
        asked["manifest"] = manifest_of(draft)
        asked["manifest"]["evidence_revision"] = manifest["evidence_revision"]

    def _earlier_calls(self, asked: PolicyInput, op: Operation) -> Iterator[Doubt]:
        then = asked.pop("earlier", None)
        if (found := self._history.earlier(op)) is None:
            return
        asked["earlier"], afters = found, self._afters.of(op)
        if self._pruned_ms is None or then == [] or len(found) == len(afters):
            return
        if self._now.ms - max(each.within_ms for each in afters) <= self._pruned_ms:
            yield Doubt("a call that `after` asks for may have been pruned", could_ease=True)

    def _pre_reads(self, asked: PolicyInput, op: Operation, was_allowed: bool) -> Iterator[Doubt]:
        tool = self._config.tools.get(op.tool)
        wanted = pre_reads_wanted(self._policy, tool) if tool else set()
        made = asked.get("before") or (self._pre_reads_of.get(op.revision) if was_allowed else ())
        if not (missing := sorted(wanted.difference(made or ()))):
            return
        asked.pop("before", None)
        asked["before_pending"] = True
        is_sent = any(step.attempts for step in op.steps)
        if asked["phase"] in ("propose", "read", "dispatch") and (is_sent or not was_allowed):
            yield Doubt(f"the pre-read {', '.join(missing)} was not made for this call")

    def _scope(self, asked: PolicyInput, op: Operation) -> Iterator[Doubt]:
        config, seen, actor = self._config, asked.get("scope"), op.proposer
        if not (seen or config.uses_scopes or (self._policy.custom and actor.task_id)):
            return
        key = ScopeKey.of(actor, op.tenant)
        key = ScopeKey(seen["kind"], op.tenant, seen["id"]) if seen else key
        arguments, unknown = asked["manifest"]["arguments"], list[str]()
        facts = seen.copy() if seen else self._unrecorded_scope(key, asked, unknown)
        is_admitted = asked["operation"] and asked["operation"]["state"]
        kept = self._proposed_under.get(op.id, []) if is_admitted else []
        facts["labels"] = sorted({*facts["labels"], *self._labels_added(key), *kept})
        asked["scope"] = facts
        if silent := sorted(self._heard.get(key, {}).keys() - self._vouched):
            unknown.append(f"the journal does not have what {', '.join(silent)} would vouch for")
        may_lack_values = self._policy.custom and self._pruned_ms is not None
        if seen and may_lack_values and self._scope_at(key, seen["version"]) is None:
            unknown.append("the scope's trusted values have been pruned")
        if unknown:
            trusted = list(dict.fromkeys((*facts["trusted"], *values_in(arguments))))
            yield Doubt("; ".join(unknown), {**asked, "scope": {**facts, "trusted": trusted}})
        if not seen and self._pruned_ms is not None and not config.labels <= {*facts["labels"]}:
            labels = sorted(config.labels.union(facts["labels"]))
            why = "a call that would have labelled the scope may have been pruned"
            yield Doubt(why, {**asked, "scope": {**facts, "labels": labels}})

    def _labels_added(self, key: ScopeKey) -> list[str]:
        return self._new_labels[key].labels_at(self._now) if key in self._new_labels else []

    def _unrecorded_scope(
        self, key: ScopeKey, asked: PolicyInput, unknown: list[str]
    ) -> ScopeFacts:
        """For a decision that was made when nothing read scopes."""
        scope = self._scope_at(key, self._versions[key]) if key in self._versions else Scope(key)
        if scope is None:
            unknown.append("the scope's events have been pruned")
        task = self._tasks.get(key.id) if key.kind == "task" else None
        task = task_text.readable(task, self._key) if task and self._key else task
        if key.kind == "task" and (key.id not in self._tasks or (task and task.encrypted)):
            unknown.append("the text of its task cannot be read")
        trust = TaskTrust(task.objective, task.input) if task and not task.encrypted else None
        given = self._config, scope or Scope(key), asked["manifest"]["arguments"], self._now
        return scope_facts(*given, whole=True, in_task=trust)
