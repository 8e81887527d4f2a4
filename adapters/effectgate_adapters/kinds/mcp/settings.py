"""The keys of an `mcp` target."""

import re
from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, model_validator

from effectgate_adapters.settings import (
    Endpoint,
    Environment,
    Headers,
    RemoteSettings,
    WebUrl,
)

_SECRET_OPTION = re.compile(r"--?(?:[\w-]*[-_])?(?:(?:api)?key|password|secret|token)", re.I)
_URL_PASSWORD = re.compile(r"://[^/:@]*:([^/]+)@")


class McpSettings(RemoteSettings):
    """An MCP server: a program to start, or a URL."""

    command: tuple[str, ...] = Field(default=(), repr=False)
    """The program and its arguments. It runs in the configuration file's folder."""
    env: Environment = Field(default={}, repr=False)
    """The program's whole environment, apart from the gateway's `PATH`."""
    url: WebUrl | None = Field(default=None, repr=False)
    """A streamable HTTP endpoint."""
    headers: Headers = Field(default={}, repr=False)
    """Sent with every request to `url`."""
    sessions: Literal["shared", "per_caller"] = "shared"
    """Whether all callers use one session, or each has its own. With `command`, a session is a
    process."""
    protocol: Literal["auto", "newest", "older"] = "auto"
    """Which generation to use with a server that speaks both. With `auto`, a `per_caller` session
    uses the older one if its first call is from an older client that the server may ask for input.
    Any other session uses 2026-07-28."""
    elicitation: bool = True
    """Whether the server may put questions to the person behind a call."""
    sampling: bool = False
    """Whether the server may use the model of a call's client."""
    roots: bool = False
    """Whether the server may ask a call's client for its folders. It needs `sessions:
    per_caller`."""
    asks_before_acting: bool = False
    """Your word that a tool which asks for input has done nothing yet, so that a
    mutation may be sent again with the answers."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        if (self.command and self.headers) or (self.url and self.env):
            raise ValueError("env goes with command, and headers with url")
        if self.command and (self.auth or self.proxy):
            raise ValueError("auth and proxy go with url")
        if self.url:
            self.check_one_credential(self.url, self.headers)
        if any("\0" in word for word in self.command):
            raise ValueError("command cannot hold a NUL character")
        if self.roots and self.sessions != "per_caller":
            raise ValueError(
                "roots needs `sessions: per_caller`, or one caller's roots would apply to all"
            )
        return self

    def embedded_secrets(self) -> frozenset[str]:
        """Credentials that can be recognised in the URL or on the command line."""
        if self.url is not None:
            return Endpoint.parse(self.url).secrets | self.access_secrets()
        found = {password for word in self.command for password in _URL_PASSWORD.findall(word)}
        joined = (word.partition("=")[::2] for word in self.command)
        for option, value in (*pairwise(self.command), *joined):
            if value and _SECRET_OPTION.fullmatch(option):
                found.add(value)
        return frozenset(found)

    def command_without_secrets(self) -> list[str]:
        secrets = self.embedded_secrets()
        return [masked(word, secrets) for word in self.command]


def masked(text: str, secrets: frozenset[str]) -> str:
    for secret in sorted(secrets, key=lambda secret: (-len(secret), secret)):
        text = text.replace(secret, "***")
    return text
