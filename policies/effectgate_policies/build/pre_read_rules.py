"""Finds the `deny` and `approvals_required` rules that read `input.before`, and what each needs.

A rule counts if it reads the pre-reads itself, or through any rule or function that it uses.
`pre_read_guards.py` turns what is found here into Rego.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from effectgate_policies.build import references, syntax
from effectgate_policies.build.references import Keys
from effectgate_policies.build.syntax import CUSTOM, HOOKS, Node, RegoFile, as_call, descendants
from effectgate_policies.policy import PreReadUse

_BEFORE = ("input", "before")
_TOOL = ("input", "manifest", "tool")
_PHASE = ("input", "phase")
_ARITHMETIC = ("plus", "minus", "mul", "div", "rem")
_ORDERINGS = ("lt", "lte", "gt", "gte")
_Kind = Literal["optional", "present", "number", "like"]


@dataclass(frozen=True, slots=True)
class Need:
    """Without it, an expression is undefined or compares unlike things, and so stops nothing."""

    path: Keys
    """The keys under `input.before`. The first is a pre-read's name."""
    kind: _Kind
    like: Keys = ()
    """The keys under `input` of the value that it is compared with."""
    each: Keys | None = None
    """If the path leads to a list, the keys within each of its items."""


class ReadRule:
    """One rule, with the paths that it reads and the rules that it uses."""

    def __init__(
        self, file: RegoFile, rule: syntax.Rule, branches: list[references.Branch]
    ) -> None:
        self.file, self.rule, self._branches = file, rule, branches
        self.references = [each for branch in self._branches for each in branch.references]

    @property
    def hook(self) -> str | None:
        return next((each for each in HOOKS if self.rule.path == f"{CUSTOM}.{each}"), None)

    @property
    def adds_to_a_set(self) -> bool:
        return "value" not in self.rule.node["head"]

    @property
    def names_pre_reads(self) -> bool:
        return any(each.path[:2] == _BEFORE for each in self.references)

    @property
    def may_read_pre_reads(self) -> bool:
        """A rule that hands on the whole of `input` may read any part of it."""
        return self.names_pre_reads or any(self._hands_on_input(e) for e in self._branches)

    @staticmethod
    def _hands_on_input(branch: references.Branch) -> bool:
        calls = (as_call(node) for node in branch.nodes)
        picked = {
            id(operands[0])
            for name, operands in calls
            if name == "object.get" and _first_key(operands[1]) not in (None, "before")
        }
        return any(e.path == ("input",) and id(e.term) not in picked for e in branch.references)

    @cached_property
    def _used(self) -> set[Keys]:
        """The paths under `data` of whatever it names, including the rules of its own package."""
        nodes = (node for branch in self._branches for node in branch.nodes)
        own = {(*self.file.package, each["value"]) for each in nodes if each.get("type") == "var"}
        return own | {each.path[1:] for each in self.references if each.path[0] == "data"}

    def uses(self, other: "ReadRule") -> bool:
        path = other.rule.path.split(".")
        return any(
            all(a == b or b == "_" for a, b in zip(used, path, strict=False)) for used in self._used
        )

    def limited_to(self, path: Keys) -> list[str] | None:
        """The only values of that part of the input for which it can hold, if its body says so."""
        if len(self._branches) > 1:
            return None
        whole_path = self._branches[0].whole_path
        for expression in self.rule.node["body"]:
            name, operands = as_call(expression)
            if expression.get("negated") or "with" in expression or len(operands) != 2:
                continue
            pairs = [(operands[0], operands[1:]), (operands[1], operands[:1])]
            if name == "internal.member_2" and operands[1]["type"] in ("array", "set"):
                pairs = [(operands[0], operands[1]["value"])]
            elif name not in ("equal", "eq"):
                continue
            for term, values in pairs:
                if whole_path(term) == path and all(e["type"] == "string" for e in values):
                    return [each["value"] for each in values]
        return None

    @property
    def tools(self) -> list[str] | None:
        return self.limited_to(_TOOL)

    @property
    def phases(self) -> list[str] | None:
        return self.limited_to(_PHASE)

    def needs(self) -> Iterator[tuple[Need, str]]:
        """Each with the place where it is written."""
        for each in self.references:
            if each.path[:2] == _BEFORE:
                is_optional = each.has_fallback or not each.path[2:]
                yield Need(each.path[2:], "optional" if is_optional else "present"), each.where
        for branch in self._branches:
            places = _Places(branch)
            for node in branch.nodes:
                item = places.need(node, "present") if node.get("type") == "ref" else None
                if item and item.each:
                    yield item, self.file.at(node)
                for need in filter(None, _needs_of_call(places, *as_call(node))):
                    yield need, self.file.at(node)

    def fixed_messages(self) -> Iterator[str]:
        """The messages that are written out in its head, and so cannot quote a pre-read."""
        for branch in syntax.branches(self.rule.node):
            given = [branch["head"].get("key"), branch["head"].get("value")]
            yield from (e["value"] for e in descendants(given) if e.get("type") == "string")


