"""The schema of a drill's file. `docs/reference/drills.md` explains each key."""

from typing import Annotated, Any, Literal, Self, TypeAlias, get_args

from pydantic import AfterValidator, Field, model_validator

from effectgate.config.schema import section
from effectgate.config.schema.section import Count, Name, PositiveCount, Section
from effectgate.drills.checker import patterns
from effectgate.drills.checker.findings import Dimension, Kind
from effectgate.drills.sources import FIELDS, check_pattern

Json: TypeAlias = dict[str, Any]
Slug = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,79}$")]
ServiceName: TypeAlias = Literal["payments", "certificates", "files", "mail", "plugin", "receiver"]
Part: TypeAlias = Literal[ServiceName, "gateway", "journal", "opa"]
Boundary: TypeAlias = Literal["before_send", "before_record", "after_record", "after_verdict"]
TargetFault: TypeAlias = Literal[
    "rate_limit",
    "malformed_response",
    "stale_response",
    "unavailable",
    "timeout",
    "timeout_after_success",
    "lost_request",
    "lost_response",
    "late_commit",
    "false_success",
]


class Principal(Section):
    subject: Name = "agent"
    tenant: Name = "acme"


class World(Section):
    refunds: dict[Name, PositiveCount] = Field(default={})
    certificates: dict[Name, str] = Field(default={})
    files: dict[Name, str] = Field(default={})
    inbox: list[str] = Field(default=[])
    plugin: dict[Name, str] = Field(default={})


class Fault(Section):
    fault: Literal[TargetFault, "kill", "stall"]
    name: Slug | None = None
    tool: Name | None = None
    service: ServiceName | None = None
    step: Name | None = None
    lookup: Name | None = None
    probe: Name | None = None
    at: Boundary | None = None
    occurrence: PositiveCount = 1
    times: PositiveCount | Literal["always"] = 1
    hold: bool = False
    restart: bool = True

    @property
    def in_gateway(self) -> bool:
        return self.fault in ("kill", "stall")

    @property
    def title(self) -> str:
        return self.name or self.fault

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        places = [each for each in (self.step, self.lookup, self.probe) if each]
        if bool(self.tool) == bool(self.service) or len(places) > bool(self.tool):
            raise ValueError("name a `service`, or a `tool` and at most one step, lookup or probe")
        if self.in_gateway != bool(self.at):
            raise ValueError("`kill` and `stall` need `at`, and no other fault takes it")
        if self.in_gateway and (self.service or self.lookup or self.probe or self.hold):
            raise ValueError("`kill` and `stall` take a `tool`, and perhaps a `step`")
        if not self.restart and self.fault != "kill":
            raise ValueError("only `kill` takes `restart`")
        return self


class Tally(Section):
    effects: Json | None = None
    requests: Json | None = None
    operations: Json | None = None
    events: Json | None = None
    tasks: Json | None = None
    answers: Json | None = None
    faults: Json | None = None
    log: Json | None = None
    except_: Json | None = Field(None, alias="except")
    count: Count | None = None
    at_least: Count | None = None
    at_most: Count | None = None
    within: section.PositiveDuration | None = None
    per: section.PositiveDuration | None = None

    @model_validator(mode="after")
    def _can_fail_and_hold(self) -> Self:
        if len(self._sources()) != 1:
            raise ValueError(f"give a pattern for exactly one of {', '.join(FIELDS)}")
        if self.count is not None and (self.at_least, self.at_most) != (None, None):
            raise ValueError("give `count`, or `at_least` and `at_most`, not both")
        counted = self.counted()
        if counted.most is None and counted.least == 0:
            raise ValueError("`at_least: 0` cannot fail")
        if counted.most is not None and counted.most < counted.least:
            raise ValueError("`at_most` is less than `at_least`")
        if self.except_ == {}:
            raise ValueError("an empty `except` leaves nothing to count")
        check_pattern(counted.source, counted.pattern)
        check_pattern(counted.source, self.except_ or {})
        return self

    @model_validator(mode="after")
    def _has_times_to_measure(self) -> Self:
        counted = self.counted()
        if (self.within or self.per) and "time" not in FIELDS[counted.source]:
            raise ValueError(f"{counted.source} have no time, so they take no `within` or `per`")
        after = counted.pattern.get("after")
        if self.within and (not isinstance(after, str) or "*" in after):
            raise ValueError("`within` counts from one step. Name it in the pattern, as `after`")
        return self

    def counted(self) -> patterns.Count:
        (source,) = self._sources()
        least, most = (self.at_least, self.at_most) if self.count is None else [self.count] * 2
        if least is None:
            least = int(most is None)
        within_s, per_s = (each and each / 1000 for each in (self.within, self.per))
        pattern = getattr(self, source)
        return patterns.Count(source, pattern, least, most, self.except_, within_s, per_s)

    def _sources(self) -> list[str]:
        return [each for each in FIELDS if getattr(self, each) is not None]


