import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from effectgate.identity import Directory, InvalidIdentity, Principal, static
from effectgate.identity.settings import PrincipalSettings
from effectgate.identity.tokens import new_token, token_sha256
from tests.integration.identity.issuer import refusal

pytestmark = pytest.mark.anyio

BOT = Principal("bot", "acme", frozenset({"agent"}))


def entry(**settings):
    return PrincipalSettings(**{"subject": "bot", "tenant": "acme", "roles": ["agent"], **settings})


@pytest.fixture
def load(tmp_path):
    def load(*entries, env=None, **options):
        return Directory(entries, [], env=env or {}, folder=tmp_path, **options)

    return load


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text("1st-token\n")
    return tmp_path / "token"


async def test_one_subject_may_have_a_token_of_each_kind(load, token_file):
    token, digest = new_token()
    directory = load(
        entry(token_env="T"),
        entry(token_file="token"),
        entry(token_sha256=digest.upper()),
        env={"T": "from-env\n"},
    )
    assert [await directory.authenticate(t) for t in ("from-env", "1st-token", token)] == [BOT] * 3
    assert directory.find("bot") == [BOT]
    assert directory.secrets() == {"from-env", "1st-token"}


async def test_configured_hash_is_not_itself_a_token(load):
    digest = token_sha256("a-secret")
    assert "not known" in await refusal(load(entry(token_sha256=digest)), digest)


@given(
    token=st.text(st.characters())
    | st.sampled_from(["a-secrets", "a-secret ", "A-secret", "\ud800"])
)
async def test_no_other_text_gets_in(token):
    directory = Directory([entry(token_env="T")], [], env={"T": "a-secret"}, folder=None)
    assert token == "a-secret" or await refusal(directory, token)


@pytest.mark.parametrize(
    "saved", [b"op-token", b"op-token\n", b"op-token\r\n", b"\xef\xbb\xbfop-token\r\n\r\n"]
)
async def test_token_file_reads_the_same_however_it_was_saved(load, token_file, saved):
    token_file.write_bytes(saved)
    assert await load(entry(token_file="token")).authenticate("op-token") == BOT


