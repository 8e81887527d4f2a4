"""Narrows a configuration's grants to the calls that the journal shows them allowing.

Each suggested grant is a copy of a configured one with fewer subjects and tools, and with tighter
arguments. It keeps its approvals, approvers, conditions and place in the order, so it can allow
nothing new. The built-in policy itself says which grant decides each recorded call.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from effectgate.admin.workbench.bench import WorkbenchError
from effectgate.admin.workbench.past import PastDecision, journal_of, past_decisions
from effectgate.admin.workbench.seen_arguments import SeenArguments
from effectgate.config import Config
from effectgate.durations import format_duration
from effectgate.payloads.redaction import redaction
from effectgate_journal import reads
from effectgate_journal.model.states import NOTHING_APPLIED
from effectgate_policies import Grant, Policy, PolicyInput, PolicySource, open_policy
from effectgate_policies.engines.grant_index import GrantIndex, grant_facts
from effectgate_policies.grants import is_glob

_Name = tuple[str, str, str]
"""A call's tenant, subject and tool."""
_Uses = dict[_Name, dict[int, SeenArguments | None]]
"""The grants that each needs, by position. With None, a grant's arguments stay as they are."""

_PHASES = ("propose", "read", "dispatch", "approve")
_TIMEOUT_MS = 30_000


@dataclass(slots=True)
class Suggestion:
    decisions: int = 0
    """How many allowed a call."""
    not_granted: int = 0
    """How many of those the configured grants would not allow now."""
    grants: list[dict[str, Any]] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


async def suggest(config: Config, since_ms: int) -> Suggestion:
    """Raises `ConfigError`, `JournalError`, `PolicyError`, `WorkbenchError`."""
    url, key = journal_of(config)
    found, index = Suggestion(), GrantIndex(config.grants)
    uses: _Uses = defaultdict(dict)
    unnamed = [each.model_copy(update={"name": None}) for each in config.grants]
    unapplied = _ended_unapplied(url)
    pack = await open_policy(PolicySource(timeout_ms=_TIMEOUT_MS), unnamed)
    try:
        for past in past_decisions(config, pack, url, key, since_ms):
            asked, op = past.recorded.policy_input, past.recorded.operation
            if not (past.recorded.allow and asked["phase"] in _PHASES and asked["operation"]):
                continue
            if op.id in unapplied:
                continue
            found.decisions += 1
            name = op.tenant, asked["operation"]["proposer"], op.tool
            deciding = await _possible_grants(pack, past, name)
            if deciding == {None}:
                found.not_granted += 1
            elif len(deciding) == 1 and (at := deciding.pop()) is not None:
                fresh = SeenArguments(config.grants[at], config.tools.get(op.tool))
                if seen := uses[name].setdefault(at, fresh):
                    shown, hide = redaction(config, op, key, op.fetched)
                    seen.add(asked["manifest"]["arguments"], shown["arguments"], hide)
            else:  # any of its grants may have been the one
                uses[name] |= dict.fromkeys(index.positions(*name))
    finally:
        await pack.close()
    if not found.decisions:
        raise WorkbenchError("the journal has no allowed call in this period to learn from")
    used = {at for each in uses.values() for at in each}
    labels = [grant_facts(at, each)["label"] for at, each in enumerate(config.grants)]
    found.unused = [label for at, label in enumerate(labels) if at not in used]
    kept = _keep_approvers(config.grants, index, uses)
    whole = _guarding_lookalikes(config.grants, uses)
    for at in sorted(kept | whole):
        found.notes.append(f"Kept more of {labels[at]} than was used, as it sets who approves.")
    for each in sorted({text for name in uses for text in name[1:] if is_glob(text)}):
        found.notes.append(
            f"A grant cannot spell the name {json.dumps(each)}. It is written as "
            f"{json.dumps(_narrowest(each))}, in which ? matches any one character."
        )
    found.grants = list(_written(config.grants, uses, whole))
    return found


