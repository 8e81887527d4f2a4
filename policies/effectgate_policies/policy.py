"""Defines the interface that the gateway uses for a policy, whichever engine runs it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from effectgate_policies.decision import Decision
from effectgate_policies.policy_input import PolicyInput


@dataclass(frozen=True, slots=True)
class PolicySource:
    """Where the rules come from: `rego`, `bundle`, `server` or, if none is set, the pack alone."""

    rego: Path | None = None
    bundle: Path | None = None
    server: str | None = None
    token: str | None = field(default=None, repr=False)
    read_token: Callable[[], str] | None = None
    """Gives a token that may rotate, in place of `token`. Raises `ValueError`."""
    ca_file: Path | None = None
    timeout_ms: int = 1000
    max_bundle_age_ms: int | None = None
    hides_thresholds: bool = False
    """Whether the gateway keeps the text of its reasons from agents."""
    vouching_tools: tuple[str, ...] = ()
    """The tools that vouch for values, so that a reason can name them."""


@dataclass(frozen=True, slots=True)
class ArgumentUse:
    """A path into a call's arguments that a rule reads."""

    path: tuple[str, ...]
    where: str


@dataclass(frozen=True, slots=True)
class PreReadUse:
    """A path into `input.before` that a rule reads."""

    path: tuple[str, ...]
    where: str
    tools: tuple[str, ...] = ()
    """The tools to which the rule limits itself, if it names any."""


class Policy(Protocol):
    custom: bool
    """False only for the built-in pack alone, which decides `propose` and `dispatch` alike."""

    needs_grant: bool
    """True if the built-in pack makes the final decision, so that every call needs a grant."""

    revision: str
    """Identifies the rules in force. For a server, it is the revision that it last reported."""

    arguments_read: tuple[ArgumentUse, ...]
    """The arguments that custom Rego reads. It is empty if the source is not available."""

    reads_before: bool
    """False if it is known not to read `input.before`."""

    pre_reads_used: tuple[PreReadUse, ...]
    """What custom Rego reads of it. It is empty for a server."""

    async def decide(self, policy_input: PolicyInput) -> Decision:
        """Evaluates the policy. Raises `PolicyUnavailable` if it makes no valid decision."""

    async def close(self) -> None: ...
