"""Builds the input that the gateway would give its policy for an example call."""

import time
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, Self

import rfc8785
from pydantic import AfterValidator, model_validator

from effectgate.admin.workbench.bench import WorkbenchError
from effectgate.config import Config, InvalidArguments, Tool
from effectgate.config.errors import suggestion
from effectgate.config.schema.section import Name, Section, Text
from effectgate.engine.policy_input import sample_input
from effectgate.identity import Principal, Role
from effectgate_policies import Phase, PolicyInput
from effectgate_policies.policy_input import PHASES_WITH_PRE_READS


def _unix_ms(text: str) -> int:
    try:
        at = datetime.fromisoformat(text)
    except ValueError:
        at = None
    if at is None or at.tzinfo is None or not 1970 <= at.year < 9999:
        raise ValueError("must be a time with its zone, such as 2027-01-04T09:30:00Z")
    return round(at.timestamp() * 1000)


def _checked_time(text: str) -> str:
    _unix_ms(text)
    return text


class Call(Section):
    subject: Text
    tenant: Name | None = None
    roles: list[Role] | None = None
    issuer: Text | None = None
    claims: dict[str, Any] = {}  # noqa: RUF012 (Pydantic copies it)
    tool: Text
    arguments: dict[str, Any] = {}  # noqa: RUF012
    phase: Phase | None = None
    proposer: Text | None = None
    task: Text | None = None
    before: dict[str, dict[str, Any]] | None = None
    at: Annotated[str, AfterValidator(_checked_time)] | None = None

    @model_validator(mode="after")
    def _names_whose_call_it_is(self) -> Self:
        if self.phase == "approve" and self.proposer is None:
            raise ValueError("phase approve needs `proposer`: whose call the subject is approving")
        if self.phase in (None, "propose", "read", "dispatch", "list") and self.proposer:
            raise ValueError("`proposer` is for the phases approve, resume, resolve and revalidate")
        if self.before is not None and self.phase not in (None, *PHASES_WITH_PRE_READS):
            raise ValueError("`before` is for the phases dispatch, read and approve")
        return self


def input_of(config: Config, call: Call) -> PolicyInput:
    """Raises `WorkbenchError` for a mistake in the call, so that it is not taken for a denial."""
    made = [each.name for each in tool_named(config, call.tool).plan.before]
    if call.before is not None and sorted(call.before) != sorted(made):
        has = f"each of the pre-reads {', '.join(made)}" if made else "nothing: it has no pre-reads"
        raise WorkbenchError(f"for {call.tool}, `before` must give {has}")
    principal = _principal(config, call)
    tenant = call.tenant or principal.tenant
    if tenant == "*":
        raise WorkbenchError(f"{call.subject} acts in every tenant; give the call's tenant")
    proposer = replace(principal, subject=call.proposer or call.subject, tenant=tenant)
    now_ms = _unix_ms(call.at) if call.at else time.time_ns() // 1_000_000
    try:
        rfc8785.dumps([call.arguments, call.claims, call.before])
        asked = sample_input(
            config,
            proposer,
            call.tool,
            call.arguments,
            phase=call.phase,
            now_ms=now_ms,
            before=call.before,
        )
    except (InvalidArguments, rfc8785.CanonicalizationError) as error:
        raise WorkbenchError(f"the call is refused before any policy is asked: {error}") from None
    asked["principal"] = {**asked["principal"], "subject": call.subject, "tenant": principal.tenant}
    if call.task:
        asked["task"] = {"id": "trial", "kind": call.task}
    return asked


def tool_named(config: Config, name: str) -> Tool:
    if name not in config.tools:
        raise WorkbenchError(f"there is no tool `{name}`{suggestion(name, config.tools)}")
    return config.tools[name]


def _principal(config: Config, call: Call) -> Principal:
    find = config.directory.find
    known = find(call.subject, call.tenant) or find(call.subject, "*")
    if len({each.tenant for each in known}) > 1:
        raise WorkbenchError(f"{call.subject} is in several tenants; give the tenant")
    tenant = known[0].tenant if known else call.tenant
    if tenant is None or (call.roles is None and not known):
        within = f" in tenant {call.tenant}" if call.tenant else ""
        raise WorkbenchError(
            f"`{call.subject}` is not under `principals`{within}; "
            "for a caller with an OIDC token, give its tenant and roles"
        )
    roles = [role for each in known for role in each.roles] if call.roles is None else call.roles
    return Principal(call.subject, tenant, frozenset(roles), call.issuer, call.claims)
