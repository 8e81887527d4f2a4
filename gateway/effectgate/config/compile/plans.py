"""Compiles the settings of a tool or a task kind into the document of its plan, and checks them.

Every shorthand is spelt out, so two ways of writing a tool give one document. Only keys that need
a check or a conversion are named here: `Part.document_of` copies the others.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from effectgate.config.compile.calls import CallCompiler
from effectgate.config.compile.visibility import IDENTITY, Visibility, names
from effectgate.config.expressions.cel import Expression
from effectgate.config.expressions.templates import leaves, trimmed
from effectgate.config.plans import plan
from effectgate.config.plans.arguments import compile_schema
from effectgate.config.plans.compiled import Targets
from effectgate.config.schema import tools as schema
from effectgate.config.schema.task_kinds import TaskKindSettings, TaskProbeSettings
from effectgate.config.source.location import SourceLocation
from effectgate.durations import format_duration
from effectgate_adapters import MutationKeys, Recovery

Document = dict[str, Any]
Settings = schema.ToolSettings | TaskKindSettings

_NUMBERS = ("INT", "UINT", "DOUBLE", "DYN")
_LOOKUP_TIMEOUT_MS = 10_000
_TASK_KEYS = ("input_schema", "before", "validation")


class PlanCompiler:
    def __init__(
        self, name: str, settings: Settings, where: SourceLocation, targets: Targets
    ) -> None:
        self._name, self._where = name, where
        self._problems_before = len(where.problems)
        self.arguments = arguments = compile_schema(settings.input_schema, where.at("input_schema"))
        if isinstance(settings, TaskKindSettings):
            # A task kind's plan is that of a read with no steps. It may have probes all the same.
            shared = {key: getattr(settings, key) for key in _TASK_KEYS}
            self._tool = schema.ToolSettings(kind="read").model_copy(update={**shared, "steps": []})
            self.admission = self.visible = Visibility({"args": None, "task": IDENTITY}, arguments)
            kind = "mutation"
        else:
            self._tool, kind = settings, "read" if settings.kind == "read" else "mutation"
            caller = names(["tenant", "subject"])
            self.admission = Visibility({"args": None, "operation": caller}, arguments)
            self.visible = self.admission.seeing(operation=IDENTITY)
            """What a call may read. It grows as pre-reads and steps are compiled."""
        is_hinted_read = self._tool.kind == "hinted_read"
        self._calls = CallCompiler(name, kind, targets, self.admission, is_hinted_read)

    def document(self) -> Document:
        tool, where = self._tool, self._where
        _check_unique(tool.before, where.at("before"))
        before = [self._pre_read(each, where.at("before", n)) for n, each in enumerate(tool.before)]
        without_results = self.visible
        steps = self._steps()
        validation = None
        if isinstance(tool.validation, schema.ValidationSettings):
            validation = self._validation(tool.validation, where.at("validation"), without_results)
        return plan.Plan.document_of(
            tool,
            format=plan.FORMAT,
            kind="read" if tool.kind == "read" else "mutation",
            hinted_read=tool.kind == "hinted_read",
            service=tool.service or self._name,
            **self._resources(),
            effect_key=self._key(tool.effect_key, where.at("effect_key")),
            cost=self._cost(),
            retry=self._retry(),
            before=before,
            steps=steps,
            validation=validation,
            targets={name: asdict(target.pin) for name, target in self._calls.used.items()},
        )

    def plan_of(self, document: Document) -> plan.Plan | None:
        """None if a target is broken, or a problem was reported since this compiler was made."""
        if len(self._where.problems) > self._problems_before or not self._calls.is_complete:
            return None
        return plan.Plan.from_document(json.dumps(document, separators=(",", ":")))

    def vouches(self) -> Expression | None:
        """It sees only the last step's response, or an agent could vouch for its own arguments."""
        tool, where = self._tool, self._where.at("vouches")
        call = tool.steps[-1].call if tool.steps else tool.call
        if tool.vouches is None or call is None:
            return None
        return Visibility({"response": self._calls.response(call)}).listing(tool.vouches, where)

    def _resources(self) -> Document:
        written, where = self._tool.resource, self._where.at("resource")
        if not isinstance(written, list):
            return {"resource": self._key(written, where), "resources": None}
        keys = [self._key(each, where.at(index)) for index, each in enumerate(written)]
        return {"resource": None, "resources": keys}

    def _key(self, text: str | None, where: SourceLocation) -> str | None:
        template = None if text is None else self.admission.template(text, where)
        if text is None or template is None:
            return None
        if not template.expressions and "args." in text:
            where.report("this is fixed text; to use an argument, write ${args.NAME}")
        return trimmed(text)

    def _cost(self) -> int | float | str:
        cost, where = self._tool.cost, self._where.at("cost")
        template = self.admission.template(cost, where) if isinstance(cost, str) else None
        if template and not (template.is_whole and template.expressions[0].type_name in _NUMBERS):
            where.report("must be a number, or one ${...} that gives a number")
        return cost

    def _retry(self) -> Document:
        retry = self._tool.retry
        if retry.backoff > retry.max_backoff and "max_backoff" in retry.model_fields_set:
            self._where.at("retry", "max_backoff").report("is shorter than backoff; raise it")
        return plan.Retry.document_of(retry, max_backoff_ms=max(retry.backoff, retry.max_backoff))

    def _pre_read(self, read: schema.PreReadSettings, where: SourceLocation) -> Document:
        visible = self.visible.seeing(now=None)
        request = self._calls.read(read, where, visible)
        response = self._calls.response(read.call)
        judging = visible.seeing(response=response)
        if read.message is not None and read.require is None:
            where.at("message").report("needs `require`: it is said when that does not hold")
        elif read.message is not None and "${" in read.message:
            where.at("message").report("must be fixed text, since an agent may not see a pre-read")
        require = judging.condition(read.require, where.at("require"), is_evidence=False)
        self.visible = self.visible.adding("before", read.name, response)
        return plan.PreRead.document_of(read, **request, require=require)

    def _steps(self) -> list[Document]:
        tool, where = self._tool, self._where
        if tool.steps is None:
            if tool.call is None:
                where.report("needs `call`, or `steps`")
                return []
            return [self._step("main", tool.call, tool, where)]
        for key in tool.model_fields_set & {"call", *schema.StepKeys.model_fields}:
            where.at(key).report("cannot be beside `steps`; move it into a step")
        _check_unique(tool.steps, where.at("steps"))
        return [
            self._step(step.name, step.call, step, where.at("steps", index))
            for index, step in enumerate(tool.steps)
        ]

    def _step(
        self, name: str, call: schema.CallSettings, step: schema.StepKeys, where: SourceLocation
    ) -> Document:
        tool, targets = self._tool, self._calls.targets(call)
        visible = self.visible.seeing(step=names(["key"]))
        judging = visible.seeing(response=self._calls.response(call))
        self.visible = self.visible.adding("steps", name, names(["result"]))
        added = MutationKeys()
        if tool.kind == "mutation":
            added = self._calls.mutation_keys(call, where.at("call"))
        within_ms = step.resend.within if isinstance(step.resend, schema.ResendSettings) else None
        if added.recovery and "resend" not in step.model_fields_set:
            within_ms = added.recovery.resend_within_s * 1000
        if within_ms is not None and within_ms <= step.timeout:
            where.at("resend", "within").report(
                f"must be longer than the step's timeout ({format_duration(step.timeout)}), "
                "or no resend could ever be made in time"
            )
        if step.resend != "never" and tool.kind == "hinted_read":
            where.at("resend").report("cannot be given: a hinted read is never sent again")
        if step.reconcile and tool.kind != "mutation":
            where.at("reconcile").report("is for mutations; a read has no effect to look for")
        own = judging.condition(step.rejected_when, where.at("rejected_when"))
        closing = {each.name for each in targets if (tool.on_error or each.on_error) == "close"}
        document = plan.Step.document_of(
            step,
            name=name,
            call=self._calls.call(call, where.at("call"), visible, is_step=True, added=added.call),
            applied_when=judging.condition(
                step.applied_when, where.at("applied_when"), is_evidence=False
            ),
            rejections={each.name: text for each in targets if (text := own or each.rejected_when)},
            retry_when=judging.condition(step.retry_when, where.at("retry_when")),
            closes_on_error=sorted(closing) if closing and tool.kind == "mutation" else None,
            result=judging.expression(step.result, where.at("result")),
            resend=step.resend if within_ms is None else "within",
            resend_within_ms=within_ms,
            reconcile=step.reconcile
            and self._lookup(step.reconcile, where.at("reconcile"), visible),
        )
        if added.recovery and step.reconcile is None:
            document["reconcile"] = _adapters_lookup(added.recovery, document)
        return document

    def _lookup(
        self, lookup: schema.ReconcileSettings, where: SourceLocation, visible: Visibility
    ) -> Document:
        if lookup.pages:
            paged_by = ["number", "cursor"] if lookup.pages.cursor else ["number"]
            visible = visible.seeing(page=names(paged_by))
        judging = visible.seeing(response=self._calls.response(lookup.call))
        request = self._calls.read(lookup, where, visible)
        return plan.Reconcile.document_of(
            lookup,
            **request,
            pages=lookup.pages
            and _pages(lookup.pages, where.at("pages"), judging, request["call"]),
            applied_when=judging.condition(lookup.applied_when, where.at("applied_when")),
            result=judging.expression(lookup.result, where.at("result")),
            absent_when=judging.condition(lookup.absent_when, where.at("absent_when")),
        )

    def _validation(
        self, settings: schema.ValidationSettings, where: SourceLocation, blind: Visibility
    ) -> Document:
        if settings.hold_for >= settings.within:
            within = format_duration(settings.within)
            where.at("hold_for").report(f"must be shorter than `within` ({within})")
        elif settings.hold_for and settings.attempts == 1:
            where.at("hold_for").report("needs at least two rounds of probes; raise `attempts`")
        _check_unique(settings.probes, where.at("probes"))
        probes = [
            self._probe(probe, where.at("probes", index), blind)
            for index, probe in enumerate(settings.probes)
        ]
        return plan.Validation.document_of(settings, attempts=settings.rounds, probes=probes)

    def _probe(self, probe: schema.ProbeKeys, where: SourceLocation, blind: Visibility) -> Document:
        """A probe's call may read the steps' results. Its conditions see only what is `blind`."""
        visible, for_each, when = self.visible, None, None
        if isinstance(probe, schema.ProbeSettings):
            choosing = blind.seeing(operation=self.admission.variables["operation"])
            when = choosing.condition(probe.when, where.at("when"), is_evidence=False)
        visible, blind = visible.seeing(now=None), blind.seeing(now=None)
        if self._tool.steps is None or len(self._tool.steps) == 1:
            # With several steps, it would not be clear whose key is meant.
            visible, blind = (each.seeing(step=names(["key"])) for each in (visible, blind))
        if isinstance(probe, TaskProbeSettings) and probe.for_each is not None:
            text, place = probe.for_each.strip(), where.at("for_each")
            listing = self.visible.template(text if "${" in text else f"${{{text}}}", place)
            if listing and listing.is_whole:
                for_each = listing.expressions[0].source
            elif listing:
                place.report("must be one ${...} that gives a list")
            visible, blind = visible.seeing(item=None), blind.seeing(item=None)
        judging = blind.seeing(response=self._calls.response(probe.call))
        return plan.Probe.document_of(
            probe,
            **self._calls.read(probe, where, visible),
            expect=judging.condition(probe.expect, where.at("expect")),
            fail_when=judging.condition(probe.fail_when, where.at("fail_when")),
            for_each=for_each,
            when=when,
        )


