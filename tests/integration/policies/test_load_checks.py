"""Rego that could never do what it seems to is refused at load, with its file and line."""

import json
import subprocess

import pytest
from typer.testing import CliRunner

from effectgate.cli import app
from effectgate_policies import InvalidPolicy
from effectgate_policies.loading import build_bundle
from tests.integration.policies.inputs import policy_input
from tests.unit.config.conftest import with_tool

pytestmark = pytest.mark.anyio

CUSTOM = "package effectgate.custom\n"
DENY = 'deny contains "x" if '


async def refusals(opened, folder, package, mistakes):
    """One folder holds every mistake, one a line, since each load runs `opa` several times."""
    root = folder({"a.rego": "\n".join([package, *mistakes])})
    with pytest.raises(InvalidPolicy) as refusal:
        await opened(rego=root)
    said = [line.removeprefix(f"{root}/a.rego:") for line in str(refusal.value).split("\n")]
    found = {int(line.partition(":")[0]): line for line in said}
    first = package.count("\n") + 2
    assert sorted(found) == list(range(first, first + len(mistakes))), said
    for number, cause in enumerate(mistakes.values(), first):
        assert cause in found[number]


async def test_reading_what_the_input_never_holds_is_refused(opened, folder):
    start = f"{CUSTOM}import input.principal as who\ncall := input.manifest"
    mistakes = {
        "input.manifest.args.amount > 5": "input.manifest has no `args`; did you mean `arguments`?",
        'input["phaze"]': "did you mean `phase`?",
        "not input.operation.proposr": "did you mean `proposer`?",
        'input.tool.name == "refund"': "input.tool has no `name`",
        "input.manifest.tool.name": "its type is string",
        "who.role": "did you mean `roles`?",
        "call.argument": "did you mean `arguments`?",
        "{ m := input.manifest; m.tenent }": "did you mean `tenant`?",
        "{ some a in input.approvals; a.subjct }": "did you mean `subject`?",
        "every a in input.approvals { a.subjct }": "did you mean `subject`?",
        "count([1 | input.grants[_].lable]) > 0": "did you mean `label`?",
        'object.get(input, ["manifest", "args"], {})': "did you mean `arguments`?",
        '$"{input.manifest.tol}"': "did you mean `tool`?",
        'input.phase == "proposal"': 'input.phase is never "proposal"; did you mean `propose`?',
        '"proposal" != input.phase': "did you mean `propose`?",
        'input.phase = "Dispatch"': "did you mean `dispatch`?",
        'not input.phase in {"propose", "send"}': 'is never "send"',
        '{ phase := input.phase; phase == "aprove" }': "did you mean `approve`?",
        'input.tool.kind == "write"': "it is one of mutation, read",
        'input.time.weekday in ["saturday"]': "did you mean `Saturday`?",
        '"admin" in input.principal.roles': 'is never "admin"',
        'who.roles[_] == "operators"': "did you mean `operator`?",
        'input.operation.state == "blockd"': "did you mean `blocked`?",
        'input.time.hour > "17"': "its type is number",
        'input.tool == "refund"': "its type is object",
    }
    await refusals(opened, folder, start, {DENY + rule: cause for rule, cause in mistakes.items()})


async def test_an_operand_that_its_builtin_never_takes_is_refused(opened, folder):
    mistakes = {
        "regex.match(`^(?!SE)`, input.manifest.tool)": "no lookaround",
        'regex.replace(input.manifest.tool, "(", "") == ""': "RE2",
        'net.cidr_contains("10.0.0.1", input.manifest.arguments.ip)': "10.0.0.1/32",
        'time.now_ns() > time.parse_rfc3339_ns("2001-01-04")': "T00:00:00Z",
        'time.parse_duration_ns("5 min") > 0': "a duration",
        'semver.compare(input.manifest.arguments.version, "two") > 0': "a version",
    }
    start = CUSTOM + DENY + '{ regex.match(`^a+$`, "a"); time.parse_duration_ns("0s") > 0 }'
    await refusals(opened, folder, start, {DENY + rule: cause for rule, cause in mistakes.items()})


async def test_a_misspelt_name_under_data_is_refused(opened, folder, caplog):
    folder(
        {
            "geo/data.yaml": "countries: [NO]\nlimits: {most: 5}",
            "b.rego": "package library\nis_large if input.tool.cost > 5\nby[k] := 1 if k := `a`",
            "c.rego": "package constants\nmost := 5",
        }
    )
    mistakes = {
        '"NO" in data.geo.countrys': "did you mean data.geo.countries?",
        '"NO" in data.countries': "did you mean data.geo.countries?",
        "limits.mostt > 1": "did you mean data.geo.limits.most?",
        "library.is_larg": "did you mean data.library.is_large?",
    }
    sound = "{ library.by.a; data.constants.most; limits.most; data.geo[_]; not data.holidays }"
    start = f"{CUSTOM}import data.library\nimport data.geo.limits\n{DENY}{sound}"
    await refusals(opened, folder, start, {DENY + rule: cause for rule, cause in mistakes.items()})
    (warning,) = caplog.messages
    assert "a.rego:4: nothing defines data.holidays" in warning


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("b.rego", CUSTOM + 'violation contains "y"', "did you mean `deny`"),
        ("b.rego", CUSTOM + "default allow := false", "did you mean `deny`"),
        ("b.rego", CUSTOM + "approvals contains 2 # approvals", "`approvals_required`"),
        (
            "b.rego",
            "package effectgate.custom.mail\n"
            + DENY
            + "custom.late\nimport data.effectgate.custom",
            "nothing reads `deny`",
        ),
        ("ab_test.rego", CUSTOM + DENY + "true", "is not enforced"),
    ],
)
async def test_an_idle_rule_is_refused_beside_a_sound_one(opened, folder, name, text, cause):
    with pytest.raises(InvalidPolicy, match=f"{name}:2: .*{cause}"):
        await opened(rego=folder({"a.rego": CUSTOM + DENY + "input.task", name: text}))


