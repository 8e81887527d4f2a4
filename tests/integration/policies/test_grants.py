"""Grants as written, through the embedded engine."""

import asyncio
from fnmatch import fnmatchcase
from types import MappingProxyType

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from effectgate_policies import InvalidPolicy, PolicyUnavailable
from effectgate_policies.engines.grant_index import GrantIndex
from tests.integration.policies.inputs import grant, policy_input

pytestmark = pytest.mark.anyio

MIB = 1024 * 1024


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"arguments": {"a": {}}}, "at least one of"),
        ({"arguments": {"a": {"min": 1, "max": None}}}, "has no value"),
        ({"arguments": {"a": {"max": "10,000"}}}, "must be a number"),
        ({"arguments": {"a": {"max": True}}}, "must be a number"),
        ({"arguments": {"a": {"max": float("nan")}}}, "must be a number"),
        ({"arguments": {"a": {"min": 2, "max": 1}}}, "nothing could match"),
        ({"arguments": {"a": {"min": 2, "prefix": "x"}}}, "are for numbers"),
        ({"arguments": {"a": {"one_of": [{}]}}}, "must be text"),
        ({"arguments": {"a": {"prefix": "../x"}}}, "never matches"),
        ({"arguments": {"a": {"pattern": "(?!x)"}}}, "look-around"),
        ({"arguments": {"a": {"pattern": "a)|(b"}}}, "RE2"),
        ({"arguments": {"a..b": {"max": 1}}}, "joined by dots"),
        ({"arguments": {"a.*.b.*": {"max": 1}}}, "may have one"),
        ({"arguments": {"a[0]": {"max": 1}}}, "every item"),
        ({"approvals": True}, "integer"),
        ({"approvers": None}, "has no value"),
        ({"tenant": "acme-*"}, "no globs"),
        ({"tenant": "acme-?"}, "no globs"),
        ({"approvers": ["ann"]}, "no `approvals`"),
        ({"approvers": ["ann", "ann"], "approvals": 2}, "names only 1"),
        ({"approvers": [], "approvals": 1}, "at least 1 item"),
        ({"subjects": []}, "at least 1 item"),
        ({"arguments": None}, "dictionary"),
        ({"arguments": {"a": {"one_of": []}}}, "at least 1 item"),
        ({"arguments": {"a": {"one_of": ["5", 9], "max": 8}}}, "nothing could match"),
        ({"arguments": {"a": {"one_of": ["a", 1], "prefix": "b"}}}, "nothing could match"),
        ({"arguments": {"a": {"max": 1}, "a.b": {"max": 1}}}, "nothing could match"),
        ({"arguments": {"a": {"prefix": "https://example.com"}}}, "end it with /"),
    ],
)
def test_a_grant_that_cannot_mean_what_it_says_is_refused(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        grant(**fields)


async def test_approvers_may_wait_for_rego_to_ask_for_approvals(opened):
    policy = await opened([grant(approvers=["ann"], approvals=0)])
    asked = policy_input(phase="approve", subject="bob", roles=["approver"], proposer="bot")
    assert (await policy.decide(asked)).reasons[0].code == "approver_not_listed"


@pytest.mark.parametrize(
    ("wide", "warned"),
    [
        ({}, True),
        ({"subjects": ["b*"], "tools": ["*"], "tenant": "*"}, True),
        ({"arguments": {"n": {"max": 900}}}, True),
        ({"arguments": {"n": {"max": 100}}}, False),
        ({"arguments": {"m": {"max": 900}}}, False),
        ({"approvals": 2}, False),
        ({"require_task": True}, False),
        ({"tools": ["other"]}, False),
    ],
)
async def test_a_grant_that_a_wider_one_makes_pointless_is_named(opened, caplog, wide, warned):
    await opened([grant(name="large", arguments={"n": {"max": 500}}, approvals=1), grant(**wide)])
    assert ("grant large restricts nothing: grants[1] allows" in caplog.text) == warned


async def test_a_pattern_only_re2_refuses_is_a_load_error(opened):
    with pytest.raises(InvalidPolicy, match=r"grant spaced, argument a: .*RE2"):
        await opened([grant(name="spaced", arguments={"a": {"pattern": "(?x) a"}})])


async def test_the_built_in_pack_needs_no_opa(opened, monkeypatch):
    monkeypatch.setenv("PATH", "")
    policy = await opened([grant(arguments={"n": {"max": 5}}), grant(approvals=1)])
    decisions = [await policy.decide(policy_input({"n": n})) for n in (5, 6)]
    assert [(d.allow, d.approvals_required) for d in decisions] == [(True, 0), (True, 1)]
    assert not policy.custom


@pytest.mark.parametrize(
    ("path", "check", "good", "bad"),
    [
        ("a.b", {"max": 5}, {"a": {"b": 5}}, {"a.b": 5}),
        (r"a\.b", {"max": 5}, {"a.b": 5}, {"a": {"b": 5}}),
        ("a.*.b", {"max": 5}, {"a": [{"b": 5}]}, {"a": [{"b": 5}, {"b": 6}]}),
        ("a", {"min": 500}, {"a": 9999}, {"a": "9999"}),
        ("a", {"max": 0}, {"a": -0.0}, {"a": 5e-324}),
        ("a", {"max": 2**53 - 2}, {"a": 2**53 - 2}, {"a": 2**53 - 1}),
        ("a", {"one_of": ["x\0y"]}, {"a": "x\0y"}, {"a": "x\0z"}),
        ("a", {"one_of": ["x"]}, {"a": "x"}, {"a": "x\0"}),
        ("a", {"one_of": ["x"]}, {"a": "x", "a\0": "y"}, {"a\0": "x", "a": "y"}),
        ("a", {"pattern": "x"}, {"a": "x"}, {"a": "x\0y"}),
        ("a", {"pattern": "(?i)ü+"}, {"a": "Üü"}, {"a": "Üü\n"}),
        ("a", {"prefix": "/x/"}, {"a": "/x/y"}, {"a": "/x/\0/../.."}),
        ("a", {"prefix": "/x/"}, {"a": "/x/.\ty"}, {"a": "/x/.\t./y"}),
    ],
)
async def test_a_constraint_tells_these_apart(opened, path, check, good, bad):
    policy = await opened([grant(arguments={path: check})])
    assert (await policy.decide(policy_input(good))).allow
    assert not (await policy.decide(policy_input(bad))).allow


async def test_a_denial_says_what_would_help_and_nothing_private(opened):
    policy = await opened(
        [
            grant(name="theirs", tenant="globex"),
            grant(name="colleague", subjects=["other"]),
            grant(name="far", arguments={"n": {"max": 1}, "region": {"one_of": ["us"]}}),
            grant(name="near", arguments={"n": {"min": 1, "max": 500}}, approvals=1),
        ]
    )
    decision = await policy.decide(policy_input({"n": 424242, "region": "private"}))
    assert [reason.message for reason in decision.reasons] == [
        "grant near would allow this, with 1 approval, "
        "if n were a number of at least 1 and at most 500"
    ]


async def test_the_revision_follows_the_grants(opened):
    first, same, other = [await opened([grant(approvals=n)]) for n in (1, 1, 2)]
    assert first.revision == same.revision != other.revision
    assert (await first.decide(policy_input())).revision == first.revision


def test_a_decision_reads_only_its_own_grants_among_a_thousand():
    index = GrantIndex([grant(tools=[f"tool{n}"]) for n in range(1000)])
    assert len(index.with_grants(policy_input(tool="tool7"))["grants"]) == 1


@given(st.text("ab.*?\n", min_size=1, max_size=6), st.text("ab.*\n", max_size=6))
def test_the_index_selects_exactly_what_a_glob_matches(glob, name):
    selected = GrantIndex([grant(tools=[glob])]).with_grants(policy_input(tool=name))["grants"]
    assert bool(selected) == fnmatchcase(name, glob)


@pytest.mark.parametrize(
    "bulk",
    [lambda: '\n"é' * (MIB // 6), lambda: [0] * (MIB // 2), lambda: [{}] * (MIB // 3)],
    ids=["text", "numbers", "objects"],
)
async def test_a_mebibyte_of_arguments_is_judged_to_its_end(opened, bulk):
    policy = await opened([grant(arguments={"z": {"max": 5}})], timeout_ms=60_000)
    inputs = [policy_input({"bulk": bulk(), "z": 5}), policy_input({"bulk": bulk(), "z": 6})]
    decisions = await asyncio.gather(*map(policy.decide, [*inputs, policy_input({"z": 5})]))
    assert [decision.allow for decision in decisions] == [True, False, True]


async def test_guest_memory_does_not_grow_with_the_number_of_decisions(opened):
    policy = await opened([grant(subjects=["b*t"], arguments={"a": {"pattern": "[0-9]+"}})])

    async def bytes_after(decisions):
        for n in range(decisions):
            assert (await policy.decide(policy_input({"a": f"{n}{'x' * (n % 2)}"}))).allow != n % 2
        return len(policy._on_loop._instance._mapped())

    assert await bytes_after(10) >= await bytes_after(2000)


async def test_claims_may_be_any_mapping(opened):
    policy = await opened()
    assert (await policy.decide(policy_input(claims=MappingProxyType({"a": (1,)})))).allow


async def test_input_that_is_not_json_is_refused_and_harms_nothing(opened):
    policy = await opened()
    with pytest.raises(PolicyUnavailable, match="not valid JSON"):
        await policy.decide(policy_input({"a": "\ud800"}))
    assert (await policy.decide(policy_input())).allow


async def test_a_closed_policy_decides_nothing_and_leaves_its_successor_alone(opened):
    old, new = await opened(), await opened()
    await old.close()
    with pytest.raises(PolicyUnavailable, match="closed"):
        await old.decide(policy_input())
    assert (await new.decide(policy_input())).allow