def _adapters_lookup(recovery: Recovery, step: Document) -> Document:
    """It finds the step's own reply, so that reply must also pass the step's own conditions."""
    wanted = filter(None, [recovery.applied_when, step["applied_when"]])
    refusals = filter(None, [*sorted(set(step["rejections"].values())), step.get("retry_when")])
    # A condition may end in a comment, so each bracket closes on a new line.
    conditions = [*(f"({each}\n)" for each in wanted), *(f"!({each}\n)" for each in refusals)]
    return plan.Reconcile.document_of(
        schema.ReconcileSettings.model_construct(),
        call={**step["call"], "fields": dict(recovery.lookup)},
        timeout_ms=min(step["timeout_ms"], _LOOKUP_TIMEOUT_MS),
        applied_when=" && ".join(conditions),
        result=step["result"] or "response",
        absent_when=recovery.absent_when,
        absent_after_ms=recovery.absent_after_s * 1000,
    )


def _pages(
    pages: schema.PagesSettings, where: SourceLocation, judging: Visibility, call: Document
) -> Document:
    position = "cursor" if pages.cursor else "number"
    sources = (leaf for _, leaf in leaves(call.get("fields", {})) if isinstance(leaf, str))
    if call and not any(re.search(rf"\bpage\W+{position}\b", each) for each in sources):
        used = "page.?cursor" if pages.cursor else "page.number"
        where.report(f"the lookup's call must use ${{{used}}}, or each page would be the first")
    return plan.Pages.document_of(
        pages,
        more_when=judging.condition(pages.more_when, where.at("more_when")),
        cursor=judging.expression(pages.cursor, where.at("cursor")),
    )


def _check_unique(
    entries: Sequence[schema.PreReadSettings | schema.StepSettings | schema.ProbeKeys],
    where: SourceLocation,
) -> None:
    for index, entry in enumerate(entries):
        if any(entry.name == earlier.name for earlier in entries[:index]):
            where.at(index, "name").report(f"`{entry.name}` is already used above")
