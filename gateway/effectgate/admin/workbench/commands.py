"""Implements the `effectgate policy` commands. The command line only prints their reports."""

import json
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from effectgate.admin.workbench.bench import WorkbenchError, open_bench, verdict
from effectgate.admin.workbench.calls import Call, tool_named
from effectgate.admin.workbench.cases import run_tests
from effectgate.admin.workbench.disagreements import disagreements
from effectgate.admin.workbench.replay import UNKNOWN, replay
from effectgate.admin.workbench.scene import Scene
from effectgate.admin.workbench.steps import decide_alone
from effectgate.admin.workbench.suggest import suggest
from effectgate.config import ConfigError, load_config
from effectgate.config.checks.policy_pre_reads import require_known_pre_reads
from effectgate.durations import parse_duration_ms
from effectgate.key_value_args import InvalidPair, read_pairs
from effectgate.plurals import counted
from effectgate_journal.errors import JournalError
from effectgate_policies import Grant, PolicyError
from effectgate_policies.engines.encoding import encode
from effectgate_policies.engines.grant_index import GrantIndex
from effectgate_policies.loading import build_bundle

CANNOT_TRY = (ConfigError, InvalidPair, JournalError, PolicyError, WorkbenchError)
"""The errors that any command here may raise."""


@dataclass(frozen=True, slots=True)
class Report:
    """The same findings for a program and for a person. `ok` decides the exit code."""

    ok: bool
    data: Mapping[str, Any]
    lines: Sequence[str]


async def try_tests(config: Path, candidate: Path | None, paths: Sequence[Path]) -> Report:
    async with open_bench(config, candidate) as bench:
        tests = await run_tests(bench, paths)
    results = Counter(test.result for test in tests)
    counts = {result: results[result] for result in ("passed", "failed", "skipped")}
    lines = [
        f"{test.file}:{test.line}: {test.name}: {test.detail}"
        for test in tests
        if test.result == "failed"
    ]
    lines.append(", ".join(f"{count} {result}" for result, count in counts.items() if count))
    return Report(not counts["failed"], {**counts, "tests": [*map(asdict, tests)]}, lines)


async def try_call(
    config: Path,
    candidate: Path | None,
    options: Mapping[str, Any],
    arguments: Sequence[str],
    claims: Sequence[str],
) -> Report:
    async with open_bench(config, candidate) as bench:
        schema = tool_named(bench.config, options["tool"]).input_schema
        values = {"arguments": read_pairs(arguments, schema), "claims": read_pairs(claims)}
        try:
            call = Call.model_validate({**options, **values})
        except ValidationError as error:
            first = error.errors()[0]
            causes = [*map(str, first["loc"][:1]), first["msg"].removeprefix("Value error, ")]
            raise WorkbenchError(": ".join(causes)) from None
        decision, policy_input = await decide_alone(bench, Scene(bench, call.at), call)
    given = json.loads(encode(GrantIndex(bench.config.grants).with_grants(policy_input)))
    lines = [verdict(decision.allow, decision.approvals_required)]
    lines += [f"  {reason.code}: {reason.message}" for reason in decision.reasons]
    return Report(decision.allow, {"decision": asdict(decision), "input": given}, lines)


def _since_ms(since: str | None) -> int:
    try:
        return 0 if since is None else time.time_ns() // 1_000_000 - parse_duration_ms(since)
    except ValueError as error:
        raise WorkbenchError(f"--since: {error}") from None


async def try_journal(
    config: Path, candidate: Path | None, since: str | None, limit: int
) -> Report:
    since_ms = _since_ms(since)
    async with open_bench(config, candidate) as bench:
        outcome = await replay(bench, since_ms=since_ms, limit=limit)
    found, changes = outcome.changes.total(), outcome.changes.most_common()
    unknown = sum(count for (_, _, now), count in changes if now == UNKNOWN)
    flipped = found - unknown
    lines = []
    for flip in outcome.flips:
        lines.append(
            f"{flip.at} {flip.operation_id} {flip.tenant}/{flip.subject} {flip.phase} {flip.tool}: "
            f"{flip.was} -> {flip.now}"
        )
        lines += [f"  {reason.message}" for reason in flip.reasons]
    if found > len(outcome.flips):
        lines.append(f"and {found - len(outcome.flips)} more; raise --limit to list them")
    doubt = f", and the journal cannot tell for {unknown} more" if unknown else ""
    lines.append(f"{flipped} of {outcome.decisions} recorded decisions would change{doubt}")
    lines += [f"  {count} of {tool}: {was} -> {now}" for (tool, was, now), count in changes]
    data = {
        "decisions": outcome.decisions,
        "flipped": flipped,
        "unknown": unknown,
        "changes": [
            {"tool": tool, "was": was, "now": now, "count": count}
            for (tool, was, now), count in changes
        ],
        "flips": [asdict(flip) for flip in outcome.flips],
    }
    return Report(not found, data, lines)


