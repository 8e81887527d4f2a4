"""Compiles and renders text with `${...}` in it, and JSON whose values may be such text.

Rendering keeps the owner's text apart from the values put into it (`Filled`), so that an adapter
can encode each value for where it lands. Mapping keys are never templates.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from effectgate.config.errors import Location, dotted
from effectgate.config.expressions import cel
from effectgate.config.expressions.cel import Scope
from effectgate.config.expressions.syntax import TOKEN
from effectgate_adapters import Filled, Json, Pending, Supplied

Known: TypeAlias = Callable[[cel.Expression], bool]
"""Whether an expression can be evaluated yet. Those that cannot are rendered as `Pending`."""

_PENDING = Pending()


def split_template(text: str) -> list[str]:
    """Literal text at the even positions, and the sources of expressions between them."""
    parts = [""]
    position = 0
    while (start := text.find("${", position)) >= 0:
        if start > position and text[start - 1] == "$":
            parts[-1] += text[position : start - 1] + "${"
            position = start + 2
            continue
        parts[-1] += text[position:start]
        end = _closing_brace(text, start + 2)
        parts += [text[start + 2 : end].strip(), ""]
        position = end + 1
    parts[-1] += text[position:]
    return parts


def _closing_brace(text: str, start: int) -> int:
    depth = 0
    for token in TOKEN.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth < 0:
            return token.start()
    raise cel.InvalidExpression("a ${ is never closed; write $${ for the characters themselves")


def literal(text: str) -> str:
    """The template that renders as exactly this text."""
    return text.replace("${", "$${")


def trimmed(text: str) -> str:
    """The same template, with no space just inside its braces."""
    return "".join(
        _placeholder(part) if index % 2 else literal(part)
        for index, part in enumerate(split_template(text))
    )


def _placeholder(source: str) -> str:
    ends_in_comment = TOKEN.findall(f"{source}}}")[-1]
    return f"${{{source}\n}}" if ends_in_comment else f"${{{source}}}"


@dataclass(frozen=True, slots=True)
class Template:
    pieces: tuple[str | cel.Expression, ...]
    expressions: tuple[cel.Expression, ...]

    @property
    def is_whole(self) -> bool:
        """One `${...}` and nothing else: its value keeps its type."""
        return len(self.pieces) == 1 == len(self.expressions)

    def render(self, scope: Scope, known: Known | None = None, *, optional: bool = False) -> Any:
        """A `Filled`, or `ABSENT` if that is allowed. Raises `ExpressionError`."""
        pieces: list[str | Supplied | Pending] = []
        for piece in self.pieces:
            if isinstance(piece, str):
                pieces.append(piece)
            elif known is not None and not known(piece):
                pieces.append(_PENDING)
            elif (value := repeatable_value(piece, scope)) is not cel.ABSENT:
                pieces.append(Supplied(value))
            elif optional and self.is_whole:
                return cel.ABSENT
            else:
                raise piece.error("it has no value, and cannot be left out here")
        return Filled(tuple(pieces))


def repeatable_value(expression: cel.Expression, scope: Scope) -> Any:
    """Evaluates it, and refuses a value whose order could differ in a resend or in a key."""
    for path in expression.syntax.listed:
        if isinstance(cel.follow(scope, path), dict):
            raise expression.error(f"`{dotted(path)}` is an object, whose keys have no fixed order")
    return expression.value_or_absent(scope)


@lru_cache(maxsize=16_384)
def compile_template(text: str) -> Template:
    """Raises `InvalidExpression`."""
    pieces = tuple(
        cel.compile_expression(part) if index % 2 else part
        for index, part in enumerate(split_template(text))
        if part or index % 2
    )
    return Template(pieces, tuple(piece for piece in pieces if isinstance(piece, cel.Expression)))


def leaves(value: Json, location: Location = ()) -> Iterator[tuple[Location, Any]]:
    """Every value that is neither a list nor a mapping, with where it is."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*location, key))
    else:
        yield location, value


def compile_tree(value: Json) -> Any:
    """JSON with each template compiled, and keys in the order written."""
    if isinstance(value, dict):
        return {key: compile_tree(item) for key, item in value.items()}
    if isinstance(value, list):
        return [compile_tree(item) for item in value]
    if not isinstance(value, str) or "${" not in value:
        return value
    template = compile_template(value)
    return template if template.expressions else template.pieces[0]


def render_tree(tree: Any, scope: Scope, known: Known | None = None) -> Any:
    """Renders a compiled tree. An absent value omits its key, and is an error in a list."""
    kind = type(tree)
    if kind is Template:
        return tree.render(scope, known)
    if kind is list:
        return [render_tree(item, scope, known) for item in tree]
    if kind is not dict:
        return tree
    rendered = {}
    for key, item in tree.items():
        if type(item) is not Template:
            rendered[key] = render_tree(item, scope, known)
        elif (value := item.render(scope, known, optional=True)) is not cel.ABSENT:
            rendered[key] = value
    return rendered


def references_of(template: object) -> frozenset[Location]:
    expressions = compile_template(template).expressions if isinstance(template, str) else ()
    return frozenset(each for expression in expressions for each in expression.syntax.references)


def reads_arguments(references: Iterable[Location], paths: Iterable[str]) -> bool:
    """Whether any reference is to an argument at one of these dotted paths, or to part of one."""
    read = [each[1:] for each in references if each[0] == "args"]
    return any(_overlap(path.split("."), each) for path in paths for each in read)


def _overlap(path: list[str], reference: Location) -> bool:
    keys = [key for key in path if key != "*" and not key.isdigit()]
    read = [key for key in reference if isinstance(key, str) and not key.isdigit()]
    return all(key == other for key, other in zip(keys, read, strict=False))
