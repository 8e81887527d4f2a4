"""A place in a YAML file, where a value is read and its problems are reported.

Reporting does not stop the load: every location in a file shares one list, so that the owner sees
all that is wrong at once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from effectgate.config.errors import Location, Problem, dotted, nearest, suggestion
from effectgate.config.schema.section import NAME_RULE, is_name
from effectgate.config.source.lists import NOT_A_LIST, Model, validated
from effectgate.config.source.yaml_file import YamlFile

BLANK = "has no value; give one, write null, or remove the key"
_CAUSES = {
    "missing": "is required",
    "string_type": "must be text; put it in quotes",
    "bool_type": "must be true or false",
    "int_type": "must be a whole number, with no quotes, commas or units",
    "float_type": "must be a number, with no quotes, commas or units",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    **dict.fromkeys(NOT_A_LIST, "must be a list, such as [a, b]"),
    "path_type": "must be a path, as text",
}


@dataclass(frozen=True, slots=True)
class SourceLocation:
    file: YamlFile
    location: Location = ()
    problems: list[Problem] = field(default_factory=list)
    origins: Mapping[str, "SourceLocation"] = field(default_factory=dict)
    """For a mapping put together from several: the one in which each key is written."""
    about: str = ""
    """Ends each cause, where the place alone does not tell what it concerns."""

    def at(self, *parts: str | int) -> "SourceLocation":
        outer = self.origins.get(str(parts[0]), self) if parts else self
        return SourceLocation(
            self.file, (*outer.location, *parts), self.problems, about=outer.about
        )

    def problem(self, cause: str) -> Problem:
        prefix = f"{dotted(self.location)}: " if self.location else ""
        return Problem(
            self.file.path, self.file.line_of(self.location), prefix + cause + self.about
        )

    def report(self, cause: str) -> None:
        self.problems.append(self.problem(cause))

    def parse(self, model: type[Model], value: Any) -> Model | None:
        """The value as a model, or None once its problems are reported."""
        parsed, value, faults = validated(model, value)
        for detail in faults:
            self.report_invalid(model, value, detail)
        return parsed

    def named_entries(self, section: Any) -> dict[str, Any]:
        """A section that has an entry under each name. Empty if it is not a mapping."""
        if not isinstance(section, dict):
            self.report("must be a mapping, with an entry under each name")
            return {}
        for name in section:
            if not is_name(name):
                self.at(name).report(f"the name {NAME_RULE}")
        return section

    def report_invalid(self, model: type[BaseModel], value: Any, detail: ErrorDetails) -> None:
        location, kind = detail["loc"], detail["type"]
        cause = _CAUSES.get(kind) or detail["msg"].removeprefix("Value error, ")
        cause = cause.replace("Input should", "must", 1)
        place = self.at(*_written_part(value, location, keep_last=kind == "missing"))
        if kind == "extra_forbidden":
            cause = f"unknown key{suggestion(location[-1], _keys_at(model, location[:-1]))}"
        elif kind == "missing" and isinstance(detail["input"], dict):
            unknown = detail["input"].keys() - _keys_at(model, location[:-1])
            if nearest(location[-1], unknown):
                return  # it is misspelt, and reported as that
        elif place.problem(BLANK) in self.problems:
            return  # that says it all
        elif kind == "too_short" and len(detail["input"]) >= detail["ctx"]["min_length"]:
            return  # it is short only of its bad items, which are reported
        place.report(cause)

    def check_spelling(self, value: object) -> None:
        """Refuse a number that is about to be used as text and would not read as it was typed."""
        if type(value) in (int, float):
            written = self.file.written(self.location)
            shown = int(value) if isinstance(value, float) and value.is_integer() else value
            if written not in (None, str(shown)):
                self.report("this number would not be sent as it is written; put it in quotes")


def _written_part(value: Any, location: Location, *, keep_last: bool) -> Iterator[str | int]:
    """A Pydantic location without the names of union members, which are not in the file."""
    for index, part in enumerate(location):
        is_position = isinstance(value, list) and isinstance(part, int)
        if is_position or (isinstance(value, dict) and part in value):
            value = value[part]
            yield part
        elif keep_last and index == len(location) - 1:
            yield part


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = next(iter(_models_in(model.model_fields[part].annotation)), model)
    return [info.alias or name for name, info in model.model_fields.items()]
