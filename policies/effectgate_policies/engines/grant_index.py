"""Selects the grants that name a call's tenant, subject and tool, so the policy sees no others.

This keeps a decision's cost independent of how many grants there are, and keeps other tenants'
grants out of an OPA server's decision log. The pack matches the names again, so a mistake here
could only hide a grant, never widen one.

A grant with `unless_labels`, `vouched` or `after` goes into `input.conditional_grants`. Rego that
does not know those keys, such as a bundle built by an earlier release, then cannot see the grant.
In `input.grants` it would be applied without its conditions.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, cast

import msgspec

from effectgate_policies.engines.encoding import encode
from effectgate_policies.grants import EACH, After, Constraint, Grant, argument_path, is_glob
from effectgate_policies.policy_input import (
    AfterFacts,
    ConstraintFacts,
    GrantFacts,
    PathFacts,
    PolicyInput,
)

_CACHED_SELECTIONS = 4096
_UNITS_MS = {
    "day": 86_400_000,
    "hour": 3_600_000,
    "minute": 60_000,
    "second": 1000,
    "millisecond": 1,
}


def grant_facts(position: int, grant: Grant) -> GrantFacts:
    """Converts a grant to the form that a policy reads in `input.grants`."""
    facts: GrantFacts = {
        "label": f"grant {grant.name}" if grant.name else f"grants[{position}]",
        "tenant": grant.tenant,
        "subjects": grant.subjects,
        "tools": grant.tools,
        "arguments": [_constraint_facts(*entry) for entry in grant.arguments.items()],
        "approvals": grant.approvals,
    }
    if grant.approvers is not None:
        facts["approvers"] = grant.approvers
    if grant.require_task:
        facts["require_task"] = True
    return facts


def condition_facts(grant: Grant) -> dict[str, Any]:
    """The keys that `input.conditional_grants` has for a grant's conditions."""
    conditions = {
        "unless_labels": grant.unless_labels,
        "vouched": [_path_facts(name) for name in grant.vouched or ()],
        "after": grant.after and after_facts(grant.after),
    }
    return {key: value for key, value in conditions.items() if value}


def after_facts(after: After) -> AfterFacts:
    return {
        "tool": after.tool,
        "same": [_path_facts(name) for name in after.same],
        "within_ms": after.within,
        "within": _in_words(after.within),
        "arguments": [_constraint_facts(*entry) for entry in after.arguments.items()],
    }


def _in_words(duration_ms: int) -> str:
    """Uses the largest unit that measures it exactly, but one day reads better as 24 hours."""
    count, unit = next(
        (duration_ms // unit_ms, unit)
        for unit, unit_ms in _UNITS_MS.items()
        if duration_ms % unit_ms == 0 and (unit, duration_ms) != ("day", unit_ms)
    )
    return unit if count == 1 else f"{count} {unit}s"


def _constraint_facts(name: str, constraint: Constraint) -> ConstraintFacts:
    checks = {check: value for check, value in constraint if value is not None}
    return cast(ConstraintFacts, {**_path_facts(name), **checks})


def _path_facts(name: str) -> PathFacts:
    path = argument_path(name)
    facts: PathFacts = {"name": name, "path": path}
    if EACH in path:
        star = path.index(EACH)
        facts["path"], facts["each"] = path[:star], path[star + 1 :]
    return facts


def glob_expression(glob: str) -> re.Pattern[str]:
    # Atomic groups keep a glob with many stars linear in the length of the name.
    first, *rest = (".".join(map(re.escape, part.split("?"))) for part in glob.split("*"))
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL)


class _Names:
    """Finds the positions of the glob lists that match a name."""

    def __init__(self, lists: Iterable[Sequence[str]]) -> None:
        self._positions: dict[str, set[int]] = defaultdict(set)
        for position, globs in enumerate(lists):
            for glob in globs:
                self._positions[glob].add(position)
        wild = filter(is_glob, self._positions)
        self._wild = [(glob_expression(glob), self._positions[glob]) for glob in wild]

    def matching(self, name: str) -> set[int]:
        found = [positions for wild, positions in self._wild if wild.fullmatch(name)]
        return set(self._positions.get(name, ())).union(*found)


class GrantIndex:
    def __init__(self, grants: Sequence[Grant], vouching_tools: Sequence[str] = ()) -> None:
        self._grants, self._vouching_tools = grants, vouching_tools
        self._subjects = _Names(grant.subjects for grant in grants)
        self._tools = _Names(grant.tools for grant in grants)
        self._facts = [
            {**grant_facts(position, grant), **condition_facts(grant)}
            for position, grant in enumerate(grants)
        ]
        self._encoded = [msgspec.Raw(encode(each)) for each in self._facts]
        self._select = lru_cache(_CACHED_SELECTIONS)(self._selection)
        self.digest = hashlib.sha256(msgspec.json.encode(self._facts)).hexdigest()

    def with_grants(self, policy_input: PolicyInput) -> dict[str, Any]:
        """Adds the matching `grants`, and any `conditional_grants`, to the input."""
        manifest, operation = policy_input["manifest"], policy_input["operation"]
        subject = policy_input["principal"]["subject"]
        if policy_input["phase"] == "approve" and operation is not None:
            subject = operation["proposer"]
        grants = self._select(manifest["tenant"], subject, manifest["tool"])
        tool = policy_input["tool"]
        if isinstance(cost := tool["cost"], float) and cost.is_integer():
            tool = {**tool, "cost": int(cost)}  # keeps `encode` on its fast path
        return {**policy_input, "tool": tool, **grants}

    def positions(self, tenant: str, subject: str, tool: str) -> list[int]:
        """The positions of the grants that name all three, in order."""
        positions = sorted(self._tools.matching(tool) & self._subjects.matching(subject))
        return [at for at in positions if self._grants[at].tenant in (tenant, "*")]

    def _selection(self, tenant: str, subject: str, tool: str) -> dict[str, list[msgspec.Raw]]:
        plain: list[msgspec.Raw] = []
        conditional: list[msgspec.Raw] = []
        for at in self.positions(tenant, subject, tool):
            if not self._grants[at].is_conditional:
                plain.append(self._encoded[at])
                continue
            facts = {**self._facts[at], "follows": len(plain)}
            if self._grants[at].vouched:  # a reason names no tool that its subject cannot call
                own = (e for e in self._vouching_tools if self.positions(tenant, subject, e))
                facts["vouched_by"] = list(own)
            conditional.append(msgspec.Raw(encode(facts)))
        return {"grants": plain, **({"conditional_grants": conditional} if conditional else {})}
