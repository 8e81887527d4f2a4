"""A new configuration takes effect whole, or not at all."""

import trustme

from tests.acceptance.operations.replies import VERIFIED, codes, gist
from tests.support.configs import base_config, refund
from tests.support.programs import program

CUSTOM = """package effectgate.custom

deny contains "charge 1 is frozen" if input.manifest.arguments.charge == "ch_1"

deny contains "never sent" if {
	input.phase == "dispatch"
	input.manifest.arguments.charge == "ch_2"
}

approvals_required := 1 if {
	input.phase == "propose"
	input.manifest.arguments.charge == "ch_3"
}
"""


def with_opa():
    return {"PATH": str(program("opa").parent)}


def test_custom_rego_holds_in_each_phase_and_outlasts_a_broken_edit(gateways, target):
    config = base_config(policy={"rego": "policy"})
    gateway = gateways(config, files={"policy/rules.rego": CUSTOM}, env=with_opa())
    agent = gateway.agent
    assert "charge 1 is frozen" in agent.propose("refund", refund(1)).json()["summary"]
    assert gist(agent.propose("refund", refund(2))) == (403, "denied")
    waiting = agent.propose("refund", refund(3))
    assert gist(agent.act(waiting, "resume")) == (202, "awaiting_approval")

    gateway.write_file("policy/rules.rego", "package effectgate.custom\n\ndeny contains if {\n")
    assert not gateway.reload(base_config(policy={"rego": "policy"}, grants=[]))
    assert "rules.rego:3" in gateway.log
    assert gateway.caller().read("/healthz")["reload_failed"]
    assert codes(agent.propose("refund", refund(1)).json()) == ["custom_denied"]
    assert gist(agent.propose("refund", refund(4))) == VERIFIED
    assert [each["charge"] for each in target.refunds] == ["ch_4"]


def test_shadow_policy_is_recorded_and_not_enforced(gateways):
    config = base_config(policy={"shadow": {"rego": "next"}})
    gateway = gateways(config, files={"next/rules.rego": CUSTOM}, env=with_opa())
    for number, disagreements in ((1, 2), (2, 1), (4, 0)):
        reply = gateway.agent.propose("refund", refund(number))
        assert gist(reply) == VERIFIED
        types = [each["type"] for each in gateway.agent.events(reply)]
        assert types.count("shadow_disagreed") == disagreements


def test_swapped_link_reloads_with_no_signal_and_no_opa(gateways, target):
    gateway = gateways(start=False, env={"PATH": "/nonexistent"})
    folder, link = gateway.folder, gateway.config_file
    for name, config in (("old", base_config()), ("new", base_config(grants=[]))):
        gateway.write_config(config)
        (folder / name).mkdir()
        link.rename(folder / name / link.name)
    (folder / "..data").symlink_to("old")
    link.symlink_to(f"..data/{link.name}")
    assert gist(gateway.start().agent.propose("refund", refund(1))) == VERIFIED

    (folder / "..next").symlink_to("new")
    (folder / "..next").replace(folder / "..data")
    gateway.wait_for_log("configuration reloaded")
    assert gist(gateway.agent.propose("refund", refund(2))) == (403, "denied")


def test_moved_target_is_not_asked_about_what_was_sent_elsewhere(gateways, target):
    gateway = gateways()
    lost = target.drop_reply(hold="after")
    flying = gateway.agent.propose("refund", refund(), wait=0)
    target.wait_for_fault(lost)
    assert gateway.reload(base_config(targets={"payments-readonly": {"account": "other"}}))
    lost.release()
    handoff = gateway.agent.wait_for_handoff(flying)["handoff"]
    assert (handoff["reason"]["code"], target.lookups) == ("target_changed", [])
    assert gateway.reload(base_config())
    assert gist(gateway.agent.act(flying, "resume")) == VERIFIED


def test_listener_speaks_tls_and_takes_a_renewed_certificate(gateways):
    authority = trustme.CA()

    def files(name):
        issued = authority.issue_cert(name)
        return {"tls.pem": issued.private_key_and_cert_chain_pem.bytes().decode()}

    listen = {"address": "127.0.0.1:0", "cert_file": "tls.pem", "key_file": "tls.pem"}
    trusted = {"ca.pem": authority.cert_pem.bytes().decode()}
    gateway = gateways(
        base_config(listen=listen), files=files("wrong.example") | trusted, ca_file="ca.pem"
    )
    assert gateway.url.startswith("https://")
    gateway.write_file("tls.pem", files("127.0.0.1")["tls.pem"])
    assert gateway.reload()
    assert gist(gateway.agent.propose("refund", refund())) == VERIFIED
