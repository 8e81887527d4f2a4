"""Finds the arguments that a template reads, so that redaction can extend to its value."""

from collections.abc import Iterable

from effectgate.config.errors import Location
from effectgate.config.expressions.templates import compile_template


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
