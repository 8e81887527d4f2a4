"""Fills `${env.NAME}` into the sections that may hold credentials, and notes the credentials.

Any text in these sections may be a secret, so no message here quotes it.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from effectgate.config.errors import ExpressionError, Location, nearest, suggestion
from effectgate.config.expressions.cel import InvalidExpression
from effectgate.config.expressions.templates import Template, compile_template, leaves
from effectgate.config.source import credentials
from effectgate.config.source.location import Model, SourceLocation
from effectgate_adapters import InvalidCall, Json, plain

_SHELL_DEFAULT = re.compile(
    r"(?<!\$)\$\{ *(env\.[A-Za-z_]\w*) *:-(?:\$\{([^{}]*)\}|((?:(?!\$\{)[^}])*))\}"
)
_BARE_NAME = re.compile(r"(?<!\$)\$\{ *(?:env:|ENV\.)?([A-Za-z_]\w*) *(:-[^}]*)?\}")
_SURELY_A_NAME = re.compile(r"([A-Z]+_)*(KEY|TOKEN|SECRET|PASSWORD|URL|HOST|ID)")


def shown_name(name: str, variables: Collection[str]) -> str:
    """The name to show in a message: `NAME`, if the text might be part of a password."""
    return name if name in variables or _SURELY_A_NAME.fullmatch(name) else "NAME"


@dataclass(repr=False, eq=False)  # a repr would show secrets
class Environment:
    variables: Mapping[str, str]
    folder: Path
    need_secrets: bool
    not_secret: frozenset[str]
    secrets: set[str] = field(default_factory=set)
    _used: dict[Location, list[str]] = field(default_factory=dict)
    _unfilled: set[Location] = field(default_factory=set)

    def fill(self, value: Json, where: SourceLocation) -> Json:
        """A value with its templates filled. One that cannot be is left as it was written."""
        if isinstance(value, dict):
            return {key: self.fill(item, where.at(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item, where.at(index)) for index, item in enumerate(value)]
        if not isinstance(value, str) or "${" not in value:
            return value
        try:
            filled = self._render(compile_template(_with_defaults_in_cel(value)), where)
        except (InvalidExpression, InvalidCall):
            bare = _BARE_NAME.search(value)
            name = shown_name(bare[1], self.variables) if bare else "NAME"
            where.report(
                f"expected ${{env.{name}}} here, or ${{env.{name}:-default}}; "
                "write $${ for the characters themselves"
            )
            filled = None
        if filled is None:
            self._unfilled.add(where.location)
        return value if filled is None else filled

    def _render(self, template: Template, where: SourceLocation) -> Json:
        references = [each for part in template.expressions for each in part.syntax.references]
        if any(reference[0] != "env" for reference in references):
            raise InvalidExpression
        names = [str(reference[1]) for reference in references if len(reference) > 1]
        self._used[where.location] = names
        try:
            return plain(template.render({"env": self.variables}))
        except ExpressionError:
            unset = [name for name in names if name not in self.variables]
            if not unset:
                raise InvalidExpression from None
        for name in unset if self.need_secrets else ():
            near = nearest(name, self.variables)
            advice = suggestion(name, [near]) if near else ""
            where.report(f"the variable {name} is not set{advice}")
        return None

    def is_filled(self, where: SourceLocation) -> bool:
        """Whether every template at or under a place was filled."""
        size = len(where.location)
        return not any(location[:size] == where.location for location in self._unfilled)

    def parse(self, model: type[Model], filled: Json, where: SourceLocation) -> Model | None:
        """Like `SourceLocation.parse`, without the faults that an unfilled template causes."""
        return where.parse(model, filled, lambda inner: self.is_filled(where.at(*inner)))

    def path(
        self, text: str | Path | None, where: SourceLocation, *, is_secret: bool = True
    ) -> Path | None:
        """A path from the file's folder, which must exist unless it is an unneeded secret."""
        if text is None:
            return None
        path = self.folder / text  # `Path.exists` would raise for some names
        if not self.is_filled(where):
            if not self.need_secrets and not is_secret:
                where.report("uses an environment variable that is not set; set it")
        elif (self.need_secrets or not is_secret) and not os.path.exists(path):  # noqa: PTH110
            where.report("there is no such file or folder; a relative path starts at this file")
        return path

    def variables_at(self, location: Location) -> dict[str, str]:
        """The variables that went into one value."""
        names = self._used.get(location, ())
        return {name: self.variables[name] for name in names if name in self.variables}

    def names_used(self) -> set[str]:
        return {name for names in self._used.values() for name in names}

    def public_values(self, where: SourceLocation) -> frozenset[str]:
        """The values of the `not_secret` variables that are used at or under a place."""
        size = len(where.location)
        return frozenset(
            text
            for location in self._used
            if location[:size] == where.location
            for name, text in self.variables_at(location).items()
            if name in self.not_secret
        )

    def secrets_at(
        self, location: Location, value: str, find: Callable[[Mapping[str, str]], set[str]]
    ) -> set[str]:
        """The secrets that `find` gives for a value's variables, except those in `not_secret`."""
        variables = self.variables_at(location)
        public = [text for name, text in variables.items() if name in self.not_secret]
        private = {text.strip() for name, text in variables.items() if name not in self.not_secret}
        # A URL that is marked for the sake of an id in its path does not give up its password.
        kept = credentials.passwords_in(value).difference(public) | private
        found = find(variables)
        return {each for each in found if each in kept or not credentials.is_made_of(each, public)}

    def note_url(self, url: str, where: SourceLocation, *, name: str = "") -> None:
        """Remember the credentials in a URL. `name` says what it is for, such as `webhook`."""
        if self.is_filled(where):
            find = partial(credentials.credentials_in_url, url, name=name)
            self.secrets |= self.secrets_at(where.location, url, find)

    def note_secrets(self, filled: Json, where: SourceLocation) -> None:
        """Remember the credentials in a setting that is meant to carry some."""
        for location, value in leaves(filled, where.location):
            if isinstance(value, str) and location not in self._unfilled:
                name = str(location[-1]) if location != where.location else None
                find = partial(credentials.credentials_in, name, value)
                self.secrets |= self.secrets_at(location, value, find)


def _with_defaults_in_cel(text: str) -> str:
    """As in a shell, `${env.NAME:-default}` takes the default if NAME is unset or empty."""

    def respelt(found: re.Match[str]) -> str:
        variable, inner, default = found.groups()
        if inner is None:
            quoted = re.fullmatch(r"""(["'])(.*)\1""", default)
            inner = json.dumps(quoted[2] if quoted else default, ensure_ascii=False)
        else:
            inner = _with_defaults_in_cel(f"${{{inner}}}")[2:-1]
        return f"${{has({variable}) && {variable} != '' ? {variable} : ({inner})}}"

    return _SHELL_DEFAULT.sub(respelt, text)
