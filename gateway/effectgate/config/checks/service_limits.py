"""Warns of settings of a service that load, but cannot work as they were meant to."""

from collections.abc import Iterator, Mapping

from effectgate.config.errors import Problem
from effectgate.config.schema.settings import ConfigSettings
from effectgate.config.source.location import SourceLocation
from effectgate.identity.principal import EVERY_TENANT
from effectgate.identity.settings import OidcSettings
from effectgate_journal.model.limits import Limits

_LIKELY_A_PERCENTAGE = 10


def unlikely_numbers(services: Mapping[str, Limits], root: SourceLocation) -> Iterator[Problem]:
    for name, limits in services.items():
        where = root.at("services", name)
        for budget in limits.retry_budgets:
            if not (budget.ratio or budget.minimum):
                yield where.at("retry_budget").problem(
                    "this allows no retry, so each retry waits until its tool's `expires_after`. "
                    "To fail at once, give the tools `retry: {attempts: 1}`"
                )
            elif budget.ratio >= _LIKELY_A_PERCENTAGE:
                yield where.at("retry_budget", "ratio").problem(
                    f"this allows {budget.ratio:g} retries for each call; "
                    f"for {budget.ratio:g}%, write {budget.ratio / 100:g}"
                )
        if limits.halt_after and limits.halt_after.per_ms < 1000:
            cause = "failures will hardly come so close together; for minutes, write `m`"
            yield where.at("halt_after", "per").problem(cause)


def halts_nobody_can_lift(
    file: ConfigSettings, services: Mapping[str, Limits], root: SourceLocation
) -> Iterator[Problem]:
    is_listed = any(e.tenant == EVERY_TENANT and "operator" in e.roles for e in file.principals)
    if is_listed or any(map(_may_name_one, file.oidc)):
        return
    for name, limits in services.items():
        if limits.halt_after:
            yield root.at("services", name, "halt_after").problem(
                'only an operator of tenant "*" can lift the halt that this sets, and no principal '
                "or issuer gives one. Add such an operator under `principals`"
            )


def _may_name_one(issuer: OidcSettings) -> bool:
    is_mapped = issuer.role_map is None or "operator" in issuer.role_map.values()
    return EVERY_TENANT in issuer.tenants and "operator" in issuer.roles and is_mapped
