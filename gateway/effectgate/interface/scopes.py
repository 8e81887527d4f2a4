"""Showing scopes to overseers, and clearing one for an operator."""

from effectgate import wire
from effectgate.engine import access
from effectgate.identity import Principal
from effectgate.payloads.manifests import actor_of
from effectgate.payloads.scope_facts import labels_in_force
from effectgate.runtime.runtime import Runtime
from effectgate.views.documents import timestamp_if
from effectgate_journal.commands.scopes import ClearScope
from effectgate_journal.errors import Refused
from effectgate_journal.model.scopes import Scope, ScopeKey


async def page(
    runtime: Runtime, caller: Principal, tenant: str | None, cursor: str | None, limit: int
) -> wire.Page[wire.Scope]:
    """The stored scopes of subjects and of open tasks."""
    access.require_role(caller, "approver", "operator", "auditor")
    found = await runtime.journal.read.scopes(access.tenant_meant(caller, tenant), cursor, limit)
    return {
        "items": [_shown(runtime, each) for each in found.items],
        "next_cursor": found.items[-1].key.name if found.has_more else None,
    }


async def find(
    runtime: Runtime,
    caller: Principal,
    *,
    subject: str | None = None,
    task_id: str | None = None,
    tenant: str | None = None,
) -> wire.Scope:
    """A scope of which nothing is stored is shown too, since a restore may have labelled it."""
    access.require_role(caller, "approver", "operator", "auditor")
    key = await _key(runtime, caller, subject, task_id, tenant)
    return _shown(runtime, await runtime.journal.read.scope(key))


async def clear(
    runtime: Runtime,
    caller: Principal,
    *,
    subject: str | None = None,
    task_id: str | None = None,
    tenant: str | None = None,
    reason: str | None = None,
) -> wire.Scope:
    async with access.refusals_journaled(runtime, caller):
        access.require_role(caller, "operator")
        key = await _key(runtime, caller, subject, task_id, tenant)
        await _refuse_a_slip(runtime, key)
        await runtime.commit(ClearScope(key, actor_of(caller), runtime.setup.credentials()(reason)))
    return _shown(runtime, await runtime.journal.read.scope(key))


async def _refuse_a_slip(runtime: Runtime, key: ScopeKey) -> None:
    """Clearing a misspelt subject would look like a success, and leave the real one labelled."""
    if key.kind == "subject" and not access.names_a_principal(runtime, key.id, key.tenant):
        scope = await runtime.journal.read.scope(key)
        if not (scope.version or scope.loss):
            raise Refused("not_found", f"tenant {key.tenant} has no scope for {key.id}")


async def _key(
    runtime: Runtime,
    caller: Principal,
    subject: str | None,
    task_id: str | None,
    tenant: str | None,
) -> ScopeKey:
    tenant = access.tenant_meant(caller, tenant)
    if task_id is not None and subject is None:
        task = await access.find_task(runtime, caller, task_id)
        return ScopeKey("task", task.tenant, task.id)
    if subject is None or task_id is not None:
        raise Refused("malformed_request", "give either subject or task_id")
    if tenant is None:
        raise Refused("malformed_request", "a subject has a scope in each tenant, so give tenant")
    return ScopeKey("subject", tenant, subject)


def _shown(runtime: Runtime, scope: Scope) -> wire.Scope:
    setup, now = runtime.setup, runtime.now()
    ends_ms = {
        each.name: each.expires_ms and now.skew.latest(each.expires_ms, each.skew)
        for each in scope.labels
        if each.lasts_until(now)
    }
    return {
        "kind": scope.key.kind,
        "id": scope.key.id,
        "tenant": scope.key.tenant,
        "version": scope.version,
        "labels": (labels := labels_in_force(setup.config, scope, now)),
        "labels_expire_at": {each: timestamp_if(ends_ms.get(each)) for each in labels},
        "trusted": setup.credentials()(list(scope.trusted)),
        "full": scope.full,
        "updated_at": timestamp_if(scope.updated_ms or None),
    }
