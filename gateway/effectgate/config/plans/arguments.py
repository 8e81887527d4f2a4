"""Checks a caller's arguments against a tool's `input_schema`, and finds undeclared names."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import jsonschema_rs

from effectgate.config.errors import InvalidArguments, Location, dotted, suggestion
from effectgate.config.expressions.cel import follow
from effectgate.config.expressions.confinement import SMALL_BYTES, TooCostly, confined, size_of
from effectgate.config.plans.schema_keywords import idle_keywords, pointed_at, subschemas
from effectgate.config.source.location import SourceLocation
from effectgate.config.source.yaml_file import YamlFile
from effectgate_adapters import InvalidCall, Json
from effectgate_adapters.int64 import DIGITS, NOT_DIGITS, takes_digits, with_integers

_MAX_FAULTS_SHOWN = 10
_MASK = "the value"
_LARGEST_LISTED_BYTES = 64 * 2**10
"""The library builds every error before it gives one, so past this only the first is named."""
_NO_BACKTRACK_LIMIT = jsonschema_rs.FancyRegexOptions(backtrack_limit=2**62)
"""At its limit the library takes a pattern not to match, which under `not` lets a value in."""
_REFERENCES = {"$ref", "$dynamicRef", "$recursiveRef"}
_LATER_FORMATS = {
    name: jsonschema_rs.validator_for({"format": name}, validate_formats=True).is_valid
    for name in ("uuid", "duration")
}
"""Schemas that name draft 7 use these too, though it does not define them."""


@dataclass(frozen=True, slots=True)
class ArgumentSchema:
    schema: Json
    _validator: jsonschema_rs.Validator = field(repr=False, compare=False)
    _takes_digits: bool = field(repr=False)
    _backtracks: bool = field(repr=False)
    """It has a pattern that can take any length of time, even on a short string."""
    _refers: bool = field(repr=False)
    """It may be recursive, and its errors can then double with each level of a value."""
    _recipe: bytes = field(repr=False, compare=False)

    @classmethod
    def of(cls, schema: dict[str, Any], *, formats: bool = True) -> Self:
        """Raises the library's errors, which `compile_schema` turns into problems."""
        compiled = partial(jsonschema_rs.validator_for, schema, offline=True, mask=_MASK)
        if formats:
            compiled = partial(compiled, validate_formats=True, formats=_LATER_FORMATS)
        try:
            validator, backtracks = compiled(pattern_options=jsonschema_rs.RegexOptions()), False
        except ValueError:
            validator, backtracks = compiled(pattern_options=_NO_BACKTRACK_LIMIT), True
        parts = [each for _, each in subschemas(schema)]
        refers = any(not _REFERENCES.isdisjoint(each) for each in parts)
        recipe = pickle.dumps((schema, formats))
        return cls(schema, validator, any(map(takes_digits, parts)), backtracks, refers, recipe)

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        return _rebuilt, (self._recipe,)

    def fits(self, value: Json) -> bool:
        """Raises `TooCostly`, or `ValueError` for what is not plain JSON."""
        if self._backtracks or size_of(value) > SMALL_BYTES:
            return confined(ArgumentSchema._is_valid, self, value)
        return self._is_valid(value)

    def _is_valid(self, value: Json) -> bool:
        return self._validator.is_valid(value)

    def check(self, arguments: Json) -> None:
        """Raises `InvalidArguments`, naming paths and never quoting values."""
        if not isinstance(arguments, dict):
            raise InvalidArguments("arguments: must be an object")
        self._check(arguments)
        if self._takes_digits:
            try:
                # Bounds say nothing about a string, so they are held against what it stands for.
                self._check(with_integers(arguments, self.schema))
            except InvalidCall as error:
                raise InvalidArguments(f"{dotted(('arguments', *error.field))}: {error}") from None

    def _check(self, arguments: Json) -> None:
        try:
            if not self.fits(arguments):
                raise InvalidArguments(self._why_not(arguments))
        except TooCostly as error:
            raise InvalidArguments(f"arguments: cannot be checked, because {error}") from None
        except (ValueError, RecursionError):
            raise InvalidArguments(
                "arguments: are not plain JSON, or are nested too deeply"
            ) from None

    def _why_not(self, arguments: Json) -> str:
        size_bytes = size_of(arguments)
        if not (self._backtracks or self._refers or size_bytes > SMALL_BYTES):
            return self._faults(arguments)
        is_listed = size_bytes <= _LARGEST_LISTED_BYTES
        try:
            describe = ArgumentSchema._faults if is_listed else ArgumentSchema._first_fault
            return confined(describe, self, arguments)
        except TooCostly as error:
            return f"arguments: do not fit the schema. The faults are not listed, because {error}"

    def _first_fault(self, arguments: Json) -> str:
        try:
            self._validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            return f"{self._fault(error)}; and perhaps more"
        return "arguments: do not fit the schema"

    def _faults(self, arguments: Json) -> str:
        errors = list(islice(self._validator.iter_errors(arguments), _MAX_FAULTS_SHOWN + 1))
        faults = [self._fault(error) for error in errors[:_MAX_FAULTS_SHOWN]]
        more = "; and more" if len(errors) > _MAX_FAULTS_SHOWN else ""
        return "; ".join(faults) + more

    def _fault(self, error: jsonschema_rs.ValidationError) -> str:
        path, kind = tuple(error.instance_path), error.kind
        if isinstance(kind, jsonschema_rs.ValidationErrorKind.Required):
            return f"{dotted(('arguments', *path, kind.property))}: is required"
        if isinstance(kind, jsonschema_rs.ValidationErrorKind.AdditionalProperties):
            known = follow(self.schema, (*error.schema_path[:-1], "properties")) or ()
            return "; ".join(
                f"{dotted(('arguments', *path, name))}: is not allowed{suggestion(name, known)}"
                for name in kind.unexpected[:_MAX_FAULTS_SHOWN]
            )
        if (place := _not_digits(error)) is not None:
            return f"{dotted(('arguments', *place))}: {NOT_DIGITS}"
        return f"{dotted(('arguments', *path))}: {error.message[:300]}"

    def undeclared_key(self, path: Location) -> str | None:
        """Like `undeclared`, for a path that is written with no `args.` before it."""
        fault = self.undeclared(path)
        if fault and path[1:] and path[0] in ("args", "arguments") and self.undeclared(path[:1]):
            meant = ".".join(map(str, path[1:]))
            return f"leave out `{path[0]}.` here, and write `{meant}`"
        return fault

    def undeclared(self, path: Location) -> str | None:
        """Why a path into the arguments looks misspelt, if it does.

        A schema that lists properties is taken to list them all, unless it says otherwise with
        `additionalProperties` or `patternProperties`.
        """
        schemas = [self.schema]
        for depth, key in enumerate(path):
            schemas = [each for schema in schemas for each in self._alternatives(schema, set())]
            if isinstance(key, int) or key == "*":
                schemas = [schema.get("items") for schema in schemas]
                continue
            declared = [schema["properties"] for schema in schemas if "properties" in schema]
            names = {name for properties in declared for name in properties}
            if declared and key not in names and not any(_admits(each, key) for each in schemas):
                name = dotted(("args", *path[: depth + 1]))
                return f"`{name}` is not in input_schema{suggestion(key, names)}"
            schemas = [properties.get(key) for properties in declared]
        return None

    def _alternatives(self, schema: Any, seen: set[int]) -> Iterator[dict[str, Any]]:
        """A schema, and every other that it applies to the same value."""
        if not isinstance(schema, dict) or id(schema) in seen:
            return
        seen.add(id(schema))
        yield schema
        others = [schema.get(keyword) for keyword in ("if", "then", "else")]
        others += [each for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, ())]
        for keyword in ("dependentSchemas", "dependencies"):
            others += schema.get(keyword, {}).values()
        if reference := schema.get("$ref") or schema.get("$dynamicRef"):
            referred = None
            with suppress(LookupError):
                referred = pointed_at(self.schema, reference)
            others.append(referred or {"additionalProperties": True})
        for other in others:
            yield from self._alternatives(other, seen)


