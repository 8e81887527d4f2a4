"""Which values are credentials, and what a stored plan keeps of a target that has some."""

import hashlib
import json
import random
import string

import pytest

from effectgate.config import TargetPin
from effectgate.config.source.url_secrets import url_secrets
from tests.unit.config.conftest import TARGETS, with_tool

KEY = "Zk3v9QpL2mXw7RtB"
HTTP = {"http": {"url": "${env.PLACE}"}}


@pytest.fixture
def having(load):
    """Loads a configuration with this target, and with these variables."""

    def having(target, not_secret=(), **env):
        is_mcp = "mcp" in target
        call = {"target": "api", "tool": "x"} if is_mcp else {"target": "api", "method": "POST"}
        sections = {"targets": {**TARGETS, "api": target}, "not_secret": list(not_secret)}
        return load(with_tool(sections, call=call), env)

    return having


def stored(config):
    return config.tools["t"].plan.document + repr(config)


def released_command_address(command):
    return f"stdio:{command[0]}#{hashlib.sha256(json.dumps(command).encode()).hexdigest()[:16]}"


@pytest.mark.parametrize("adapter", ["http", "mcp"])
@pytest.mark.parametrize("written", ["${env.PLACE}", None])
@pytest.mark.parametrize(
    ("url", "secret"),
    [
        ("https://hooks.example.com/services/T01AB2CD3/B04EF5GH6/SECRET", KEY),
        ("https://example.com/botSECRET/send", f"123456:{KEY}"),
        ("https://example.com/ping/SECRET", "5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278"),
        ("https://example.com/SECRET/mcp", "c2VjcmV0%2Bc2VjcmV0%3D%3D"),
        ("https://example.com/in/SECRET", "s3cr3t"),
        ("https://example.com/hooks/SECRET", "open-sesame"),
        ("https://example.com/webhook/SECRET", "493817"),
        ("https://example.com/mcp?profile=SECRET", KEY),
        ("https://example.com/mcp?api_key=SECRET", "swordfish"),
        ("https://SECRET@example.com/", "swordfish"),
        ("https://SECRET:x-oauth-basic@example.com/", KEY),
    ],
)
def test_a_secret_in_a_url_is_known_and_not_stored(having, adapter, written, url, secret):
    url = url.replace("SECRET", secret)
    config = having({adapter: {"url": written or url}}, PLACE=url)

    assert any(secret in each for each in config.secrets)
    assert secret not in stored(config)
    assert "example.com" in config.targets["api"].address


@pytest.mark.parametrize("name", ["PLACE", "AUTH_URL", "HOOK_URL"])
@pytest.mark.parametrize(
    "url",
    [
        "https://api.example.com/v1",
        "https://api.example.com/api/payments",
        "https://paymentsgateway.eu-west-1.example.com",
        "http://127.0.0.1:49152",
        "http://[::1]:8080/mcp",
        "https://example.com/apis/apps/v1beta1/namespaces/default",
        "https://example.com/2010-04-01/Accounts",
        "https://example.com/api/webhooks/github",
    ],
)
def test_an_ordinary_url_is_its_own_address_and_hides_nothing(having, name, url):
    config = having({"http": {"url": f"${{env.{name}}}"}}, **{name: url})

    assert (config.targets["api"].address, config.secrets) == (url, set())


@pytest.mark.parametrize(
    "path",
    [
        "/v2/payment-intents/us-east-1",
        "/k8s/clusters/prod_2024/oauth2/token",
        "/services/data/v58.0/serviceAccounts",
        "/api/v4/projects/12345678/api.json?format=json&api-version=2024-02-15-preview",
        "/graphql/postgresql/healthchecks/OData/BigQuery",
    ],
)
def test_words_versions_and_ids_are_not_secrets(path):
    assert url_secrets(f"https://example.com{path}") == set()


@pytest.mark.parametrize("letters", ["0123456789abcdef", string.ascii_letters + string.digits])
def test_generated_tokens_are_recognised(letters):
    chance = random.Random(1)
    for token in ("".join(chance.choices(letters, k=24)) for _ in range(1000)):
        assert token in url_secrets(f"https://example.com/in/{token}")


