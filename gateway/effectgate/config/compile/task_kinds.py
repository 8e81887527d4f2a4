"""Builds the task kinds. Each has a plan like a tool's, with no steps, and a revision."""

from collections.abc import Mapping

from effectgate.config.compile.plans import PlanCompiler, plan_of
from effectgate.config.plans.arguments import compile_schema
from effectgate.config.plans.compiled import Target, TaskKind
from effectgate.config.schema.task_kinds import TaskKindSettings
from effectgate.config.source.location import SourceLocation

DEFAULT_KIND = "default"


def build_task_kinds(
    declared: Mapping[str, TaskKindSettings | None],
    where: SourceLocation,
    targets: Mapping[str, Target | None],
) -> dict[str, TaskKind]:
    """The default kind exists only if none is declared, since it would evade their budgets."""
    kinds = {}
    for name, settings in (declared or {DEFAULT_KIND: TaskKindSettings()}).items():
        if settings is None:
            continue
        problems_before = len(where.problems)
        schema = compile_schema(settings.input_schema, where.at(name, "input_schema"))
        compiler = PlanCompiler(name, settings, where.at(name), schema, targets)
        document = compiler.document()
        if (
            schema is None
            or len(where.problems) > problems_before
            or not compiler.calls.is_complete
        ):
            continue
        has_budget = any(limit is not None for _, limit in settings.budget)
        kinds[name] = TaskKind(
            name=name,
            tenants=None if settings.tenants is None else frozenset(settings.tenants),
            opened_by=tuple(
                settings.opened_by or (["operator"] if has_budget else ["agent", "operator"])
            ),
            input_schema=schema,
            budget=settings.budget,
            questions=tuple(settings.questions),
            plan=plan_of(document),
        )
    return kinds
