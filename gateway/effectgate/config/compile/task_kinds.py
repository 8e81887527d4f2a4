"""Building a task kind. Its plan is like a tool's with no steps, and is pinned in the same way."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Literal

from effectgate.config.compile.calls import CallDrafter
from effectgate.config.compile.plans import (
    Document,
    draft_before,
    draft_probe,
    draft_validation,
    plan_of,
)
from effectgate.config.compile.visibility import Visibility, names
from effectgate.config.plans.arguments import ArgumentSchema, compile_schema
from effectgate.config.plans.compiled import Target, TaskKind
from effectgate.config.plans.plan import FORMAT, Retry
from effectgate.config.schema.task_kinds import (
    AcceptanceSettings,
    TaskKindSettings,
    TaskProbeSettings,
)
from effectgate.config.source.location import SourceLocation

DEFAULT_KIND = "default"


def build_task_kinds(
    declared: Mapping[str, TaskKindSettings | None],
    site: SourceLocation,
    targets: Mapping[str, Target | None],
) -> dict[str, TaskKind]:
    """Once any kind is declared there is no free one, which would be a way around their budgets."""
    built = {
        name: _build(name, settings, site.at(name), targets)
        for name, settings in (declared or {DEFAULT_KIND: TaskKindSettings()}).items()
        if settings
    }
    return {name: kind for name, kind in built.items() if kind}


def _build(
    name: str,
    settings: TaskKindSettings,
    site: SourceLocation,
    targets: Mapping[str, Target | None],
) -> TaskKind | None:
    problems_before = len(site.problems)
    schema = compile_schema(settings.input_schema, site.at("input_schema"))
    document = _document(name, settings, site, schema, targets)
    if schema is None or document is None or len(site.problems) > problems_before:
        return None
    return TaskKind(
        name=name,
        tenants=None if settings.tenants is None else frozenset(settings.tenants),
        opened_by=tuple(settings.opened_by or _openers(settings)),
        input_schema=schema,
        budget=settings.budget,
        questions=tuple(settings.questions),
        plan=plan_of(document),
    )


def _document(
    name: str,
    settings: TaskKindSettings,
    site: SourceLocation,
    schema: ArgumentSchema | None,
    targets: Mapping[str, Target | None],
) -> Document | None:
    opening = Visibility({"args": None, "task": names(["id", "tenant", "subject"])}, schema)
    calls = CallDrafter(name, "mutation", targets, opening)
    before, visible = draft_before(settings.before, site.at("before"), calls, opening)
    validation = settings.validation
    acceptance = validation and _acceptance(validation, site.at("validation"), calls, visible)
    if not calls.is_complete:
        return None
    return {
        "format": FORMAT,
        "kind": "read",
        "service": name,
        "input_schema": settings.input_schema,
        "resource": None,
        "effect_key": None,
        "cost": 0,
        "retry": asdict(Retry()),
        "before": before,
        "steps": [],
        "validation": acceptance,
        "targets": {each: asdict(target.pin) for each, target in calls.used.items()},
    }


def _acceptance(
    settings: AcceptanceSettings, site: SourceLocation, calls: CallDrafter, visible: Visibility
) -> Document:
    probes = [
        _probe(probe, site.at("probes", index), calls, visible)
        for index, probe in enumerate(settings.probes)
    ]
    repeats = settings.model_fields_set & {"within", "attempts", "hold_for"}
    return {**draft_validation(settings, site, probes), **({} if repeats else {"attempts": 1})}


def _probe(
    probe: TaskProbeSettings, site: SourceLocation, calls: CallDrafter, visible: Visibility
) -> Document:
    if probe.for_each is None:
        return draft_probe(probe, site, calls, visible, visible)
    text = probe.for_each.strip()
    listing = visible.template(text if "${" in text else f"${{{text}}}", site.at("for_each"))
    if listing and not listing.is_whole:
        site.at("for_each").report("must be one ${...} that gives a list")
    source = listing.expressions[0].source if listing and listing.is_whole else None
    each = visible.seeing(item=None)
    return {**draft_probe(probe, site, calls, each, each), "for_each": source}


def _openers(settings: TaskKindSettings) -> list[Literal["agent", "operator"]]:
    has_budget = any(limit is not None for limit in dict(settings.budget).values())
    return ["operator"] if has_budget else ["agent", "operator"]
