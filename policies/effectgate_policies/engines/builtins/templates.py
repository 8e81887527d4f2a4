"""Implements `strings.render_template` for templates that only fill in fields: `{{.a.b}}`."""

import json
import re
from collections.abc import Callable
from typing import Any

from effectgate_policies.engines.builtins.formatting import quoted
from effectgate_policies.engines.builtins.values import (
    MAX_TEXT_CHARACTERS,
    Number,
    Object,
    bound,
    expect,
    notation,
)
from effectgate_policies.errors import Undefined, UnsupportedOperand

_SPACE = r"[ \t\r\n]"
_FIELD = re.compile(rf"\{{\{{{_SPACE}*+((?:\.[A-Za-z_]\w*+)++){_SPACE}*+\}}\}}", re.ASCII)
_MISSING = "<no value>"


def _printed(value: Any) -> str:
    match value:
        case None:
            return "<nil>"
        case bool():
            return str(value).lower()
        case Number():
            return value.text
        case list():
            return f"[{' '.join(map(_printed, value))}]"
        case dict():
            return f"map[{' '.join(f'{key}:{_printed(value[key])}' for key in sorted(value))}]"
    return str(value)


def _field(value: Any, path: str) -> str:
    for name in path.split(".")[1:]:
        if name not in expect(value, dict):
            return _MISSING
        value = value[name]
    return _MISSING if value is None else _printed(value)


def _render(template: Any, variables: Any) -> str:
    pieces = _FIELD.split(expect(template, str))
    # OPA writes the variables as Rego and reads them as JSON, which a set is not.
    written = notation(expect(variables, Object), quoted)
    try:
        variables = json.loads(written, parse_int=Number, parse_float=Number)
    except json.JSONDecodeError:
        raise Undefined from None
    bound(len(written) * len(pieces), MAX_TEXT_CHARACTERS)
    if "{{" in _FIELD.sub("{ ", template):  # a `{` just before a field opens an action too
        raise UnsupportedOperand("a template with more than fields in its {{...}}")
    pieces[1::2] = [_field(variables, path) for path in pieces[1::2]]
    return "".join(pieces).replace(_MISSING, "<undefined>")


BUILTINS: dict[str, Callable[..., Any]] = {"strings.render_template": _render}
