"""Asks a policy some questions before it is enforced, to see that it can decide at all.

The questions are made up, and a sound policy may stumble on some of them. So it is refused if it
decides none at all, or if in one phase it answers wrongly and never rightly.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from difflib import get_close_matches

from effectgate_policies.build.sources import Sources
from effectgate_policies.decision import DECISION, read_decision
from effectgate_policies.engines.builtins.times import zone_names
from effectgate_policies.engines.encoding import encode
from effectgate_policies.engines.grant_index import GrantIndex
from effectgate_policies.engines.wasm.evaluator import (
    BuiltinFailed,
    DeadlineExceeded,
    Evaluator,
    NoSuchZone,
    Program,
    UnsupportedBuiltin,
)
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
    """`timeout_ms` is None unless this engine is to enforce it. Raises `InvalidPolicy`."""
    index, seconds = GrantIndex(grants), max(_LEAST_SECONDS, (timeout_ms or 0) / 1000)
    origin, has_decided = sources.origin, False
    with closing(Evaluator(program)) as evaluator:
        evaluator.start()
        for phase in _PHASES:
            documents = (encode(index.with_grants(each)) for each in _sample_inputs(phase, grants))
            try:
                has_decided |= _decides(evaluator, documents, seconds)
            except NoSuchZone as error:
                raise InvalidPolicy(_unknown_zone(sources, error.zone)) from None
            except (BuiltinFailed, UnsupportedBuiltin, DeadlineExceeded) as error:
                if timeout_ms is None:
                    return  # an OPA server may do better
                cause = str(error) or f"the policy did not decide within {seconds:g} s"
                raise InvalidPolicy(f"{origin}: in a trial call, {cause}") from None
            except PolicyUnavailable as error:
                raise InvalidPolicy(
                    f"{origin}: no trial call got a decision in the phase `{phase}`: {error}"
                ) from None
    if not has_decided:
        raise InvalidPolicy(
            f"{origin}: no trial call got a decision: `decision` is undefined; "
            'add `default decision := {"allow": false}`'
        )


def _unknown_zone(sources: Sources, zone: str) -> str:
    """A trial has no arguments, so the zone is the policy's own, and may be named."""
    written = re.compile(rf"(?<![\w/]){re.escape(zone)}(?![\w/])")
    places = (
        f"{sources.origin / name}:{number}"
        for name, text in sources.files.items()
        for number, line in enumerate(text.split("\n"), 1)
        if written.search(line)
    )
    known = {name.lower(): name for name in zone_names()}
    near = get_close_matches(zone.lower(), known, 1)
    advice = f"did you mean `{known[near[0]]}`?" if near else "write one such as Europe/Stockholm"
    place = next(places, sources.origin)
    return f"{place}: the time zone `{zone}` is not in the IANA database; {advice}"


def _decides(evaluator: Evaluator, documents: Iterable[bytes], seconds: float) -> bool:
    """False if every answer is undefined. With faults and no decision, raises the first fault."""
    faults: list[Exception] = []
    has_decided = False
    for document in documents:
        try:
            if envelope := _evaluate(evaluator, document, seconds):
                read_decision(envelope, "")
                has_decided = True
        except (BuiltinFailed, UnsupportedBuiltin):
            raise  # with no arguments in the question, the operands were the policy's own
        except PolicyUnavailable as error:
            faults.append(error)
    if faults and not has_decided:
        raise faults[0]
    return has_decided


def _evaluate(evaluator: Evaluator, document: bytes, seconds: float) -> object:
    # Once may be a busy machine, or a built-in's first use.
    with suppress(DeadlineExceeded):
        return evaluator.evaluate(DECISION, document, seconds, _AT_MS)
    return evaluator.evaluate(DECISION, document, seconds, _AT_MS)


def _sample_inputs(phase: Phase, grants: Sequence[Grant]) -> Iterator[PolicyInput]:
    calls = [(each.tenant, each.subjects[0], tool) for each in grants for tool in each.tools]
    for call in calls[:_MAX_CALLS] or [("tenant", "subject", "tool")]:
        yield _sample_input(phase, *call)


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
