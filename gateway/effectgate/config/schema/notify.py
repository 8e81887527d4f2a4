"""The `notify` section: the webhooks that are called when an operation needs a person."""

import re
from base64 import b64decode
from typing import Annotated, Literal, Self, TypeAlias, get_args

from pydantic import Field, field_validator, model_validator

from effectgate.config.schema.section import Name, PositiveDuration, Section, Text, written
from effectgate_adapters.settings import WebUrl

Topic: TypeAlias = Literal[
    "approval_needed", "handoff", "validation_failed", "halt", "quarantine", "outage"
]

_SECRET = re.compile(r"(?:whsec_)?((?:[A-Za-z0-9+/]{4}){8,}(?:[A-Za-z0-9+/]{2,3}={0,2})?)")


class Receiver(Section):
    """A webhook that is told when a person is needed."""

    url: WebUrl = Field(repr=False)
    """Where notifications are posted."""
    secret: Text | None = Field(default=None, repr=False)
    """The signing key: `whsec_`, then at least 24 bytes in base64. Optional for Slack."""
    format: Literal["standard", "slack"] = "standard"
    """A Standard Webhooks payload, or a message for Slack's incoming webhooks."""
    events: Annotated[list[Topic], Field(min_length=1)] = Field(default=list(get_args(Topic)))
    """The events that are sent to it."""
    tenant: Name = "*"
    """Only this tenant's events, and those that bear on every tenant."""
    gateway_url: WebUrl | None = None
    """The gateway's public URL, so that a notification can link to the console."""
    ca_file: Text | None = None
    """PEM certificates to trust in place of the system's."""
    give_up_after: PositiveDuration = written("24h")
    """How long after the event a failed delivery is still tried again."""

    @field_validator("secret")
    @classmethod
    def _is_a_key(cls, secret: str | None) -> str | None:
        match = _SECRET.fullmatch((secret or "").strip())
        if secret and match is None:
            raise ValueError("must be base64 of at least 24 bytes: try `openssl rand -base64 32`")
        return match[1] if match else None

    @model_validator(mode="after")
    def _is_signed(self) -> Self:
        if self.secret is None and self.format == "standard":
            raise ValueError("needs a secret to sign with, unless its format is slack")
        return self

    @property
    def key(self) -> bytes | None:
        return b64decode(f"{self.secret}==") if self.secret else None
