"""A revision moves with what a tool does and how it is checked, and with nothing else."""

import json
from types import SimpleNamespace

import pytest

from effectgate.config import Plan
from effectgate.config.plans.plan import Pacing, Part
from effectgate.config.plans.revision import meaning_of
from tests.unit.config.conftest import CALL, ENV, REFUNDS


def revision(load, old="", new="", **env):
    assert old in REFUNDS
    return load(REFUNDS.replace(old, new, 1), {**ENV, **env}).tools["refund"].plan.revision


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Refund part", "Give back part"),
        ("charge: {type: string}", "charge: {description: Its id., type: string}"),
        ("timeout: 5s", "timeout: 9s"),
        ("attempts: 3", "attempts: 9"),
        ("interval: 500ms", "interval: 1s"),
        ("within: 24h}", "within: 1d}"),
        ("max_concurrent: 8", "max_concurrent: 1"),
        ("data) > 0", "data)>0 // any"),
        ("${args.charge}/$", "${ args.charge }/$"),
    ],
)
def test_prose_pacing_and_layout_keep_the_revision(load, old, new):
    assert revision(load, old, new) == revision(load)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("amount: {type: integer}", "amount: {type: number}"),
        ("amount: {type: integer}", "amount: {type: integer}\n        description: {}"),
        ("resource: ${args.charge}", "resource: ${args.return_id}"),
        ("}/${args.return_id}", "}:${args.return_id}"),
        ("cost: ${args.amount}", "cost: 1"),
        ("method: POST", "method: PUT"),
        ("json: {amount", "json: {retry: 1, amount"),
        ("resend: {within: 24h}", "resend: always"),
        ("within: 24h}", "within: 48h}"),
        ("absent_after: 5m", "absent_after: 1m"),
        ('"succeeded"', '"succeeded "'),
        ("  payments:\n", "  payments:\n    account: live\n"),
        ("  payments:\n", "  payments:\n    rejected_when: response.status == 409\n"),
        ("interval: 500ms", "interval: 500ms\n      hold_for: 1s"),
    ],
)
def test_a_change_of_meaning_is_a_new_revision(load, old, new):
    assert revision(load, old, new) != revision(load)


def test_a_new_key_keeps_the_revision_and_a_new_address_does_not(load):
    assert revision(load, PAYMENTS_KEY="rotated-key") == revision(load)
    assert revision(load, PAYMENTS_URL="http://127.0.0.1:2") != revision(load)


def test_one_number_written_two_ways_is_one_revision(load):
    plans = [load.plan(input_schema={"const": {"a": each}}) for each in (1, 1.0, True)]

    assert plans[0].revision == plans[1].revision != plans[2].revision


def test_the_short_form_is_one_step_named_main(load):
    long_form = load.plan(call=None, steps=[{"name": "main", "call": CALL}])

    assert load.plan().document == long_form.document


def test_revisions_in_existing_journals_stay_valid(load):
    assert (
        revision(load) == "sha256:4eab7a7a4d5846b66ee06f6e6b1284919bd7d9ccc0147559d32535715b67133f"
    )


def test_a_plan_of_a_later_release_is_not_guessed_at(load):
    later = {**json.loads(load.plan().document), "format": 2}

    with pytest.raises(ValueError, match="needs a later effectgate"):
        Plan.from_document(json.dumps(later))


@pytest.mark.parametrize("name", ["format", "retry", "timeout_ms", "attempts", "result", "title"])
def test_a_key_of_the_owners_is_in_the_revision_whatever_it_is_called(load, name):
    def revisions(value):
        body = {"call": {**CALL, "json": {name: value, "inner": {name: 0}}}}
        nested = {"call": {**CALL, "json": {name: 0, "inner": {name: value}}}}
        argument = {"input_schema": {"properties": {name: {"const": value}}}}
        return {load.plan(**keys).revision for keys in (body, nested, argument)}

    assert revisions("a b").isdisjoint(revisions("a  b"))


def test_a_key_that_a_later_release_added_stays_in_the_revision(load):
    plan = load.plan()
    later = json.loads(plan.document)
    later["steps"][0]["added"] = 1

    assert Plan.from_document(json.dumps(later)).revision != plan.revision


def test_a_new_field_is_copied_from_its_setting_and_moves_no_revision_until_it_is_set():
    class Later(Part):
        pause_ms: int = 5
        pace_ms: Pacing = 5

    def meaning(**settings):
        return meaning_of(Later, Later.document_of(SimpleNamespace(**settings)))

    assert meaning(pause=5, pace=5) == meaning(pause=5, pace=9) == {}
    assert meaning(pause=9, pace=5) == {"pause_ms": 9}
