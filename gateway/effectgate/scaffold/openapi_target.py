"""Makes the target for an OpenAPI document, from its first server and its security scheme.

The names of the variables are fixed here. A document that could choose one could have any secret
in the environment sent to a server of its choice.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from effectgate.config.expressions.templates import literal
from effectgate.scaffold.openapi_document import Document, Unsupported, items, mapping, text
from effectgate.scaffold.yaml_writing import review
from effectgate_adapters import Json

_PREFIX = "TARGET_API"


@dataclass(slots=True)
class ApiTarget:
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    variables: list[str] = field(default_factory=list)
    credentials: set[tuple[str, str]] = field(default_factory=set)
    """Each as where it goes and its lower-case name."""

    def section(self) -> dict[Any, Any]:
        return {
            "http": {
                review("every call goes here, with the credentials below."): None,
                "url": self.url,
                review("the gateway's credentials. Agents should have none of their own."): None,
                "headers": self.headers,
            },
            review(
                "429 and the usual 4xx statuses prove that nothing was applied. Another error, "
                "such as 409, closes the call, and the agent is told that it may have had its "
                "effect. With `hold`, it waits for an operator, as it does after a 5xx."
            ): None,
            "on_error": "close",
        }

    def variable(self, word: str) -> str:
        name = f"{_PREFIX}_{word}"
        if name in self.variables:
            name += f"_{len(self.variables)}"
        self.variables.append(name)
        return f"${{env.{name}}}"


def api_target(document: Document, operations: list[dict[str, Json]]) -> ApiTarget:
    target = ApiTarget()
    url = server_url(document.root).partition("#")[0].rstrip("/")
    if re.fullmatch(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[^{}\s?]*)?", url):
        target.url = literal(url)
    else:
        is_path = re.fullmatch(r"/[^{}\s?]*", url)
        target.url = target.variable("URL") + (literal(url) if is_path else "")
    schemes = mapping(mapping(document.root.get("components")).get("securitySchemes"))
    requirements = (
        requirement
        for each in (document.root, *operations)
        for requirement in items(each.get("security"))
        if mapping(requirement)
    )
    for name in next(requirements, ()):
        with suppress(Unsupported):  # The owner is asked to review the credentials in any case.
            _authenticate(target, document.resolved(schemes.get(name)))
    return target


def server_url(holder: dict[str, Json]) -> str:
    """The first of `servers`, with each variable at its default."""
    server = mapping(next(iter(items(holder.get("servers"))), None))
    variables = mapping(server.get("variables"))
    return re.sub(
        r"\{([^{}]*)\}",
        lambda found: str(mapping(variables.get(found[1])).get("default", found[0])),
        text(server.get("url")),
    )


def _authenticate(target: ApiTarget, scheme: dict[str, Json]) -> None:
    place, name = text(scheme.get("in")), text(scheme.get("name"))
    kind = text(scheme.get("type"))
    if kind == "http" and text(scheme.get("scheme")).lower() == "basic":
        target.headers["Authorization"] = f"Basic {target.variable('BASE64_PASSWORD')}"
    elif kind in ("http", "oauth2", "openIdConnect"):
        target.headers["Authorization"] = f"Bearer {target.variable('TOKEN')}"
    elif kind == "apiKey" and re.fullmatch(r"[\w.-]+", name, re.ASCII):
        key = target.variable("KEY")
        target.credentials.add((place, name.lower()))
        if place == "query":
            target.url += f"{'&' if '?' in target.url else '?'}{name}={key}"
        elif place == "cookie":
            target.headers["Cookie"] = f"{name}={key}"
        else:
            target.headers[name] = key
