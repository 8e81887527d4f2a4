"""`unless_labels`, `vouched` and `after` on both engines, against the same rules in Python."""

from dataclasses import replace
from random import Random

import pytest

from effectgate_policies import InvalidPolicy
from effectgate_policies.build import bundle
from effectgate_policies.engines.grant_index import GrantIndex
from effectgate_policies.loading import build_bundle
from tests.integration.policies.inputs import grant, policy_input
from tests.support.opa import OpaServer

pytestmark = pytest.mark.anyio

TRUSTED = ["ann", "é\0a", 7, "8", 2**53 - 1, 0.5]
SCALARS = [*TRUSTED, "Ann", "é\0b", "7", 8, 7.0, 2**53 - 2, "", True, False, None]
ODD = [{}, [], [[]], ["ann"], [["ann"]], {"at": "ann"}, {"at": "eve"}, {"at": ["ann", 7]}]
PATHS = ["to", "to.*", "to.at", "to.*.at"]


def named(case):
    """Its tool, whose name must not be a glob."""
    return case.replace("*", "each")


def is_vouched(value, path):
    if value is None:
        return True
    if not path:
        return all(map(is_trusted, value if isinstance(value, list) else [value]))
    if path[0] != "*":
        return isinstance(value, dict) and is_vouched(value.get(path[0]), path[1:])
    if not isinstance(value, list):
        return False
    if path[1:]:
        return all(each is not None and is_vouched(each, path[1:]) for each in value)
    return all(map(is_trusted, value))


def is_trusted(value):
    return not isinstance(value, bool) and value in TRUSTED


def is_same(one, other):
    return one is not None and one == other and isinstance(one, bool) == isinstance(other, bool)


async def test_both_engines_match_odd_values_only_as_documented(opened, tmp_path):
    easy = {path: {"vouched": [path]} for path in PATHS}
    easy["labels"] = {"unless_labels": ["untrusted"]}
    easy["after"] = {"after": {"tool": "stage", "same": ["to"], "within": 1000}}
    grants = [grant(tools=["*"], approvals=1), *(grant(tools=[named(e)], **easy[e]) for e in easy)]
    random, outcomes = Random(3), set()
    with OpaServer(tmp_path) as opa:
        embedded = await opened(grants, timeout_ms=30_000)
        server = await opened(grants, server=opa.url, timeout_ms=30_000)
        for _ in range(400):
            tool, (one, other) = random.choice(list(easy)), random.choices(SCALARS + ODD, k=2)
            to = random.choice([one, one, [one], [one, other]])
            labels = random.choice([[], ["other"], ["other", "untrusted"]])
            staged, age_ms = random.choice([to, other]), random.choice([0, 1000, 1001])
            asked = policy_input({"to": to}, tool=named(tool))
            if is_known := random.random() < 0.9:
                asked["scope"] = {"labels": labels, "trusted": TRUSTED}
                earlier = {"tool": "stage", "age_ms": age_ms, "arguments": {"to": staged}}
                asked["earlier"] = [earlier]
            matches = is_known and {
                "labels": "untrusted" not in labels,
                "after": age_ms <= 1000 and is_same(to, staged),
            }.get(tool, is_vouched({"to": to}, tool.split(".")))

            ours, theirs = await embedded.decide(asked), await server.decide(asked)
            assert replace(ours, revision="") == replace(theirs, revision=""), asked
            assert (ours.allow, ours.approvals_required) == (True, int(not matches)), (
                tool,
                to,
                staged,
            )
            assert matches or ours.reasons[1].code == "easier_grant_not_met", asked
            outcomes.add((tool, matches))
    assert len(outcomes) == 2 * len(easy)


async def test_rego_that_knows_no_conditions_cannot_apply_their_grant(opened, tmp_path):
    grants = [grant(unless_labels=["untrusted"])]
    assert GrantIndex(grants).with_grants(policy_input())["grants"] == []

    path = tmp_path / "bundle.tar.gz"
    path.write_bytes(build_bundle(None).content)
    files = bundle.read_bundle(path)
    path.write_bytes(bundle.pack_bundle({k: v for k, v in files.items() if "conditions" not in k}))
    with pytest.raises(InvalidPolicy, match="run `effectgate policy build` again"):
        await opened(grants, bundle=path)


async def test_a_pattern_in_after_is_checked_at_load(opened):
    after = {"tool": "stage", "within": 1, "arguments": {"env": {"pattern": "a{1001}"}}}
    with pytest.raises(InvalidPolicy, match=r"grants\[0\], after, argument env"):
        await opened([grant(after=after)])
