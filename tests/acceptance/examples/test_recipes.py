"""The policy recipes: each one's own tests pass, and fail once its rule is taken away."""

import json

import pytest

from tests.acceptance.examples.conftest import EXAMPLES
from tests.integration.workbench.desk import Desk

# recipe: (file, the rule, a weaker one)
WEAKENED = {
    "amount-tiers": ("effectgate.yaml", "max: 10000}", "max: 10001}"),
    "change-freeze": ("policy/freeze.rego", '{"propose", "dispatch"}', '{"propose"}'),
    "office-hours": ("policy/office_hours.rego", '"Europe/Stockholm"', '"Etc/GMT-1"'),
    "on-behalf-of": ("policy/on_behalf_of.rego", "claims.on_behalf_of ==", "subject !="),
    "path-prefix": ("effectgate.yaml", "prefix: /srv/scratch/}", "prefix: /srv/scratch}"),
    "refund-at-most": ("policy/refunds.rego", "amount > charge.amount\n", "amount > 10000000\n"),
    "two-person": ("policy/two_person.rego", "contains 2", "contains 1"),
}


@pytest.mark.parametrize("recipe", sorted(each.name for each in (EXAMPLES / "policies").iterdir()))
def test_a_recipes_own_tests_tell_it_from_a_weaker_one(recipe, tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch, recipe)
    sound = desk.run("test")
    assert sound.exit_code == 0, sound.output

    desk.edit(*WEAKENED[recipe])
    weak = desk.run("test", "--json")
    assert weak.exit_code == 1
    assert json.loads(weak.stdout)["failed"] >= 1


def test_production_waits_for_two_people_even_after_a_broken_edit(example, target):
    env = {"RELEASES_URL": target.url, "RELEASES_KEY": target.key}
    gateway = example("policies/two-person", env=env)
    gateway.write_file("policy/two_person.rego", "package effectgate.custom\n\ndeny contains if\n")
    assert not gateway.reload()
    gateway.wait_for_log("policy/two_person.rego:3:")

    lead = gateway.caller("ops-lead")
    deploy = lead.propose("deploy", {"environment": "production", "version": "v2"})

    assert lead.approve(deploy).status_code == 403
    assert gateway.caller("sales-lead").approve(deploy).status_code == 403
    assert gateway.caller("ops-deputy").approve(deploy).json()["state"] == "awaiting_approval"
    assert target.requests == []

    gateway.caller("ops-night").approve(deploy)
    target.wait_for_mutations(1)
    assert target.mutations[0].path == "/environments/production"
