"""Opens a configuration with the policy to try: its own, or a candidate in its place."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from effectgate.config import Config, Tool, load_config
from effectgate.config.checks.policy_pre_reads import require_known_pre_reads
from effectgate.config.compile.connections import UNKNOWN_SERVER
from effectgate.errors import EffectgateError
from effectgate.plurals import counted
from effectgate_policies import Policy, PolicySource, open_policy

NO_DECISION = "no decision"


class WorkbenchError(EffectgateError):
    """What was asked cannot be tried. The message says what to change."""


@dataclass(frozen=True, slots=True)
class Bench:
    config: Config
    folder: Path
    source: PolicySource
    policy: Policy


@asynccontextmanager
async def open_bench(config_file: Path, candidate: Path | None) -> AsyncIterator[Bench]:
    """`candidate` is a Rego folder or a bundle. Raises `ConfigError`, `InvalidPolicy`."""
    config = load_config(config_file, need_secrets=False)
    source = config.policy
    if candidate is not None:
        rego, bundle = (candidate, None) if candidate.is_dir() else (None, candidate)
        source = PolicySource(rego=rego, bundle=bundle, timeout_ms=source.timeout_ms)
    elif source.rego is not None and source.rego.is_relative_to(config.folder):
        # So that reports name files as the caller would, and read the same on every machine.
        source = replace(source, rego=config_file.parent / source.rego.relative_to(config.folder))
    if source.server == UNKNOWN_SERVER:
        raise WorkbenchError(
            "policy.server uses a variable that is not set; set it, or name a Rego folder or a "
            "bundle with --policy"
        )
    policy = await open_policy(source, config.grants)
    try:
        require_known_pre_reads(policy.pre_reads_used, config.tools)
        yield Bench(config, config_file.parent, source, policy)
    finally:
        await policy.close()


def pre_reads_wanted(policy: Policy, tool: Tool) -> set[str]:
    """Those of the tool's pre-reads that the policy may read. A server may read any."""
    names = {each.name for each in tool.plan.before} if policy.reads_before else set()
    uses = [each for each in policy.pre_reads_used if tool.name in each.tools or not each.tools]
    if not policy.pre_reads_used or any(not each.path for each in uses):
        return names
    return names & {each.path[0] for each in uses}


def verdict(allow: bool, approvals_required: int) -> str:
    """A decision in a few words. Two decisions agree when these are equal."""
    if not allow:
        return "deny"
    if approvals_required == 0:
        return "allow"
    return f"allow with {counted(approvals_required, 'approval')}"
