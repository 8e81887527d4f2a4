"""Reads the sections `listen`, `journal`, `policy` and `notify`, and notes their secrets.

Each reader gives None once its problems are reported.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from effectgate.config.plans.compiled import JournalSettings, Listen
from effectgate.config.schema import settings as schema
from effectgate.config.schema.grants import Grant
from effectgate.config.schema.notify import Receiver
from effectgate.config.source.credentials import passwords_in
from effectgate.config.source.environment import Environment
from effectgate.config.source.location import Model, SourceLocation
from effectgate_adapters import InvalidTarget, Json
from effectgate_adapters.credentials import TokenFile
from effectgate_adapters.settings import tls_context
from effectgate_journal.errors import CannotOpen
from effectgate_journal.postgres_url import parameters
from effectgate_policies import PolicySource

_PASSWORDS = ("password", "sslpassword")

UNKNOWN_SERVER = "http://unknown.invalid"
"""Stands for a policy server whose variable is unset, when loading without secrets."""


def read_listen(written: Json, where: SourceLocation, environment: Environment) -> Listen | None:
    listen = _parse(schema.ListenSettings, written, where, environment)
    if listen is None:
        return None
    return Listen(
        *schema.split_address(listen.address),
        environment.path(listen.cert_file, where.at("cert_file")),
        environment.path(listen.key_file, where.at("key_file")),
    )


def read_journal(
    written: Json, where: SourceLocation, environment: Environment
) -> JournalSettings | None:
    journal = _parse(schema.JournalSection, written, where, environment)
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
            where.at("url").report(str(error))
            return None
        environment.secrets |= {read[name] for name in _PASSWORDS if read.get(name)}
        environment.secrets |= passwords_in(url)
    return JournalSettings(url, journal.lease, witness, key, data_key)


def read_policies(
    written: Json, where: SourceLocation, environment: Environment
) -> tuple[PolicySource | None, PolicySource | None, Sequence[Grant] | None]:
    """The policy, the shadow policy, and the shadow's own grants if it has any."""
    tried = written.get("shadow") if isinstance(written, dict) else None
    if isinstance(tried, dict) and "grants" in tried:  # like the live ones, they take no variables
        rest = {key: value for key, value in tried.items() if key != "grants"}
        filled = environment.fill({**written, "shadow": rest}, where)
        filled["shadow"]["grants"] = tried["grants"]
    else:
        filled = environment.fill(written, where)
    if isinstance(filled, dict):
        for section, place in ((filled, where), (filled.get("shadow"), where.at("shadow"))):
            if isinstance(section, dict) and not environment.is_filled(place.at("server")):
                # Leaving it out would put the built-in pack in the server's place, unnoticed.
                section["server"] = UNKNOWN_SERVER
    problems_before = len(where.problems)
    policy = environment.parse(schema.PolicySettings, filled, where)
    if policy is None:
        if len(where.problems) == problems_before and not environment.need_secrets:
            where.report("uses an environment variable that is not set; set it")
        return None, None, None
    shadow = _source(policy.shadow, where.at("shadow"), environment) if policy.shadow else None
    live = _source(policy, where, environment)
    grants = policy.shadow.grants if policy.shadow else None
    if shadow and grants is not None and not (shadow.rego or shadow.bundle or shadow.server):
        shadow = live
    return replace(live, hides_thresholds=policy.hide_thresholds), shadow, grants


def _source(
    source: schema.PolicySourceSettings, where: SourceLocation, environment: Environment
) -> PolicySource:
    environment.note_secrets(source.token, where.at("token"))
    if source.server:
        environment.note_url(source.server, where.at("server"))
    token_file = environment.path(source.token_file, where.at("token_file"))
    return PolicySource(
        rego=environment.path(source.rego, where.at("rego"), is_secret=False),
        bundle=environment.path(source.bundle, where.at("bundle"), is_secret=False),
        server=source.server,
        token=source.token if environment.is_filled(where.at("token")) else None,
        read_token=TokenFile(token_file).token if token_file else None,
        ca_file=environment.path(source.ca_file, where.at("ca_file")),
        timeout_ms=source.timeout,
        max_bundle_age_ms=source.max_bundle_age,
    )


def _parse(
    model: type[Model], written: Json, where: SourceLocation, environment: Environment
) -> Model | None:
    """Without secrets, a section that lacks a variable falls back to its defaults."""
    settings = environment.parse(model, environment.fill(written, where), where)
    return settings if environment.is_filled(where) else model()


def read_receivers(
    section: Json, where: SourceLocation, environment: Environment
) -> dict[str, Receiver]:
    """The receivers that can be used. The problems of the others are reported."""
    receivers = {}
    for name, entry in where.named_entries(section).items():
        place = where.at(name)
        receiver = environment.parse(Receiver, environment.fill(entry, place), place)
        if receiver and environment.is_filled(place):
            _note_secrets(receiver, place.at("url"), environment)
            if receiver.ca_file and environment.need_secrets:
                try:
                    tls_context(environment.folder, Path(receiver.ca_file))
                except InvalidTarget as error:
                    place.at("ca_file").report(str(error))
            receivers[name] = receiver
    return receivers


def _note_secrets(receiver: Receiver, url: SourceLocation, environment: Environment) -> None:
    environment.note_url(receiver.url, url, name="webhook")
    if receiver.secret:
        environment.secrets.add(receiver.secret)
    elif len(path := urlsplit(receiver.url).path) > 16:
        # With no signature, knowing the URL is what lets one post.
        environment.secrets |= environment.secrets_at(url.location, receiver.url, lambda _: {path})
