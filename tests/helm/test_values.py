"""What the chart renders from values, and which it refuses."""

import re
from importlib.metadata import version

import pytest

from effectgate.config import load_config
from effectgate.config.yaml_file import read_yaml
from tests.helm.charts import AGENT, CHART, FLEET, SIDECAR, Refusal, config_text, values
from tests.support.configs import merged

NAME = "shop-effectgate"
ALONE = {"shared": {"replicas": 1}}
OPA = {"opa": {"enabled": True}}
BUNDLES = {"bundles": {"main": {"service": "store"}}}
MONITORED = {"monitoring": {"serviceMonitor": True, "tokenSecret": "metrics"}}


def config(**overrides):
    return {"config": config_text(**overrides)}


def pod(**fields):
    return merged(SIDECAR, {"agent": {"pod": fields}})


def container(**fields):
    return pod(containers=[{"name": "agent", "image": "agent", **fields}])


def volume(**source):
    return pod(volumes=[{"name": "mine", **source}])


def pod_of(objects, name):
    return objects[name]["spec"]["template"]["spec"]


REFUSALS = [
    ("image.repository is required", FLEET, {"image": {"repository": ""}}),
    ("config is required", FLEET, {"config": "\n"}),
    ("config cannot be read", FLEET, {"config": "tools: [unclosed"}),
    ("'replica' not allowed", FLEET, {"shared": {"replica": 2}}),
    ("'../up'", FLEET, {"files": {"../up": ""}}),
    ("shutdown_grace must be a number and a unit", FLEET, config(shutdown_grace=30)),
    ("3 gateways cannot share SQLite",),
    ("2 gateways cannot share SQLite", SIDECAR, {"agent": {"replicas": 2}}),
    ("emptyDir will not do", SIDECAR, {"journal": {"volume": {"emptyDir": {}}}}),
    ("nfs will not do", ALONE, {"journal": {"volume": {"nfs": {"path": "/"}}}}),
    ("is for SQLite", FLEET, {"journal": {"volume": {"emptyDir": {}}}}),
    (
        "is the journal's",
        ALONE,
        {"gateway": {"volumes": [{"name": "x", "mountPath": "/var/lib//effectgate/"}]}},
    ),
    ("an empty SQLite journal", ALONE, config(journal={"url": "${env.DATABASE_URL}"})),
    ("comes from", FLEET, {"gateway": {"env": [{"name": "EFFECTGATE_JOURNAL_URL"}]}}),
    ("made anew in each pod", FLEET, config(journal={"signing_key_file": "/tmp/key"})),
    ("miss a restore", FLEET, config(journal={"witness_file": "/tmp/witness"})),
    ("its TLS would be lost", FLEET, config(listen={"cert_file": "a", "key_file": "b"})),
    ("needs a subject_prefix", FLEET, config(oidc=[{"issuer": "other"}])),
    ("a sidecar needs an agent", {"mode": "sidecar"}),
    ("does not serve TLS", SIDECAR, {"shared": {"tlsSecret": "tls"}}),
    ("cannot tell an agent from its sidecar", SIDECAR, {"networkPolicy": {"confineAgents": True}}),
    ("would restrict nothing", FLEET, {"networkPolicy": {"enabled": False, "egress": [{}]}}),
    ("restricts nothing without", FLEET, {"networkPolicy": {"agentEgress": [{}]}}),
    ("needs a principal", FLEET, MONITORED, config(principals=[])),
    ("needs sidecar.expose", SIDECAR, MONITORED),
    ("it is shut out", FLEET, MONITORED),
    ("policy.bundle cannot go with", FLEET, OPA, config(policy={"bundle": "b"})),
    ("not be enforced", FLEET, OPA, {"opa": {"config": BUNDLES}}, config(policy={"rego": "p"})),
    ("are OPA's", FLEET, OPA, {"gateway": {"port": 8181}}),
    ("uses the Secret payments", container(envFrom=[{"secretRef": {"name": "payments"}}])),
    (
        "uses the Secret journal",
        FLEET,
        container(env=[{"name": "X", "valueFrom": {"secretKeyRef": {"name": "journal"}}}]),
        {"mode": "shared"},
    ),
    ("uses the Secret payments", volume(secret={"secretName": "payments"})),
    ("uses the Secret payments", volume(projected={"sources": [{"secret": {"name": "payments"}}]})),
    ("the gateway's alone", container(volumeMounts=[{"name": "effectgate-journal"}])),
    ("rewrite the journal", volume(persistentVolumeClaim={"claimName": f"{NAME}-journal"})),
    ("the gateway's service account", FLEET, pod(serviceAccountName=NAME), {"mode": "shared"}),
    ("shareProcessNamespace would", pod(shareProcessNamespace=True)),
    ("hostPath volume", volume(hostPath={"path": "/"})),
    ("keeps capabilities", container(securityContext={"capabilities": {"add": ["NET_RAW"]}})),
    ("keeps capabilities", container(securityContext={"capabilities": {"drop": ["CHOWN"]}})),
    ("both use port 8080", container(ports=[{"containerPort": 8080}])),
    (
        "mounts its token too",
        pod(automountServiceAccountToken=True),
        config(targets={"api": {"http": {"token_file": "/run/effectgate/kubernetes/token"}}}),
    ),
]


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: case[0])
def test_values_that_would_break_a_guarantee_are_refused_with_the_reason(helm, case):
    reason, *layers = case

    with pytest.raises(Refusal, match=re.escape(reason)):
        helm.render(values(*layers))


