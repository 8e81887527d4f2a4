"""Rules over `input.before`, and the office-hours recipe, on the embedded engine and on OPA."""

import copy
import zoneinfo
from datetime import datetime

import pytest

from effectgate.config import load_config
from effectgate.config.checks.policy_pre_reads import require_known_pre_reads
from effectgate.config.source.yaml_file import read_yaml
from effectgate.engine.policy_input import sample_input
from effectgate.engine.pre_reads import bounded
from effectgate.identity import Principal
from effectgate_policies import InvalidPolicy, PreReadUse
from effectgate_policies.engines.builtins.times import zone_names
from effectgate_policies.loading import build_bundle
from tests import ROOT
from tests.integration.policies.inputs import grant
from tests.support.opa import OpaServer

pytestmark = pytest.mark.anyio

RECIPES = ROOT / "examples" / "policies"
AGENT = Principal("agent", "acme", frozenset({"agent"}))

RULES = """package effectgate.custom

import input.before as read

amount := input.manifest.arguments.amount

deny contains "plain" if {
	input.manifest.tool == "plain"
	amount > input.before.charge.body.amount
}

deny contains "inline" if {
	input.manifest.tool == "inline"
	not amount <= read.charge.body.amount
}

is_within if amount <= input.before.charge.body.amount

deny contains "helper" if {
	input.manifest.tool in {"helper"}
	not is_within
}

deny contains sprintf("only %v", [left]) if {
	"quoting" == input.manifest.tool
	left := input.before.charge.body.amount - 0
	amount > left
}

deny contains "optional" if {
	input.manifest.tool == "optional"
	object.get(input.before, ["charge", "body", "disputed"], false)
}

deny contains "summing" if {
	input.manifest.tool == "summing"
	sum([part.usd | some part in input.before.charge.body.parts]) > amount
}

deny contains "any" if {
	input.manifest.tool == "any"
	input.before.charge.body.parts[_].usd > amount
}

first := input.before.charge.body.parts[0]

is_over(part) if amount > part.usd

deny contains "first" if {
	input.manifest.tool == "first"
	amount > first.usd
}

deny contains "passed" if {
	input.manifest.tool == "passed"
	count(input.before.charge.body.parts) > 0
	part := input.before.charge.body.parts[0]
	is_over(part)
}

usd_of(parts) := parts[0].usd if true

else := 500

deny contains "fallback" if {
	input.manifest.tool == "fallback"
	amount > usd_of(input.before.charge.body.parts)
}

deny contains "found" if {
	input.manifest.tool == "found"
	input.before.charge.body.parts[0]
}

deny contains "keyed" if {
	input.manifest.tool == "keyed"
	amount > input.before.charge.body.parts[input.manifest.arguments.charge]
}

deny contains "listed" if {
	input.manifest.tool == "listed"
	input.before.charge.body.parts[input.manifest.arguments.charge]
}

deny contains "converted" if {
	input.manifest.tool == "converted"
	amount > to_number(input.before.charge.body.parts)
}

deny contains "dated" if {
	input.manifest.tool == "dated"
	time.parse_rfc3339_ns(input.before.charge.body.parts) < 0
}

deny contains "blocked" if input.manifest.arguments.charge == "blocked"

default approvals_required := 0

approvals_required := {"count": 2, "reason": "too much"} if {
	input.manifest.tool == "asking"
	not is_within
}
"""
COMPARING = ("plain", "inline", "helper", "quoting", "asking")


def config_of(recipe):
    return load_config(RECIPES / recipe / "effectgate.yaml", need_secrets=False)


def charge(**body):
    return {"charge": {"status": 200, "body": body}}


async def test_rules_and_recipes_decide_alike_in_the_gateway_and_on_opa(
    opened, folder, tmp_path, without_system_zones
):
    hours = RECIPES / "office-hours"
    rules = {"rules.rego": RULES, "hours.rego": (hours / "policy/office_hours.rego").read_text()}
    bundle = tmp_path / "policy.tar.gz"
    bundle.write_bytes(build_bundle(folder(rules)).content)
    grants = [grant(subjects=["agent"], tenant="acme", tools=["*"])]
    with OpaServer(tmp_path, bundle=bundle) as opa:
        embedded = await opened(grants, bundle=bundle)
        assert PreReadUse(("charge", "body", "amount"), "", ("helper",)) in {
            PreReadUse(each.path, "", each.tools) for each in embedded.pre_reads_used
        }
        for policy in embedded, await opened(grants, server=opa.url, timeout_ms=20_000):
            await check_pre_reads(policy)
            await check_office_hours(policy, read_yaml(hours / "office_hours_test.yaml").data)


