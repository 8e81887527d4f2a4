"""The file and its smaller sections, as written. Docstrings here are the editor schema's help."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from effectgate.config.schema.grants import Grant
from effectgate.config.schema.notify import Receiver
from effectgate.config.schema.section import (
    Name,
    PositiveDuration,
    Section,
    Size,
    Text,
    written,
)
from effectgate.config.schema.services import ServiceSettings
from effectgate.config.schema.task_kinds import TaskKindSettings
from effectgate.config.schema.tools import ToolSettings
from effectgate.durations import Duration
from effectgate.identity.settings import OidcSettings, PrincipalSettings
from effectgate.json_shape import MOST_VALUES

_LONGEST_MCP_WAIT_MS = 3_600_000


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    is_host = host.strip("[]") and (bracketed or ":" not in host) and not set(host) & set("/@ ")
    if not (is_host and port.isascii() and port.isdigit() and int(port) <= 65_535):
        raise ValueError('must be a port or HOST:PORT, such as 127.0.0.1:8080 or "[::1]:8080"')
    return host.strip("[]"), int(port)


def _is_http_url(url: str) -> bool:
    """Whether it is an http or https URL with no credentials in it."""
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and parts.username is None


def _on_loopback(address: object) -> object:
    return f"127.0.0.1:{address}" if re.fullmatch(r"[0-9]+", str(address)) else address


class ListenSettings(Section):
    """Where the gateway listens."""

    address: Annotated[str, BeforeValidator(_on_loopback, json_schema_input_type=str | int)] = (
        "127.0.0.1:8080"
    )
    """HOST:PORT, or a port on 127.0.0.1. Port 0 takes any free one."""
    cert_file: Text | None = None
    """A PEM certificate chain, to serve TLS."""
    key_file: Text | None = None
    """The certificate's private key."""

    @model_validator(mode="before")
    @classmethod
    def _address_alone(cls, value: object) -> object:
        return value if isinstance(value, dict | cls) else {"address": str(value)}

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        split_address(self.address)
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("give both cert_file and key_file, or neither")
        return self


class JournalSection(Section):
    """Where operations are recorded."""

    url: Text = Field(default="sqlite:///effectgate.db", repr=False)
    """`sqlite:///FILE` for one process, or `postgresql://...` for a fleet."""
    lease: PositiveDuration = written("10s")
    """How long a silent replica keeps its operations before another takes them over."""
    witness_file: Text | None = None
    """Where the latest event is noted, to notice a restore. By default, in the state folder."""
    signing_key_file: Text | None = None
    """The key for checkpoints and receipts. By default, in the state folder."""
    data_key_file: Text | None = None
    """The key that redacted values are encrypted under. By default, in the state folder."""

    @field_validator("url")
    @classmethod
    def _is_durable(cls, url: str) -> str:
        scheme, _, rest = url.partition("://")
        database = scheme.partition("+")[0]
        if database == "sqlite" and (rest in ("", "/") or ":memory:" in rest):
            raise ValueError("must name a file: a journal in memory forgets what was sent")
        if database not in ("postgresql", "postgres") and (database, rest[:1]) != ("sqlite", "/"):
            raise ValueError("must be sqlite:///FILE or postgresql://USER@HOST/DATABASE")
        return url


class PolicySourceSettings(Section):
    """Where decisions come from. With none of rego, bundle and server, from the grants alone."""

    rego: Text | None = None
    """A folder of Rego, compiled at load by `opa`."""
    bundle: Text | None = None
    """A bundle made by `effectgate policy build`."""
    server: Text | None = Field(default=None, repr=False)
    """The URL of an OPA server."""
    token: Text | None = Field(default=None, repr=False)
    """A bearer token for the server."""
    token_file: Text | None = None
    """A file holding that token."""
    ca_file: Text | None = None
    """PEM certificates to trust for the server."""
    timeout: PositiveDuration = written("1s")
    """How long a decision may take before the request is refused."""
    max_bundle_age: PositiveDuration | None = None
    """Refuse requests when the server last refreshed its bundle longer ago than this."""

    @field_validator("server")
    @classmethod
    def _is_a_url(cls, url: str | None) -> str | None:
        if url and not _is_http_url(url):
            raise ValueError("must be an http or https URL, with no credentials in it")
        return url

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if [self.rego, self.bundle, self.server].count(None) < 2:
            raise ValueError("give only one of rego, bundle and server")
        if self.token and self.token_file:
            raise ValueError("give token or token_file, not both")
        needs_server = self.token or self.token_file or self.ca_file or self.max_bundle_age
        if needs_server and not self.server:
            raise ValueError("token, token_file, ca_file and max_bundle_age need a server")
        return self


class ShadowSettings(PolicySourceSettings):
    """A policy that is asked and not enforced. With `grants` alone, it keeps the live rules."""

    grants: list[Grant] | None = None
    """The grants to try, in place of all the live ones."""


class PolicySettings(PolicySourceSettings):
    """Where decisions come from. With none of rego, bundle and server, from the grants alone."""

    shadow: ShadowSettings | None = None
    """A candidate policy, asked as well. Disagreements are recorded and not enforced."""
    hide_thresholds: bool = False
    """Tell agents that a grant, a rule or a limit stopped their call, but not what would pass."""


