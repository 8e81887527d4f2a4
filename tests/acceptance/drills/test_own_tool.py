"""The lost-reply drills on a user's tool, with the effects counted at their target."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from tests import ROOT

EXAMPLE = (ROOT / "examples/refunds/effectgate.yaml").read_text()
ARGUMENTS = ["charge=ch_1", "return_id=r-${run}", "amount=100"]
DISPOSABLE = ["payments", "payments-readonly"]


@pytest.fixture
def on_refund(drill, save, target, monkeypatch):
    tokens = {f"{each}_TOKEN": f"eg-{each * 8}" for each in ("AGENT", "APPROVER", "OPERATOR")}
    for name, value in (target.env | tokens).items():
        monkeypatch.setenv(name, value)

    def run(*names, tool="refund", arguments=ARGUMENTS, disposable=DISPOSABLE, **options):
        config = save(EXAMPLE.replace("within: 30s", "attempts: 2"), "my project/effectgate.yaml")
        words = [word for each in arguments for word in ("--argument", each)]
        words += [word for each in disposable for word in ("--disposable", each)]
        return drill(*names, "--config", config, "--tool", tool, *words, **options)

    return run


def test_sound_tool_has_one_effect_in_each_drill(on_refund, drill, target, tmp_path):
    target.deduplicate = True
    ran = on_refund()
    assert len(ran.runs) == len(target.refunds) == 5
    assert len({each["reference"] for each in target.refunds}) == 5
    assert len(target.mutations) == 6, "one of them is a resend that the target deduplicated"
    assert not any(name.startswith("lab-") for each in target.requests for name in each.headers)
    assert [each.name for each in (tmp_path / "my project").iterdir()] == ["effectgate.yaml"]
    for file in filter(Path.is_file, ran.out.rglob("*")):
        assert target.key not in file.read_text()
    drill(*shlex.split(ran.runs[0]["replay"])[3:], out="again")
    assert len(target.refunds) == 6


def test_target_that_ignores_its_key_fails(on_refund, target):
    ran = on_refund("lost-response-and-lookup", status=1)
    assert len(target.refunds) == 2
    assert ran.troubles() == {
        "no step takes effect twice": "fail",
        "the probes, if they ran, pass": "fail",
    }


def test_equal_replies_are_not_taken_for_deduplication(on_refund, target, monkeypatch):
    route = target.route

    def tersely(request, effects):
        reply = route(request, effects)
        return replace(reply, body={"ok": True, "id": "ch_1"}) if request.is_mutation else reply

    monkeypatch.setattr(target, "route", tersely)
    ran = on_refund("lost-response-and-lookup", status=1)
    assert len(target.refunds) == 2
    assert ran.troubles()["no step takes effect twice"] == "inconclusive"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"disposable": []}, "--disposable payments --disposable payments-readonly"),
        ({"disposable": ["payments-readonly"]}, "really call payments,"),
        ({"tool": "refnud"}, "did you mean"),
        ({"arguments": ARGUMENTS[:2]}, "amount"),
    ],
)
def test_nothing_is_sent_until_the_order_is_whole(on_refund, target, change, said):
    assert said in on_refund(status=2, **change).output
    assert target.requests == []
