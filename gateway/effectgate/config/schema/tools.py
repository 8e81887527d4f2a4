"""One entry of `tools`, as it is written. Docstrings here are the editor schema's help."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Discriminator, Field, Tag, model_validator

from effectgate.config.schema.section import (
    MAPPING,
    WORD,
    Cost,
    Identifier,
    Label,
    Name,
    PositiveCount,
    PositiveDuration,
    Section,
    Text,
    form_of,
    word_or_mapping,
    written,
)
from effectgate.durations import Duration

MAX_CALLS = 64
"""The most steps, the most pre-reads and the most probes that one tool may have."""

_Status = Annotated[int, Field(ge=200, le=599)]


class ChoiceSettings(Section):
    """Lets an argument pick among declared targets."""

    by: Text
    """A template over the arguments, such as `${args.instance}`."""
    one_of: Annotated[dict[str, Text], Field(min_length=1)]
    """The target for each value. Any other value is refused. All must use the same adapter."""


class CallSettings(Section):
    """A request to a target. Its other keys are those of the target's adapter."""

    model_config = ConfigDict(extra="allow")

    target: Annotated[
        Annotated[Text, WORD] | Annotated[ChoiceSettings, MAPPING], Discriminator(form_of)
    ]
    """The name of a target, or `{by, one_of}`."""


class ReadSettings(Section):
    call: CallSettings
    """The request. It must change nothing."""
    timeout: PositiveDuration = written("10s")
    """How long to wait for the reply."""
    statuses: Annotated[list[_Status], Field(min_length=1)] | None = None
    """The HTTP statuses that are an answer; any other is inconclusive. Default: 2xx and 404."""


class PreReadSettings(ReadSettings):
    """A read made just before the first send, and again while nothing has applied."""

    name: Identifier
    """Later expressions see the response as `before.<name>`."""
    require: Text | None = None
    """An expression that must hold, or nothing is sent."""
    message: Text | None = None
    """What the caller is told if `require` does not hold. It is fixed text."""


class PagesSettings(Section):
    """How a lookup reads a list that comes in pages. Its call sees `page.number` from 1."""

    more_when: Text
    """An expression that says that another page follows."""
    cursor: Text | None = None
    """An expression for where the next page starts, which its call sees as `page.?cursor`."""
    max: Annotated[int, Field(ge=2, le=1000)] = 100
    """The most pages to read. A longer list cannot show that an effect is absent."""


class ReconcileSettings(ReadSettings):
    """A lookup that tells whether a step whose outcome is unknown took effect."""

    applied_when: Text
    """An expression that proves it did."""
    result: Text | None = None
    """An expression for the step's result, taken from the lookup."""
    absent_when: Text | None = None
    """An expression that says it did not. With `absent_after`, it permits a resend."""
    absent_after: Duration | None = None
    """How long after an attempt's deadline nothing can still land or show up."""
    pages: PagesSettings | None = None
    """For a list in pages: `applied_when` may hold on any, and `absent_when` must on all."""

    @model_validator(mode="after")
    def _absence_is_timed(self) -> Self:
        if (self.absent_when is None) != (self.absent_after is None):
            raise ValueError(
                "give both absent_when and absent_after, or neither: a request may still be "
                "on its way when the lookup finds nothing"
            )
        return self


class ProbeKeys(ReadSettings):
    name: Name
    """What its results are listed under."""
    expect: Text
    """An expression over `response` that must hold. It cannot see any step's result."""
    fail_when: Text | None = None
    """An expression that ends validation at once, as failed."""
    scope: Literal["target", "service"] = "target"
    """Whether it shows the state of one target, or of the service as its users reach it."""


class ProbeSettings(ProbeKeys):
    """A read that checks the result once every step has applied."""

    when: Text | None = None
    """An expression over `args` and `before`. If it is false, the probe is not run."""


class ValidationSettings(Section):
    """How a mutation is verified."""

    within: PositiveDuration = written("30s")
    """How long the probes are repeated."""
    interval: PositiveDuration = written("500ms")
    """The pause between rounds."""
    attempts: PositiveCount | None = None
    """The most rounds to run."""
    hold_for: Duration = written("0s")
    """How long all probes must keep passing."""
    probes: Annotated[list[ProbeSettings], Field(min_length=1, max_length=MAX_CALLS)]
    """All must pass in one round."""

    @property
    def rounds(self) -> int | None:
        return self.attempts


class ResendSettings(Section):
    """Declares that the target ignores a repeated request with the same `step.key`."""

    within: PositiveDuration
    """How long the target remembers a key."""


