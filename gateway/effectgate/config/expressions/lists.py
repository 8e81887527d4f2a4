"""Makes `map` and `filter` take memory in proportion to their lists.

The library copies the list so far for each item, and frees no copy until the end. Its option to
append in place cannot be set from Python. So in the compiled tree `so_far + [x]` becomes
`[so_far, optional.of(x)]`, which copies nothing, and the nest is flattened once, after the loop.
The optional keeps an item that is itself a list from being flattened too.
"""

from effectgate.config.expressions import syntax

_INSIDE: dict[str, dict[int, str]] = {
    "any": {2: "checked"},
    "checked": {4: "node"},
    "node": {
        syntax.SELECT: "operand",
        syntax.CALL: "call",
        syntax.LIST: "operand",
        syntax.MAP: "map",
        syntax.COMPREHENSION: "loop",
    },
    "operand": {1: "node"},
    "call": {1: "node", 3: "node"},
    "map": {2: "entry"},
    "entry": {3: "node", 4: "node"},
    "loop": dict.fromkeys((2, 4, 5, 6, 7), "node"),
}
"""For each kind of message, the fields that lead to expressions."""
_STEP, _RESULT = 6, 7
_ANY_DEPTH = 2**31


def with_linear_lists(message: bytes, kind: str = "any") -> bytes:
    """From one serialised expression to another."""
    parts = [
        (number, with_linear_lists(part, inner) if (inner := _INSIDE[kind].get(number)) else part)
        for number, each in syntax.fields_of(message).items()
        for part in each
    ]
    if kind == "loop" and (step := _nesting((loop := dict(parts))[_STEP])):
        depth = _node(syntax.CONSTANT, (3, _ANY_DEPTH))
        flat = _node(syntax.CALL, (1, loop[_RESULT]), (2, b"flatten"), (3, depth))
        return _message(*{**loop, _STEP: step, _RESULT: _call(b"optional.unwrap", flat)}.items())
    return _message(*parts)


def _nesting(step: bytes) -> bytes | None:
    """None for the step of a loop that builds no list."""
    match syntax.fields_of(syntax.fields_of(step).get(syntax.CALL, [b""])[0]):
        case {2: [b"_?_:_"], 3: [condition, taken, skipped]} if nesting := _nesting(taken):
            return _call(b"_?_:_", condition, nesting, skipped)
        case {2: [b"_+_"], 3: [so_far, added]} if listed := syntax.fields_of(added).get(
            syntax.LIST
        ):
            [item] = syntax.fields_of(listed[0])[1]
            return _node(syntax.LIST, (1, so_far), (1, _call(b"optional.of", item)))
    return None


def _call(function: bytes, *arguments: bytes) -> bytes:
    return _node(syntax.CALL, (2, function), *((3, each) for each in arguments))


def _node(kind: int, *parts: tuple[int, bytes | int]) -> bytes:
    return _message((kind, _message(*parts)))


def _message(*parts: tuple[int, bytes | int]) -> bytes:
    return b"".join(
        _varint(number << 3) + _varint(part)
        if isinstance(part, int)
        else _varint(number << 3 | 2) + _varint(len(part)) + part
        for number, part in parts
    )


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