@lru_cache(maxsize=256)
def _rebuilt(recipe: bytes) -> ArgumentSchema:
    schema, formats = pickle.loads(recipe)
    return ArgumentSchema.of(schema, formats=formats)


def _not_digits(error: jsonschema_rs.ValidationError) -> Location | None:
    """Where an integer was given as a string that it may not be, as in an optional one."""
    kind, kinds = error.kind, jsonschema_rs.ValidationErrorKind
    if isinstance(kind, kinds.Pattern) and kind.pattern == DIGITS:
        return tuple(error.instance_path)
    if isinstance(kind, kinds.AnyOf):
        places = (_not_digits(each) for branch in kind.context for each in branch)
        return next((each for each in places if each is not None), None)
    return None


def _admits(schema: dict[str, Any], key: str) -> bool:
    others = (schema.get(name, False) for name in ("additionalProperties", "unevaluatedProperties"))
    return (
        any(other is not False for other in others)
        or "patternProperties" in schema
        or key in schema.get("required", ())
    )


def compile_schema(schema: dict[str, Any], where: SourceLocation) -> ArgumentSchema | None:
    """Gives None after reporting an invalid schema. No `$ref` is ever fetched."""
    # A schema that the file does not hold is a server's, which the owner cannot mend.
    if where.file.value_at(where.location) == schema:
        for location, cause in idle_keywords(schema):
            where.at(*location).report(cause)
    try:
        compiled = ArgumentSchema.of(schema)
    except jsonschema_rs.ValidationError as error:
        cause = error.message.splitlines()[0]
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            cause += "; a $ref must point inside this schema, since none is fetched"
        where.at(*error.instance_path).report(f"not valid JSON Schema: {cause}")
        return None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        where.report(f"not valid JSON Schema: {str(error).splitlines()[0]}")
        return None
    types = schema.get("type", "object")
    if "object" not in (types if isinstance(types, list) else [types]):
        where.at("type").report("must be `object`: a tool's arguments are named")
    return compiled


def schema_fault(schema: dict[str, Any], key: str) -> str | None:
    """Why a schema that is in no file yet would not load. The message calls it `key`."""
    where = SourceLocation(YamlFile(Path()), (key,))
    compile_schema(schema, where)
    return where.problems[0].cause if where.problems else None