@pytest.mark.parametrize("path", [f"/in/{KEY}", "/hooks/49381", "/accounts/1234567"])
def test_another_secret_path_or_account_is_a_move(having, path):
    first, again, second = (having(HTTP, PLACE=f"https://example.com{path}{n}") for n in "112")
    revisions = [each.tools["t"].plan.revision for each in (first, again, second)]

    assert revisions[0] == revisions[1] != revisions[2]
    assert not second.targets["api"].same_place(first.targets["api"].pin)


def test_the_formula_of_a_concealed_address_is_fixed_and_keeps_little_of_a_short_secret(having):
    for secret, digits in (KEY, 16), ("493817", 4):
        url = f"https://example.com/hooks/{secret}"
        digest = hashlib.scrypt(url.encode(), salt=b"effectgate address", n=16384, r=8, p=1).hex()

        address = having(HTTP, PLACE=url).targets["api"].address
        assert address == f"https://example.com/hooks/***#{digest[:digits]}"


@pytest.mark.parametrize("adapter", ["http", "mcp"])
def test_a_generated_host_is_a_credential_only_if_there_is_no_other(having, adapter):
    label = "eo7x2k9qw4zt1vb"
    url = f"https://{label}.m.example.com"
    bare = {"url": "${env.PLACE}", "headers": {"X-Format": "json"}}
    alone = having({adapter: bare}, PLACE=url)
    signed = having({adapter: {**bare, "headers": {"X-Key": KEY}}}, PLACE=url).targets["api"]
    marked = having({adapter: bare}, ["PLACE"], PLACE=url).targets["api"]
    target = alone.targets["api"]

    assert alone.secrets == {label} and label not in stored(alone)
    for other in signed, marked:
        assert label in other.address
        assert other.same_place(target.pin) and target.same_place(other.pin)
    moved = having({adapter: bare}, PLACE=url.replace("7", "8")).targets["api"]
    assert not moved.same_place(target.pin)


def test_rotating_a_named_credential_is_no_move(having):
    target = {"http": {"url": "https://example.com/bot${env.BOT_TOKEN}?key=${env.OTHER}"}}
    for token in f"123:{KEY}", "4567":
        config = having(target, BOT_TOKEN=token, OTHER=f"{token}-other")
        assert config.targets["api"].address == "https://example.com/bot***"


def test_a_url_that_is_wholly_a_named_credential_keeps_its_address(having):
    config = having({"http": {"url": "${env.A_SECRET}"}}, A_SECRET=f"https://example.com/{KEY}")

    assert config.targets["api"].address == "***" and KEY in config.secrets


def test_a_named_credential_is_not_stored_in_its_encoded_form_or_as_an_account(having):
    target = {"http": {"url": "https://example.com/${env.A_KEY}"}, "account": "${env.A_KEY}"}

    assert "sesame" not in stored(having(target, A_KEY="open sesame"))


def test_a_plan_stored_with_the_clear_address_means_the_same_place(having):
    url = f"https://example.com/in/{KEY}"
    target = having(HTTP, PLACE=url).targets["api"]

    assert target.same_place(TargetPin("http", url, None))
    for other in ("http", f"{url}2", None), ("mcp", url, None), ("http", url, "live"):
        assert not target.same_place(TargetPin(*other))
    marked = having(HTTP, ["PLACE"], PLACE=url).targets["api"]
    assert marked.address == url and marked.same_place(target.pin)


@pytest.mark.parametrize(
    ("words", "secret"),
    [
        (["${env.THING}"], KEY),
        (["--team=${env.THING}"], "x7f3k9"),
        (["--pat", "${env.THING}"], "open-sesame"),
        (["--header", "Authorization: Bearer ${env.THING}"], "swordfish"),
        (["-e", "SERVICE_TOKEN=swordfish"], "swordfish"),
        (['{"apiKey": "swordfish"}'], "swordfish"),
        ([f"https://example.com/s/{KEY}/mcp"], KEY),
        ([KEY], KEY),
    ],
)
def test_a_secret_on_a_command_line_is_known_and_leaves_no_quick_digest(having, words, secret):
    config = having({"mcp": {"command": ["serve", *words]}}, THING=secret)
    target = config.targets["api"]
    released = released_command_address(list(target.settings.command))

    assert secret in config.secrets
    assert target.address.startswith("stdio:serve#") and target.address != released
    assert target.same_place(TargetPin("mcp", released, None))


