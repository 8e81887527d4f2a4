"""Finds Rego that reads a field, or compares with a value, that the input never has.

In Rego a missing field is undefined and a comparison of unlike things is false. Neither is an
error, so a `deny` with such a mistake allows every call. References are followed through imports,
through variables and through rules that only name a part of the input.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from effectgate_policies.build import syntax
from effectgate_policies.build.references import decision_files
from effectgate_policies.build.syntax import Node, RegoFile, as_call, descendants, suggestion
from effectgate_policies.policy_input import input_schema

_EQUALITIES = ("equal", "neq", "eq")
_ORDERINGS = ("lt", "lte", "gt", "gte")
_KINDS = {"integer": "number", "set": "array"}
_schema = cache(input_schema)


@dataclass(frozen=True, slots=True)
class _Part:
    """A part of the input. Its value matches one of the JSON Schemas in `forms`."""

    name: str
    forms: list[dict[str, Any]]

    def kinds(self) -> set[str]:
        return {_KINDS.get(form["type"], form["type"]) for form in self.forms}


Names = dict[str, _Part | None]


def _forms(schema: Any) -> list[dict[str, Any]]:
    if not isinstance(schema, dict):
        return [{}]
    if "$ref" in schema:
        return _forms(_schema()["definitions"][schema["$ref"].rpartition("/")[2]])
    if "anyOf" in schema:
        return [form for each in schema["anyOf"] for form in _forms(each)]
    return [schema]


def _part(name: str, schemas: Sequence[Any]) -> _Part | None:
    """Returns None if the part may hold any value, since nothing about it can be checked."""
    forms = [form for schema in schemas for form in _forms(schema)]
    return _Part(name, forms) if forms and all("type" in form for form in forms) else None


def _items(part: _Part | None) -> _Part | None:
    if part is None or not part.kinds() <= {"array", "null"}:
        return None
    return _part(f"{part.name}[_]", [form["items"] for form in part.forms if "items" in form])


def input_problems(files: Sequence[RegoFile]) -> Iterator[str]:
    packages: dict[str, Names] = {}
    checkers = [
        _Checker(file, packages.setdefault(".".join(file.package), {}))
        for file in decision_files(files)
    ]
    for checker in checkers:
        checker.check()
        yield from checker.problems


class _Checker:
    def __init__(self, file: RegoFile, shared: Names) -> None:
        """Adds to its package's `shared` names each alias, such as `manifest := input.manifest`."""
        self.file, self._shared = file, shared
        self.problems: list[str] = []
        self._imported: Names = {"input": _part("input", [_schema()])}
        for each in file.tree.get("imports", ()):
            name = each.get("alias") or syntax.fixed_prefix(each["path"])[-1]
            self._imported[name] = self._resolve(each["path"], self._imported)
        for rule in file.rules():
            has_calls = any(as_call(each)[0] for each in rule.node["body"])
            value = None if rule.name in shared or has_calls else rule.plain_value
            shared[rule.name] = self._resolve(value, shared | self._imported) if value else None

    def check(self) -> None:
        for rule in self.file.tree.get("rules", ()):
            for branch in syntax.branches(rule):
                names = self._shared | self._imported
                self._bind(branch["head"].get("args"), None, names)
                self._visit([branch.get("body"), branch["head"]], names)

    def _report(self, node: Node, cause: str) -> None:
        if (problem := f"{self.file.at(node)}: {cause}") not in self.problems:
            self.problems.append(problem)

    def _bind(self, pattern: Node, part: _Part | None, names: Names) -> None:
        for node in descendants(pattern):
            if node.get("type") == "var":
                names[node["value"]] = part if node is pattern else None

    def _visit(self, node: Node, names: Names) -> None:
        if isinstance(node, list):
            for child in node:
                self._visit(child, names)
        if not isinstance(node, dict):
            return
        if any(syntax.fixed_prefix(each["target"]) == ["input"] for each in node.get("with", ())):
            return
        if "symbols" in node:
            for symbol in node["symbols"]:
                self._declare(as_call(symbol)[1] or [symbol, None], names)
        elif "body" in node:  # a comprehension or an `every`, whose variables are its own
            inner = dict(names)
            if "domain" in node:
                self._declare([node.get("key"), node["value"], node["domain"]], inner)
            self._visit([node["body"], *(node.get(key) for key in ("term", "key", "value"))], inner)
        else:
            self._resolve(node, names)
            name, operands = as_call(node)
            if name == "assign":
                self._visit(operands[1], names)
                self._bind(operands[0], self._resolve(operands[1], names), names)
            else:
                self._check_call(name, operands, names)
                self._visit(list(node.values()), names)

    def _declare(self, terms: list[Node], names: Names) -> None:
        """Binds the variables of `some key, value in domain`."""
        *keys, value, domain = terms
        self._visit(domain, names)
        items = _items(self._resolve(domain, names)) if domain else None
        if items is not None:
            self._compare(items, value)
        self._bind(keys, None, names)
        self._bind(value, items, names)

    def _resolve(self, term: Node, names: Names) -> _Part | None:
        if term.get("type") == "var":
            return names.get(term["value"])
        name, operands = as_call(term)
        if name == "object.get" and len(operands) >= 3:
            keys = operands[1]["value"] if operands[1]["type"] == "array" else [operands[1]]
            self._follow(self._resolve(operands[0], names), keys)
        if term.get("type") != "ref":
            return None
        return self._follow(self._resolve(term["value"][0], names), term["value"][1:])

    def _follow(self, part: _Part | None, keys: list[Node]) -> _Part | None:
        for key in keys:
            if part is None:
                break
            part = self._field(part, key) if key["type"] == "string" else _items(part)
        return part

    def _field(self, part: _Part, key: Node) -> _Part | None:
        name = key["value"]
        objects = [form for form in part.forms if form["type"] == "object"]
        fields = dict(field for form in objects for field in form.get("properties", {}).items())
        if name in fields:
            return _part(f"{part.name}.{name}", [fields[name]])
        if not objects:
            kinds = " or ".join(sorted(part.kinds()))
            self._report(key, f"{part.name} has no `{name}`: its type is {kinds}")
        elif all("properties" in form for form in objects):
            self._report(key, f"{part.name} has no `{name}`; {suggestion(name, list(fields))}")
        return None

    def _check_call(self, name: str, operands: list[Node], names: Names) -> None:
        if name in _EQUALITIES + _ORDERINGS and len(operands) >= 2:
            for one, other in (operands[:2], operands[1::-1]):
                self._compare(self._resolve(one, names), other, by_value=name in _EQUALITIES)
        elif name == "internal.member_2":
            member, collection = operands[:2]
            self._compare(_items(self._resolve(collection, names)), member)
            if collection["type"] in ("array", "set"):
                for each in collection["value"]:
                    self._compare(self._resolve(member, names), each)

    def _compare(self, part: _Part | None, literal: Node, *, by_value: bool = True) -> None:
        # A policy may guard against null or false where the input never has them.
        if part is None or literal["type"] not in ("string", "number"):
            return
        shown = json.dumps(literal["value"], ensure_ascii=False)
        forms = [form for form in part.forms if form["type"] != "null"]
        if literal["type"] not in part.kinds():
            kinds = " or ".join(sorted(part.kinds()))
            self._report(literal, f"{part.name} is compared with {shown}, but its type is {kinds}")
        elif by_value and all("enum" in form for form in forms):
            known = [value for form in forms for value in form["enum"]]
            if literal["value"] not in known:
                advice = suggestion(str(literal["value"]), known).replace("it has", "it is one of")
                self._report(literal, f"{part.name} is never {shown}; {advice}")
