"""Describes what each tool does after a lost reply or in an outage, and how it is verified."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from effectgate.config.compile.targets import UNKNOWN_ADDRESS
from effectgate.config.expressions.templates import leaves
from effectgate.config.plans.compiled import Config, Target, Tool
from effectgate.config.plans.plan import Plan, Step
from effectgate.config.source.credentials import credentials_in, passwords_in
from effectgate.durations import format_duration
from effectgate.plurals import counted
from effectgate_adapters import Capabilities, adapter_kind
from effectgate_adapters.settings import Auth, RemoteSettings
from effectgate_journal.model.limits import Limits, Rate

_IDENTITIES = ("token_file", "cert_file", "user")
"""Settings that say who a target acts as, without being a secret themselves."""

_VERIFICATION = {
    True: "which use a separate credential",
    False: "which use no separate credential",
    None: "whose credentials are not set here, and so were not compared",
}


@dataclass(frozen=True, slots=True)
class StepGuarantee:
    name: str
    lookup: bool
    resend: Literal["never", "always", "within", "once_absent"]
    after_lost_reply: str
    rejected_when: list[str]
    """The replies that the owner takes as proof that nothing was applied."""
    retry_when: str | None
    """The replies that it also takes as worth another attempt."""
    after_error: str
    """What follows any other error answer."""


@dataclass(frozen=True, slots=True)
class Guarantee:
    tool: str
    kind: Literal["mutation", "read"]
    hinted_read: bool
    service: str
    steps: list[StepGuarantee]
    same_call_again: str
    verifiable: bool
    separate_credential: bool | None
    """Whether a probe has a credential that no step has. None if that cannot be told."""
    verification: str
    in_an_outage: str
    pace: str | None
    halt_after: str | None


def guarantees(config: Config) -> list[Guarantee]:
    credentials = {name: _credentials(each, config) for name, each in config.targets.items()}
    return [
        _guarantee(tool, config.services[tool.plan.service], credentials)
        for tool in config.tools.values()
        if not tool.serves
    ]


def _guarantee(tool: Tool, limits: Limits, credentials: Mapping[str, set[str] | None]) -> Guarantee:
    plan = tool.plan
    separate: bool | None = False
    if plan.kind == "read":
        verification = "not needed: it changes nothing"
    elif plan.hinted_read:
        verification = "none: only its server says that it changes nothing"
    elif plan.validation is None:
        verification = "none: the call ends as closed_unverified once the target answers"
    else:
        writers = {name for step in plan.steps for name in step.call.one_of.values()}
        verdicts = {
            _is_separate(set(probe.call.one_of.values()), writers, credentials)
            for probe in plan.probes
        }
        separate = True if True in verdicts else None if None in verdicts else False
        names = ", ".join(probe.name for probe in plan.probes)
        verification = f"by probes ({names}), {_VERIFICATION[separate]}"
        if all(probe.when for probe in plan.probes):
            verification += "; a call that meets no probe's `when` ends as closed_unverified"
    pace, halt_after = (limits.pace, limits.halt_after) if plan.kind == "mutation" else (None, None)
    return Guarantee(
        tool=tool.name,
        kind=plan.kind,
        hinted_read=plan.hinted_read,
        service=plan.service,
        steps=[_step(step, plan) for step in plan.steps],
        same_call_again=_same_call_again(tool),
        verifiable=plan.validation is not None,
        separate_credential=separate,
        verification=verification,
        in_an_outage=_in_an_outage(plan, limits),
        pace=f"its service sends at most {_rate(pace, 'request')}" if pace else None,
        halt_after=_halt_after(plan, halt_after) if halt_after else None,
    )


def _in_an_outage(plan: Plan, limits: Limits) -> str:
    if plan.kind == "read":
        return "reads are never held"
    if limits.breaker is None:
        return "no circuit breaker, so every call is sent and may fail"
    has_read = plan.before or plan.probes or all(step.reconcile for step in plan.steps)
    test = "a read where possible, then one real call" if has_read else "one real call at a time"
    queued = f"calls queue once {limits.breaker.failures} in a row have failed"
    return f"{queued}; recovery is tested with {test}"


def _halt_after(plan: Plan, most: Rate) -> str:
    never = "" if plan.validation else "; this tool has no probes, so it adds none"
    return f"its service halts at {_rate(most, 'failed validation')}{never}"


def _rate(rate: Rate, noun: str) -> str:
    return f"{counted(rate.count, noun)} in {format_duration(rate.per_ms)}"


def _step(step: Step, plan: Plan) -> StepGuarantee:
    absent_after_ms = step.reconcile.absent_after_ms if step.reconcile else None
    resends = []
    if step.resend == "always":
        resends.append("because the tool declares that harmless")
    elif step.resend_within_ms is not None:
        resends.append(f"under the same key for {format_duration(step.resend_within_ms)}")
    if absent_after_ms is not None and step.resend != "always":
        resends.append(f"once it has been absent for {format_duration(absent_after_ms)}")
    resent = f"sent again {', or '.join(resends)}" if resends else "never sent again"
    if plan.kind == "read":
        words = "nothing is at stake; ask again"
    elif plan.hinted_read:
        words = "never sent again; closed, and the caller is told"
    elif step.reconcile:
        words = f"looked up; if not found, {resent}; if still unknown, handed to an operator"
    else:
        words = f"{resent}; {'if still unknown, ' if resends else ''}handed to an operator"
    if step.reconcile and step.reconcile.result is None:
        words += "; if found, the result is the lookup's answer, which may have another shape"
    on_absence = step.resend == "never" and absent_after_ms is not None
    return StepGuarantee(
        name=step.name,
        lookup=step.reconcile is not None,
        resend="once_absent" if on_absence else step.resend,
        after_lost_reply=words,
        rejected_when=sorted({" ".join(each.source.split()) for each in step.rejections.values()}),
        retry_when=" ".join(step.retry_when.source.split()) if step.retry_when else None,
        after_error=_after_error(step, plan),
    )


def _after_error(step: Step, plan: Plan) -> str:
    if plan.kind == "read" or plan.hinted_read:
        return "passed on to the caller"
    if not Capabilities.of(adapter_kind(step.call.adapter)).has_error_replies:
        return "a refusal proves that nothing was applied, and the caller is told why"
    held = "its outcome is unknown, as after a lost reply, and it keeps its slot and resource"
    if not step.closes_on_error:
        return held
    closed = "closed unverified, and the caller is told that the effect may have happened"
    if step.reconcile:
        closed = f"looked up; if that does not decide, {closed}"
    if step.closes_on_error >= set(step.call.one_of.values()):
        return closed
    return f"from {', '.join(sorted(step.closes_on_error))}: {closed}; from others: {held}"


def _same_call_again(tool: Tool) -> str:
    if tool.plan.kind == "read" or tool.plan.hinted_read:
        return "answered afresh"
    if tool.plan.effect_key_source is not None:
        return f"one effect for each {tool.plan.effect_key_source}, whoever asks"
    if tool.repeat_window_ms == 0:
        return "runs again, once the first is settled"
    window = format_duration(tool.repeat_window_ms)
    words = f"gets the first call's answer if it is still awaited; then is refused for {window}"
    unless = ["its probes now fail"] if tool.changed_elsewhere and tool.plan.probes else []
    if tool.repeatable_when:
        unless.append(" ".join(tool.repeatable_when.source.split()))
    return f"{words}, unless {' or '.join(unless)}" if unless else words


def _is_separate(
    readers: set[str], writers: set[str], credentials: Mapping[str, set[str] | None]
) -> bool | None:
    if readers & writers:
        return False
    if any(credentials[name] is None for name in readers | writers):
        return None
    writing = {each for name in writers for each in credentials[name] or ()}
    return all((own := credentials[name]) and own.isdisjoint(writing) for name in readers)


def _credentials(target: Target, config: Config) -> set[str] | None:
    if target.address == UNKNOWN_ADDRESS:
        return None
    found: set[str] = set()
    settings = target.settings.model_dump(mode="json")
    if isinstance(target.settings, RemoteSettings):
        del settings["proxy"], settings["auth"]  # the target never sees a proxy's password
        found = _identities(target.settings.auth)
        if any("${env" in each for each in found):
            return None
    for (key, *inner), value in leaves(settings):
        if not isinstance(value, str):
            continue
        if key in _IDENTITIES:
            found.add(f"{key}={(config.folder / value).resolve()}")
        elif key in target.kind.secret_keys and "${env" in value:
            return None
        elif key in target.kind.secret_keys:
            found |= credentials_in(str(inner[-1]) if inner else None, value, {})
        found |= passwords_in(value) | config.secrets & {value, *value.split()}
    return found


def _identities(auth: Auth | None) -> set[str]:
    """Other scopes, or a second secret, do not make a client another one."""
    if auth is None:
        return set()
    if aws := auth.aws:
        if aws.secret_access_key:
            return {f"key={aws.access_key_id}", aws.secret_access_key}
        profile = f"profile={aws.credentials_file} {aws.profile or 'default'}"
        return {f"role={aws.role_arn}" if aws.role_arn else profile}
    client = auth.token_exchange or auth.oauth2
    assert client is not None
    user = "the caller's user" if auth.token_exchange else None
    return set(filter(None, (f"client={client.client_id}", client.client_secret, user)))
