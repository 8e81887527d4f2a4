"""A team's own Rego, as a folder or a bundle, on the embedded engine."""

import asyncio
import subprocess
import sys

import pytest

from effectgate_policies import InvalidPolicy, PolicyUnavailable
from effectgate_policies.build.bundle import WASM, pack_bundle, read_bundle
from effectgate_policies.loading import build_bundle
from tests.integration.policies.inputs import grant, policy_input

pytestmark = pytest.mark.anyio

CUSTOM = "package effectgate.custom\n\n"
LIMIT = """package effectgate.custom

deny contains sprintf("the limit is %d", [data.limits.most]) if {
	input.manifest.arguments.n > data.limits.most
}

approvals_required := 2 if input.manifest.arguments.n > 1
"""


async def check_limit(policy):
    low, middle, high = [await policy.decide(policy_input({"n": n})) for n in (1, 5, 6)]
    assert (low.allow, low.approvals_required) == (True, 0)
    assert (middle.allow, middle.approvals_required) == (True, 2)
    assert (high.allow, high.reasons[0].message) == (False, "the limit is 5")
    assert not (await policy.decide(policy_input({"n": 1}, subject="stranger"))).allow
    assert policy.custom


async def test_a_folder_extends_the_pack_however_it_was_saved(opened, folder):
    files = {"my rules.rego": LIMIT, "limits/data.yaml": "# cents\nmost: 5\n"}
    clean = await opened(rego=folder(files))
    windows = {name: text.replace("\n", "\r\n").encode("utf-8-sig") for name, text in files.items()}
    clutter = {".#lock.rego": "junk", "a_test.rego": "unfinished", "a_test.yaml": "- case"}
    saved = await opened(rego=folder(windows | clutter))
    await check_limit(saved)
    assert saved.revision == clean.revision


async def test_a_mounted_config_map_is_read_once(opened, folder):
    root = folder({"..2027/a.rego": LIMIT, "..2027/data.json": '{"limits": {"most": 5}}'})
    (root / "..data").symlink_to("..2027")
    for name in ("a.rego", "data.json"):
        (root / name).symlink_to(f"..data/{name}")
    await check_limit(await opened(rego=root))


async def test_a_replacement_decides_alone_and_may_consult_the_pack(opened, folder):
    rego = """package effectgate
decision := {"allow": true} if input.principal.subject == "root"
else := data.effectgate.builtin.decision if input.phase == "propose"
"""
    policy = await opened(rego=folder({"a.rego": rego}))
    assert (await policy.decide(policy_input(subject="root"))).allow
    assert (await policy.decide(policy_input())).reasons[0].code == "granted"
    with pytest.raises(PolicyUnavailable, match="undefined"):
        await policy.decide(policy_input(phase="read"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x/a.rego": CUSTOM + "deny contains if {\n"}, r"policy/x/a\.rego:3: rego_parse_error"),
        ({"a.rego": CUSTOM + 'deny contains "x" if y'}, r"policy/a\.rego:3: .* y is unsafe"),
        ({"a.rego": CUSTOM + "deny[m] { m := 1 }"}, r"policy/a\.rego:3: .*`if` keyword"),
        (
            {"a.rego": LIMIT, "data.json": '{\n"a": 1,\n}'},
            r"policy/data\.json:[23]: the file is not JSON",
        ),
        ({"a.rego": LIMIT, "x/data.yaml": "a: 1\nb: [\n"}, r"policy/x/data\.yaml:2: "),
        ({"a.rego": b"package x\n# caf\xe9\n"}, r"policy/a\.rego:2: the file is not UTF-8"),
        ({"a.rego": 'package effectgate.custon\ndeny contains "x"'}, r"a\.rego:2: nothing reads"),
        (
            {"a.rego": LIMIT, "b.rego": 'package effectgate.custom.freeze\ndeny contains "x"'},
            r"b\.rego:2: nothing reads `deny`",
        ),
        ({"a.rego": CUSTOM + "approval_required := 1"}, "did you mean `approvals_required`"),
        ({"a.rego": "package effectgate.builtin.globs\nx := 1"}, "belongs to the built-in pack"),
        ({}, "no rule here has any effect"),
    ],
)
async def test_a_folder_that_would_not_work_is_refused_saying_where(opened, folder, files, message):
    with pytest.raises(InvalidPolicy, match=message):
        await opened(rego=folder(files))


async def test_rules_may_be_gathered_from_other_packages(opened, folder):
    gather = CUSTOM + "deny contains message if some message in data.rules[_].deny"
    root = folder({"a.rego": gather, "b.rego": 'package rules.freeze\ndeny contains "frozen"'})
    policy = await opened(rego=root)
    assert (await policy.decide(policy_input())).reasons[0].message == "frozen"


async def test_a_missing_folder_or_compiler_is_named(opened, folder, tmp_path, monkeypatch):
    with pytest.raises(InvalidPolicy, match="absent: No such file"):
        await opened(rego=tmp_path / "absent")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InvalidPolicy, match="needs the `opa` program on PATH"):
        await opened(rego=folder({"a.rego": LIMIT}))


