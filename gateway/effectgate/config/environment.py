"""Filling `${env.NAME}` into the sections that may hold credentials, and noting those credentials.

Any text in these sections may be a secret, so no message here quotes it.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import ValidationError

from effectgate.config.errors import ExpressionError, Location, suggestion
from effectgate.config.expressions import InvalidExpression
from effectgate.config.site import Model, Site
from effectgate.config.templates import Template, compile_template, leaves
from effectgate_adapters import InvalidCall, Json, plain

_SECRET_NAME = re.compile(r"auth|key|token|secret|pass|cred|cookie|signat|session|dsn", re.I)
_PUBLIC_NAME = re.compile(
    r"PATH|HOME|USER|LANG|LC_\w+|TZ|TMPDIR|PWD|\w*_(PATH|DIR|HOME)|PYTHONPATH"
)
_URL_PASSWORD = re.compile(r"://[^/:@]*:([^/]+)@|[?&](?:ssl)?password=([^&]+)")
_SHORTEST_SECRET = 4
_SHORTEST_UNNAMED_SECRET = 8


class Environment:
    def __init__(self, variables: Mapping[str, str], folder: Path, *, need_secrets: bool) -> None:
        self.folder = folder
        self.need_secrets = need_secrets
        self.secrets: set[str] = set()
        self._variables = dict(variables)
        self._used: dict[Location, list[str]] = {}
        self._unfilled: set[Location] = set()

    def fill(self, value: Json, site: Site) -> Json:
        """A value with its templates filled. One that cannot be is left as it was written."""
        if isinstance(value, dict):
            return {key: self.fill(item, site.at(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item, site.at(index)) for index, item in enumerate(value)]
        if not isinstance(value, str) or "${" not in value:
            return value
        try:
            filled = self._render(compile_template(value), site)
        except (InvalidExpression, InvalidCall):
            site.report("expected ${env.NAME} here; write $${ for the characters themselves")
            filled = None
        if filled is None:
            self._unfilled.add(site.location)
        return value if filled is None else filled

    def _render(self, template: Template, site: Site) -> Json:
        references = [each for part in template.expressions for each in part.syntax.references]
        if any(reference[0] != "env" for reference in references):
            raise InvalidExpression
        names = [str(reference[1]) for reference in references if len(reference) > 1]
        self._used[site.location] = names
        try:
            return plain(template.render({"env": self._variables}))
        except ExpressionError:
            unset = [name for name in names if name not in self._variables]
            if not unset:
                raise InvalidExpression from None
        for name in unset if self.need_secrets else ():
            near = suggestion(name, self._variables)
            site.report(f"the variable {name} is not set{near if 'mean' in near else ''}")
        return None

    def is_filled(self, site: Site) -> bool:
        """Whether every template at or under a place was filled."""
        size = len(site.location)
        return not any(location[:size] == site.location for location in self._unfilled)

    def parse(self, model: type[Model], filled: Json, site: Site) -> Model | None:
        """As `Site.parse`, but silent on faults that follow from an unfilled template."""
        try:
            return model.model_validate(filled)
        except ValidationError as error:
            for detail in error.errors():
                if self.is_filled(site.at(*detail["loc"])):
                    site.report_invalid(model, filled, detail)
            return None

    def path(self, text: str | Path | None, site: Site, *, is_secret: bool = True) -> Path | None:
        """A path from the file's folder, which must exist unless it is a secret we do without."""
        if text is None:
            return None
        path = self.folder / text
        if not self.is_filled(site):
            if not self.need_secrets and not is_secret:
                site.report("a variable that it uses is not set")
        elif (self.need_secrets or not is_secret) and not _exists(path):
            site.report("there is no such file or folder; a relative path starts at this file")
        return path

    def note_secrets(self, filled: Json, site: Site) -> None:
        """Remember the credentials in a setting that may hold some.

        Removing `application/json` from every reply would do harm, so a value counts if its name
        suggests a credential, or if it came from the environment and its name does not rule it out.
        """
        for location, value in leaves(filled, site.location):
            if not isinstance(value, str) or location in self._unfilled:
                continue
            name = next(part for part in reversed(location) if isinstance(part, str))
            is_named = location == site.location or bool(_SECRET_NAME.search(name))
            found = [value, value.rpartition(" ")[2]] if is_named else []
            for variable in self._used.get(location, ()):
                text = self._variables.get(variable, "")
                is_long = len(text) >= _SHORTEST_UNNAMED_SECRET
                is_likely = is_long and not _PUBLIC_NAME.fullmatch(variable)
                if is_named or is_likely or _SECRET_NAME.search(variable):
                    found.append(text)
            self.secrets.update(each for each in found if len(each) >= _SHORTEST_SECRET)
            self.note_password(value)

    def note_password(self, url: str) -> None:
        self.secrets.update(each for each in _passwords(url) if len(each) >= _SHORTEST_SECRET)


def _passwords(url: str) -> Iterator[str]:
    for match in _URL_PASSWORD.finditer(url):
        password: Any = match[1] or match[2]
        yield from (password, unquote(password))


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except (OSError, ValueError):
        return False
