"""An example call as its author writes it: who makes it, with what, and when."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Discriminator, model_validator

from effectgate.admin.workbench.bench import WorkbenchError
from effectgate.config import Config, Tool
from effectgate.config.errors import suggestion
from effectgate.config.schema.section import MAPPING, WORD, Name, Section, Text, form_of
from effectgate.identity import Principal, Role
from effectgate_policies import Phase
from effectgate_policies.policy_input import PHASES_WITH_PRE_READS


def unix_ms(text: str) -> int:
    try:
        at = datetime.fromisoformat(text)
    except ValueError:
        at = None
    if at is None or at.tzinfo is None or not 1970 <= at.year < 9999:
        raise ValueError("must be a time with its zone, such as 2027-01-04T09:30:00Z")
    return round(at.timestamp() * 1000)


def _checked_time(text: str) -> str:
    unix_ms(text)
    return text


Time = Annotated[str, AfterValidator(_checked_time)]


class TaskToken(Section):
    """A task that an operator opened, whose token the caller holds. Equal ones are one task."""

    id: Text | None = None
    kind: Text = "trial"
    objective: str | None = None
    input: dict[str, Any] = {}  # noqa: RUF012 (Pydantic copies it)


TaskField = Annotated[Annotated[Text, WORD] | Annotated[TaskToken, MAPPING], Discriminator(form_of)]


class Caller(Section):
    subject: Text
    tenant: Name | None = None
    roles: list[Role] | None = None
    issuer: Text | None = None
    claims: dict[str, Any] = {}  # noqa: RUF012
    task: TaskField | None = None


class Call(Caller):
    tool: Text
    arguments: dict[str, Any] = {}  # noqa: RUF012
    phase: Phase | None = None
    proposer: Text | None = None
    labels: list[Text] = []  # noqa: RUF012
    trusted: list[Any] = []  # noqa: RUF012
    before: dict[str, dict[str, Any]] | None = None
    at: Time | None = None

    @model_validator(mode="after")
    def _names_whose_call_it_is(self) -> Self:
        if self.phase == "approve" and self.proposer is None:
            raise ValueError("phase approve needs `proposer`: whose call the subject is approving")
        if self.phase in (None, "propose", "read", "dispatch", "list") and self.proposer:
            raise ValueError("`proposer` is for the phases approve, resume, resolve and revalidate")
        if self.before is not None and self.phase not in (None, *PHASES_WITH_PRE_READS):
            raise ValueError("`before` is for the phases dispatch, read and approve")
        if any(isinstance(e, bool) or not isinstance(e, str | int | float) for e in self.trusted):
            raise ValueError("`trusted` lists only text and numbers")
        return self


def tool_named(config: Config, name: str) -> Tool:
    if name not in config.tools:
        raise WorkbenchError(f"there is no tool `{name}`{suggestion(name, config.tools)}")
    return config.tools[name]


def principal_for(config: Config, call: Caller) -> Principal:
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