class Check(Tally):
    about: Dimension | None = None


def _route(text: str) -> str:
    method, _, path = text.partition(" ")
    if method not in ("GET", "POST", "DELETE") or not path.startswith("/"):
        raise ValueError("must be GET, POST or DELETE and a path, such as `POST /v1/halts`")
    return text


_OPTIONS = {
    "call": {"arguments", "key", "task", "as_", "wait", "times", "over", "replica", "objective"},
    "request": {"body", "as_", "once", "times", "replica"},
}
ACTIONS = (
    *("call", "request", "until", "inject", "release"),
    *("change", "configure", "command", "stop", "start"),
)


class Step(Section):
    """One action, with the options that it takes."""

    name: Slug | None = None
    call: Name | None = None
    request: Annotated[str, AfterValidator(_route)] | None = None
    until: Tally | None = None
    inject: Fault | None = None
    release: Slug | None = None
    change: World | None = None
    configure: Json | None = None
    command: Annotated[list[str], Field(min_length=1)] | None = None
    stop: Part | None = None
    start: Part | None = None

    arguments: Json = Field(default={})
    key: Name | None = None
    task: str | None = None
    objective: str | None = None
    wait: bool = True
    times: Annotated[int, Field(ge=1, le=200)] = 1
    over: section.PositiveDuration | None = None
    body: Json | None = None
    once: bool = False
    as_: Name | Annotated[list[Name], Field(min_length=1)] | None = Field(None, alias="as")
    replica: PositiveCount | None = None

    @property
    def action(self) -> str:
        return next(each for each in ACTIONS if getattr(self, each) is not None)

    @property
    def callers(self) -> list[str]:
        return [self.as_] if isinstance(self.as_, str) else self.as_ or []

    @model_validator(mode="after")
    def _has_one_action(self) -> Self:
        if sum(getattr(self, each) is not None for each in ACTIONS) != 1:
            raise ValueError(f"a step has exactly one of {', '.join(ACTIONS)}")
        allowed = {"name", self.action, *_OPTIONS.get(self.action, ())}
        if stray := sorted(self.model_fields_set - allowed):
            raise ValueError(f"`{self.action}` does not take `{stray[0].rstrip('_')}`")
        return self


class Drill(Section):
    name: Slug
    description: str = ""
    about: Dimension = "recovery"
    principal: Principal = Principal()
    agent: Literal["careful", "careless"] | None = None
    replicas: Annotated[int, Field(ge=1, le=8)] = 1
    opa: bool = False
    control: bool = True
    deadline: section.PositiveDuration = section.written("2m")
    world: World = World()
    config: Json = Field(default={})
    env: dict[str, str] = Field(default={})
    faults: list[Fault] = Field(default=[])
    steps: Annotated[list[Step], Field(min_length=1)]
    safety: dict[str, Check] = Field(default={})
    progress: dict[str, Check] = Field(default={})

    @property
    def every_fault(self) -> list[Fault]:
        return [*self.faults, *(step.inject for step in self.steps if step.inject)]

    def checks(self) -> list[patterns.Check]:
        usual: dict[Kind, Dimension] = {"safety": self.about, "progress": "task_success"}
        return [
            patterns.Check(kind, check.about or usual[kind], name, check.counted())
            for kind in get_args(Kind)
            for name, check in getattr(self, kind).items()
        ]