@pytest.mark.parametrize("new_comes_first", [True, False])
async def test_rotation_that_keeps_size_and_time_is_seen_at_once(load, token_file, new_comes_first):
    directory = load(entry(token_file="token"))
    assert await directory.authenticate("1st-token") == BOT
    before = token_file.stat()
    token_file.write_text("2nd-token\n")
    os.utime(token_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    if new_comes_first:
        assert await directory.authenticate("2nd-token") == BOT
    await refusal(directory, "1st-token")
    assert await directory.authenticate("2nd-token") == BOT
    assert directory.secrets() == {"2nd-token"}


async def test_kubernetes_symlink_swap_rotates_the_token(load, tmp_path):
    for version in "old", "new":
        (tmp_path / version).mkdir()
        (tmp_path / version / "token").write_text(f"{version}-token")
    (tmp_path / "..data").symlink_to("old")
    (tmp_path / "token").symlink_to("..data/token")
    directory = load(entry(token_file="token"))
    assert await directory.authenticate("old-token") == BOT
    (tmp_path / "..next").symlink_to("new")
    (tmp_path / "..next").replace(tmp_path / "..data")
    await refusal(directory, "old-token")
    assert await directory.authenticate("new-token") == BOT


DAMAGE = {
    "No such file": lambda path: None,
    "effectgate token new": lambda path: path.write_text("7-chars\n"),
    "is empty": lambda path: path.write_text(" \n"),
    "must hold one token": lambda path: path.write_text("first\nsecond\n"),
    "is not UTF-8": lambda path: path.write_text("1st-token", encoding="utf-16"),
    "is larger than": lambda path: path.write_text("1st-token" * 10_000),
    "Is a directory": lambda path: path.mkdir(),
    "empty": os.mkfifo,
}


@pytest.mark.parametrize("cause", DAMAGE)
async def test_damaged_token_file_lets_nobody_in_and_says_why(load, token_file, caplog, cause):
    directory = load(entry(token_file="token"))
    token_file.unlink()
    DAMAGE[cause](token_file)
    for token in "1st-token", "1st-token", "second-token", "":
        await refusal(directory, token)
    [warning] = caplog.messages
    assert cause in warning
    with pytest.raises(InvalidIdentity, match=cause) as invalid:
        load(entry(token_file="token"))
    assert invalid.value.location == ("principals", 0, "token_file")


async def test_token_file_that_comes_back_works_again(load, token_file):
    directory = load(entry(token_file="token"))
    token_file.unlink()
    await refusal(directory, "1st-token")
    token_file.write_text("1st-token")
    assert await directory.authenticate("1st-token") == BOT


@pytest.mark.parametrize(("env", "cause"), [({}, "T is not set"), ({"T": ""}, "T is empty")])
async def test_absent_variable_is_an_error_unless_secrets_are_not_needed(load, env, cause):
    with pytest.raises(InvalidIdentity, match=cause) as invalid:
        load(entry(token_sha256="a" * 64), entry(token_env="T"), env=env)
    assert invalid.value.location == ("principals", 1, "token_env")
    directory = load(entry(token_env="T"), entry(token_file="no"), env=env, need_secrets=False)
    assert directory.find("bot") == [BOT]
    await refusal(directory, "")


@pytest.mark.parametrize("token", ["e", "ab", "7-chars"])
async def test_short_token_is_refused_however_it_is_given(load, token_file, token):
    token_file.write_text(token)
    for source in {"token_env": "T"}, {"token_file": "token"}:
        with pytest.raises(InvalidIdentity, match=r"at least 8 .*`effectgate token new`"):
            load(entry(**source), env={"T": f"{token}        "})
    if len(token) <= 2:
        with pytest.raises(ValidationError, match="effectgate token new"):
            entry(token_sha256=token_sha256(token))
    else:
        assert "too short" in await refusal(load(entry(token_sha256=token_sha256(token))), token)


@pytest.mark.parametrize("other", [{"subject": "b"}, {"tenant": "b"}, {"roles": ["approver"]}])
def test_one_token_for_two_principals_is_an_error(load, other):
    twin = entry(token_sha256=token_sha256("hush-hush"), **other)
    with pytest.raises(InvalidIdentity, match="same token as bot") as invalid:
        load(entry(token_env="T"), twin, env={"T": "hush-hush"})
    assert invalid.value.location == ("principals", 1, "token_sha256")
    assert "hush-hush" not in str(invalid.value)


async def test_file_rotated_to_anothers_token_locks_out_both(load, token_file, monkeypatch):
    boss = entry(subject="boss", roles=["operator"], token_env="T")
    directory = load(entry(token_file="token"), boss, env={"T": "shared-token"})
    token_file.write_text("shared-token")
    later_s = static.monotonic() + static.SWEEP_INTERVAL_S + 1
    monkeypatch.setattr(static, "monotonic", lambda: later_s)
    assert "more than one principal" in await refusal(directory, "shared-token")
    token_file.write_text("own-token")
    assert (await directory.authenticate("shared-token")).subject == "boss"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "exactly one of"),
        ({"token_env": "T", "token_file": "t"}, "exactly one of"),
        ({"token_env": "T", "tenant": "*"}, "role agent cannot have tenant"),
        ({"token_env": "T", "roles": []}, "at least 1"),
        ({"token_env": "T", "roles": ["admin"]}, "'agent', 'approver'"),
        ({"token_env": "T", "subject": "a\nb"}, "printable"),
        ({"token_sha256": token_sha256("")}, "empty token"),
    ],
)
def test_unusable_entry_names_its_fault(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        entry(**settings)


@pytest.mark.parametrize("key", ["token_env", "token_sha256", "token"])
def test_token_pasted_into_the_configuration_is_not_echoed(key):
    token, _ = new_token()
    with pytest.raises(ValidationError) as invalid:
        entry(**{key: token})
    assert token[:12] not in str(invalid.value)


def test_current_follows_the_configuration(load):
    def current(*entries):
        return load(*entries, need_secrets=False).current(BOT)

    approver = entry(token_env="A", roles=["approver"])
    assert current(approver, entry(token_env="ROTATED")) == BOT
    assert current(approver).roles == {"approver"}
    assert current(entry(token_env="T", tenant="globex")) is None
    assert current() is None


def test_find_narrows_by_tenant(load):
    directory = load(entry(token_sha256="a" * 64), entry(token_sha256="b" * 64, tenant="globex"))
    assert [each.tenant for each in directory.find("bot")] == ["acme", "globex"]
    assert directory.find("bot", "acme") == [BOT]
    assert directory.find("nobody") == []


def test_making_a_token_imports_no_heavy_library():
    code = "import sys, effectgate.identity.tokens; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "jwt", "httpx2", "cryptography"} & set(loaded)