async def test_a_hook_of_the_wrong_shape_is_refused(opened, folder):
    mistakes = {
        'deny[msg] if { msg := "x" }': "this makes an object; `deny` must be a set of messages",
        'deny["x"] if true': "this makes an object",
        'deny.mail contains "x"': "this makes an object",
        "deny if input.task": "type boolean",
        "default deny := false": "type boolean",
        'deny := sprintf("%s", [input.phase])': "type string",
        'deny := ["x"] if input.task else := "y"': "type string",
        'deny contains {"msg": "x"} if input.task': "type object",
        "deny contains m if { input.task; m := count(input.grants) }": "type number",
        "deny(x) if x": "a function",
        "approvals_required[2] if input.task": "this makes an object",
        "approvals_required if input.task": "type boolean",
        'approvals_required := "2" if input.task': "type string",
        "approvals_required contains -1 if input.task": "this gives -1",
        "approvals_required := 1.5 if input.task": "this gives 1.5",
    }
    await refusals(opened, folder, CUSTOM.strip(), mistakes)


async def test_a_decision_of_the_wrong_shape_is_refused(opened, folder):
    mistakes = {
        "decision if input.task": "type boolean",
        'decision contains "allow"': "this makes a set",
        'decision := {"allowed": true} if input.task': "did you mean `allow`?",
        'decision := {"reasons": []} if input.task': "it has no `allow`",
        'decision := {"allow": "true"} if input.task': "`allow` is of type string",
        'decision := {"allow": false, "reasons": ["no"]} if input.task': "a reason is not",
        "decision.approval_required := 1": "did you mean `approvals_required`?",
    }
    await refusals(opened, folder, "package effectgate", mistakes)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ("deny := data.words", "deny must be a set of messages"),
        ('deny := data.words if input.phase == "dispatch"', "`dispatch`.*must be a set"),
        (
            # Walking a set of strings allocates nothing, so the memory cannot run out first.
            DENY + "{ s := {format_int(n, 10) | some n in numbers.range(1, 999)}; "
            "s[a]; s[b]; s[c]; s[d]; c < d; d < c }",
            "did not decide within 2 s",
        ),
        ("approvals_required := 1\napprovals_required := count(input.phase)", "conflict"),
        (DENY + 'time.clock([0, "Local"])[0] > 17', "an OPA server can"),
    ],
)
async def test_a_policy_that_fails_its_sample_calls_is_refused(opened, folder, rules, cause):
    with pytest.raises(InvalidPolicy, match=f"sample call.*{cause}"):
        await opened(rego=folder({"a.rego": CUSTOM + rules, "data.yaml": "words: {a: b}"}))


async def test_a_decision_that_is_never_defined_is_refused(opened, folder):
    rego = 'package effectgate\ndecision := {"allow": true} if not data.limits.open'
    with pytest.raises(InvalidPolicy, match="undefined; add `default decision"):
        await opened(rego=folder({"a.rego": rego, "limits/data.yaml": "open: true"}))


async def test_a_bundle_built_by_opa_is_checked_too(opened, folder, tmp_path, monkeypatch):
    def build(rule):
        root = folder({"a.rego": f"package effectgate\n{rule}"})
        command = ["opa", "build", "-twasm", "-eeffectgate/decision", "-o../b.tar.gz", "-b", "."]
        subprocess.run(command, cwd=root, check=True)
        return tmp_path / "b.tar.gz"

    with pytest.raises(InvalidPolicy, match=r"a\.rego:\d: input\.manifest has no `args`"):
        await opened(bundle=build('decision := {"allow": fine}\nfine if input.manifest.args'))
    bundle = build('decision := {"allowed": true}')
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InvalidPolicy, match="no sample call got a decision"):
        await opened(bundle=bundle)