def _ended_unapplied(url: str) -> set[str]:
    """Calls that passed a grant, and that a pre-read, a rule, a person or the target stopped.

    Learning from these would let an agent widen the suggestion by asking for too much.
    """
    seen = (op for _, op in reads.all_events(url) if op)
    return {op.id for op in seen if op.state in NOTHING_APPLIED}


async def _possible_grants(pack: Policy, past: PastDecision, name: _Name) -> set[int | None]:
    """The grant that decides it at each extreme of the doubts. Empty if one has no extreme."""
    others = [each.otherwise for each in past.doubts if each.otherwise]
    if len(others) < len(past.doubts):
        return set()
    return {await _deciding(pack, each, name) for each in (past.recorded.policy_input, *others)}


async def _deciding(pack: Policy, asked: PolicyInput, name: _Name) -> int | None:
    proposal = asked.copy()
    proposal["phase"] = "propose"
    tenant, subject, _ = name
    proposal["principal"] = {
        **asked["principal"],
        "subject": subject,
        "tenant": tenant,
        "roles": ["agent"],
    }
    decision = await pack.decide(proposal)
    label = re.search(r"grants\[(\d+)\]", decision.reasons[0].message) if decision.allow else None
    return int(label[1]) if label else None


def _keep_approvers(grants: Sequence[Grant], index: GrantIndex, uses: _Uses) -> set[int]:
    """A call that a narrowed grant lets go would fall to a later one, with other approvers.

    So a grant with `approvers` keeps all of its calls where such a later one is suggested.
    """
    kept = set()
    for name, used in uses.items():
        ranked = sorted(index.positions(*name), key=lambda at: (grants[at].approvals, at))
        for place, at in reversed(list(enumerate(ranked))):
            approvers, later = grants[at].approvers, ranked[place + 1 :]
            if approvers and any(e in used and grants[e].approvers != approvers for e in later):
                used[at] = None
                kept.add(at)
    return kept


def _guarding_lookalikes(grants: Sequence[Grant], uses: _Uses) -> set[int]:
    """A name written with `?` also matches others, whose `approvers` must stay as they are."""
    loose = {at for name, used in uses.items() if any(map(is_glob, name)) for at in used}
    return {
        at
        for (at, grant), later in product(enumerate(grants), loose)
        if grant.approvers not in (None, grants[later].approvers)
        and (grant.approvals, at) < (grants[later].approvals, later)
    }


def _narrowest(name: str) -> str:
    """Only a wildcard can have matched a `*` or a `?`, so this matches no more than that did."""
    return name.replace("*", "?")


def _written(grants: Sequence[Grant], uses: _Uses, whole: set[int]) -> Iterator[dict[str, Any]]:
    """Tools, and then subjects, share a grant only where all else about it is the same."""
    tools: dict[tuple[int, str, str, str], set[str]] = defaultdict(set)
    for (tenant, subject, tool), used in uses.items():
        for at in used.keys() - whole:
            seen = used[at]
            arguments = json.dumps(seen.constraints() if seen else {}, sort_keys=True)
            tools[at, tenant, arguments, subject].add(_narrowest(tool))
    subjects: dict[tuple[int, str, str, tuple[str, ...]], set[str]] = defaultdict(set)
    for (at, tenant, arguments, subject), names in tools.items():
        subjects[at, tenant, arguments, tuple(sorted(names))].add(_narrowest(subject))
    for at in whole:
        subjects[at, grants[at].tenant, "{}", tuple(grants[at].tools)] = set(grants[at].subjects)
    for (at, tenant, arguments, own_tools), names in sorted(subjects.items()):
        grant = grants[at]
        written = grant.model_dump(exclude_unset=True, exclude={"after"})
        written |= {"subjects": sorted(names), "tools": list(own_tools)}
        written["tenant"] = grant.tenant if is_glob(tenant) else tenant
        if constraints := written.get("arguments", {}) | json.loads(arguments):
            written["arguments"] = constraints
        if after := grant.after:
            given = after.model_dump(exclude_unset=True, exclude={"within"})
            written["after"] = {**given, "within": format_duration(after.within)}
        yield written
