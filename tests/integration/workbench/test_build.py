"""`effectgate policy build`, and the bundle's use by both engines."""

import re

import httpx2

from tests import ROOT
from tests.support import opa as opa_support
from tests.support.opa import OpaServer

GUIDE = ROOT / "docs/how-to/write-a-policy.md"
DEPLOY = ("eval", "deploy", "environment=production", "version=v2", "--subject", "release-agent")


def test_a_bundle_decides_like_its_folder_and_needs_no_opa(freeze, monkeypatch):
    assert freeze.data("build", "--revision", "r7")["revision"] == "r7"
    freeze.edit("effectgate.yaml", "rego: policy", "bundle: policy.tar.gz")
    monkeypatch.setenv("PATH", "")

    assert freeze.run("test").stdout == "7 passed\n"
    assert freeze.data(*DEPLOY)["decision"]["revision"].startswith("r7+")


def test_a_build_that_would_lose_rules_leaves_the_old_bundle(freeze):
    assert freeze.run("build").exit_code == 0
    bundle = freeze.folder / "policy.tar.gz"
    built = bundle.read_bytes()
    assert freeze.run("build").exit_code == 0
    assert bundle.read_bytes() == built

    assert "nowhere/p.tar.gz: " in freeze.refusal("build", "--out", "nowhere/p.tar.gz")
    assert "nowhere" in freeze.refusal("build", "--policy", "nowhere")
    freeze.write("policy/more.rego", 'package effectgate.custom\ndeny[m] if m := "x"')
    assert "policy/more.rego:2:" in freeze.refusal("build")
    freeze.write("policy/more.rego", "package effectgate.custom\napprovals_required := data.freeze")
    assert "no sample call got a decision" in freeze.refusal("build")
    freeze.edit("policy/freeze.rego", "some period in", "some period on")
    assert "policy/freeze.rego:8:" in freeze.refusal("build")
    freeze.edit("effectgate.yaml", "rego: policy", "bundle: policy.tar.gz")
    assert "--policy" in freeze.refusal("build")
    assert bundle.read_bytes() == built


def test_it_says_when_only_a_server_can_run_the_bundle(freeze):
    freeze.edit("policy/freeze.rego", "input.time.date >=", "yaml.marshal(opa.runtime()) >=")
    assert sorted(freeze.data("build")["server_only"]) == ["opa.runtime", "yaml.marshal"]


def test_a_server_secured_as_in_the_guide_answers_only_the_gateway(freeze, monkeypatch):
    rules = re.search(r"```rego\n(package system\.authz.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    monkeypatch.setattr(
        opa_support, "AUTHORIZATION", rules.replace("opa.runtime().env.GATEWAY_TOKEN", "%s")
    )
    assert freeze.run("build", "--revision", "r7").exit_code == 0
    with OpaServer(freeze.folder, bundle=freeze.folder / "policy.tar.gz", token="s3cret") as opa:
        served = f"server: {opa.url}\n  timeout: 20s\n  token: s3cret"
        freeze.edit("effectgate.yaml", "rego: policy", served)
        assert freeze.run("test").stdout == "7 passed\n"
        assert freeze.data(*DEPLOY)["decision"]["revision"] == "r7"

        login = {"Authorization": "Bearer s3cret"}
        write = httpx2.put(f"{opa.url}/v1/data/other", json={}, headers=login, trust_env=False)
        assert write.status_code == 401

        freeze.edit("effectgate.yaml", "s3cret", "another")
        assert "HTTP 401" in freeze.refusal(*DEPLOY)
