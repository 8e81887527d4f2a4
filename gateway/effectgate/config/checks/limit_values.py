"""Checks that a limit's `by` can have a value for each tool of its service."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from effectgate.config.compile.visibility import Visibility, names
from effectgate.config.errors import Location, Problem, dotted
from effectgate.config.expressions import templates
from effectgate.config.expressions.syntax import tokens
from effectgate.config.plans.compiled import Tool, Tools
from effectgate.config.schema.services import ServiceSettings
from effectgate.config.source.location import SourceLocation
from effectgate_adapters import Json
from effectgate_journal.model.limits import Limits

_VISIBLE = Visibility({"args": None, "operation": names(["tenant", "subject"])})
_SHARED = "To let such calls share one window, write ${args.?NAME.orValue('none')}"
_MOST_NAMED = 5


def check(
    services: Mapping[str, ServiceSettings], tools: Tools, root: SourceLocation
) -> list[Problem]:
    """Reports each `by` that cannot work, and returns warnings about those that may not."""
    warnings: list[Problem] = []
    for name, service in services.items():
        for index, window in enumerate(service.limits):
            where = root.at("services", name, "limits", index, "by")
            if window.by is None or (template := _VISIBLE.template(window.by, where)) is None:
                continue
            if not any(each.syntax.references for each in template.expressions):
                where.report("this is the same for every call; write ${args.NAME}")
            plans = ((each, each.plan) for each in tools.values() if each)
            counted = [e for e, plan in plans if plan.service == name and plan.kind == "mutation"]
            warnings += _check_arguments(template, counted, where)
            if not counted:
                cause = f"no mutation has `service: {name}`, so this limit stops no call"
                warnings.append(where.problem(cause))
            elif window.cost is not None and all(each.plan.cost == 0 for each in counted):
                cause = "no tool of this service has a `cost`, so this limit stops no call"
                warnings.append(where.problem(cause))
    return warnings


def trimmed(limits: Limits) -> Limits:
    """The same limits, with one spelling of each `by` that has passed `check`."""
    windows = (replace(each, by=each.by and templates.trimmed(each.by)) for each in limits.windows)
    return replace(limits, windows=tuple(windows)).in_order()


def _check_arguments(
    template: templates.Template, tools: list[Tool], where: SourceLocation
) -> Iterator[Problem]:
    for expression in template.expressions:
        is_guarded = not {"has", "?", "in"}.isdisjoint(tokens(expression.source))
        for reference in sorted(expression.syntax.references, key=dotted):
            if reference[0] != "args":
                continue
            path, name = reference[1:], dotted(reference)
            faults = {e.name: fault for e in tools if (fault := e.argument_schema.undeclared(path))}
            if is_guarded:
                if tools and len(faults) == len(tools):
                    yield where.problem(f"for every tool of this service, {faults[tools[0].name]}")
            elif faults:
                where.report(
                    f"every call of {_listed(list(faults))} would be refused, because "
                    f"{next(iter(faults.values()))}. {_SHARED}"
                )
            elif lax := [e.name for e in tools if not _is_required(e.input_schema, path)]:
                yield where.problem(
                    f"`{name}` is not required by {_listed(lax)}, and a call without it is "
                    f"refused. {_SHARED}"
                )


def _is_required(schema: Json, path: Location) -> bool:
    """False only where the schema plainly declares an optional property."""
    for key in path:
        if not isinstance(schema, dict) or key not in schema.get("properties", {}):
            return True
        if key not in schema.get("required", ()):
            return False
        schema = schema["properties"][key]
    return True


def _listed(tools: list[str]) -> str:
    more = f" and {len(tools) - _MOST_NAMED} more" if len(tools) > _MOST_NAMED else ""
    return ", ".join(tools[:_MOST_NAMED]) + more