async def test_sound_rego_of_every_style_loads(opened, folder):
    rules = """package effectgate.custom

import data.library
import input.manifest.arguments as args

call := input.manifest

either := input.task if input.task

either := input.principal if not input.task

deny contains "a" if args.anything.at[0].all == "proposal"

deny contains "b" if input.principal.claims.groups[_] == "admin"

deny contains "c" if { input.task != null; input.task.kind == "fix"; either.subject }

deny contains "d" if { some call in object.get(data.site, "calls", []); call.args }

deny contains "e" if _named({"args": 1}) == 2

deny contains "f" if input.time.weekday > "Z"

deny contains "g" if { some key, _ in input.manifest; input.manifest[key] == 7 }

deny contains message if { some grant in input.grants; grant.approvers; message := grant.label }

deny contains message if some message in library.found with input as {"other": args.n}

approvals_required := [1, count(input.approvals)] if input.tool.cost > 0.5

_named(call) := call.args

allow if count(deny) == 0

denied contains "h" if input.tool.cost > 9e9

deny contains message if some message in denied
"""
    library = 'package library\nfound contains "two" if input.other == 2'
    server = 'package system.authz\nallow if input.path == ["health"]'
    policy = await opened(
        rego=folder({"a.rego": rules, "b.rego": library, "c.rego": server, "site/data.json": "{}"})
    )
    assert (await policy.decide(policy_input({"n": 1}))).allow
    assert (await policy.decide(policy_input({"n": 2}))).reasons[0].message == "two"


async def test_a_package_that_the_rules_gather_from_is_checked(opened, folder):
    files = {
        "a.rego": CUSTOM + "deny contains message if some message in data.rules[_].deny",
        "b.rego": f"package rules.mail\n{DENY}input.manifest.args",
        "c.rego": 'package system.authz\nallow if input.path == ["health"]',
    }
    with pytest.raises(InvalidPolicy, match=r"^[^\n]*b\.rego:2: [^\n]*$"):
        await opened(rego=folder(files))


async def test_data_that_a_rule_needs_and_nothing_defines_is_refused(opened, folder, caplog):
    folder({"data.yaml": "blocked: [a]\nsite: {zone: UTC}"})
    mistakes = {
        "{ some g in data.office.blocked; g }": "did you mean data.blocked? A data file's folders",
        'not "a" in data.allowed': "data has blocked, site.",
        "site.hours > 1": "nothing defines data.site.hours",
        "{ s := data.site; s.weekend }": "nothing defines data.site.weekend",
        "data.site.zone.name": "nothing defines data.site.zone.name",
        'object.get(data.extras, "a", true)': "nothing defines data.extras",
    }
    sound = """site := data.site
default most := 5
most := data.ceiling
least := n if { n := data.floor } else := 1
own(site) := site.anything
deny contains "y" if { some site in input.grants; site.label; not data.paused }
deny contains "z" if { every site in input.grants { site.label }; object.get(data.site, "x", 0) }"""
    rules = {DENY + rule: cause for rule, cause in mistakes.items()}
    await refusals(opened, folder, CUSTOM + sound, rules)
    assert len(caplog.messages) == 3


async def test_only_a_server_runs_a_bundle_that_lacks_data(opened, folder, tmp_path, monkeypatch):
    built = build_bundle(folder({"a.rego": CUSTOM + DENY + "data.elsewhere.frozen"}))
    (bundle := tmp_path / "b.tar.gz").write_bytes(built.content)

    assert built.server_only == ("data.elsewhere.frozen",)
    with pytest.raises(InvalidPolicy, match=r"a\.rego:2: nothing defines data\.elsewhere"):
        await opened(bundle=bundle)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InvalidPolicy, match=r"nothing defines data\.elsewhere"):
        await opened(bundle=bundle)


async def test_a_misspelt_time_zone_is_named_with_its_file(opened, folder):
    rego = CUSTOM + DENY + "time.clock([0, data.zone])[0] > 17"
    root = folder({"a.rego": rego, "data.yaml": "open: 9\nzone: Europe/Stokholm"})
    said = r"data\.yaml:2: .*`Europe/Stokholm`.*did you mean `Europe/Stockholm`\?$"

    with pytest.raises(InvalidPolicy, match=said):
        await opened(rego=root)
    with pytest.raises(InvalidPolicy, match=said):
        build_bundle(root)


def check(folder, rego):
    config = with_tool({"policy": {"rego": "policy"}})
    config["tools"]["open"] = {**config["tools"]["t"], "input_schema": {"type": "object"}}
    path = folder({"a.rego": CUSTOM + rego}).with_name("effectgate.yaml")
    path.write_text(json.dumps(config))
    return CliRunner().invoke(app, ["check", "--config", str(path)]).output


def test_check_warns_of_an_argument_that_no_tool_has(folder):
    rules = ["input.manifest.arguments.amout", "args.nte", 'object.get(args, "ids", 0)', "args.id"]
    said = check(folder, "\n".join(["args := input.manifest.arguments", *map(DENY.__add__, rules)]))

    warnings = [line for line in said.splitlines() if line.startswith("warning")]
    for line, warning, meant in zip("345", warnings, ("amount", "note", "id"), strict=True):
        assert f"a.rego:{line}: no tool has" in warning and f"mean `{meant}`" in warning


def test_a_syntax_error_shows_its_line_as_text(folder):
    said = check(folder, DENY + "{\n\tinput.task ===\t1\n}")

    assert "input.task" in said and "\\t" not in said