async def check_pre_reads(policy):
    config = config_of("refund-at-most")

    async def decide(tool, before, name="ch_1"):
        arguments = {"charge": name, "amount": 500}
        asked = sample_input(config, AGENT, "refund", arguments, now_ms=0, before=before)
        asked["manifest"]["tool"] = tool
        decision = await policy.decide(copy.deepcopy(asked))
        return decision.allow, decision.approvals_required, decision.reasons

    for tool in COMPARING:
        assert (await decide(tool, None))[:2] == (True, 0), tool
        assert (await decide(tool, charge(amount=500)))[:2] == (True, 0), tool
        allow, approvals, reasons = await decide(tool, charge(amount=499))
        assert (allow, approvals) == ((True, 2) if tool == "asking" else (False, 0)), tool
        told = {"quoting": "only 499", "asking": "too much"}.get(tool, tool)
        assert (reasons[-1].message, reasons[-1].quotes_no_pre_read) == (told, tool != "quoting")
        for unusable, why in [
            (charge(), "has no `body.amount`"),
            ({"charge": {"status": 404, "body": "not found"}}, "has no `body.amount`"),
            (charge(amount="499"), "cannot compare"),
            (charge(amount=None), "cannot compare"),
            (bounded(charge(amount=500, notes="x" * 2**18)), "too large"),
            ({"chrage": charge(amount=500)["charge"]}, "this tool lacks"),
        ]:
            allow, _, reasons = await decide(tool, unusable)
            assert not allow, (tool, why)
            assert any(why in each.message and each.quotes_no_pre_read for each in reasons), tool

    for tool in "summing", "any":
        for parts in [], [{"usd": 499}, {"usd": 1}]:
            assert (await decide(tool, charge(parts=parts)))[0], (tool, parts)
        for parts in [{"usd": 501}], [{"usd": 1}, {}], [{"usd": None}], "none":
            assert not (await decide(tool, charge(parts=parts)))[0], (tool, parts)

    for tool, allowed, denied in [
        ("first", [[{"usd": 500}]], [[], [{}], [{"usd": "5"}], [{"usd": 5}]]),
        ("passed", [[], [{"usd": 500}]], [None, [{}], [{"usd": "5"}], [{"usd": 5}]]),
        ("fallback", [[], [{}]], [[{"usd": 5}]]),
        ("found", [[]], [[{}]]),
        ("keyed", [{"ch_1": 500}], [{}, {"ch_1": "5"}, {"ch_1": 5}]),
        ("listed", [{}], [{"ch_1": True}]),
        ("converted", ["500"], ["1,00", "5"]),
        ("dated", ["2001-01-01T00:00:00Z"], ["yesterday", None]),
    ]:
        for parts in allowed + denied:
            assert (await decide(tool, charge(parts=parts)))[0] == (parts in allowed), (tool, parts)

    assert (await decide("optional", charge()))[0]
    assert not (await decide("optional", charge(disputed=True)))[0]
    assert not (await decide("optional", {"charge": None}))[0]
    assert (await decide("another", {"charge": None}))[0]
    assert not (await decide("plain", None, "blocked"))[0]


async def check_office_hours(policy, written):
    config = config_of("office-hours")
    for case in written["cases"]:
        now_ms = round(datetime.fromisoformat(case["at"]).timestamp() * 1000)
        given = config, AGENT, "deploy", case["arguments"]
        decision = await policy.decide(sample_input(*given, phase=case.get("phase"), now_ms=now_ms))
        assert decision.allow == (case["expect"] == "allow"), case["name"]


@pytest.fixture
def without_system_zones():
    def search(folders):
        zoneinfo.reset_tzpath(folders)
        zoneinfo.ZoneInfo.clear_cache()
        zone_names.cache_clear()

    search([])
    yield
    search(None)


def test_a_rule_that_could_never_see_its_pre_read_is_refused(folder):
    rule = 'deny contains "x" if {\n\tinput.phase == "propose"\n\tinput.before.charge.body.x\n}\n'
    with pytest.raises(InvalidPolicy, match=r"a\.rego:2: .* in the phase propose"):
        build_bundle(folder({"a.rego": f"package effectgate.custom\n{rule}"}))

    tools = config_of("refund-at-most").tools | config_of("office-hours").tools
    require_known_pre_reads([PreReadUse(("charge", "body", "x"), "a.rego:1", ("refund",))], tools)
    for path, named, fault in [
        (("chrage",), (), "no tool has a pre-read named `chrage`.*`charge`"),
        (("charge",), ("deploy",), "deploy has no pre-read named `charge`"),
        (("charge", "amount"), (), "has no `amount`; it has body"),
        (("charge", "headers", "ETag"), (), "write `etag`"),
    ]:
        with pytest.raises(InvalidPolicy, match=f"a.rego:1: .*{fault}"):
            require_known_pre_reads([PreReadUse(path, "a.rego:1", named)], tools)
