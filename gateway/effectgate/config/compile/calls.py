"""Compiles a call as it is written into its part of a plan's document.

The adapter checks each call here with every `${...}` still pending, so a bad method or path is
found at load, with its line, and not by the first caller.
"""

from collections.abc import Mapping
from typing import Any

from effectgate.config.compile.visibility import Shape, Visibility, names
from effectgate.config.errors import suggestion
from effectgate.config.expressions.templates import compile_tree, leaves, literal, render_tree
from effectgate.config.plans.compiled import Target, Targets
from effectgate.config.schema.tools import CallSettings, ReadSettings
from effectgate.config.source.location import SourceLocation
from effectgate_adapters import Capabilities, InvalidCall, MutationKeys
from effectgate_adapters.mcp_server import READ_KEYS

_TYPED_KEYS = ("json", "arguments", "parameters")
"""The keys of a call in which a number stays a number."""


class CallCompiler:
    """Compiles the calls of one tool, and notes the targets that they use."""

    def __init__(
        self,
        tool: str,
        kind: str,
        targets: Targets,
        admission: Visibility,
        is_hinted_read: bool = False,
    ) -> None:
        self._tool, self._kind, self._declared, self._admission = tool, kind, targets, admission
        self._is_hinted_read = is_hinted_read
        self.used: dict[str, Target] = {}
        self.is_complete = True

    def targets(self, call: CallSettings) -> list[Target]:
        chosen = [call.target] if isinstance(call.target, str) else call.target.one_of.values()
        return [target for name in chosen if (target := self._declared.get(name))]

    def response(self, call: CallSettings) -> Shape:
        targets = self.targets(call)
        return names(targets[0].kind.response_keys if targets else None)

    def mutation_keys(self, call: CallSettings, where: SourceLocation) -> MutationKeys:
        """What the adapter adds to a mutation's step that makes this call."""
        targets = self.targets(call)
        added = [Capabilities.of(each.kind).mutation_keys(each.settings) for each in targets]
        is_one_adapter = len({each.adapter for each in targets}) == 1
        if is_one_adapter and any(each != added[0] for each in added):
            where.at("target", "one_of").report(
                "must all recover from a lost reply in the same way, such as with one `ledger` name"
            )
        return added[0] if added else MutationKeys()

    def read(
        self, read: ReadSettings, where: SourceLocation, visible: Visibility
    ) -> dict[str, Any]:
        """The computed keys that a pre-read, a lookup and a probe share."""
        if read.statuses and "status" not in (self.response(read.call) or ["status"]):
            where.at("statuses").report("applies only to targets that answer with an HTTP status")
        return {
            "call": self.call(read.call, where.at("call"), visible, is_step=False),
            "statuses": read.statuses and sorted(set(read.statuses)),
        }

    def call(
        self,
        call: CallSettings,
        where: SourceLocation,
        visible: Visibility,
        *,
        is_step: bool,
        added: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """`added` are the fields that the adapter supplies, which the owner may not write."""
        target = self._target(call, where.at("target"))
        fields = dict(call.model_extra or {})
        problems_before = len(where.problems)
        for location, leaf in leaves(fields):
            if isinstance(leaf, str) and "${" in leaf:
                visible.template(leaf, where.at(*location))
            elif location[0] not in _TYPED_KEYS:
                where.at(*location).check_spelling(leaf)
        if target is None:
            self.is_complete = False
            return {}
        for key in fields.keys() - target.kind.call_keys:
            near = suggestion(key, target.kind.call_keys)
            where.at(key).report(f"unknown key for a call to a `{target.adapter}` target{near}")
        if is_step and self._kind == "mutation" and not target.kind.mutates:
            where.at("target").report(
                f"the `{target.adapter}` adapter only reads, so it cannot be a mutation's step; "
                "use it in a probe, or set `kind: read`"
            )
        if is_step and self._kind == "mutation" and "method" in target.kind.call_keys - {*fields}:
            where.report("needs `method`: a mutation does not default to GET")
        has_tools = Capabilities.of(target.kind).has_tools
        if has_tools and (reads := sorted(READ_KEYS.intersection(fields))):
            if is_step and self._kind == "mutation" and not self._is_hinted_read:
                where.at(reads[0]).report(
                    "only reads, so it cannot be a mutation's step; "
                    "use it in a probe, or set `kind: read`"
                )
        elif has_tools:
            if "tool" not in fields and not is_step and self._kind == "mutation":
                where.report("needs `tool`: by default it would call the mutation itself again")
            fields = {"tool": literal(self._tool), "arguments": "${args}", **fields}
        fields |= added or {}
        if len(where.problems) == problems_before:
            try:
                target.kind.prepare(render_tree(compile_tree(fields), {}, lambda _: False))
            except InvalidCall as error:
                where.at(*error.field).report(str(error))
        choice = call.target if isinstance(call.target, str) else call.target.model_dump()
        return {"target": choice, "adapter": target.adapter, "fields": fields}

    def _target(self, call: CallSettings, where: SourceLocation) -> Target | None:
        """One of the call's targets, which stands for them all; None if any cannot be used."""
        if isinstance(call.target, str):
            chosen = [(call.target, where)]
        else:
            by = self._admission.template(call.target.by, where.at("by"))
            if by and not by.expressions:
                where.at("by").report("must hold a ${...}, such as ${args.instance}")
            chosen = [(name, where.at("one_of", key)) for key, name in call.target.one_of.items()]
        for name, place in chosen:
            if name not in self._declared:
                near = suggestion(name, self._declared)
                hint = "; to let an argument choose, use {by, one_of}" if "${" in name else near
                place.report(f"no target is named `{name}`{hint}")
        targets = self.targets(call)
        self.used.update({target.name: target for target in targets})
        adapters = sorted({target.adapter for target in targets})
        if len(adapters) > 1:
            where.at("one_of").report(f"must all use one adapter, not {' and '.join(adapters)}")
        return targets[0] if len(targets) == len(chosen) and len(adapters) == 1 else None
