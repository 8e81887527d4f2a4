"""Finds rules whose value, as it is written, cannot be part of a decision.

This reads only the source. `sample_calls.py` finds the faults that show when the policy runs.
"""

from collections.abc import Iterator, Sequence

from effectgate_policies.build.syntax import Node, Rule, as_call, branches, suggestion
from effectgate_policies.decision import SHAPE

_DENY = "effectgate.custom.deny"
_APPROVALS = "effectgate.custom.approvals_required"
_DECISION = "effectgate.decision"

_FIELDS = {"allow": {"boolean"}, "approvals_required": {"number"}, "reasons": {"array", "set"}}
_KINDS = {
    **{kind: kind for kind in ("null", "boolean", "number", "string", "array", "set", "object")},
    **{f"{kind}comprehension": kind for kind in ("array", "set", "object")},
    "templatestring": "string",
}
_RESULTS = {
    **dict.fromkeys(("sprintf", "concat", "format_int", "lower", "upper"), "string"),
    **dict.fromkeys(("count", "sum", "plus", "mul", "div", "to_number"), "number"),
    **dict.fromkeys(("equal", "neq", "lt", "lte", "gt", "gte", "internal.member_2"), "boolean"),
}
_ADVICE = {
    _DENY: 'must be a set of messages: write `deny contains "why" if ...`',
    _APPROVALS: "must be a whole number from 0 up: write `approvals_required contains 2 if ...`, "
    'or `{"count": 2, "reason": "why"}` in place of the number',
    _DECISION: f"must be {SHAPE}",
}


def output_problems(rules: Sequence[Rule], *, pack_reads_hooks: bool) -> Iterator[str]:
    for rule in rules:
        for path in _ADVICE if pack_reads_hooks else [_DECISION]:
            if rule.is_under(path) and (fault := _fault(rule, path)):
                yield f"{rule.where}: {fault}; `{path.rpartition('.')[2]}` {_ADVICE[path]}"


def _fault(rule: Rule, path: str) -> str | None:
    keys = rule.path.removeprefix(path).split(".")[1:]
    if "args" in rule.node["head"]:
        return "this defines a function" if not keys or path != _DECISION else None
    if keys and path != _DECISION:
        return "this makes an object"
    for node in branches(rule.node):
        head = node["head"]
        is_member = "value" not in head
        value = _known(head["key"] if is_member else head["value"], node)
        if path != _DECISION:
            fault = _hook_fault(path, value, node, is_member=is_member)
        elif keys:
            given = {"type": "set"} if is_member else value
            fault = None if keys[0] == "_" else _field_fault(keys[0], None if keys[1:] else given)
        else:
            fault = "this makes a set" if is_member else _decision_fault(value, node)
        if fault:
            return fault
    return None


def _known(term: Node, rule: Node) -> Node:
    """Returns the value that the rule's body assigns to a variable, or else the term itself."""
    for expression in reversed(rule.get("body", ())):
        name, operands = as_call(expression)
        is_assignment = name in ("assign", "eq") and not expression.get("negated")
        if is_assignment and term["type"] == "var" and operands[0]["value"] == term["value"]:
            term = operands[1]
    return term


def _kind(term: Node) -> str | None:
    return _KINDS.get(term["type"]) or _RESULTS.get(as_call(term)[0])


def _hook_fault(path: str, value: Node, rule: Node, *, is_member: bool) -> str | None:
    members = [value]
    if not is_member and _kind(value) in ("array", "set"):
        members = value["value"] if value["type"] in ("array", "set") else []
    elif not is_member and path == _DENY and _kind(value):
        return f"its value is of type {_kind(value)}"
    for member in (_known(each, rule) for each in members):
        if path == _APPROVALS and (explained := _explained_count(member)):
            member = _known(explained, rule)
        if _kind(member) not in (None, "string" if path == _DENY else "number"):
            return f"this gives a value of type {_kind(member)}"
        if _is_no_count(member):
            return f"this gives {member['value']}"
    return None


def _explained_count(term: Node) -> Node:
    """The count in `{"count": 1, "reason": "why"}`, or None for any other term."""
    pairs = term["value"] if term["type"] == "object" else ()
    fields = {key["value"]: item for key, item in pairs if key["type"] == "string"}
    is_right = fields.keys() == {"count", "reason"} and _kind(fields["reason"]) in (None, "string")
    return fields["count"] if is_right else None


def _is_no_count(term: Node) -> bool:
    return bool(term["type"] == "number" and (term["value"] < 0 or term["value"] % 1))


def _decision_fault(value: Node, rule: Node) -> str | None:
    if _kind(value) not in (None, "object"):
        return f"its value is of type {_kind(value)}"
    if value["type"] != "object" or any(key["type"] != "string" for key, _ in value["value"]):
        return None
    fields = {key["value"]: _known(item, rule) for key, item in value["value"]}
    faults = [_field_fault(*field) for field in fields.items()]
    return next(filter(None, faults), None if "allow" in fields else "it has no `allow`")


def _field_fault(name: str, value: Node | None) -> str | None:
    if name not in _FIELDS:
        return f"a decision has no `{name}` ({suggestion(name, list(_FIELDS))})"
    if value is None or _kind(value) is None:
        return None
    if _kind(value) not in _FIELDS[name]:
        return f"`{name}` is of type {_kind(value)}"
    if _is_no_count(value):
        return f"`{name}` is {value['value']}"
    for reason in value.get("value", ()) if value["type"] in ("array", "set") else ():
        keys = [key for key, _ in reason["value"]] if reason["type"] == "object" else None
        is_fixed = keys is not None and all(key["type"] == "string" for key in keys)
        if _kind(reason) not in (None, "object") or (
            is_fixed and not {"code", "message"} <= {key["value"] for key in keys or ()}
        ):
            return "a reason is not an object with a `code` and a `message`"
    return None
