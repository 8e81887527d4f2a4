"""Warns of an `unless_labels`, `vouched` or `after` that does not do what it seems to.

A misspelt label is never held and a misspelt path has no value, so both let every call through.
Like the other findings about grants, these do not stop a load, or a tool could not be removed.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from effectgate.config.checks.idle_grants import matching
from effectgate.config.errors import Problem, suggestion
from effectgate.config.plans.compiled import Tool, Tools
from effectgate.config.source.location import SourceLocation
from effectgate_policies import Grant
from effectgate_policies.build.checks.grant_overlaps import makes_pointless
from effectgate_policies.engines.grant_index import GrantIndex, grant_facts
from effectgate_policies.grants import After, argument_path


def condition_mistakes(
    grants: Sequence[Grant], tools: Tools, section: SourceLocation
) -> Iterator[Problem]:
    if not (conditional := [(at, each) for at, each in enumerate(grants) if each.is_conditional]):
        return
    known = {name: tool for name, tool in tools.items() if tool}
    labels = {label for tool in known.values() for label in tool.labels}
    index = GrantIndex(grants)
    for position, grant in conditional:
        where = section.at(position)
        own = {name: known[name] for pattern in grant.tools for name in matching(pattern, known)}
        for at, label in enumerate(grant.unless_labels or ()):
            if label not in labels:
                cause = f"no tool has the label `{label}`{suggestion(label, labels)}"
                yield where.at("unless_labels", at).problem(f"{cause}; it stops no call")
        if grant.vouched and own:
            yield from _vouched(grant.vouched, own, where.at("vouched"))
        if grant.after:
            yield from _after(grant.after, own, known, where.at("after"))
        if bypass := _bypass(grant, grants, index):
            yield where.problem(bypass)


def _undeclared(tool: Tool, name: str) -> str | None:
    return tool.argument_schema.undeclared_key(tuple(argument_path(name)))


def _vouched(
    names: Sequence[str], tools: Mapping[str, Tool], where: SourceLocation
) -> Iterator[Problem]:
    """Of a grant's tools, each may have only some of the paths, but it must have one."""
    faults = {
        tool: [_undeclared(declared, name) for name in names] for tool, declared in tools.items()
    }
    misspelt = [at for at in range(len(names)) if all(each[at] for each in faults.values())]
    first = next(iter(faults))
    for at in misspelt:
        cause = (
            f"for `{first}`, {faults[first][at]}; an absent argument passes, so it stops no call"
        )
        yield where.at(at).problem(cause)
    for tool, own in faults.items() if len(misspelt) < len(names) else ():
        if all(own):
            yield where.problem(f"`{tool}` has none of these arguments, so all of its calls pass")
    for name in (name for name, tool in tools.items() if _sends_undeclared_arguments(tool)):
        yield where.problem(
            f"`{name}` sends on arguments that it does not declare, so a call can name a "
            "destination in one, such as `bcc`; give its input_schema `additionalProperties: false`"
        )


def _sends_undeclared_arguments(tool: Tool) -> bool:
    closing = (tool.input_schema.get(e) for e in ("additionalProperties", "unevaluatedProperties"))
    return ("args",) in tool.references["call"] and not any(each is False for each in closing)


def _after(
    after: After, own: Mapping[str, Tool], known: Mapping[str, Tool], where: SourceLocation
) -> Iterator[Problem]:
    never = "so this grant never matches"
    earlier = known.get(after.tool)
    if earlier is None:
        cause = f"there is no tool `{after.tool}`, {never}{suggestion(after.tool, known)}"
        yield where.at("tool").problem(cause)
    elif earlier.plan.kind == "read" or earlier.plan.validation is None:
        lack = "is a read" if earlier.plan.kind == "read" else "has no probes"
        yield where.at("tool").problem(f"`{after.tool}` {lack} and is never verified, {never}")
    both = {**own, **({after.tool: earlier} if earlier else {})}
    for (at, name), tool in product(enumerate(after.same), both.values()):
        if fault := _undeclared(tool, name):
            cause = f"for `{tool.name}`, {fault}; an absent value equals no other"
            yield where.at("same", at).problem(cause)
    for name in after.arguments:
        if earlier and (fault := _undeclared(earlier, name)):
            cause = f"for `{after.tool}`, {fault}; a call without it never counts"
            yield where.at("arguments", name).problem(cause)


def _bypass(grant: Grant, grants: Sequence[Grant], index: GrantIndex) -> str | None:
    """Names another grant that lets a subject call a tool of this one without its conditions.

    A grant for only some of what a glob matches is taken to be an intended exception.
    """
    for subject, tool in product(grant.subjects, grant.tools):
        part = grant.model_copy(update={"subjects": [subject], "tools": [tool]})
        # The index finds the grants whose globs match these names, even where those are globs.
        for position in index.positions(grant.tenant, subject, tool):
            if not makes_pointless(grants[position], part):
                continue
            label = grant_facts(position, grants[position])["label"]
            return (
                f"this restricts nothing for `{tool}`: {label} lets `{subject}` make the same "
                f"calls with fewer conditions; narrow {label}, give it approvals, or remove it"
            )
    return None
