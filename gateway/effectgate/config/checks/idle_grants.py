"""Warns of grants that name something unknown, which would otherwise show only as denials.

They are not errors, since removing a tool or a principal must not be held up by a grant.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from effectgate.config.compile.imports import Entry
from effectgate.config.errors import Problem, suggestion
from effectgate.config.plans.compiled import Tools
from effectgate.config.schema.settings import ConfigSettings
from effectgate.config.source.location import SourceLocation
from effectgate_policies import Grant
from effectgate_policies.grants import argument_path


def idle_grants(file: ConfigSettings, tools: Tools, root: SourceLocation) -> Iterator[Problem]:
    tenants = {each.tenant for each in file.principals}.union(*(each.tenants for each in file.oidc))
    for index, grant in enumerate(file.grants):
        where = root.at("grants", index)
        yield from _tools_and_arguments(grant, tools, where)
        if grant.tenant in tenants or (tenants and grant.tenant == "*"):
            yield from _subjects_and_approvers(grant, file, where)
        elif tenants:
            near = suggestion(grant.tenant, tenants)
            cause = f"no principal or issuer has tenant `{grant.tenant}`{near}"
            yield where.at("tenant").problem(cause)


def ungranted_compensations(
    file: ConfigSettings, entries: Mapping[str, Entry], root: SourceLocation
) -> Iterator[Problem]:
    """Warns of granted tools whose compensation nobody is granted."""
    patterns = {pattern for grant in file.grants for pattern in grant.tools}
    granted = {name for pattern in patterns for name in matching(pattern, entries)}
    for name, entry in entries.items():
        undo = entry.settings.compensate if entry.settings else None
        # A pack offers undoings whether or not the owner wants them.
        is_own = entry.where.at("compensate").file is root.file
        if undo and is_own and name in granted and undo.tool not in granted:
            cause = f"no grant names `{undo.tool}`, so nobody can compensate, not even an operator"
            yield entry.where.at("compensate", "tool").problem(cause)


def fewest_approvals(grants: Iterable[Grant], tools: Collection[str]) -> dict[str, int]:
    """For each tool that a grant names, the fewest approvals that any such grant asks for."""
    fewest: dict[str, int] = {}
    for grant in grants:
        for name in (each for pattern in grant.tools for each in matching(pattern, tools)):
            fewest[name] = min(grant.approvals, fewest.get(name, grant.approvals))
    return fewest


def _tools_and_arguments(grant: Grant, tools: Tools, where: SourceLocation) -> Iterator[Problem]:
    for index, pattern in enumerate(grant.tools):
        matched = [tool for name in matching(pattern, tools) if (tool := tools[name])]
        if not matched:
            near = suggestion(pattern, tools)
            yield where.at("tools", index).problem(f"`{pattern}` matches no tool{near}")
        for name in grant.arguments if matched else ():
            path = tuple(argument_path(name))
            faults = [each.argument_schema.undeclared_key(path) for each in matched]
            if all(faults):
                cause = f"for `{pattern}`, {faults[0]}; a call without it never matches this grant"
                yield where.at("arguments", name).problem(cause)


def _subjects_and_approvers(
    grant: Grant, file: ConfigSettings, where: SourceLocation
) -> Iterator[Problem]:
    def reaches(tenants: Collection[str]) -> bool:
        return grant.tenant in (*tenants, "*") or "*" in tenants

    for key, patterns, role in (
        ("subjects", grant.subjects, None),
        ("approvers", grant.approvers or (), "approver"),
    ):
        known = {
            each.subject
            for each in file.principals
            if reaches([each.tenant]) and role in (None, *each.roles)
        }
        prefixes = [
            each.subject_prefix or ""
            for each in file.oidc
            if reaches(each.tenants) and role in (None, *each.roles)
        ]
        for index, pattern in enumerate(patterns):
            start = re.split(r"[*?]", pattern)[0]
            may_be_issued = any(
                start.startswith(prefix) or (start != pattern and prefix.startswith(start))
                for prefix in prefixes
            )
            if not may_be_issued and not matching(pattern, known):
                who = f"principal with the role {role}" if role else "principal"
                within = "" if grant.tenant == "*" else f" in tenant `{grant.tenant}`"
                cause = f"`{pattern}` matches no {who}{within}{suggestion(pattern, known)}"
                yield where.at(key, index).problem(cause)


def matching(pattern: str, names: Collection[str]) -> list[str]:
    if not {*pattern} & {*"*?"}:
        return [pattern] if pattern in names else []
    # A bracket is plain text in a grant.
    return [name for name in names if fnmatchcase(name, pattern.replace("[", "[[]"))]
