"""A configuration as the gateway uses it: checked, compiled and frozen."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel

from effectgate.config.errors import ExpressionError, Location, Problem
from effectgate.config.expressions.cel import Condition, Expression, Scope
from effectgate.config.expressions.templates import reads_arguments, render_tree
from effectgate.config.plans.arguments import ArgumentSchema
from effectgate.config.plans.plan import Plan, TargetPin
from effectgate.config.schema.notify import Receiver
from effectgate.config.schema.settings import InputLimitSettings, McpEndpointSettings
from effectgate.config.schema.task_kinds import BudgetSettings
from effectgate.config.source.credentials import is_made_of, passwords_in
from effectgate.config.source.lock_file import PinnedServer
from effectgate.identity import Directory
from effectgate_adapters import AdapterKind, InvalidCall, Json, plain
from effectgate_journal.model.limits import Limits
from effectgate_policies import Grant, PolicySource


@dataclass(frozen=True, slots=True)
class Listen:
    host: str
    port: int
    cert_file: Path | None = None
    key_file: Path | None = None


@dataclass(frozen=True, slots=True)
class JournalSettings:
    url: str = field(repr=False)
    lease_ms: int
    witness_file: Path | None = None
    signing_key_file: Path | None = None
    data_key_file: Path | None = None


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    adapter: str
    kind: AdapterKind
    settings: BaseModel = field(repr=False)
    address: str
    account: str | None
    rejected_when: str | None = None
    on_error: Literal["hold", "close"] = "hold"
    line: int = field(default=1, compare=False)
    """Where it is declared, for faults that show only when it is opened."""
    other_pins: frozenset[TargetPin] = field(default=frozenset(), repr=False, compare=False)
    """How a stored plan may spell this same place. Some hold credentials in the clear."""
    public_values: frozenset[str] = field(default=frozenset(), repr=False)
    """The values of the `not_secret` variables that it uses."""

    @property
    def pin(self) -> TargetPin:
        return TargetPin(self.adapter, self.address, self.account)

    def same_place(self, stored: TargetPin) -> bool:
        """Whether a stored plan means this target, even if it conceals more or less of it."""
        return stored == self.pin or stored in self.other_pins

    def secrets_among(self, reported: Iterable[str]) -> frozenset[str]:
        """What its adapter takes for credentials, except the values of `not_secret`."""
        public = self.public_values
        passwords = {each for value in public for each in passwords_in(value)}
        return frozenset(
            each for each in reported if each in passwords or not is_made_of(each, public)
        )


@dataclass(frozen=True, slots=True)
class Compensation:
    tool: str
    _arguments: Mapping[str, Any]
    _references: tuple[tuple[str, frozenset[Location]], ...]

    def made_from(self, *variables: str, arguments: Collection[str] = ()) -> tuple[str, ...]:
        """The dotted paths of its arguments that read these variables, or these of `args`."""
        return tuple(
            path
            for path, references in self._references
            if any(each[0] in variables for each in references)
            or reads_arguments(references, arguments)
        )

    def arguments(self, scope: Scope) -> dict[str, Json]:
        """Raises `ExpressionError`."""
        try:
            return dict(plain(render_tree(self._arguments, scope)))
        except InvalidCall as error:
            raise ExpressionError(f"compensate.arguments: {error}") from None


Offering: TypeAlias = Literal["resources", "prompts"]
"""What an MCP server may offer besides tools."""


class Server(NamedTuple):
    """An MCP server from which something is imported."""

    target: str
    pin: PinnedServer


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    argument_schema: ArgumentSchema
    plan: Plan
    repeat_window_ms: int
    repeatable_when: Condition | None
    changed_elsewhere: bool
    expires_after_ms: int
    release_slot: Literal["settled", "applied"]
    redact: tuple[str, ...]
    redacts_cost: bool
    """Whether its cost is made from an argument that it redacts."""
    compensate: Compensation | None
    previous_effect_key: str | None
    """The `Plan.effect_key_source` whose effects the owner has agreed to forget."""
    references: Mapping[str, frozenset[Location]]
    """What its `resource`, `effect_key` and `cost` read, and the `call` of any step."""
    resource_scopes: tuple[str, ...] = ()
    """The scopes in which its resource is held, besides its own service."""
    hides_resource: bool = False
    """Whether its resource may be a digest of a redacted argument, and so must be keyed."""
    keys_hold: bool = False
    """Whether it holds its resource under a keyed digest, as a compensation that hides one does."""
    imported_from: str | None = None
    """The target whose tool this is, if it came through `tools_from`."""
    definition: Json | None = None
    """That server's definition as it is pinned. Its name has no prefix, and the owner may have
    replaced its description and schema: a listing takes those three from this tool."""
    server: Server | None = None
    """The MCP server whose tool this is, or whose resources or prompts it reads."""
    serves: Offering | None = None
    """Set if it reads a server's resources or prompts. It then appears in no list of tools."""
    labels: tuple[str, ...] = ()
    vouches: Expression | None = None

    @property
    def needs(self) -> frozenset[str]:
        """The capabilities that a client must have for its server to offer it."""
        if not (self.server and self.definition):
            return frozenset()
        return self.server.pin.needs.get(self.definition["name"], frozenset())

    def makes(self, part: Literal["resource", "effect_key", "cost"], paths: Iterable[str]) -> bool:
        """Whether it makes that part from an argument at one of these paths."""
        return reads_arguments(self.references[part], paths)

    def repeat_window_for(self, arguments: Json) -> int:
        """A call keeps the window unless `repeatable_when` is plainly true of it."""
        with suppress(ExpressionError):
            if self.repeatable_when and self.repeatable_when.selects({"args": arguments}):
                return 0
        return self.repeat_window_ms

    @property
    def fetched_variables(self) -> tuple[str, ...]:
        """Those of an operation's variables that may hold what the gateway read for itself."""
        lookups = (step.reconcile for step in self.plan.steps if step.reconcile)
        return ("before", "steps") if any(each.result is None for each in lookups) else ("before",)

    @property
    def input_schema(self) -> Json:
        return self.argument_schema.schema

    def check_arguments(self, arguments: Json) -> None:
        """Raises `InvalidArguments`."""
        self.argument_schema.check(arguments)