async def test_a_deny_whose_shape_depends_on_the_call_never_allows(opened, folder):
    policy = await opened(rego=folder({"a.rego": CUSTOM + "deny := input.manifest.arguments.x"}))
    for value in (True, "x", {"x": True}, [1]):
        with pytest.raises(PolicyUnavailable, match="deny must be a set of messages"):
            await policy.decide(policy_input({"x": value}))


async def test_a_policy_that_fails_on_one_input_answers_the_next(opened, folder):
    rego = """
approvals_required := number if some number in input.manifest.arguments.numbers

deny contains sprintf(input.manifest.arguments.format, [])

deny contains "never" if {
	some a in input.manifest.arguments.spin
	some b in input.manifest.arguments.spin
	some c in input.manifest.arguments.spin
	some d in input.manifest.arguments.spin
	a != b
	c != d
}

deny contains "never" if count(numbers.range(0, input.manifest.arguments.hoard)) < 0
"""
    policy = await opened(rego=folder({"a.rego": CUSTOM + rego}), timeout_ms=500)
    for arguments, fault in [
        ({"numbers": [1, 2]}, "conflict"),
        ({"numbers": ["2"]}, "must be a whole number"),
        ({"format": "%[2]d secret"}, "^(?!.*secret).*cannot give OPA's answer to sprintf"),
        ({"spin": [0] * 5000}, "did not decide within 500 ms"),
        ({"hoard": 10**12}, "cannot give OPA's answer to numbers.range"),
    ]:
        with pytest.raises(PolicyUnavailable, match=fault):
            await policy.decide(policy_input(arguments))
        assert (await policy.decide(policy_input())).allow

    runaway = asyncio.create_task(policy.decide(policy_input({"spin": [0] * 5000})))
    await asyncio.sleep(0)
    assert not runaway.done(), "a runaway evaluation must give the event loop back"
    with pytest.raises(PolicyUnavailable):
        await runaway


async def test_a_built_bundle_needs_no_opa(opened, folder, tmp_path, monkeypatch):
    root = folder({"a.rego": LIMIT, "limits/data.json": '{"most": 5}'})
    (tmp_path / "b.tar.gz").write_bytes(build_bundle(root, "release-7").content)
    monkeypatch.setenv("PATH", "")
    policy = await opened(bundle=tmp_path / "b.tar.gz")
    await check_limit(policy)
    assert policy.revision.startswith("release-7+")


async def test_a_bundle_gets_opas_answers_whoever_built_it(opened, folder, tmp_path, monkeypatch):
    rego = """package effectgate

decision := {"allow": false, "reasons": {{"code": code, "message": ""} | some code in found}}

found contains "glob" if glob.match("/etc/**", ["/"], input.manifest.arguments.path)

found contains "cidr" if net.cidr_contains("10.0.0.0/8", input.manifest.arguments.address)

found contains time.format([time.now_ns(), "Europe/Stockholm", "Mon 15:04 MST"])
"""
    command = ["opa", "build", "-twasm", "-eeffectgate/decision", "-o", tmp_path / "b.tar.gz", "."]
    subprocess.run(command, cwd=folder({"a.rego": rego}), check=True)
    monkeypatch.setenv("PATH", "")
    policy = await opened(bundle=tmp_path / "b.tar.gz")
    decision = await policy.decide(
        policy_input({"path": "/etc/a\nb", "address": "::ffff:10.0.0.1"})
    )
    assert [reason.code for reason in decision.reasons] == ["Fri 09:00 CET", "cidr", "glob"]


