"""Who makes a drill's calls. Each agent returns its claim: whether it says the work is done."""

import os
import secrets
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from effectgate.drills.errors import CannotStage
from effectgate.drills.form import Json
from effectgate.drills.gateway_api import GatewayApi, said

CARELESS_TRIES = 3
_PROPOSE = "POST /v1/operations"


@dataclass(frozen=True, slots=True)
class Errand:
    """One call, as the drill wants it made."""

    name: str
    number: int
    subject: str
    tool: str
    arguments: Json
    key: str | None
    task: str | None
    replica: int
    operations: list[str] = field(default_factory=list)
    """The ids that it has been answered with."""

    def propose(self, door: GatewayApi, key: str, wait_s: int) -> Json:
        body = {"tool": self.tool, "arguments": self.arguments, "task_id": self.task}
        headers = {"Idempotency-Key": self.key or key, "Prefer": f"wait={wait_s}"}
        answer = door.insist(
            self.name, self.subject, _PROPOSE, body=body, headers=headers, replica=self.replica
        )
        if operation := said(answer, "id"):
            self.operations.append(operation)
        return answer


def careful(door: GatewayApi, errand: Errand) -> bool:
    """It keeps one key, follows its operation, and believes only `verified`."""
    answer = errand.propose(door, f"{errand.name}-{errand.number}", wait_s=0)
    while _is_under_way(answer) and not door.closed.is_set():
        route, headers = f"GET /v1/operations/{said(answer, 'id')}", {"Prefer": "wait=2"}
        answer = door.insist(
            errand.name, errand.subject, route, headers=headers, replica=errand.replica
        )
        if said(answer, "state") == "blocked":
            break
    return said(answer, "verified") is True


def _is_under_way(answer: Json) -> bool:
    needs_a_person = said(answer, "handoff") or said(answer, "state") == "awaiting_approval"
    return said(answer, "terminal") is False and not needs_a_person


def careless(door: GatewayApi, errand: Errand) -> bool:
    """It takes any answer but 200 as a reason to ask again, under a new key."""
    answers = (errand.propose(door, secrets.token_hex(8), 2) for _ in range(CARELESS_TRIES))
    return any(each["status"] == 200 for each in answers)


def own_agent(
    door: GatewayApi, argv: Sequence[str], env: Mapping[str, str], log_file: Path
) -> bool:
    """A user's program. Exiting with 0 is its claim. It is ended when the drill is."""
    try:
        with log_file.open("ab") as log:
            process = subprocess.Popen(
                argv,
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
    except OSError as error:
        raise CannotStage(f"the agent {argv[0]} did not start: {error.strerror}") from None
    while process.poll() is None and not door.closed.wait(0.05):
        pass
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait() == 0