# While a file loads, None stands for an entry that is broken and has been reported.
Targets = Mapping[str, Target | None]
Tools = Mapping[str, Tool | None]


@dataclass(frozen=True, slots=True)
class TaskKind:
    name: str
    tenants: frozenset[str] | None
    opened_by: tuple[Literal["agent", "operator"], ...]
    input_schema: ArgumentSchema
    budget: BudgetSettings
    questions: tuple[str, ...]
    plan: Plan


@dataclass(frozen=True, slots=True)
class Config:
    path: Path
    folder: Path
    deployment: str
    listen: Listen
    journal: JournalSettings
    directory: Directory
    grants: tuple[Grant, ...]
    policy: PolicySource = field(repr=False)
    shadow: PolicySource | None = field(repr=False)
    targets: Mapping[str, Target]
    services: Mapping[str, Limits]
    tools: Mapping[str, Tool]
    task_kinds: Mapping[str, TaskKind]
    notify: Mapping[str, Receiver]
    input_limits: InputLimitSettings
    mcp: McpEndpointSettings
    secrets: frozenset[str] = field(repr=False)
    """Credentials of targets, the journal and the policy server, so echoes can be removed."""
    sources: tuple[Path, ...]
    """Files and folders whose change calls for a reload. Links are left unresolved."""
    shutdown_grace_ms: int
    warnings: tuple[Problem, ...] = ()
    """Likely mistakes that do not stop the load, such as a grant for no known tool."""
    variables: frozenset[str] = frozenset()
    """The names of the variables that it takes from the environment, whether set or not."""
    labels: frozenset[str] = frozenset()
    """All that its tools give."""
    label_lifetime_ms: int | None = None
    uses_scopes: bool = False
    """If not, no scope is read or written."""
    shadow_grants: tuple[Grant, ...] = ()
    """What the shadow policy is given: its own grants, or else the live ones."""

    @property
    def all_grants(self) -> tuple[Grant, ...]:
        """The live ones and the shadow's. Earlier calls are indexed and kept for both."""
        return (*self.grants, *self.shadow_grants) if self.shadow else self.grants

    @property
    def servers(self) -> Mapping[str, PinnedServer]:
        """What is pinned of each MCP server from which something is imported, by target."""
        return dict(tool.server for tool in self.tools.values() if tool.server)