async def test_a_built_in_that_was_not_compared_is_refused_by_name_and_line(
    opened, folder, tmp_path, monkeypatch
):
    rego = """# yaml.unmarshal(x)
deny contains "yaml.unmarshal(y)" if false

deny contains "x" if yaml.unmarshal(input.manifest.arguments.text).x
"""
    root = folder({"x/Mail.REGO": CUSTOM + rego})
    refusal = r"x/Mail\.REGO:6: .* lacks the built-in yaml\.unmarshal; .* OPA server"
    with pytest.raises(InvalidPolicy, match=refusal):
        await opened(rego=root)
    (tmp_path / "b.tar.gz").write_bytes(build_bundle(root).content)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InvalidPolicy, match=refusal):
        await opened(bundle=tmp_path / "b.tar.gz")


async def test_a_compiled_function_that_was_not_compared_is_refused(opened, folder, tmp_path):
    """As a later OPA may compile in."""
    root = folder({"a.rego": CUSTOM + "deny contains upper(input.manifest.arguments.x)"})
    (tmp_path / "b.tar.gz").write_bytes(build_bundle(root).content)
    files = read_bundle(tmp_path / "b.tar.gz")
    files[WASM] = files[WASM].replace(b"opa_strings_upper", b"opa_strings_title")
    (tmp_path / "b.tar.gz").write_bytes(pack_bundle(files))
    with pytest.raises(InvalidPolicy, match="lacks the built-in opa_strings_title"):
        await opened(bundle=tmp_path / "b.tar.gz")


def test_policies_load_and_decide_in_4_gib_of_address_space(folder):
    script = """
import asyncio, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
from effectgate_policies import PolicySource, open_policy
from tests.integration.policies.inputs import grant, policy_input

async def main():
    sources = [PolicySource(timeout_ms=60_000)] * 4
    sources.append(PolicySource(bundle=pathlib.Path(sys.argv[1]), timeout_ms=60_000))
    for policy in [await open_policy(source, [grant()]) for source in sources]:
        for bulk in ([], [{}] * 300_000, []):
            print((await policy.decide(policy_input({"n": 6, "bulk": bulk}))).allow)

asyncio.run(main())
"""
    root = folder({"a.rego": LIMIT, "limits/data.json": '{"most": 5}'})
    (root / "b.tar.gz").write_bytes(build_bundle(root).content)
    output = subprocess.check_output([sys.executable, "-c", script, root / "b.tar.gz"], text=True)
    assert output.split() == ["True"] * 12 + ["False"] * 3


async def test_a_bundle_of_sources_made_by_opa_is_compiled(opened, folder, tmp_path):
    root = folder({"a.rego": LIMIT, "limits/data.json": '{"most": 5}'})
    subprocess.run(["opa", "build", "-o", tmp_path / "b.tar.gz", "-b", "."], cwd=root, check=True)
    await check_limit(await opened(bundle=tmp_path / "b.tar.gz"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"package x", "not a complete .tar.gz bundle"),
        (pack_bundle({"a.rego": bytes(range(256)) * 99})[:-150], "not a complete .tar.gz bundle"),
        (pack_bundle({"../a.rego": b""}), "not a file inside the bundle"),
        (pack_bundle({"policy.wasm": b"\0asm"}), "not a usable OPA module"),
        (pack_bundle({".manifest": b"[]"}), "not a JSON object"),
    ],
    ids=["text", "cut short", "climbs", "bad module", "bad manifest"],
)
async def test_a_broken_bundle_is_refused_by_name(opened, tmp_path, content, message):
    (tmp_path / "b.tar.gz").write_bytes(content)
    with pytest.raises(InvalidPolicy, match=rf"b\.tar\.gz: .*{message}"):
        await opened([grant()], bundle=tmp_path / "b.tar.gz")


@pytest.mark.parametrize(("argument", "near", "exact"), [("id", 1001, "1001"), ("tier", "1", 1)])
async def test_a_key_that_only_opa_would_find_in_data_is_never_an_allow(
    opened, folder, argument, near, exact
):
    rego = """package effectgate.custom
import input.manifest.arguments as args
deny contains "blocked" if data.blocked[args.id]
deny contains "closed" if data.closed[args.tier]
deny contains "own" if args.own[args.key]
"""
    data = "blocked: {1001: true}\nclosed: [false, true]"
    policy = await opened(rego=folder({"a.rego": rego, "data.yaml": data}))

    with pytest.raises(PolicyUnavailable, match="format_int or to_number"):
        await policy.decide(policy_input({argument: near}))
    assert not (await policy.decide(policy_input({argument: exact}))).allow
    others = {"id": 1002, "tier": "gold", "own": {"1": True}, "key": 1}
    assert (await policy.decide(policy_input(others))).allow
