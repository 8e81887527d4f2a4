"""Lists the fixed paths into `data` and `input` that Rego reads.

A path is followed through imports, through rules that only name one, such as
`office := data.office`, and through variables that are assigned once.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from effectgate_policies.build import syntax
from effectgate_policies.build.syntax import Node, RegoFile, as_call, descendants
from effectgate_policies.policy import ArgumentUse

Keys = tuple[str, ...]
_Names = Mapping[str, Keys]


@dataclass(frozen=True, slots=True)
class Reference:
    path: Keys
    """It starts with `data` or `input`."""
    where: str
    is_optional: bool
    """True if the rule handles its absence, by negating it or by having a fallback value."""
    has_fallback: bool = False
    """True if it does so by having a fallback value."""
    term: Node = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Branch:
    """A rule, or one of its `else` branches."""

    nodes: list[Node]
    names: _Names
    references: list[Reference]
    with_fallback: set[int]
    """The ids of the terms that give its value, if an `else` or a default stands in for that."""

    def whole_path(self, term: Node) -> Keys:
        return _whole_path(term, self.names)


def decision_files(files: Sequence[RegoFile]) -> list[RegoFile]:
    """Selects the files that get the gateway's input, leaving out others, like `system.authz`."""
    ours = [file for file in files if file.package[0] == "effectgate"]
    reached = list(ours)
    for file in reached:
        for node in descendants([file.tree.get("imports"), file.tree.get("rules")]):
            if "target" in node and syntax.fixed_prefix(node["target"]) == ["input"]:
                return ours
            root, *path = (node.get("type") == "ref" and syntax.fixed_prefix(node)) or [""]
            if root == "data":
                reached += [
                    other
                    for other in files
                    if all(a == b for a, b in zip(path, other.package, strict=False))
                    and not any(other is each for each in reached)
                ]
    return reached


def arguments_read(files: Sequence[RegoFile]) -> tuple[ArgumentUse, ...]:
    uses = (
        ArgumentUse(each.path[3:], each.where)
        for each in references(files)
        if each.path[:3] == ("input", "manifest", "arguments") and each.path[3:]
    )
    return tuple(dict.fromkeys(uses))


def references(files: Sequence[RegoFile]) -> Iterator[Reference]:
    for _, _, branches in rules_with_branches(files):
        for branch in branches:
            yield from branch.references


def rules_with_branches(
    files: Sequence[RegoFile],
) -> Iterator[tuple[RegoFile, syntax.Rule, list[Branch]]]:
    for file in files:
        siblings = [each for each in files if each.package == file.package]
        outer = _named_by_rules(siblings) | file.imported_names()
        defaults = {rule.path for rule in syntax.rules_of(siblings) if rule.node.get("default")}
        for rule in file.rules():
            branches = []
            for branch in syntax.branches(rule.node):
                nodes = list(descendants(syntax.expressions(branch)))
                names = _with_variables(outer, branch["head"].get("args"), nodes)
                has_fallback = "else" in branch or rule.path in defaults
                optional = _giving_value(branch["head"], nodes) if has_fallback else set()
                found = _in_branch(file, nodes, names, optional)
                branches.append(Branch(nodes, names, list(found), optional))
            yield file, rule, branches


def _giving_value(head: Node, nodes: list[Node]) -> set[int]:
    if not (value := head.get("value")):
        return set()
    sources = (
        operands[1]
        for name, operands in map(as_call, nodes)
        if name == "assign" and operands[0]["value"] == value["value"]
    )
    return {id(value), *map(id, sources)}


def _in_branch(
    file: RegoFile, nodes: list[Node], names: _Names, optional: set[int]
) -> Iterator[Reference]:
    negated = {id(each["terms"]) for each in nodes if each.get("negated")}
    for node in nodes:
        name, operands = as_call(node)
        has_key = name == "object.get" and operands[1:] and operands[1]["type"] == "string"
        # In `data`, this is how a rule says that a key may be missing.
        if has_key and (path := _whole_path(operands[0], names))[:1] == ("input",):
            yield Reference((*path, operands[1]["value"]), file.at(node), True, True)
    imported = file.imported_names()
    starts = {id(each["value"][0]) for each in nodes if each.get("type") == "ref"}
    for node in nodes:
        kind = node.get("type")
        is_use = kind == "ref" or (kind == "var" and node["value"] in imported)
        if is_use and id(node) not in starts and (path := _path(node, names)):
            falls_back = id(node) in optional
            yield Reference(
                path, file.at(node), falls_back or id(node) in negated, falls_back, node
            )


def _path(term: Node, names: _Names) -> Keys:
    first, *keys = syntax.fixed_prefix(term) or [""]
    return (*names[first], *keys) if first in names else ()


def _whole_path(term: Node, names: _Names) -> Keys:
    """Returns the term's path, or () if any of its keys is not fixed."""
    is_fixed = term.get("type") != "ref" or len(syntax.fixed_prefix(term)) == len(term["value"])
    return _path(term, names) if is_fixed else ()


def _named_by_rules(package: Sequence[RegoFile]) -> dict[str, Keys]:
    rules = [(file, rule) for file in package for rule in file.rules()]
    counts = Counter(rule.name for _, rule in rules)
    names: dict[str, Keys] = {}
    for file, rule in rules:
        if (value := rule.plain_value) and counts[rule.name] == 1:
            body = list(descendants(rule.node["body"]))
            known = _with_variables(names | file.imported_names(), None, body)
            if path := _whole_path(value, known):
                names[rule.name] = path
    return names


def _with_variables(outer: _Names, parameters: Node, nodes: list[Node]) -> dict[str, Keys]:
    """Adds the variables that are assigned one path. Any variable hides an outer name."""
    assignments = [operands for name, operands in map(as_call, nodes) if name == "assign"]
    patterns = [parameters, *(operands[0] for operands in assignments)]
    for node in nodes:
        patterns += [as_call(each)[1][:-1] or each for each in node.get("symbols", ())]
        patterns += [node.get("key"), node["value"]] if "domain" in node else []
    counts = Counter(each["value"] for each in descendants(patterns) if each.get("type") == "var")
    names = {name: path for name, path in outer.items() if name not in counts}
    for variable, value in assignments:
        is_alone = variable["type"] == "var" and counts[variable["value"]] == 1
        if is_alone and (path := _whole_path(value, names)):
            names[variable["value"]] = path
    return names
