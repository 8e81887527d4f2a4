"""Issues task tokens, and finds the caller behind one.

A task token names its task, and the task stores the token's hash. So one read of the journal tells
any replica whether the token is good, and nothing has to be revoked when the task ends.
"""

import re
import secrets

from effectgate.engine import access
from effectgate.identity import Principal
from effectgate.identity.tokens import token_sha256
from effectgate.payloads.manifests import actor_of
from effectgate.runtime.runtime import Runtime
from effectgate.tasks.labels import carry_labels
from effectgate_journal.commands.tasks import IssueToken
from effectgate_journal.errors import Refused
from effectgate_journal.model.scopes import ScopeKey
from effectgate_journal.model.tasks import Task, TaskToken

DEFAULT_LIFETIME_MS = 24 * 3600 * 1000

_TOKEN = re.compile(r"egt-(task_[0-9A-Za-z_]{1,64})-[0-9a-f]{64}")


async def issue(
    runtime: Runtime, caller: Principal, task_id: str, subject: str, lifetime_ms: int | None
) -> tuple[str, TaskToken]:
    """The token, and what the journal keeps of it. Raises `Refused`, `JournalUnavailable`."""
    async with access.refusals_journaled(runtime, caller):
        task = await access.find_task(runtime, caller, task_id)
        access.require_role(caller, "operator")
        if _agent(runtime, task, subject) is None:
            raise Refused(
                "invalid_arguments",
                f"{subject} is not listed under `principals` as an agent of tenant {task.tenant}. "
                "A task token cannot stand for the subject of an OpenID Connect issuer",
            )
        if not task.is_worked_by(subject):
            raise Refused("invalid_arguments", f"{subject} is not an agent of task {task.id}")
        if not task.by_operator:
            await carry_labels(runtime, ScopeKey("subject", task.tenant, task.subject), task)
        token = f"egt-{task.id}-{secrets.token_hex(32)}"
        command = IssueToken(
            task_id=task.id,
            actor=actor_of(caller),
            subject=subject,
            sha256=token_sha256(token),
            lifetime_ms=lifetime_ms or DEFAULT_LIFETIME_MS,
        )
        return token, await runtime.commit(command)


async def holder(runtime: Runtime, token: str) -> Principal | None:
    """None if it does not have the form of a task token. Raises `Refused`, `JournalUnavailable`."""
    if not (parts := _TOKEN.fullmatch(token)):
        return None
    task, digest = await runtime.journal.read.task(parts[1]), token_sha256(token)
    kept = next((each for each in task.tokens if each.sha256 == digest), None) if task else None
    if task is None or kept is None:
        raise Refused("unauthenticated", "the bearer token is not known")
    if not kept.lasts_until(runtime.now()):
        raise Refused("unauthenticated", "the task token has expired")
    # An exhausted task admits no call, but its agent must learn how the admitted ones end.
    if task.state in ("accepted", "cancelled"):
        raise Refused("unauthenticated", f"the task token has ended: its task is {task.state}")
    if (agent := _agent(runtime, task, kept.subject)) is None:
        raise Refused("unauthenticated", f"{kept.subject} is no longer an agent")
    return agent


def _agent(runtime: Runtime, task: Task, subject: str) -> Principal | None:
    named = Principal(subject, task.tenant, frozenset({"agent"}), task_id=task.id)
    return runtime.setup.config.directory.current(named)
