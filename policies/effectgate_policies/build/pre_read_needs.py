"""Finds the place in the pre-reads that a Rego term stands for, and what its use needs there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile, zip_longest
from typing import TypeAlias, cast

from effectgate_policies.build.references import Branch, Keys
from effectgate_policies.build.syntax import Node, as_call

BEFORE = ("input", "before")
CONVERSIONS = ("count", "to_number", "time.parse_rfc3339_ns")
"""Built-ins that are undefined for a value that they cannot take."""
_ARITHMETIC = ("plus", "minus", "mul", "div", "rem")
_ORDERINGS = ("lt", "lte", "gt", "gte")

Place: TypeAlias = tuple[str | int | Keys | None, ...]
"""Each step is a key, an index, the keys under `input` of a key, or None for every item."""


@dataclass(frozen=True, slots=True)
class Need:
    """Without it, an expression is undefined or compares unlike things, and so stops nothing."""

    path: Place
    """The steps under `input.before`. The first is a pre-read's name."""
    kind: str
    """`optional`, `present`, `number`, `like`, or one of `CONVERSIONS`."""
    like: Keys = ()
    """The keys under `input` of the value that it is compared with."""
    each: Place | None = None
    """If the path leads to a list, the steps within each of its items."""

    @property
    def names(self) -> Keys:
        """The start of the path, as far as it is made of names."""
        return _names(self.path)


def _names(place: Place) -> Keys:
    return cast(Keys, tuple(takewhile(lambda step: isinstance(step, str), place)))


def first_key(term: Node) -> str | None:
    first = term["value"][0] if term["type"] == "array" and term["value"] else term
    return first["value"] if first["type"] == "string" else None


class Places:
    """The places that the terms of one branch stand for. An unknown place is ()."""

    def __init__(
        self,
        branch: Branch,
        of_rule: Callable[[str], Place],
        parameters: Sequence[Node],
        given: Sequence[Place],
    ) -> None:
        self._branch, self._of_rule = branch, of_rule
        self._variables: dict[str, Place] = {}
        for parameter, place in zip_longest(parameters, given[: len(parameters)], fillvalue=()):
            self._bind(parameter, place)
        for node in branch.nodes:
            loops = [as_call(each)[1][-2:] for each in node.get("symbols", ())]
            loops += [[node["value"], node["domain"]]] if "domain" in node else []
            for item, listed in filter(None, loops):
                self._bind(item, (place := self.of(listed)) and (*place, None))
            name, operands = as_call(node)
            if name == "assign":
                self._bind(operands[0], self.of(operands[1]))
        # A reference has its own need. A bare `list[0]` asks whether there is such an item.
        self._settled = {
            id(e.term) for e in branch.references if e.term and branch.whole_path(e.term)
        }
        self._settled |= branch.with_fallback
        statements = (each["terms"] for each in branch.nodes if isinstance(each.get("terms"), dict))
        self._settled |= {id(e) for e in statements if self.of(e) and type(self.of(e)[-1]) is int}

    def _bind(self, variable: Node, place: Place) -> None:
        if variable["type"] == "var":
            is_alone = self._variables.get(variable["value"], place) == place
            self._variables[variable["value"]] = place if is_alone else ()

    def of(self, term: Node) -> Place:
        root, *keys = term["value"] if term.get("type") == "ref" else [term]
        if root.get("type") != "var":
            return ()
        name = root["value"]
        place = self._variables.get(name)
        if place is None:
            place = self._branch.names.get(name) or self._of_rule(name)
        for key in keys if place else ():
            if key["type"] == "string" or (key["type"] == "number" and type(key["value"]) is int):
                place = (*place, key["value"])
            # The parser names each `_` with a dollar sign and a number.
            elif key["type"] == "var" and key["value"].startswith(("$", "_")):
                place = (*place, None)
            elif chosen := self._in_input(key):
                place = (*place, chosen)
            else:
                return ()
        return place

    def _in_input(self, term: Node) -> Keys:
        """The keys under `input` of a term that has fixed ones."""
        place = self.of(term)
        return _names(place)[1:] if place[:1] == ("input",) and place == _names(place) else ()

    def needs(self, node: Node) -> Iterator[Need]:
        if node.get("type") == "ref" and id(node) not in self._settled:
            place = self.of(node)
            # `blocked[name]` asks whether there is such a key, unless its value is computed with.
            if place and place[-1] is not None and not any(type(e) is tuple for e in place):
                yield from self._need(node, "present")
        name, operands = as_call(node)
        if name == "sum" and operands and operands[0]["type"].endswith("comprehension"):
            yield from self._need(operands[0]["value"].get("term", operands[0]), "number")
        elif name == "sum" and operands:
            listed = self._need(operands[0], "number")
            yield from (replace(each, each=()) for each in listed if each.each is None)
        elif name in CONVERSIONS and operands:
            yield from self._operand(operands[0], name)
        elif len(operands) < 2:
            return
        elif name == "object.get" and self.of(operands[0]) == BEFORE:
            if key := first_key(operands[1]):
                yield Need((key,), "optional")
        elif name in _ARITHMETIC + _ORDERINGS:
            for one, other in (operands[:2], operands[1::-1]):
                is_number = other["type"] == "number" or as_call(other)[0] in _ARITHMETIC
                if name in _ARITHMETIC or is_number or as_call(other)[0] in CONVERSIONS:
                    yield from self._operand(one, "number")
                elif compared := self._in_input(other):
                    yield from self._operand(one, "like", compared)
                else:
                    yield from self._operand(one, "optional")

    def _operand(self, term: Node, kind: str, like: Keys = ()) -> Iterator[Need]:
        if any(type(step) is tuple for step in self.of(term)):
            yield from self._need(term, "present")
        yield from self._need(term, kind, like)

    def _need(self, term: Node, kind: str, like: Keys = ()) -> Iterator[Need]:
        place = self.of(term)
        if place[:2] != BEFORE or not _names(place[2:]) or place.count(None) > 1:
            return
        if None in place:
            loop = place.index(None)
            yield Need(place[2:loop], kind, like, place[loop + 1 :])
        else:
            yield Need(place[2:], kind, like)


def allowing_short_lists(needs: Sequence[Need]) -> list[Need]:
    """A rule that counts a list has dealt with its length, so only the items it has are checked."""
    counted = {each.path for each in needs if each.kind == "count" and each.each is None}

    def eased(need: Need) -> Need:
        for at, step in enumerate(need.path if need.each is None else ()):
            if type(step) is int and need.path[:at] in counted:
                return replace(need, path=need.path[:at], each=need.path[at + 1 :])
        return need

    return list(dict.fromkeys(map(eased, needs)))