def test_a_parent_charts_workload_keeps_what_it_said_and_meets_the_same_refusals(helm):
    chart, sidecar = helm.parent_chart(), {"effectgate": values({"mode": "sidecar"})}

    job = pod_of(helm.render({**sidecar, "kind": "Job"}, chart), "Job/clerk")
    client = pod_of(helm.render({"effectgate": values(FLEET)}, chart), "Deployment/clerk")

    assert job["terminationGracePeriodSeconds"] == 100 + 30 + 10
    assert job["initContainers"][0]["restartPolicy"] == "Always"
    assert [each["name"] for each in client["initContainers"]] == ["warm-up"]
    assert [each["name"] for each in client["volumes"]] == ["effectgate-agent"]
    assert {"name": "MODEL", "value": "large"} in client["containers"][0]["env"]
    for reason, own in [
        ("4 gateways cannot share SQLite", {"kind": "Job", "spec": {"parallelism": 4}}),
        ("a rolling update runs two", {"spec": {"strategy": {"type": "RollingUpdate"}}}),
        ("must be a Deployment, StatefulSet or Job", {"kind": "DaemonSet"}),
    ]:
        with pytest.raises(Refusal, match=reason):
            helm.render({**sidecar, **own}, chart)


def test_the_configuration_means_in_the_pod_what_it_means_in_the_users_file(helm, tmp_path):
    text = (
        "\ufeff# Zoë's\n\n---\nx-values: &values [no, on, 2026-01-01, 9007199254740991, '1e3']\n"
        "x-text: |\n  {{ .Release.Name }} ${args.x}\n\n  ---\n"
        "x-again: {y: *values}\njournal: {url: 'sqlite:///local.db', lease: 7s}\n"
        "oidc:\n- {issuer: sso, audience: a, jwks_file: keys.json, subject_prefix: 'sso:',\n"
        "   tenants: [acme], roles: [approver]}\n"
    ).replace("\n", "\r\n")
    own, mounted = tmp_path / "own.yaml", tmp_path / "mounted.yaml"
    own.write_bytes(text.encode())

    objects = helm.render(values(SIDECAR), CHART, f"--set-file=config={own}")
    mounted.write_text(objects[f"ConfigMap/{NAME}"]["data"]["effectgate.yaml"])

    before, after = read_yaml(own).data, read_yaml(mounted).data
    assert all(after[key] == before[key] for key in ("x-values", "x-text", "x-again"))
    assert after["oidc"][1:] == before["oidc"]
    journal = load_config(mounted, {}, need_secrets=False).journal
    assert (journal.url, journal.lease_ms) == ("sqlite:////var/lib/effectgate/effectgate.db", 7000)


@pytest.mark.parametrize(("grace", "seconds"), [("1m30s", 90), ("0.5h", 1800), ("1200ms", 2)])
def test_the_grace_period_outlasts_the_drain(helm, grace, seconds):
    spec = pod_of(helm.render(values(FLEET, config(shutdown_grace=grace))), f"Deployment/{NAME}")

    pause_s = spec["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert spec["terminationGracePeriodSeconds"] == pause_s + seconds + 10


def test_only_what_cannot_be_reloaded_replaces_the_pod(helm):
    before, limited, leased = (
        pod_of(helm.render(values(FLEET, config(**change))), f"Deployment/{NAME}")
        for change in ({}, {"services": {"x": {}}}, {"journal": {"lease": "20s"}})
    )

    assert limited == before != leased


def test_a_sidecar_stays_on_loopback_until_it_is_exposed(helm):
    private, exposed = (
        helm.render(values(SIDECAR, {"sidecar": {"expose": each}})) for each in (False, True)
    )

    assert exposed.keys() - private.keys() == {f"Service/{NAME}", f"NetworkPolicy/{NAME}"}
    for objects, host, probe in (private, "127.0.0.1", "exec"), (exposed, "0.0.0.0", "httpGet"):
        (gateway,) = pod_of(objects, f"Deployment/{NAME}-agent")["initContainers"]
        assert f"address: {host}:8080" in objects[f"ConfigMap/{NAME}"]["data"]["effectgate.yaml"]
        assert probe in gateway["startupProbe"] and probe in gateway["livenessProbe"]


def test_downloaded_bundles_are_given_an_age_limit(helm):
    objects = helm.render(values(FLEET, OPA, {"opa": {"config": BUNDLES}}))

    command = pod_of(objects, f"Deployment/{NAME}")["initContainers"][1]["command"]
    assert "max_bundle_age: 5m" in objects[f"ConfigMap/{NAME}"]["data"]["effectgate.yaml"]
    assert "--set=status.prometheus=true" in command
    assert not any(each.endswith(".tar.gz") for each in command)


def test_long_release_names_give_objects_short_names_of_their_own(helm):
    one, other = (helm.render(values(FLEET), release="a" * 52 + each) for each in "bc")

    assert not one.keys() & other.keys()
    assert all(len(each["metadata"]["name"]) <= 63 for each in one.values())


def test_the_chart_passes_lint_and_has_the_packages_version(helm):
    helm.run("lint", CHART, "--kube-version=1.34.0", values=values(FLEET, OPA, {"agent": AGENT}))

    assert read_yaml(CHART / "Chart.yaml").data["appVersion"] == version("effectgate")
