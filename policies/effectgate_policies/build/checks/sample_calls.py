"""Evaluates a policy on sample calls before it is enforced, to check that it can decide at all.

The calls are made up, so a correct policy may fail on some of them. A policy is refused if it
decides none of them, or if in one phase it fails at least once and never decides.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from difflib import get_close_matches

from effectgate_policies import errors
from effectgate_policies.build.sources import Sources
from effectgate_policies.decision import ENTRY_POINT, read_decision
from effectgate_policies.engines.builtins.times import zone_names
from effectgate_policies.engines.encoding import encode
from effectgate_policies.engines.grant_index import GrantIndex
from effectgate_policies.engines.wasm.evaluator import Evaluator, Program
from effectgate_policies.errors import InvalidPolicy, PolicyUnavailable
from effectgate_policies.grants import Grant
from effectgate_policies.policy_input import Phase, PolicyInput, moment

_PHASES: tuple[Phase, ...] = ("propose", "dispatch", "read")
_LEAST_SECONDS = 2
_MAX_CALLS = 50
_AT_MS = 1_800_000_000_000


def check_sample_calls(
    sources: Sources, program: Program, grants: Sequence[Grant], *, timeout_ms: int | None
) -> None:
    """Raises `InvalidPolicy`. `timeout_ms` is None if an OPA server may enforce the policy."""
    index, seconds = GrantIndex(grants), max(_LEAST_SECONDS, (timeout_ms or 0) / 1000)
    origin, has_decided = sources.origin, False
    calls = [(each.tenant, each.subjects[0], tool) for each in grants for tool in each.tools]
    calls = calls[:_MAX_CALLS] or [("tenant", "subject", "tool")]
    with closing(Evaluator(program)) as evaluator:
        evaluator.start()
        for phase in _PHASES:
            documents = (encode(index.with_grants(_sample_input(phase, *call))) for call in calls)
            try:
                has_decided |= _decides(evaluator, documents, seconds)
            except errors.UnknownZone as error:
                raise InvalidPolicy(_unknown_zone(sources, error.zone)) from None
            except (errors.UnsupportedCall, errors.DeadlineExceeded) as error:
                if timeout_ms is None:
                    return  # an OPA server may do better
                cause = str(error) or f"the policy did not decide within {seconds:g} s"
                raise InvalidPolicy(f"{origin}: in a sample call, {cause}") from None
            except PolicyUnavailable as error:
                raise InvalidPolicy(
                    f"{origin}: no sample call got a decision in the phase `{phase}`: {error}"
                ) from None
    if not has_decided:
        raise InvalidPolicy(
            f"{origin}: no sample call got a decision: `decision` is undefined; "
            'add `default decision := {"allow": false}`'
        )


def _unknown_zone(sources: Sources, zone: str) -> str:
    """A sample call has no arguments, so the zone comes from the policy and is safe to show."""
    known = {name.lower(): name for name in zone_names()}
    near = get_close_matches(zone.lower(), known, 1)
    advice = f"did you mean `{known[near[0]]}`?" if near else "write one such as Europe/Stockholm"
    place = sources.locate(rf"(?<![\w/])({re.escape(zone)})(?![\w/])")
    return f"{place}: the time zone `{zone}` is not in the IANA database; {advice}"


def _decides(evaluator: Evaluator, documents: Iterable[bytes], seconds: float) -> bool:
    """Tells whether any input got a decision. If none did, it raises the first error, if any."""
    faults: list[Exception] = []
    has_decided = False
    for document in documents:
        try:
            if envelope := _evaluate(evaluator, document, seconds):
                read_decision(envelope, "")
                has_decided = True
        except errors.UnsupportedCall:
            raise  # a sample call has no arguments, so the operands came from the policy
        except PolicyUnavailable as error:
            faults.append(error)
    if faults and not has_decided:
        raise faults[0]
    return has_decided


def _evaluate(evaluator: Evaluator, document: bytes, seconds: float) -> object:
    # Try twice, because one timeout may be due to a busy host or a built-in's first use.
    with suppress(errors.DeadlineExceeded):
        return evaluator.evaluate(ENTRY_POINT, document, seconds, _AT_MS)
    return evaluator.evaluate(ENTRY_POINT, document, seconds, _AT_MS)


def _sample_input(phase: Phase, tenant: str, subject: str, tool: str) -> PolicyInput:
    digest = "sha256:" + "0" * 64
    return {
        "phase": phase,
        "principal": {
            "subject": subject,
            "tenant": tenant,
            "roles": ["agent"],
            "issuer": None,
            "claims": {},
        },
        "manifest": {
            "tenant": tenant,
            "tool": tool,
            "tool_revision": digest,
            "arguments": {},
            "resource": None,
            "evidence_revision": None,
        },
        "manifest_digest": digest,
        "tool": {"kind": "read" if phase == "read" else "mutation", "service": tool, "cost": 0},
        "operation": {
            "id": "trial",
            "proposer": subject,
            "state": None,
            "repeat_of": None,
            "compensates": None,
        },
        "approvals": [],
        "task": None,
        "attempt": {"step": tool, "number": 1} if phase == "dispatch" else None,
        "time": moment(_AT_MS),
    }
