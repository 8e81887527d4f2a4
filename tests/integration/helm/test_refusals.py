"""Values that the chart refuses, each with its reason."""

import re

import pytest

from tests.integration.helm.charts import (
    BUNDLES,
    FLEET,
    MONITORED,
    NAME,
    OPA,
    SIDECAR,
    Refusal,
    config,
    values,
)
from tests.support.configs import merged

ALONE = {"shared": {"replicas": 1}}
CLAIM = {"persistentVolumeClaim": {"claimName": "mine"}}


def pod(**fields):
    return merged(SIDECAR, {"agent": {"pod": fields}})


def container(**fields):
    return pod(containers=[{"name": "agent", "image": "agent", **fields}])


def volume(**source):
    return pod(volumes=[{"name": "mine", **source}])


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
    ("journal.dataKeySecret", FLEET, config(journal={"data_key_file": "/tmp/key"})),
    ("from pod to pod", ALONE, {"journal": {"stateVolume": {"emptyDir": {}}}}),
    ("the journal's own claim", ALONE, {"journal": {"stateVolume": CLAIM, "volume": CLAIM}}),
    ("keys are kept", ALONE, {"gateway": {"env": [{"name": "XDG_STATE_HOME"}]}}),
    ("read the journal's keys", volume(persistentVolumeClaim={"claimName": f"{NAME}-state"})),
    (f"uses the Secret {NAME}-keys", FLEET, volume(secret={"secretName": f"{NAME}-keys"})),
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