def _first_key(term: Node) -> str | None:
    first = term["value"][0] if term["type"] == "array" and term["value"] else term
    return first["value"] if first["type"] == "string" else None


class _Places:
    """Finds the place in the pre-reads that a term stands for, which may be in a list's items."""

    def __init__(self, branch: references.Branch) -> None:
        self.whole_path = branch.whole_path
        self._lists: dict[str, Keys] = {}
        """For each loop's variable, the path of its list. It is () if loops share the name."""
        for node in branch.nodes:
            loops = [as_call(each)[1][-2:] for each in node.get("symbols", ())]
            loops += [[node["value"], node["domain"]]] if "domain" in node else []
            for item, listed in filter(None, loops):
                if item["type"] == "var":
                    path = branch.whole_path(listed)
                    is_alone = self._lists.get(item["value"], path) == path
                    self._lists[item["value"]] = path if is_alone else ()

    def need(self, term: Node, kind: _Kind, like: Keys = ()) -> Need | None:
        path, each = self.whole_path(term), None
        if not path:
            path, each = self._in_items(term)
        return Need(path[2:], kind, like, each) if path[:2] == _BEFORE and path[2:] else None

    def _in_items(self, term: Node) -> tuple[Keys, Keys | None]:
        if not (fixed := syntax.fixed_prefix(term)):
            return (), None
        parts = term["value"] if term["type"] == "ref" else [term]
        start, rest = {**term, "value": parts[: len(fixed)]}, parts[len(fixed) :]
        if not rest:
            return self._lists.get(fixed[0], ()), tuple(fixed[1:])
        # The parser names each `_` with a dollar sign and a number.
        is_any_item = rest[0]["type"] == "var" and rest[0]["value"].startswith(("$", "_"))
        if is_any_item and all(each["type"] == "string" for each in rest[1:]):
            return self.whole_path(start), tuple(each["value"] for each in rest[1:])
        return (), None


def _needs_of_call(places: _Places, name: str, operands: list[Node]) -> Iterator[Need | None]:
    if name == "sum" and operands and operands[0]["type"].endswith("comprehension"):
        yield places.need(operands[0]["value"].get("term", operands[0]), "number")
    elif name == "sum" and operands and (listed := places.need(operands[0], "number")):
        yield replace(listed, each=()) if listed.each is None else None
    if len(operands) < 2:
        return
    if name == "object.get" and places.whole_path(operands[0]) == _BEFORE:
        if key := _first_key(operands[1]):
            yield Need((key,), "optional")
    elif name in _ARITHMETIC + _ORDERINGS:
        for one, other in (operands[:2], operands[1::-1]):
            if name in _ARITHMETIC or other["type"] == "number" or as_call(other)[0] in _ARITHMETIC:
                yield places.need(one, "number")
            elif (compared := places.whole_path(other))[:1] == ("input",):
                yield places.need(one, "like", compared[1:])


class PreReadRules:
    """What the files of one policy do with the pre-reads."""

    def __init__(self, files: Sequence[RegoFile]) -> None:
        self._all = [ReadRule(*each) for each in references.rules_with_branches(files)]
        self.hooks = [each for each in self._all if each.hook]
        self.may_read = any(each.may_read_pre_reads for each in self._all)
        self.readers: dict[ReadRule, list[ReadRule]] = {}
        """For each hook's rule that reads the pre-reads, the rules through which it does."""
        for hook in self.hooks if self.may_read else ():
            if through := [each for each in self._reached_from(hook) if each.names_pre_reads]:
                self.readers[hook] = through

    def _reached_from(self, start: ReadRule) -> list[ReadRule]:
        reached = [start]
        for rule in reached:
            reached += [each for each in self._all if each not in reached and rule.uses(each)]
        return reached

    def uses(self) -> tuple[PreReadUse, ...]:
        """Each path that is read, with the tools for which it is, as far as the rules say."""
        callers = [(rule, hook.tools) for hook, through in self.readers.items() for rule in through]
        found = (
            PreReadUse(need.path, where, tuple(tools or ()))
            for rule, tools in [*callers, *((each, None) for each in self._all)]
            for need, where in rule.needs()
            if need.path
        )
        return tuple(dict.fromkeys(found))
