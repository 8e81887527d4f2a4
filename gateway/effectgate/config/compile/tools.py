"""Builds tools and task kinds: the plan of each, and the settings that are not in its revision."""

from collections.abc import Mapping

from effectgate.config.compile.plans import PlanCompiler
from effectgate.config.compile.visibility import Visibility
from effectgate.config.errors import suggestion
from effectgate.config.expressions import templates
from effectgate.config.expressions.cel import Condition, InvalidExpression, compile_expression
from effectgate.config.expressions.syntax import tokens
from effectgate.config.expressions.templates import leaves, references_of
from effectgate.config.plans.arguments import ArgumentSchema
from effectgate.config.plans.compiled import Compensation, Targets, TaskKind, Tool, Tools
from effectgate.config.schema.task_kinds import TaskKindSettings
from effectgate.config.schema.tools import CompensateSettings, ToolSettings
from effectgate.config.source.location import SourceLocation

DEFAULT_KIND = "default"
RESERVED_PREFIX = "effectgate_"
FOR_MUTATIONS = {
    "effect_key",
    "effect_key_changed_from",
    "compensate",
    "on_error",
    "repeat_window",
    "repeatable_when",
    "changed_elsewhere",
    "release_slot",
}


def unfit_keys(kind: str) -> set[str]:
    """The keys of an import's `defaults` that a tool of this kind ignores."""
    for_effects = {*FOR_MUTATIONS, "validation", "reconcile", "resource"}
    return {"read": for_effects, "hinted_read": {*for_effects, "resend"}}.get(kind, set())


def build_tool(
    name: str, settings: ToolSettings, where: SourceLocation, targets: Targets
) -> Tool | None:
    """Gives None after its problems, or those of a target that it uses, are reported."""
    compiler = PlanCompiler(name, settings, where, targets)
    if name.startswith(RESERVED_PREFIX):
        where.report(
            f"names that start with {RESERVED_PREFIX} are kept for the gateway's own tools"
        )
    _check_kind(settings, where)
    arguments, document = compiler.arguments, compiler.document()
    undo = settings.compensate
    for location, leaf in leaves(undo.arguments if undo else {}):
        if isinstance(leaf, str):
            compiler.visible.template(leaf, where.at("compensate", "arguments", *location))
    resources = document.get("resources") or [document["resource"]]
    if arguments is not None:
        _check_redact(settings.redact, resources, arguments, where)
    repeatable = Visibility({"args": None}, arguments).condition(
        settings.repeatable_when, where.at("repeatable_when"), is_evidence=False
    )
    vouches = compiler.vouches()
    previous_effect_key = None
    try:
        previous_effect_key = templates.trimmed(settings.effect_key_changed_from or "") or None
    except InvalidExpression as error:
        where.at("effect_key_changed_from").report(str(error))
    if arguments is None or (plan := compiler.plan_of(document)) is None:
        return None
    calls = [step["call"] for step in document["steps"]]
    return Tool(
        name=name,
        description=settings.description,
        argument_schema=arguments,
        plan=plan,
        repeat_window_ms=settings.repeat_window,
        repeatable_when=Condition(compile_expression(repeatable)) if repeatable else None,
        changed_elsewhere=settings.changed_elsewhere,
        expires_after_ms=settings.expires_after,
        release_slot=settings.release_slot,
        redact=tuple(settings.redact),
        redacts_cost=any(_shows(document["cost"], path) for path in settings.redact),
        compensate=_compensation(undo) if undo else None,
        previous_effect_key=previous_effect_key,
        labels=tuple(dict.fromkeys(settings.labels)),
        vouches=vouches,
        references={
            "resource": frozenset().union(*map(references_of, resources)),
            **{part: references_of(document[part]) for part in ("effect_key", "cost")},
            "call": frozenset().union(*(references_of(leaf) for _, leaf in leaves(calls))),
        },
    )


def build_task_kinds(
    declared: Mapping[str, TaskKindSettings | None], where: SourceLocation, targets: Targets
) -> dict[str, TaskKind]:
    """The default kind exists only if none is declared, since it would evade their budgets."""
    kinds = {}
    for name, settings in (declared or {DEFAULT_KIND: TaskKindSettings()}).items():
        if settings is None:
            continue
        compiler = PlanCompiler(name, settings, where.at(name), targets)
        plan = compiler.plan_of(compiler.document())
        if plan is None or compiler.arguments is None:
            continue
        has_budget = any(limit is not None for _, limit in settings.budget)
        opened_by = settings.opened_by or (["operator"] if has_budget else ["agent", "operator"])
        kinds[name] = TaskKind(
            name=name,
            tenants=None if settings.tenants is None else frozenset(settings.tenants),
            opened_by=tuple(opened_by),
            input_schema=compiler.arguments,
            budget=settings.budget,
            questions=tuple(settings.questions),
            plan=plan,
        )
    return kinds


def _compensation(undo: CompensateSettings) -> Compensation:
    references = tuple(
        (".".join("*" if "." in str(key) else str(key) for key in location), references_of(leaf))
        for location, leaf in leaves(undo.arguments)
    )
    return Compensation(undo.tool, templates.compile_tree(undo.arguments), references)


def check_compensation(settings: ToolSettings, where: SourceLocation, tools: Tools) -> None:
    """Checks `compensate` against the tool that it names, before an emergency needs it."""
    if settings.compensate is None:
        return
    name, given = settings.compensate.tool, settings.compensate.arguments
    where = where.at("compensate")
    if name not in tools:
        where.at("tool").report(f"no tool is named `{name}`{suggestion(name, tools)}")
    elif (tool := tools[name]) and (tool.plan.kind == "read" or tool.plan.hinted_read):
        where.at("tool").report(f"`{name}` is a read, which undoes nothing; name a mutation")
    elif tool:
        for key in given:
            if fault := tool.argument_schema.undeclared((key,)):
                where.at("arguments", key).report(f"for `{name}`, {fault}")
        if missing := [key for key in tool.input_schema.get("required", ()) if key not in given]:
            where.at("arguments").report(f"`{name}` also requires {', '.join(missing)}")


def _check_kind(settings: ToolSettings, where: SourceLocation) -> None:
    if settings.kind == "mutation":
        if settings.validation is None:
            where.report("a mutation must declare `validation`: probes, or the word `none`")
        return
    given = {key for key in settings.model_fields_set if getattr(settings, key) is not None}
    if settings.validation not in (None, "none"):
        where.at("validation").report("is for mutations; a read has no effect to verify")
    for key in given & FOR_MUTATIONS:
        where.at(key).report(f"is for mutations, and this tool is `kind: {settings.kind}`")


def _check_redact(
    paths: list[str], resources: list[str | None], arguments: ArgumentSchema, where: SourceLocation
) -> None:
    for index, text in enumerate(paths):
        path, place = tuple(text.split(".")), where.at("redact", index)
        if "" in path or "[" in text or "${" in text:
            place.report("must be keys joined by dots, such as card.number")
        elif fault := arguments.undeclared_key(path):
            place.report(fault)
        elif any(_shows(each, text) for each in resources):
            place.report("this argument would still show in `resource`; use ${sha256(...)} there")


def _shows(template: object, path: str) -> bool:
    """Whether a template's value is made from the argument at a path, other than by a digest."""
    return isinstance(template, str) and any(
        templates.reads_arguments(expression.syntax.references, [path])
        for expression in templates.compile_template(template).expressions
        if tokens(expression.source)[0] != "sha256"
    )
