"""Selects the grants that name a call's tenant, subject and tool, so the policy sees no others.

This keeps a decision's cost independent of how many grants there are, and keeps other tenants'
grants out of an OPA server's decision log. The pack matches the names again, so a mistake here
could only hide a grant, never widen one.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from effectgate_policies.engines.encoding import encode
from effectgate_policies.grants import EACH, Constraint, Grant, argument_path, is_glob
from effectgate_policies.policy_input import ConstraintFacts, GrantFacts, PolicyInput

_CACHED_SELECTIONS = 4096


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


def _constraint_facts(name: str, constraint: Constraint) -> ConstraintFacts:
    path = argument_path(name)
    checks: Any = {check: value for check, value in constraint if value is not None}
    facts: ConstraintFacts = {"name": name, "path": path}
    if EACH in path:
        star = path.index(EACH)
        facts["path"], facts["each"] = path[:star], path[star + 1 :]
    facts.update(checks)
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
    def __init__(self, grants: Sequence[Grant]) -> None:
        self._tenants = [grant.tenant for grant in grants]
        self._subjects = _Names(grant.subjects for grant in grants)
        self._tools = _Names(grant.tools for grant in grants)
        facts = [grant_facts(*entry) for entry in enumerate(grants)]
        self._encoded = [msgspec.Raw(encode(each)) for each in facts]
        self._select = lru_cache(_CACHED_SELECTIONS)(self._search)
        self.digest = hashlib.sha256(msgspec.json.encode(facts)).hexdigest()

    def with_grants(self, policy_input: PolicyInput) -> dict[str, Any]:
        """Adds the matching `grants` to the input."""
        manifest, operation = policy_input["manifest"], policy_input["operation"]
        subject = policy_input["principal"]["subject"]
        if policy_input["phase"] == "approve" and operation is not None:
            subject = operation["proposer"]
        grants = self._select(manifest["tenant"], subject, manifest["tool"])
        tool = policy_input["tool"]
        if isinstance(cost := tool["cost"], float) and cost.is_integer():
            tool = {**tool, "cost": int(cost)}  # keeps `encode` on its fast path
        return {**policy_input, "tool": tool, "grants": grants}

    def _search(self, tenant: str, subject: str, tool: str) -> list[msgspec.Raw]:
        positions = sorted(self._tools.matching(tool) & self._subjects.matching(subject))
        return [self._encoded[at] for at in positions if self._tenants[at] in (tenant, "*")]
