"""The sections that tie the gateway to its surroundings: `listen`, `journal` and `policy`.

Each reader gives None once its problems are reported.
"""

from pathlib import Path

from effectgate.config.plans.compiled import JournalSettings, Listen
from effectgate.config.schema.settings import (
    JournalSection,
    ListenSettings,
    PolicySettings,
    PolicySourceSettings,
    split_address,
)
from effectgate.config.source.credentials import passwords_in
from effectgate.config.source.environment import Environment
from effectgate.config.source.location import Model, SourceLocation
from effectgate_adapters import Json
from effectgate_journal.errors import CannotOpen
from effectgate_journal.postgres_url import parameters
from effectgate_policies import PolicySource

_PASSWORDS = ("password", "sslpassword")

UNKNOWN_SERVER = "http://unknown.invalid"
"""Stands for a policy server whose variable is unset, when loading without secrets."""


def read_listen(written: Json, site: SourceLocation, environment: Environment) -> Listen | None:
    listen = _parse(ListenSettings, written, site, environment)
    if listen is None:
        return None
    return Listen(
        *split_address(listen.address),
        environment.path(listen.cert_file, site.at("cert_file")),
        environment.path(listen.key_file, site.at("key_file")),
    )


def read_journal(
    written: Json, site: SourceLocation, environment: Environment
) -> JournalSettings | None:
    journal = _parse(JournalSection, written, site, environment)
    if journal is None:
        return None
    url = journal.url
    witness, key, data_key = (
        environment.folder / text if text else None
        for text in (journal.witness_file, journal.signing_key_file, journal.data_key_file)
    )
    if url.startswith("sqlite"):
        scheme, _, file = url.partition(":///")
        # The owner's part is already URL text. The folder's name is not.
        folder = str(environment.folder).replace("%", "%25").replace("?", "%3F")
        url = f"{scheme}:///{Path(folder) / file}"
    else:
        try:
            read = parameters(url)
        except CannotOpen as error:
            site.at("url").report(str(error))
            return None
        environment.secrets |= {read[name] for name in _PASSWORDS if read.get(name)}
        environment.secrets |= passwords_in(url)
    return JournalSettings(url, journal.lease, witness, key, data_key)


def read_policies(
    written: Json, site: SourceLocation, environment: Environment
) -> tuple[PolicySource | None, PolicySource | None]:
    """The policy and its shadow."""
    filled = environment.fill(written, site)
    if isinstance(filled, dict):
        for section, place in ((filled, site), (filled.get("shadow"), site.at("shadow"))):
            if isinstance(section, dict) and not environment.is_filled(place.at("server")):
                # Leaving it out would put the built-in pack in the server's place, unnoticed.
                section["server"] = UNKNOWN_SERVER
    problems_before = len(site.problems)
    policy = environment.parse(PolicySettings, filled, site)
    if policy is None:
        if len(site.problems) == problems_before and not environment.need_secrets:
            site.report("a variable that it uses is not set")
        return None, None
    shadow = _source(policy.shadow, site.at("shadow"), environment) if policy.shadow else None
    return _source(policy, site, environment), shadow


def _source(
    source: PolicySourceSettings, site: SourceLocation, environment: Environment
) -> PolicySource:
    environment.note_secrets(source.token, site.at("token"))
    return PolicySource(
        rego=environment.path(source.rego, site.at("rego"), is_secret=False),
        bundle=environment.path(source.bundle, site.at("bundle"), is_secret=False),
        server=source.server,
        token=source.token if environment.is_filled(site.at("token")) else None,
        token_file=environment.path(source.token_file, site.at("token_file")),
        ca_file=environment.path(source.ca_file, site.at("ca_file")),
        timeout_ms=source.timeout,
        max_bundle_age_ms=source.max_bundle_age,
    )


def _parse(
    model: type[Model], written: Json, site: SourceLocation, environment: Environment
) -> Model | None:
    """Without secrets, a section that lacks a variable falls back to its defaults."""
    settings = environment.parse(model, environment.fill(written, site), site)
    return settings if environment.is_filled(site) else model()