async def sum_up_shadow(config_file: Path, since: str | None, limit: int) -> Report:
    since_ms, config = _since_ms(since), load_config(config_file, need_secrets=False)
    decisions, kinds = disagreements(config, since_ms)
    if not decisions:
        raise WorkbenchError("the journal has no decisions in this period, so nothing was compared")
    if not (kinds or config.shadow):
        raise WorkbenchError("there is no shadow policy; add one under `policy.shadow`")
    disagreed, listed, lines = sum(each.count for each in kinds), kinds[:limit], []
    for revision in dict.fromkeys(e.shadow_revision for e in sorted(listed, key=lambda e: e.at)):
        lines.append(f"shadow policy {revision}")
        for each in (each for each in listed if each.shadow_revision == revision):
            call = f"{each.tenant}/{each.subject} {each.phase} {each.tool}"
            lines.append(f"  {each.count} of {call}: {each.live} -> {each.shadow}")
            lines.append(f"    latest: {each.at} {each.operation_id}")
            lines += [f"    {reason}" for reason in each.reasons]
    if len(kinds) > limit:
        lines.append(f"and {counted(len(kinds) - limit, 'more kind')}; raise --limit to list them")
    lines.append(f"the shadow policy disagreed with {disagreed} of {decisions} recorded decisions")
    data = {"decisions": decisions, "disagreed": disagreed, "kinds": [*map(asdict, listed)]}
    return Report(not kinds, data, lines)


async def suggest_grants(
    config_file: Path, since: str | None, as_yaml: Callable[[dict[str, Any]], str]
) -> Report:
    since_ms = _since_ms(since)
    found = await suggest(load_config(config_file, need_secrets=False), since_ms)
    notes = [f"Narrowed to {counted(found.decisions, 'recorded decision')} that allowed a call."]
    if found.not_granted:
        notes.append(f"Left out: {found.not_granted} that the configured grants no longer allow.")
    notes += [*found.notes, *(f"Nothing used {label}." for label in found.unused)]
    lines = [*(f"# {each}" for each in notes), *as_yaml({"grants": found.grants}).splitlines()]
    return Report(True, asdict(found), lines)


async def build(config: Path | None, rego: Path | None, out: Path, revision: str | None) -> Report:
    grants: Sequence[Grant] = ()
    loaded = None
    if rego is None and config is not None:
        loaded = load_config(config, need_secrets=False)
        source, grants = loaded.policy, loaded.grants
        if source.bundle is not None:
            # Building the bare pack over it would drop the team's rules at the next reload.
            raise WorkbenchError("the configuration names a bundle; give its Rego with --policy")
        rego = source.rego
    bundle = build_bundle(rego, revision, grants)
    if loaded:
        require_known_pre_reads(bundle.pre_reads_used, loaded.tools)
    try:
        # A gateway may be watching this file, and must never see half of it.
        with TemporaryDirectory(dir=out.parent, prefix=".effectgate-") as scratch:
            Path(scratch, "bundle").write_bytes(bundle.content)
            Path(scratch, "bundle").replace(out)
    except OSError as error:
        raise WorkbenchError(f"{out}: {error.strerror}") from None
    contents = f"the rules in {rego}" if rego else "the built-in pack alone"
    lines = [f"wrote {out}: {contents}, revision {bundle.revision}"]
    if bundle.server_only:
        lines.append(f"only an OPA server can run it: it uses {', '.join(bundle.server_only)}")
    data = {"file": str(out), "revision": bundle.revision, "server_only": bundle.server_only}
    return Report(True, data, lines)