class StepKeys(Section):
    timeout: PositiveDuration = written("30s")
    """How long to wait for the reply. After that the outcome is unknown."""
    applied_when: Text | None = None
    """An expression that a successful reply must also meet, or the outcome is unknown."""
    rejected_when: Text | None = None
    """An expression that proves nothing was applied. It replaces the target's."""
    retry_when: Text | None = None
    """An expression that proves nothing was applied, and that another attempt may succeed."""
    result: Text | None = None
    """An expression for the step's result. Default: `response.body`."""
    resend: Annotated[
        Annotated[Literal["never", "always"], WORD] | Annotated[ResendSettings, MAPPING],
        Discriminator(form_of),
        word_or_mapping(("never", "always"), "{within: DURATION}"),
    ] = "never"
    """Whether a request that may have arrived can be sent again."""
    reconcile: ReconcileSettings | None = None
    """How to find out what happened after an unknown outcome."""


class StepSettings(StepKeys):
    """One request of a tool."""

    name: Identifier
    """Later steps see the result as `steps.<name>.result`."""
    call: CallSettings
    """The request."""


class RetrySettings(Section):
    """How often and how fast an operation is attempted. It does not make a resend safe."""

    attempts: PositiveCount = 3
    """The most attempts, the first included."""
    backoff: Duration = written("200ms")
    """The longest first pause. It doubles each time, with full jitter."""
    max_backoff: Duration = written("30s")
    """The longest pause."""
    deadline: PositiveDuration = written("10m")
    """How long retries and lookups go on before the operation is handed to an operator."""


class CompensateSettings(Section):
    """The call that undoes this tool's effect, when someone asks for that."""

    tool: Name
    """A mutation declared under `tools`."""
    arguments: dict[str, Any] = Field(default={})
    """Its arguments, as templates over `args`, `operation`, `before` and `steps`."""


class ToolSettings(StepKeys):
    """Something an agent may ask for. Step keys given here are short for one step, `main`."""

    description: str = ""
    """What agents are told about it."""
    kind: Literal["mutation", "read", "hinted_read"] = "mutation"
    """A read changes nothing, holds nothing, and runs anew unless its caller missed the answer. A
    hinted read is one that only its server calls a read: it is also never resent, and is halted and
    counted."""
    service: Name | None = None
    """The entry of `services` whose limits it counts against. Default: one named after it."""
    input_schema: dict[str, Any] = Field(default={"type": "object"})
    """A JSON Schema for the arguments."""
    resource: (
        Annotated[
            Annotated[Text, Tag("one")] | Annotated[list[Text], Tag("several")],
            Discriminator(lambda value: "several" if isinstance(value, list) else "one"),
        ]
        | None
    ) = None
    """A template naming what it changes, or a list of them. One operation at a time holds each."""
    effect_key: Text | None = None
    """A template naming the business effect, which then happens once, whoever asks."""
    effect_key_changed_from: Text | None = None
    """The earlier `effect_key`: an acknowledgement that effects under it will be forgotten."""
    cost: Cost = 0
    """A number or one `${...}`, counted against the service's cost limits."""
    retry: RetrySettings = RetrySettings()
    """Attempts, backoff and deadline."""
    before: Annotated[list[PreReadSettings], Field(max_length=MAX_CALLS)] = Field(default=[])
    """Reads made before the first send, in order."""
    call: CallSettings | None = None
    """The request, for a tool of one step."""
    steps: Annotated[list[StepSettings], Field(min_length=1, max_length=MAX_CALLS)] | None = None
    """The requests, in order."""
    validation: (
        Annotated[
            Annotated[Literal["none"], WORD] | Annotated[ValidationSettings, MAPPING],
            Discriminator(form_of),
            word_or_mapping(("none",), "a mapping with `probes`"),
        ]
        | None
    ) = None
    """Probes, or the word `none`. A mutation must say which."""
    compensate: CompensateSettings | None = None
    """How to undo it."""
    on_error: Literal["hold", "close"] | None = None
    """What follows an error answer that proves nothing: `hold` keeps the outcome unknown, and
    `close` ends the operation unverified. Default: the target's."""

    repeat_window: Duration = written("5m")
    """How long an identical call is refused. `0s` for tools meant to be repeated."""
    repeatable_when: Text | None = None
    """An expression over `args` that marks the calls with no repeat window, such as dry runs."""
    changed_elsewhere: bool = False
    """Others change its state without the gateway, so an identical call runs again whenever the
    earlier call's probes now fail."""
    release_slot: Literal["settled", "applied"] = "settled"
    """When its slot is given back. Its resource stays held until it is settled."""
    redact: list[Text] = Field(default=[])
    """Dotted paths of arguments to hide from every view, log and export."""
    labels: Annotated[list[Label], Field(max_length=16)] = Field(default=[])
    """Added to the scope of any agent before it is shown the tool's answer, such as `untrusted`."""
    vouches: Text | None = None
    """An expression over `response` that lists values, which the caller's scope then trusts."""
    expires_after: PositiveDuration = written("24h")
    """An operation that has sent nothing by then is cancelled."""