class InputLimitSettings(Section):
    """The most that is read from a caller or a target."""

    body_bytes: Size = written("8MiB", key="body")
    """A request body, in bytes or with a unit."""
    nesting: Annotated[int, Field(ge=2, le=256)] = 64
    """Levels of JSON in a request."""
    values: Annotated[int, Field(ge=100, le=MOST_VALUES)] = 100_000
    """Items of lists and members of objects in a request, all counted together."""
    key_length: Annotated[int, Field(ge=1, le=1024)] = 255
    """Characters in an idempotency key."""
    reply_bytes: Size = written("16MiB", key="reply")
    """A target's reply, in bytes or with a unit."""


class McpEndpointSettings(Section):
    """The gateway's own MCP server, at `/mcp`."""

    wait_ms: Annotated[Duration | None, Field(alias="wait")] = None
    """How long a call waits for its result, if its client does not ask for progress.
    By default, 25s for a mutation and 55s for a read."""
    url: Text | None = None
    """The address at which clients reach `/mcp`, such as `https://gate.example.com/mcp`."""

    @field_validator("wait_ms")
    @classmethod
    def _is_bounded(cls, wait_ms: int | None) -> int | None:
        if wait_ms is not None and not 0 < wait_ms <= _LONGEST_MCP_WAIT_MS:
            raise ValueError("must be longer than 0s, and 1h at most")
        return wait_ms

    @field_validator("url")
    @classmethod
    def _is_a_url(cls, url: str | None) -> str | None:
        # It is quoted in a header, so it may hold only what a URL can hold unescaped.
        if url and not (
            _is_http_url(url) and re.fullmatch(r"[\w.~:/%+=,;!$&*()\[\]@-]+", url, re.A)
        ):
            raise ValueError("must be an http or https URL, with no credentials, query or fragment")
        return url


class ScopeSettings(Section):
    """What the gateway remembers about each caller."""

    label_lifetime: PositiveDuration | None = None
    """How long a subject's label lasts after it was last shown an answer with that label.
    By default, until an operator clears it."""


class TargetSettings(Section):
    """Something calls go to. One further key names its adapter and holds that one's settings."""

    model_config = ConfigDict(extra="allow")

    account: Text | None = None
    """A label for whose account the credentials act in. Change it when that changes."""
    rejected_when: Text | None = None
    """An expression that proves nothing was applied, for steps that have none of their own."""

    on_error: Literal["hold", "close"] = "hold"
    """What follows an error answer that proves nothing, for tools that do not say."""


class ImportSettings(Section):
    """The tools of a pack or of an MCP server, as `effectgate lock` pinned them."""

    pack: Text | None = None
    """A pack's name, or its folder, such as `./packs/billing`."""
    target: Text
    """An entry of `targets`. Without a pack, it must be an `mcp` target."""
    service: Name | None = None
    """The entry of `services` whose limits they count against. Default: the target's name."""
    include: Annotated[list[Text], Field(min_length=1)] = Field(default=["*"])
    """Globs over the pack's or the server's own names for its tools."""
    prefix: str = ""
    """Put before each name, to tell two servers' tools apart."""
    defaults: ToolSettings = ToolSettings()
    """Keys for each tool. An entry under `tools` with its name replaces them one by one."""


def _not_a_boolean(value: Any) -> Any:
    return str(value) if isinstance(value, bool) else value


class ConfigSettings(Section):
    """The configuration of an effectgate gateway. Keys that start with `x-` may hold anchors."""

    version: Annotated[Literal[1], BeforeValidator(_not_a_boolean)] = 1
    """The version of this file's format."""
    deployment: Name = "default"
    """The installation's name. Its journal is bound to it, and operation ids derive from it."""
    listen: ListenSettings = written("127.0.0.1:8080")
    """HOST:PORT, a port on 127.0.0.1, or `{address, cert_file, key_file}`."""
    journal: JournalSection = JournalSection()
    """Where operations are recorded."""
    principals: list[PrincipalSettings] = Field(default=[])
    """Callers with static tokens."""
    oidc: list[OidcSettings] = Field(default=[])
    """Issuers of signed tokens."""
    grants: list[Grant] = Field(default=[])
    """Who may call what. Nothing else is allowed."""
    scopes: ScopeSettings = ScopeSettings()
    """What the gateway remembers about each caller."""
    policy: PolicySettings = PolicySettings()
    """Custom Rego, or an OPA server."""
    targets: dict[str, TargetSettings] = Field(default={})
    """Where calls go, with their credentials."""
    services: dict[str, ServiceSettings] = Field(default={})
    """Limits that tools share."""
    tools: dict[str, ToolSettings] = Field(default={})
    """What agents may ask for."""
    tools_from: list[ImportSettings] = Field(default=[])
    """Packs and MCP servers whose tools are offered as well."""
    task_kinds: dict[str, TaskKindSettings] = Field(default={})
    """The kinds of work that have a budget, and how each is accepted as done."""
    notify: dict[str, Receiver] = Field(default={})
    """Webhooks that are told when a person is needed."""
    input_limits: InputLimitSettings = InputLimitSettings()
    """The most that is read from a caller or a target."""
    mcp: McpEndpointSettings = McpEndpointSettings()
    """The gateway's own MCP server, at `/mcp`."""
    variables_file: Text | None = None
    """A YAML file of `NAME: value` for `${env.NAME}`. Its values win over the environment's."""
    not_secret: list[Text] = Field(default=[])
    """Names of variables that hold no credential, so that replies may show their values."""

    shutdown_grace: Duration = written("30s")
    """How long running attempts get to finish when the gateway stops."""
