"""Finds the `deny` and `approvals_required` rules that read `input.before`, and what each needs.

A rule counts if it reads the pre-reads itself, or through any rule or function that it uses.
`pre_read_guards.py` turns what is found here into Rego.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from effectgate_policies.build import references, syntax
from effectgate_policies.build.pre_read_needs import BEFORE, Need, Place, Places, first_key
from effectgate_policies.build.references import Keys
from effectgate_policies.build.syntax import CUSTOM, HOOKS, RegoFile, as_call, descendants
from effectgate_policies.policy import PreReadUse

_TOOL = ("input", "manifest", "tool")
_PHASE = ("input", "phase")


class ReadRule:
    """One rule, with the paths that it reads and the rules that it uses."""

    def __init__(
        self,
        file: RegoFile,
        rule: syntax.Rule,
        branches: list[references.Branch],
        all_rules: Sequence["ReadRule"],
    ) -> None:
        self._all = all_rules
        self._place: Place | None = None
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
        return any(each.path[:2] == BEFORE for each in self.references)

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
            if name == "object.get" and first_key(operands[1]) not in (None, "before")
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
            if each.path[:2] == BEFORE:
                is_optional = each.has_fallback or not each.path[2:]
                yield Need(each.path[2:], "optional" if is_optional else "present"), each.where
        yield from self._needs_within(())

    def _needs_within(self, given: Sequence[Place]) -> Iterator[tuple[Need, str]]:
        """`given` are the places that a function's arguments stand for."""
        for branch in self._branches:
            places = self._places(branch, given)
            for node in branch.nodes:
                yield from ((need, self.file.at(node)) for need in places.needs(node))
                name, operands = as_call(node)
                passed = [places.of(each) for each in operands]
                if any(each[:2] == BEFORE for each in passed):
                    for function in self._functions(name):
                        yield from function._needs_within(passed)

    def _places(self, branch: references.Branch, given: Sequence[Place] = ()) -> Places:
        parameters = self.rule.node["head"].get("args", ())
        return Places(branch, self._place_named, parameters, given)

    def _functions(self, name: str) -> list["ReadRule"]:
        first, *rest = name.split(".")
        path = self.file.imported_names().get(first, ("data", *self.file.package, first))
        return [each for each in self._all if each.rule.path == ".".join((*path[1:], *rest))]

    def _place_named(self, name: str) -> Place:
        """What a rule such as `charge := input.before.found.body[0]` stands for."""
        named = self._functions(name)
        return named[0]._own_place() if len(named) == 1 else ()

    def _own_place(self) -> Place:
        if self._place is None:
            self._place = ()  # a variable of its body may have its name
            if value := self.rule.plain_value:
                self._place = self._places(self._branches[0]).of(value)
        return self._place

    def fixed_messages(self) -> Iterator[str]:
        """The messages that are written out in its head, and so cannot quote a pre-read."""
        for branch in syntax.branches(self.rule.node):
            given = [branch["head"].get("key"), branch["head"].get("value")]
            yield from (e["value"] for e in descendants(given) if e.get("type") == "string")


class PreReadRules:
    """What the files of one policy do with the pre-reads."""

    def __init__(self, files: Sequence[RegoFile]) -> None:
        self._all: list[ReadRule] = []
        self._all += [ReadRule(*each, self._all) for each in references.rules_with_branches(files)]
        self.hooks = [each for each in self._all if each.hook]
        self.may_read = any(each.may_read_pre_reads for each in self._all)
        self.readers: dict[ReadRule, list[ReadRule]] = {}
        """For each hook's rule that reads the pre-reads, the rules through which it does."""
        for hook in self.hooks if self.may_read else ():
            through = self._reached_from(hook)
            if any(each.names_pre_reads for each in through):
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
            PreReadUse(need.names, where, tuple(tools or ()))
            for rule, tools in [*callers, *((each, None) for each in self._all)]
            for need, where in rule.needs()
            if need.names
        )
        return tuple(dict.fromkeys(found))
