"""What loading says about `unless_labels`, `vouched` and `after`."""

import pytest

from effectgate_policies.build.checks.grant_overlaps import overlap_warnings
from tests.unit.config.conftest import CALL, LOOK, PROBE, TARGETS


def tool(*arguments, **keys):
    schema = {"type": "object", "properties": {name: {} for name in arguments}}
    checked = {"call": CALL, "validation": {"probes": [PROBE]}}
    return {"input_schema": schema, **({"call": LOOK} if "kind" in keys else checked), **keys}


TOOLS = {
    "inbox": tool(kind="read", labels=["untrusted"]),
    "send": tool("to", "cc"),
    "post": tool("channel"),
    "stage": tool("version", "env"),
    "unchecked": tool("version", validation="none"),
    "deploy": tool("version", "region"),
}


def grant(*tools, **keys):
    return {"subjects": ["bot"], "tenant": "acme", "tools": list(tools), **keys}


def deploy(**after):
    return grant("deploy", after={"tool": "stage", "same": ["version"], "within": "24h", **after})


def config(*grants):
    return {"targets": TARGETS, "tools": TOOLS, "grants": list(grants)}


def warnings(load, *grants):
    loaded = load(config(*grants))
    found = [each.cause for each in loaded.warnings if each.cause.startswith("grants")]
    return found + list(overlap_warnings(loaded.grants))


CLEAN, VOUCHED = grant("send", unless_labels=["untrusted"]), grant("send", vouched=["to.*", "cc.*"])


def test_alternatives_and_intended_exceptions_get_no_warning(load):
    assert not warnings(load, grant("send", approvals=1), CLEAN, VOUCHED, deploy())
    assert not warnings(load, grant("*", unless_labels=["untrusted"]), grant("inbox"))
    assert not warnings(load, grant("send", "post", vouched=["to.*", "channel"]))
    assert not warnings(load, deploy(), deploy(same=[], within="1h"))


@pytest.mark.parametrize(
    ("grants", "words"),
    [
        ([grant("send", unless_labels=["untrustd"])], "no tool has the label `untrustd`"),
        ([grant("send", vouched=["to.*", "bc.*"])], "`args.bc` is not in input_schema"),
        ([grant("send", "post", vouched=["to.*"])], "`post` has none of these arguments"),
        ([deploy(tool="stag")], "there is no tool `stag`"),
        ([deploy(tool="unchecked")], "`unchecked` has no probes"),
        ([deploy(tool="inbox", same=[])], "`inbox` is a read"),
        ([deploy(same=["region"])], "for `stage`, `args.region` is not in input_schema"),
        ([deploy(same=["env"])], "for `deploy`, `args.env` is not in input_schema"),
        ([deploy(arguments={"envv": {"one_of": ["a"]}})], "`args.envv` is not in input_schema"),
        ([CLEAN, grant("*")], "restricts nothing for `send`: grants[1]"),
        ([{**CLEAN, "tools": ["post", "send"]}, grant("s*")], "restricts nothing for `send`"),
        ([VOUCHED, grant("send", vouched=["to.*"])], "restricts nothing for `send`"),
        ([deploy(), deploy(within="7d")], "restricts nothing for `deploy`"),
    ],
)
def test_a_mistake_is_named(load, grants, words):
    (found,) = warnings(load, *grants)
    assert words in found


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (grant("send", vouched=[]), "vouched"),
        (grant("send", unless_labels=None), "has no value"),
        (grant("send", vouched=["to[*]"]), "items.*.price"),
        (deploy(within=86400), "a duration is a number and a unit"),
        (deploy(same=["tags.*"]), "takes no `*`"),
        (deploy(tool="stage*"), "one tool"),
        (grant("deploy", after={"tool": "stage"}), "within"),
    ],
)
def test_a_condition_that_cannot_be_meant_is_refused(load, wrong, words):
    assert words in load.problem(config(wrong)).cause


def test_vouching_for_a_tool_that_sends_on_any_argument_is_warned_of(load):
    def found(json, **schema):
        send = tool("to", "cc", call={**CALL, "json": json})
        send["input_schema"] |= schema
        loaded = load({**config(VOUCHED), "tools": {"send": send}})
        return [each.cause for each in loaded.warnings if "does not declare" in each.cause]

    assert found("${args}") and found({"message": "${args}"}, additionalProperties=True)
    assert not found("${args}", additionalProperties=False)
    assert not found({"to": "${args.to}"})
