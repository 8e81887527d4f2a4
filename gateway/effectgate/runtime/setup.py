"""One configuration, opened: its policy and its targets. A reload replaces it as a whole."""

from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from effectgate.config import Config, ConfigError, Plan, Problem, Target
from effectgate.config.checks.policy_pre_reads import require_known_pre_reads
from effectgate.identity.user_tokens import UserTokens
from effectgate.payloads.masking import Masker
from effectgate.runtime.drift import DriftWatch
from effectgate.runtime.open_target import OpenTarget
from effectgate_adapters import InvalidTarget, ToolSource
from effectgate_adapters.credentials import TokenSource
from effectgate_journal.commands.controls import Register
from effectgate_journal.commands.effect_keys import ToolRecord
from effectgate_policies import Policy, open_policy


@dataclass(frozen=True, slots=True, eq=False)
class Setup:
    config: Config
    policy: Policy
    shadow: Policy | None
    targets: Mapping[str, OpenTarget]
    drift: DriftWatch
    users: UserTokens = field(default_factory=UserTokens)
    """They outlast a reload."""

    @property
    def acts_for_users(self) -> bool:
        return any(each.acts_for_users for each in self.token_sources(self.targets).values())

    def token_sources(self, names: Iterable[str]) -> dict[str, TokenSource]:
        """Of those targets that sign in."""
        opened = ((name, self.targets.get(name)) for name in names)
        return {name: each.tokens for name, each in opened if each and each.tokens}

    def moved_target(self, plan: Plan) -> str | None:
        """A target of the plan that is gone, or is no longer the same address and account."""
        for name, pin in plan.targets.items():
            if name not in self.targets or not self.targets[name].target.same_place(pin):
                return name
        return None

    def goes_elsewhere(self, plan: Plan, earlier_document: str) -> bool:
        """Whether a current plan's steps reach other places than an earlier plan's did."""
        earlier = Plan.from_document(earlier_document)
        if earlier.paths != plan.paths:
            return True
        names = {name for step in plan.steps for name in step.call.one_of.values()}
        targets = [self.config.targets[name] for name in names]
        return not all(
            any(each.same_place(pin) for each in targets) for pin in earlier.changed_targets
        )

    def credentials(self) -> Masker:
        return Masker({each for opened in self.targets.values() for each in opened.secrets()})

    def redacts(self) -> bool:
        return any(tool.redact for tool in self.config.tools.values())

    def masks(self) -> bool:
        """Whether a caller may have been shown a mask."""
        return (
            self.redacts()
            or any(opened.secrets() or opened.tokens for opened in self.targets.values())
            or any(
                tool.compensate and tool.compensate.made_from(*tool.fetched_variables)
                for tool in self.config.tools.values()
            )
        )

    def registration(self, data_key_id: str) -> Register:
        tools = [
            ToolRecord(
                name,
                tool.plan.revision,
                tool.plan.document,
                tool.plan.calls_digest,
                tool.plan.shape_digest,
                tool.plan.effect_key_source,
                tool.previous_effect_key,
            )
            for name, tool in self.config.tools.items()
        ]
        return Register(tools, self.config.services, data_key_id if self.redacts() else None)

    def targets_not_in(self, other: "Setup | None") -> list[OpenTarget]:
        shared = other.targets if other else {}
        return [opened for name, opened in self.targets.items() if shared.get(name) is not opened]

    async def close(self, keeping: "Setup | None" = None) -> None:
        for opened in self.targets_not_in(keeping):
            await opened.adapter.close()
        await self.policy.close()
        if self.shadow:
            await self.shadow.close()


async def open_setup(config: Config, previous: Setup | None = None) -> Setup:
    """Connects to nothing. Raises `ConfigError`, `InvalidPolicy`."""
    secrets = config.secrets | config.directory.secrets()
    async with AsyncExitStack() as on_failure:
        policy = await open_policy(config.policy, config.grants)
        on_failure.push_async_callback(policy.close)
        shadow = await open_policy(config.shadow, config.shadow_grants) if config.shadow else None
        if shadow:
            on_failure.push_async_callback(shadow.close)
        for each in filter(None, (policy, shadow)):
            require_known_pre_reads(each.pre_reads_used, config.tools)
        targets = {}
        for name, target in config.targets.items():
            if opened := previous and _reusable(previous, config, target):
                opened.learn_secrets(secrets)
            else:
                opened = _open_target(config, target, secrets)
                on_failure.push_async_callback(opened.adapter.close)
            targets[name] = opened
        on_failure.pop_all()
    drift = DriftWatch(config, {name: opened.adapter for name, opened in targets.items()})
    return Setup(
        config, policy, shadow, targets, drift, previous.users if previous else UserTokens()
    )


def _reusable(previous: Setup, config: Config, target: Target) -> OpenTarget | None:
    """A server's process outlives a reload. Other targets reopen, to reread their files."""
    opened = previous.targets.get(target.name)
    same_limit = previous.config.input_limits.reply_bytes == config.input_limits.reply_bytes
    if opened and opened.target == target and same_limit and isinstance(opened.adapter, ToolSource):
        return opened
    return None


def _open_target(config: Config, target: Target, secrets: frozenset[str]) -> OpenTarget:
    try:
        adapter = target.kind.open(
            target.settings, folder=config.folder, max_reply_bytes=config.input_limits.reply_bytes
        )
    except InvalidTarget as error:
        cause = f"targets.{target.name}: {error}"
        raise ConfigError([Problem(config.path, target.line, cause)]) from None
    return OpenTarget(target, adapter, secrets)
