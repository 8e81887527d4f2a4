"""A running gateway keeps a policy that can decide, and takes up a mended one by itself."""

from tests.acceptance.operations.replies import VERIFIED, gist
from tests.support.configs import base_config, refund
from tests.support.programs import program

RULE = """package effectgate.custom

deny contains "frozen" if input.manifest.arguments.charge == "ch_1"
"""


def test_a_broken_folder_that_is_added_and_then_mended_reloads_by_itself(gateways):
    gateway = gateways(env={"PATH": str(program("opa").parent)})
    gateway.write_file("policy/rules.rego", RULE.replace(' contains "frozen"', '["frozen"]'))
    gateway.write_config(base_config(policy={"rego": "policy"}))
    gateway.wait_for_log("rules.rego:3: this makes an object")
    assert gist(gateway.agent.propose("refund", refund(2))) == VERIFIED

    gateway.write_file("policy/rules.rego", RULE)
    gateway.wait_for_log("configuration reloaded")
    assert gist(gateway.agent.propose("refund", refund(1))) == (403, "denied")
    assert not gateway.caller().read("/healthz")["reload_failed"]
