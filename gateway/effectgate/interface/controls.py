"""Halts, limits and the journal's quarantine. They work while the policy is down."""

from effectgate import wire
from effectgate.admin import upkeep
from effectgate.config.errors import suggestion
from effectgate.engine import access
from effectgate.identity import Principal
from effectgate.identity.principal import EVERY_TENANT
from effectgate.payloads import thresholds
from effectgate.payloads.manifests import actor_of
from effectgate.runtime.pacing import right_of_way
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.views import documents, service_documents
from effectgate_journal import reads
from effectgate_journal.commands.command import Ping
from effectgate_journal.commands.controls import ApplyLimits, LiftHalt, SetHalt
from effectgate_journal.commands.status import TakeSurvey
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.holds import as_active


async def halt(
    runtime: Runtime,
    caller: Principal,
    reason: str,
    *,
    tenant: str | None = None,
    service: str | None = None,
    tool: str | None = None,
    subject: str | None = None,
    expires_in: int | None = None,
) -> wire.NewHalt:
    """`expires_in` is in milliseconds."""
    async with access.refusals_journaled(runtime, caller):
        access.require_role(caller, "operator")
        tenant = access.tenant_meant(caller, tenant)
    scope, by_fleet = (tenant, service, tool, subject), caller.tenant == EVERY_TENANT
    reason = runtime.setup.credentials()(reason)
    wanted = Halt(runtime.new_id("halt"), reason, caller.subject, *scope, by_fleet=by_fleet)
    config = runtime.setup.config
    with right_of_way():
        # A replica that stalls while it has the journal's lock loses that within a lease.
        patience_s = config.journal.lease_ms / 1000 + 1
        command = SetHalt(wanted, expires_in)
        made, in_flight = await runtime.journal.submit(command, timeout_s=patience_s)
    # Another replica may know the name, so an unknown one gets a warning and not a refusal.
    warnings = [
        f"this gateway has no {kind} `{name}`{suggestion(name, known)}"
        for kind, name, known in (
            ("service", service, config.services),
            ("tool", tool, config.tools),
        )
        if name is not None and name not in known
    ]
    if subject is not None and not access.names_a_principal(runtime, subject, tenant):
        warnings.append(f"`{subject}` is not under `principals`; it must match a token's subject")
    flying = [documents.holder(as_active(each)) for each in in_flight]
    shown = documents.halt(made, caller, made.skew)
    return {**shown, "in_flight": flying, "warnings": warnings}


async def unhalt(runtime: Runtime, caller: Principal, halt_id: str) -> wire.Halt:
    async with access.refusals_journaled(runtime, caller):
        access.require_role(caller, "operator")
        find = runtime.setup.config.directory.find

        def is_fleet_operator(subject: str) -> bool:
            return any(each.tenant == EVERY_TENANT for each in find(subject))

        lifted = await runtime.commit(LiftHalt(halt_id, actor_of(caller), is_fleet_operator))
        return documents.halt(lifted, caller, runtime.now().skew)


async def halts(runtime: Runtime, caller: Principal) -> list[wire.Halt]:
    """The halts that apply to the caller's tenant or, for an agent, to that agent."""
    return [
        documents.halt(each, caller, runtime.now().skew)
        for each in await runtime.journal.read.halts()
        if access.may_see_halt(runtime, caller, each)
    ]


async def apply_limits(runtime: Runtime, caller: Principal) -> wire.LimitsApplied:
    async with access.refusals_journaled(runtime, caller):
        access.require_fleet_operator(caller, "limits span tenants")
        command = ApplyLimits(runtime.setup.config.services, actor_of(caller))
        return {"changed": await runtime.commit(command)}


async def needs(runtime: Runtime, caller: Principal) -> list[reads.Need]:
    """What waits for a person in the caller's tenant."""
    access.require_role(caller, "approver", "operator", "auditor")
    tenant = access.tenant_meant(caller, None)
    return await runtime.journal.read.needs(tenant)


async def journal(runtime: Runtime, caller: Principal) -> wire.Journal:
    shown = await upkeep.status(runtime.journal)
    if shown["quarantine"] and not access.oversees_fleet(caller):
        shown["quarantine"]["evidence"] = None  # it may be about any tenant
    return shown


async def release_journal(
    runtime: Runtime, caller: Principal, evidence: str, caution_ms: int | None
) -> wire.Journal:
    async with access.refusals_journaled(runtime, caller):
        access.require_fleet_operator(caller, "the journal spans tenants")
        period_ms = upkeep.DEFAULT_POST_RESTORE_MS if caution_ms is None else caution_ms
        hide = runtime.setup.credentials()
        return await upkeep.release(runtime.journal, hide, actor_of(caller), evidence, period_ms)


async def prune_journal(runtime: Runtime, caller: Principal, age_ms: int) -> wire.Pruned:
    async with access.refusals_journaled(runtime, caller):
        access.require_fleet_operator(caller, "the journal spans tenants")
        return await upkeep.prune(runtime.journal, runtime.setup.config, actor_of(caller), age_ms)


async def readiness(runtime: Runtime) -> str:
    """`ok` if this replica can write to the journal, or else why it cannot."""
    if runtime.stage is not Stage.RUNNING:
        return "stopping"
    try:
        await runtime.commit(Ping())
    except JournalUnavailable:
        return "journal_unavailable"
    return "ok" if runtime.lease.held(runtime.now()) else "journal_unavailable"


async def services(runtime: Runtime, caller: Principal) -> list[wire.Service]:
    survey, configured = await runtime.commit(TakeSurvey()), runtime.setup.config.services
    shown = [
        service_documents.service(use, configured.get(use.name), caller, runtime.now_ms())
        for use in survey.services
        if use.name in configured or use.unsettled
    ]
    if thresholds.are_hidden_from(runtime.setup.config, caller):
        return [{**each, "limits": []} for each in shown]
    return shown
