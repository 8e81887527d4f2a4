"""The embedded engine and an OPA server give the same decision, reasons included."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import get_args

import pytest
from pydantic import ValidationError

from effectgate_policies import InvalidPolicy, Phase
from effectgate_policies.engines.builtins.values import plain
from effectgate_policies.loading import build_bundle
from tests.integration.policies import operands
from tests.integration.policies.inputs import grant, policy_input
from tests.support.opa import OpaServer

pytestmark = pytest.mark.anyio

CUSTOM = """package effectgate.custom

deny contains sprintf("%s is frozen in %v", [input.manifest.tool, input.phase]) if {
	input.manifest.arguments.b in data.frozen
}

approvals_required contains 2 if input.manifest.arguments.b > 500
"""
NUMBERS = [
    5,
    50.0,
    0,
    -0.0,
    1,
    1.0,
    -1,
    0.1,
    499.999,
    500,
    500.0,
    501,
    1e16,
    1e-7,
    2**53 - 1,
    -1.5e300,
]
TEXTS = ["", "500", "eu", "Ü", "ü", "😀", "a\nb", 'q"\\<', "a\0b", "a\0c", "/x/", "/x/é", "/x/../y"]
SCALARS = [*NUMBERS, *TEXTS, "/x/%2E%2e/", "/x/a..b", True, False, None]
NAMES = ["bot", "bot[1]", "b.t", "bøt", "ann"]
GLOBS = ["*", "*", "b*", "b?t", "*t", "*[1]", "?*n", *NAMES]


def some_constraint(random):
    low, high = sorted(random.choices(NUMBERS, k=2))
    return random.choice(
        [
            {"min": low},
            {"max": high},
            {"min": low, "max": high},
            {"one_of": random.sample(SCALARS, random.choice([1, 5, 20]))},
            {"prefix": random.choice(["/x/", "a", "Ü"])},
            {"pattern": random.choice([".", "(?i)ü", r"\d+|eu", "a.b", r"\pL*", "(?s).*", "[^a]"])},
        ]
    )


def some_grant(random):
    nested = random.choice(["c.a", "c.*", "c.*.a"])
    paths = random.sample(["a", "b", nested], random.choice([0, 1, 1, 1, 2]))
    approvals = random.choice([0, 0, 1, 3])
    return grant(
        subjects=random.sample(GLOBS, 2),
        tenant=random.choice(["acme", "acme", "*", "globex"]),
        tools=[random.choice(["refund", "re*", "*", "other"])],
        arguments={path: some_constraint(random) for path in paths},
        approvals=approvals,
        require_task=random.random() < 0.2,
        **random.choice([{}, {"approvers": [random.choice(GLOBS), "x*"]}]),
    )


def some_input(random):
    a, b, c, d = random.choices(SCALARS, k=4)
    nested = random.choice([c, {"a": c}, [c], [c, d], [{"a": c}], [{"a": c}, d], []])
    subject = random.choice(NAMES)
    return policy_input(
        dict(random.sample([("a", a), ("b", b), ("c", nested)], random.choice([2, 3]))),
        phase=random.choice(["propose"] * 8 + ["approve"] * 3 + list(get_args(Phase))),
        subject=subject,
        proposer=random.choice([subject, *NAMES]),
        roles=random.sample(["agent", "approver", "operator"], random.choice([1, 2, 3, 3])),
        own_tenant=random.choice(["acme"] * 20 + ["*", "globex"]),
        task=random.choice([None, {"id": "task_1", "kind": "fix"}]),
        compensates=random.choice([None, "op_0"]),
    )


@pytest.mark.parametrize("custom", [False, True], ids=["built-in", "custom"])
async def test_both_engines_decide_alike(opened, folder, tmp_path, custom):
    rego = folder({"a.rego": CUSTOM, "data.json": '{"frozen": ["eu", 1]}'}) if custom else None
    bundle = tmp_path / "bundle.tar.gz"
    bundle.write_bytes(build_bundle(rego, "release-7").content)
    random, codes = Random(7), Counter()
    with OpaServer(tmp_path, bundle=bundle) as opa:
        for _ in range(2 if custom else 30):
            grants = [some_grant(random) for _ in range(8 if custom else 4)]
            embedded = await opened(grants, bundle=bundle if custom else None, timeout_ms=30_000)
            server = await opened(grants, server=opa.url, timeout_ms=30_000)
            for _ in range(150 if custom else 40):
                asked = some_input(random)
                ours = replace(await embedded.decide(asked), revision="release-7")
                assert ours == await server.decide(asked), (asked, grants)
                codes.update(reason.code for reason in ours.reasons)
    expected = {"granted", "approval_required", "grant_not_met", "missing_role", "permitted"}
    assert set(codes) >= expected | ({"custom_denied"} if custom else {"approver_not_listed"})


def awkward_grants(random):
    """Each with arguments to try. One tool for each, so that no grant hides another."""
    count = 0
    while count < 300:
        check, values = random.choice(
            [
                ({"pattern": operands.regex(random)}, operands.text),
                ({"prefix": operands.short(random)}, operands.text),
                ({random.choice(["min", "max"]): plain(operands.number(random))}, operands.number),
                ({"one_of": [plain(operands.scalar(random)) for _ in range(9)]}, operands.scalar),
            ]
        )
        subjects = [random.choice(["*", "*", "*", operands.glob(random)])]
        with suppress(ValidationError):
            made = grant(subjects=subjects, tools=[f"t{count}"], arguments={"a": check})
            count += 1
            yield made, [plain(values(random)) for _ in range(4)]


async def test_grants_match_awkward_values_alike(opened, tmp_path):
    random, allowed = Random(7), Counter()
    grants = []
    for made, values in awkward_grants(random):
        with suppress(InvalidPolicy):
            await opened([made])
            grants.append((made, values))
    with OpaServer(tmp_path) as opa:
        embedded = await opened([made for made, _ in grants], timeout_ms=30_000)
        server = await opened([made for made, _ in grants], server=opa.url, timeout_ms=30_000)
        for made, values in grants:
            for value in values:
                asked = policy_input(
                    {"a": value}, tool=made.tools[0], subject=operands.short(random)
                )
                ours, theirs = await embedded.decide(asked), await server.decide(asked)
                assert ours.reasons == theirs.reasons, (made, asked)
                allowed[ours.allow] += 1
    assert min(allowed[True], allowed[False]) > 100


async def test_neither_engine_drops_the_zeros_of_a_number(opened, folder, tmp_path):
    """OPA 1.17.0 finds that `5000.0 <= 5`, if it is given the number in that form."""
    rego = 'package effectgate.custom\ndeny contains "x" if input.manifest.arguments.b == data.n'
    bundle = tmp_path / "bundle.tar.gz"
    bundle.write_bytes(build_bundle(folder({"a.rego": rego, "data.yaml": "n: 70.0"})).content)
    grants = [grant(arguments={"a": {"max": 5}}), grant(arguments={"c": {"min": 300.0}})]
    with OpaServer(tmp_path, bundle=bundle) as opa:
        for source in ({"bundle": bundle}, {"server": opa.url}):
            policy = await opened(grants, timeout_ms=30_000, **source)
            for arguments, allow in [
                ({"a": 5.0, "b": 7, "text": '"5.0,'}, True),
                ({"a": 5.0, "b": 70}, False),
                ({"a": 5000.0}, False),
                ({"c": 3}, False),
            ]:
                assert (await policy.decide(policy_input(arguments))).allow == allow
