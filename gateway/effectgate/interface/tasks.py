"""Requests about tasks, each answered with what its caller may see of the result."""

from typing import Any

from effectgate import wire
from effectgate.engine import access
from effectgate.identity import Principal
from effectgate.runtime.runtime import Runtime
from effectgate.tasks import acceptance, lifecycle, tokens
from effectgate.tasks.masking import masking_of
from effectgate.views import task_documents
from effectgate.views.documents import timestamp
from effectgate_journal.model.tasks import Observation, Use


async def find(
    runtime: Runtime, caller: Principal, id: str, *, to_work_on: bool = False
) -> wire.Task:
    """With `to_work_on`, the task's own agent is shown the values that its calls still need."""
    task = await access.find_task(runtime, caller, id)
    if to_work_on:
        return (await task_documents.as_read(runtime, [task], caller))[0]
    return await task_documents.task(runtime, task, caller)


async def open_task(
    runtime: Runtime, caller: Principal, /, **opening: Any
) -> tuple[wire.Task, bool]:
    """The task, and whether its key had opened it before."""
    task, replayed = await lifecycle.open_task(runtime, caller, lifecycle.Opening(**opening))
    return await task_documents.task(runtime, task, caller), replayed


async def issue_token(
    runtime: Runtime, caller: Principal, id: str, subject: str, lifetime_ms: int | None
) -> wire.TaskToken:
    token, kept = await tokens.issue(runtime, caller, id, subject, lifetime_ms)
    expires_at = timestamp(kept.expires_ms)
    return {"token": token, "task_id": id, "subject": subject, "expires_at": expires_at}


async def report_usage(
    runtime: Runtime, caller: Principal, id: str, report_id: str | None, use: Use
) -> wire.Task:
    task = await lifecycle.report_usage(runtime, caller, id, report_id, use)
    return await task_documents.task(runtime, task, caller)


async def observe(
    runtime: Runtime, caller: Principal, id: str, new: Observation
) -> wire.NewObservation:
    task, kept, duplicate = await lifecycle.observe(runtime, caller, id, new)
    shown = task_documents.observation(await masking_of(runtime, task), kept)
    return {**shown, "duplicate": duplicate, "evidence_revision": task.evidence_revision}


async def answer(
    runtime: Runtime, caller: Principal, id: str, question: str, answer: str
) -> wire.Task:
    task = await lifecycle.answer(runtime, caller, id, question, answer)
    return await task_documents.task(runtime, task, caller)


async def claim(runtime: Runtime, caller: Principal, id: str, statement: str | None) -> wire.Claim:
    task, made = await acceptance.claim(runtime, caller, id, statement)
    return task_documents.claim(await masking_of(runtime, task), made, caller)


async def cancel(runtime: Runtime, caller: Principal, id: str, reason: str | None) -> wire.Task:
    task = await lifecycle.cancel(runtime, caller, id, reason)
    return await task_documents.task(runtime, task, caller)
