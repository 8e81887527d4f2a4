"""Warns of a `halt_after` whose halt nobody in the configuration could lift."""

from collections.abc import Iterator, Mapping

from effectgate.config.errors import Problem
from effectgate.config.schema.settings import ConfigSettings
from effectgate.config.source.location import SourceLocation
from effectgate.identity.principal import EVERY_TENANT
from effectgate.identity.settings import OidcSettings
from effectgate_journal.model.limits import Limits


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
