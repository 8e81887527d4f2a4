"""Implements `sprintf` and template strings as Go's `fmt` does, including its error markers.

`strings.render_template` is supported for templates that only fill in fields: `{{.a.b}}`.
"""

import json
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from effectgate_policies.engines.builtins import values
from effectgate_policies.engines.builtins.numbers import format_shortest
from effectgate_policies.engines.builtins.strings import require_stable_unicode
from effectgate_policies.engines.builtins.values import Number, bound, expect
from effectgate_policies.errors import Undefined, UnsupportedOperand

_DIRECTIVE = re.compile(r"%([-+# 0]*)([0-9]*)(?:\.([0-9]*))?(.?)", re.DOTALL)
_ESCAPES = dict(zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True))
_BASES = {"d": "d", "v": "d", "b": "b", "o": "o", "x": "x", "X": "X"}
_TYPE_NAMES = {str: "string", int: "int", float: "float64"}
_MAX_WIDTH = 10_000
_SPACE = r"[ \t\r\n]"
_FIELD = re.compile(rf"\{{\{{{_SPACE}*+((?:\.[A-Za-z_]\w*+)++){_SPACE}*+\}}\}}", re.ASCII)
_MISSING = "<no value>"

Operand = str | int | float


def quoted(text: str) -> str:
    require_stable_unicode(text)
    return f'"{text.translate({ord(each): _escaped(each) for each in set(text)})}"'


def _escaped(character: str) -> str:
    if character in _ESCAPES:
        return f"\\{_ESCAPES[character]}"
    if character.isprintable():
        return character
    code = ord(character)
    if code < 0x80:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else values.notation(value, quoted, sort=True)


def _operand(value: Any) -> Operand:
    if not isinstance(value, Number):
        return _shown(value)
    whole = value.as_written_integer()
    if whole is not None:
        return whole
    if math.isinf(float(value.text)):
        raise UnsupportedOperand("a number this large")
    return float(value.text)


def _sprintf(template: Any, array: Any) -> str:
    text = expect(template, str)
    waiting = [_operand(value) for value in reversed(expect(array, tuple))]
    bound(text.count("%"), _MAX_WIDTH)

    def fill(directive: re.Match[str]) -> str:
        flags, width, precision, verb = directive.groups()
        if "#" in flags or verb in ("*", "[") or (precision == "" and not verb):
            raise UnsupportedOperand("a format with `#`, `*` or `[n]`")
        places = None if precision is None else int(precision or 0)
        bound(max(int(width or 0), places or 0), _MAX_WIDTH)
        if verb in ("", "%"):
            return verb or "%!(NOVERB)"
        if not waiting:
            return f"%!{verb}(MISSING)"
        return _formatted(waiting.pop(), verb, flags, int(width or 0), places)

    filled = _DIRECTIVE.sub(fill, text)
    extra = [_described(value, "", 0, None) for value in reversed(waiting)]
    return f"{filled}%!(EXTRA {', '.join(extra)})" if extra else filled


def _described(value: Operand, flags: str, width: int, places: int | None) -> str:
    if "+" in flags or (isinstance(value, int) and value not in values.INT64):
        raise UnsupportedOperand("a value that does not fit its verb")
    return f"{_TYPE_NAMES[type(value)]}={_formatted(value, 'v', flags, width, places)}"


def _formatted(value: Operand, verb: str, flags: str, width: int, places: int | None) -> str:
    if isinstance(value, str) and verb in "svq":
        text = value[:places]
        if verb == "q" and "+" in flags:
            raise UnsupportedOperand("the verb %+q")
        return _padded("", quoted(text) if verb == "q" else text, flags, width)
    if isinstance(value, str) and verb in "xX" and " " not in flags:
        digits = value.encode()[:places].hex()
        return _padded("", digits.upper() if verb == "X" else digits, flags, width)
    if isinstance(value, int) and value not in values.INT64:
        if verb not in "dvs" or flags or places is not None:
            raise UnsupportedOperand("this format of a whole number beyond 64 bits")
        return str(value).rjust(width)
    if isinstance(value, int) and verb in _BASES:
        if places == 0 and value == 0:
            return " " * width
        digits = format(abs(value), _BASES[verb]).zfill(places or 0)
        flags = flags if places is None else flags.replace("0", "")
        return _padded(_sign(value, verb, flags), digits, flags, width)
    if isinstance(value, float) and verb in "vfFeEgG":
        return _padded(_sign(value, verb, flags), _float(abs(value), verb, places), flags, width)
    if verb in {str: "xXTpw", int: "cqUOTpw", float: "bxXTpw"}[type(value)]:
        raise UnsupportedOperand(f"the verb %{verb}")
    return f"%!{verb}({_described(value, flags, width, places)})"


def _sign(value: float, verb: str, flags: str) -> str:
    if math.copysign(1, value) < 0:
        return "-"
    return "+" if "+" in flags and verb != "v" else " " * (" " in flags)


def _padded(sign: str, text: str, flags: str, width: int) -> str:
    if "-" in flags:
        return (sign + text).ljust(width)
    return sign + text.rjust(width - len(sign), "0") if "0" in flags else (sign + text).rjust(width)


def _float(size: float, verb: str, places: int | None) -> str:
    if verb in "fFeE":
        return format(size, f".{6 if places is None else places}{verb}")
    if places is not None:
        return format(size, f".{places}{'G' if verb == 'G' else 'g'}")
    shortest = format_shortest(Decimal(repr(size)).normalize())
    return shortest.replace("e", "E") if verb == "G" else shortest


def _template_string(parts: Any) -> str:
    """Each expression arrives as the set of its values."""
    texts = []
    for part in expect(parts, tuple):
        results = list(part) if isinstance(part, frozenset) else [part]
        if len(results) > 1:
            raise UnsupportedOperand("an expression with several values")
        texts.append(_shown(results[0]) if results else "<undefined>")
    return "".join(texts)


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
    written = values.notation(expect(variables, values.Object), quoted)
    try:
        variables = json.loads(written, parse_int=Number, parse_float=Number)
    except json.JSONDecodeError:
        raise Undefined from None
    bound(len(written) * len(pieces), values.MAX_TEXT_CHARACTERS)
    if "{{" in _FIELD.sub("{ ", template):  # a `{` just before a field opens an action too
        raise UnsupportedOperand("a template with more than fields in its {{...}}")
    pieces[1::2] = [_field(variables, path) for path in pieces[1::2]]
    return "".join(pieces).replace(_MISSING, "<undefined>")


BUILTINS: dict[str, Callable[..., Any]] = {
    "sprintf": _sprintf,
    "internal.template_string": _template_string,
    "strings.render_template": _render,
}
