"""What the gateway sees of a policy, whichever engine runs it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from effectgate_policies.decision import Decision
from effectgate_policies.question import Question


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


class Policy(Protocol):
    custom: bool
    """False only for the built-in pack alone, which decides `propose` and `dispatch` alike."""

    revision: str
    """Names the rules in force. For a server, the last one seen."""

    async def decide(self, question: Question) -> Decision:
        """Raises `PolicyUnavailable`."""

    async def close(self) -> None: ...