@pytest.mark.parametrize(
    "value",
    [
        "/tmp/tmpk3v9x2qp/repo",
        "@modelcontextprotocol/server-filesystem@2025.8.21",
        "mcp-server-sqlite==0.6.2",
        "acme/payments-service",
        "Europe/Stockholm",
        "postgresql://app@db.example.com:5432/orders",
    ],
)
@pytest.mark.parametrize("written", ["${env.THING}", None])
def test_an_ordinary_argument_hides_nothing_and_keeps_its_address(having, value, written):
    config = having({"mcp": {"command": ["serve", "--use", written or value]}}, THING=value)

    assert config.secrets == set()
    assert config.targets["api"].address == released_command_address(["serve", "--use", value])


def test_a_password_that_the_adapter_leaves_out_does_not_change_the_address(having):
    url = "postgresql://postgres:postgres@db/orders"
    target = having({"mcp": {"command": ["serve", url]}}).targets["api"]

    assert target.address == target.kind.address(target.settings)


PLACES = [
    {"targets": {"a": {"http": {"url": "http://h", "headers": {"X-Account": "${env.ID}"}}}}},
    {"targets": {"a": {"http": {"url": "http://h", "headers": {"X-Auth": "Basic ${env.ID}"}}}}},
    {"targets": {"a": {"http": {"url": "http://h/accounts/${env.ID}"}}}},
    {"targets": {"a": {"http": {"url": "http://h/?key=${env.ID}"}}}},
    {"targets": {"a": {"mcp": {"command": ["serve"], "env": {"PROJECT_KEY": "${env.ID}"}}}}},
    {"targets": {"a": {"mcp": {"command": ["serve", "--project-key", "${env.ID}"]}}}},
    {"policy": {"server": "http://h/${env.ID}"}},
    {"policy": {"shadow": {"server": "http://h/${env.ID}"}}},
    {"notify": {"a": {"url": "http://h/${env.ID}", "format": "slack"}}},
    {"notify": {"a": {"url": "http://h/${env.ID}", "secret": "${env.SIGNING}"}}},
]


@pytest.mark.parametrize("sections", PLACES)
def test_a_variable_is_a_credential_in_any_place_unless_it_is_marked(load, sections):
    env = {"ID": KEY, "SIGNING": "a" * 32}
    assert KEY in load(sections, env).secrets

    marked = load({**sections, "not_secret": ["ID"]}, env)
    assert marked.secrets <= {env["SIGNING"]} and not marked.warnings
    for target in marked.targets.values():
        assert target.secrets_among([KEY, "from-a-file"]) == {"from-a-file"}


def test_marking_a_variable_uncovers_no_other_credential(having):
    target = {"http": {"url": "${env.PLACE}", "headers": {"X-Key": "${env.ID}:${env.OTHER}"}}}
    env = {"PLACE": "https://me:swordfish@example.com", "ID": "acct_12345", "OTHER": "12345"}
    config = having(target, ["PLACE", "ID"], **env)

    assert config.secrets == {"swordfish", "12345", "acct_12345:12345"}
    assert config.targets["api"].secrets_among(["swordfish"]) == {"swordfish"}


def test_marking_what_is_unused_or_a_callers_token_gets_a_warning(load):
    principal = {"subject": "a", "tenant": "b", "roles": ["agent"], "token_env": "T"}
    config = {**PLACES[0], "principals": [principal], "not_secret": ["IDD", "T", "ID"]}
    unused, token = load(config, {"ID": KEY, "T": "op-token"}).warnings

    assert "${env.IDD}" in unused.cause and "`ID`" in unused.cause
    assert "always secret" in token.cause


def test_a_very_short_value_is_a_credential_only_under_a_name_that_leaves_no_doubt(having):
    headers = {"Authorization": "Bearer ${env.A}", "X-Sort-Key": "id", "X-Use-Token": "1"}
    config = having({"http": {"url": "https://me:pw@example.com", "headers": headers}}, A="k9")

    assert config.secrets == {"k9", "Bearer k9", "pw"}
