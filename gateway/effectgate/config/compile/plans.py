"""From a tool as it is written to the document of its plan, checking each part on the way.

Every shorthand and default is spelt out here, so two ways of writing a tool give one document.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from effectgate.config.compile.calls import CallDrafter
from effectgate.config.compile.visibility import Visibility, names
from effectgate.config.expressions.templates import trimmed
from effectgate.config.plans.arguments import ArgumentSchema
from effectgate.config.plans.compiled import Target
from effectgate.config.plans.plan import FORMAT, Plan, Retry
from effectgate.config.schema.tools import (
    CallSettings,
    PreReadSettings,
    ProbeSettings,
    ReconcileSettings,
    ResendSettings,
    StepKeys,
    StepSettings,
    ToolSettings,
    ValidationSettings,
)
from effectgate.config.source.location import SourceLocation
from effectgate.durations import format_duration

Document = dict[str, Any]

_NUMBERS = ("INT", "UINT", "DOUBLE", "DYN")


class PlanDrafter:
    def __init__(
        self,
        name: str,
        tool: ToolSettings,
        site: SourceLocation,
        arguments: ArgumentSchema | None,
        targets: Mapping[str, Target | None],
    ) -> None:
        self._name, self._tool, self._site = name, tool, site
        self._admission = Visibility(
            {"args": None, "operation": names(["tenant", "subject"])}, arguments
        )
        self._kind = "read" if tool.kind == "read" else "mutation"
        self.calls = CallDrafter(name, self._kind, targets, self._admission)
        self.visible = self._admission.seeing(operation=names(["id", "tenant", "subject"]))
        """What a call may read. It grows as pre-reads and steps are drafted."""

    def document(self) -> Document:
        """It is fit for use only if no problem was reported, and `calls.is_complete`."""
        tool, site = self._tool, self._site
        before, self.visible = draft_before(
            tool.before, site.at("before"), self.calls, self.visible
        )
        without_results = self.visible
        steps = self._steps()
        validation = None
        if isinstance(tool.validation, ValidationSettings):
            validation = self._validation(tool.validation, site.at("validation"), without_results)
        return {
            "format": FORMAT,
            "kind": self._kind,
            "hinted_read": tool.kind == "hinted_read" or None,
            "service": tool.service or self._name,
            "input_schema": tool.input_schema,
            "resource": self._key(tool.resource, site.at("resource")),
            "effect_key": self._key(tool.effect_key, site.at("effect_key")),
            "cost": self._cost(),
            "retry": asdict(self._retry()),
            "before": before,
            "steps": steps,
            "validation": validation,
            "targets": {name: asdict(target.pin) for name, target in self.calls.used.items()},
        }

    def _key(self, text: str | None, site: SourceLocation) -> str | None:
        template = None if text is None else self._admission.template(text, site)
        if text is None or template is None:
            return None
        if not template.expressions and "args." in text:
            site.report("this is fixed text; to use an argument, write ${args.NAME}")
        return trimmed(text)

    def _cost(self) -> int | float | str:
        cost, site = self._tool.cost, self._site.at("cost")
        template = self._admission.template(cost, site) if isinstance(cost, str) else None
        if template and not (template.is_whole and template.expressions[0].type_name in _NUMBERS):
            site.report("must be a number, or one ${...} that gives a number")
        return cost

    def _retry(self) -> Retry:
        retry = self._tool.retry
        if retry.backoff > retry.max_backoff and "max_backoff" in retry.model_fields_set:
            self._site.at("retry", "max_backoff").report("is shorter than backoff")
        longest_ms = max(retry.backoff, retry.max_backoff)
        return Retry(retry.attempts, retry.backoff, longest_ms, retry.deadline)

    def _steps(self) -> list[Document]:
        tool, site = self._tool, self._site
        if tool.steps is None:
            if tool.call is None:
                site.report("needs `call`, or `steps`")
                return []
            return [self._step("main", tool.call, tool, site)]
        for key in tool.model_fields_set & {"call", *StepKeys.model_fields}:
            site.at(key).report("cannot be beside `steps`; move it into a step")
        _check_unique(tool.steps, site.at("steps"))
        return [
            self._step(step.name, step.call, step, site.at("steps", index))
            for index, step in enumerate(tool.steps)
        ]

    def _step(
        self, name: str, call: CallSettings, step: StepKeys, site: SourceLocation
    ) -> Document:
        visible = self.visible.seeing(step=names(["key"]))
        judging = visible.seeing(response=self.calls.response(call))
        self.visible = self.visible.adding("steps", name, names(["result"]))
        within_ms = step.resend.within if isinstance(step.resend, ResendSettings) else None
        if within_ms is not None and within_ms <= step.timeout:
            site.at("resend", "within").report(
                f"must be longer than the step's timeout ({format_duration(step.timeout)}), "
                "or no resend could ever be made in time"
            )
        if step.resend != "never" and self._tool.kind == "hinted_read":
            site.at("resend").report("cannot be given: a hinted read is never sent again")
        if step.reconcile and self._tool.kind != "mutation":
            site.at("reconcile").report("is for mutations; a read has no effect to look for")
        own = judging.condition(step.rejected_when, site.at("rejected_when"))
        rejections = {each.name: own or each.rejected_when for each in self.calls.targets(call)}
        closing = {
            each.name
            for each in self.calls.targets(call)
            if self._tool.kind == "mutation" and (self._tool.on_error or each.on_error) == "close"
        }
        return {
            "name": name,
            "call": self.calls.call(call, site.at("call"), visible, is_step=True),
            "timeout_ms": step.timeout,
            "applied_when": judging.condition(
                step.applied_when, site.at("applied_when"), is_evidence=False
            ),
            "rejections": {target: source for target, source in rejections.items() if source},
            "closes_on_error": sorted(closing) or None,
            "result": judging.expression(step.result, site.at("result")),
            "resend": step.resend if within_ms is None else "within",
            "resend_within_ms": within_ms,
            "reconcile": step.reconcile
            and self._reconcile(step.reconcile, site.at("reconcile"), visible),
        }

    def _reconcile(
        self, lookup: ReconcileSettings, site: SourceLocation, visible: Visibility
    ) -> Document:
        judging = visible.seeing(response=self.calls.response(lookup.call))
        return {
            **self.calls.read(lookup, site, visible),
            "applied_when": judging.condition(lookup.applied_when, site.at("applied_when")),
            "result": judging.expression(lookup.result, site.at("result")),
            "absent_when": judging.condition(lookup.absent_when, site.at("absent_when")),
            "absent_after_ms": lookup.absent_after,
        }

    def _validation(
        self, settings: ValidationSettings, site: SourceLocation, blind: Visibility
    ) -> Document:
        probes = [
            draft_probe(probe, site.at("probes", index), self.calls, self.visible, blind)
            for index, probe in enumerate(settings.probes)
        ]
        return draft_validation(settings, site, probes)


def plan_of(document: Document) -> Plan:
    return Plan.from_document(json.dumps(document, separators=(",", ":")))


def draft_before(
    reads: Sequence[PreReadSettings], site: SourceLocation, calls: CallDrafter, visible: Visibility
) -> tuple[list[Document], Visibility]:
    """The pre-reads, and what can be seen after them."""
    _check_unique(reads, site)
    documents = []
    for index, read in enumerate(reads):
        document = calls.read(read, site.at(index), visible)
        response = calls.response(read.call)
        judging = visible.seeing(response=response)
        require = judging.condition(read.require, site.at(index, "require"), is_evidence=False)
        visible = visible.adding("before", read.name, response)
        documents.append({**document, "name": read.name, "require": require})
    return documents, visible


def draft_validation(
    settings: ValidationSettings, site: SourceLocation, probes: list[Document]
) -> Document:
    if settings.hold_for >= settings.within:
        within = format_duration(settings.within)
        site.at("hold_for").report(f"must be shorter than `within` ({within})")
    elif settings.hold_for and settings.attempts == 1:
        site.at("hold_for").report("needs more than the one round that `attempts` allows")
    _check_unique(settings.probes, site.at("probes"))
    return {
        "within_ms": settings.within,
        "interval_ms": settings.interval,
        "attempts": settings.attempts,
        "hold_for_ms": settings.hold_for,
        "probes": probes,
    }


def draft_probe(
    probe: ProbeSettings,
    site: SourceLocation,
    calls: CallDrafter,
    visible: Visibility,
    blind: Visibility,
) -> Document:
    """Its call sees what is `visible`, and its conditions only what is `blind`."""
    judging = blind.seeing(response=calls.response(probe.call))
    return {
        **calls.read(probe, site, visible),
        "name": probe.name,
        "expect": judging.condition(probe.expect, site.at("expect")),
        "fail_when": judging.condition(probe.fail_when, site.at("fail_when")),
        "scope": probe.scope,
    }


def _check_unique(
    entries: Sequence[PreReadSettings | StepSettings | ProbeSettings], site: SourceLocation
) -> None:
    for index, entry in enumerate(entries):
        if any(entry.name == earlier.name for earlier in entries[:index]):
            site.at(index, "name").report(f"`{entry.name}` is already used above")
