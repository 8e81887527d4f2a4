"""Writes the grants for a draft's tools, so that none that needs approval goes without it.

Of the grants that match a call, the least demanding decides. So a wildcard cannot stay beside a
grant that asks for approval: it has to become a list of names.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from effectgate.config.errors import Location
from effectgate.config.plans.compiled import Config
from effectgate.config.source.yaml_file import YamlFile
from effectgate.scaffold.draft import CannotGenerate, Draft
from effectgate.scaffold.yaml_writing import review
from effectgate_policies.grants import is_glob


@dataclass(slots=True)
class Grants:
    added: list[dict[Any, Any]] = field(default_factory=list)
    narrowed: dict[Location, list[str]] = field(default_factory=dict)
    """The names that replace a wildcard in an existing grant."""
    notes: list[str] = field(default_factory=list)


def first_grants(draft: Draft, subject: str, tenant: str) -> Grants:
    who, grants = {"subjects": [subject], "tenant": tenant}, Grants()
    if {*draft.needs_approval} & {*draft.tools}:
        _grant(grants, who, _nameable(draft.granted, draft.granted, grants), draft.needs_approval)
    else:
        grants.added.append({**who, "tools": ["*"]})
    return grants


def further_grants(draft: Draft, config: Config, file: YamlFile) -> Grants:
    """What an existing configuration needs for a draft's tools. Raises `CannotGenerate`.

    Whoever a wildcard would have let call a new tool may call it, with approval if it needs that.
    If no grant matches a new tool, and the file has only one agent, that agent gets it.
    """
    grants, every = Grants(), [*config.tools, *draft.granted]
    held = [tool for tool in draft.tools if tool in draft.needs_approval]
    for number, grant in enumerate(config.grants):
        if grant.approvals or not (caught := _matching(grant.tools, held)):
            continue
        for index, pattern in enumerate(grant.tools):
            if _matching([pattern], held):
                rest = [tool for tool in _matching([pattern], every) if tool not in held]
                where = ("grants", number, "tools", index)
                line = f"{file.path}:{file.line_of(where)}"
                if not rest or any(_matching([tool], held) for tool in rest):
                    raise CannotGenerate(
                        f"{line}: `{pattern}` would let {caught[0]} run without approval. "
                        "Remove it from that grant, and try again"
                    )
                grants.narrowed[where] = rest
                grants.notes.append(
                    f"The grant at {line} now lists its tools in place of `{pattern}`, which "
                    "would have let a destructive tool run without approval."
                )
        kept = ("subjects", "tenant", "arguments", "approvers", "require_task")
        written = file.value_at(("grants", number))
        who = {key: written[key] for key in kept if key in written}
        _grant(grants, who, _nameable(caught, every, grants), held)
    patterns = [pattern for grant in config.grants for pattern in grant.tools]
    matched = set(_matching(patterns, draft.granted))
    rest = [tool for tool in draft.granted if tool not in matched]
    principals = _listed(file.data.get("principals"))
    agents = [each for each in principals if "agent" in _listed(each.get("roles"))]
    if rest and len(agents) == 1 and not file.data.get("oidc"):
        who = {"subjects": [agents[0]["subject"]], "tenant": agents[0]["tenant"]}
        _grant(grants, who, _nameable(rest, every, grants), held)
    elif rest:
        grants.notes.append(
            "The file does not have exactly one agent, so nobody was granted these tools. Add "
            f"them under `grants`: {', '.join(rest)}"
        )
    issuers = _listed(file.data.get("oidc"))
    if held and not issuers and all("approver" not in _listed(p.get("roles")) for p in principals):
        grants.notes.append("Nobody can approve yet. Give a principal the role `approver`.")
    if held and (config.policy.rego or config.policy.bundle or config.policy.server):
        grants.notes.append(
            "The file has a policy of its own. These tools wait for approval only if that policy "
            f"follows the grants: {', '.join(held)}"
        )
    return grants


def _grant(grants: Grants, who: dict[str, Any], tools: list[str], held: Collection[str]) -> None:
    if free := [tool for tool in tools if tool not in held]:
        grants.added.append({**who, "tools": free})
    if waiting := [tool for tool in tools if tool in held]:
        advice = review("these tools can destroy data, so each call waits for an approver.")
        grants.added.append({**who, advice: None, "tools": waiting, "approvals": 1})


def _nameable(tools: Iterable[str], every: Collection[str], grants: Grants) -> list[str]:
    """A server may call a tool `*`. A grant would read that name as a wildcard."""
    wide = [tool for tool in tools if is_glob(tool) and len(_matching([tool], every)) > 1]
    grants.notes += [f"`{tool}` has no grant, since its name matches other tools." for tool in wide]
    return [tool for tool in tools if tool not in wide]


def _matching(patterns: Iterable[str], tools: Iterable[str]) -> list[str]:
    # A bracket is plain text in a grant.
    globs = [each.replace("[", "[[]") for each in patterns if is_glob(each)]
    names = set(patterns)
    return [tool for tool in tools if tool in names or any(fnmatchcase(tool, g) for g in globs)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
