"""What the gateway sees of a policy, whichever engine runs it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from effectgate_policies.decision import Decision
from effectgate_policies.policy_input import PolicyInput


@dataclass(frozen=True, slots=True)
class PolicySource:
    """Where the rules come from. With none of `rego`, `bundle` and `server`: the built-in pack."""

    rego: Path | None = None
    bundle: Path | None = None
    server: str | None = None
    token: str | None = field(default=None, repr=False)
    token_file: Path | None = None
    ca_file: Path | None = None
    timeout_ms: int = 1000
    max_bundle_age_ms: int | None = None


@dataclass(frozen=True, slots=True)
class ArgumentUse:
    """A path into a call's arguments that a rule reads."""

    path: tuple[str, ...]
    where: str


class Policy(Protocol):
    custom: bool
    """False only for the built-in pack alone, which decides `propose` and `dispatch` alike."""

    needs_grant: bool
    """The pack has the last word, so a tool that is not listed for a caller is denied to it."""

    revision: str
    """Names the rules in force. For a server, the last one seen."""

    arguments_read: tuple[ArgumentUse, ...]
    """What custom Rego reads of a call's arguments, where its source can be seen."""

    async def decide(self, policy_input: PolicyInput) -> Decision:
        """Raises `PolicyUnavailable`."""

    async def close(self) -> None: ...
