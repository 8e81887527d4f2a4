"""The chart on a real API server that enforces the restricted profile, and its pods at work."""

import base64
import json
import ssl
from pathlib import Path

import httpx2
import pytest
import trustme
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from effectgate_journal.storage.signing import Signer
from tests.integration.helm.charts import AGENT, FLEET, NAME, SIDECAR, Refusal
from tests.integration.helm.namespaces import Namespace
from tests.support.configs import merged, refund, token_of
from tests.support.kubernetes import Cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(400)

CHECK = ("effectgate", "check", "--config", "/etc/effectgate/effectgate.yaml")
REGO = """package effectgate.custom
deny contains "not this charge" if input.manifest.arguments.charge == "ch_2"
"""
NO_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), controllers=True) as cluster:
        yield cluster


@pytest.fixture
def namespace(cluster, tmp_path):
    with Namespace(cluster, tmp_path) as namespace:
        yield namespace


def agent_token(pod):
    return pod.read("agent", "/run/effectgate/agent/token")


def ask(pod, path, token, body=None, trust=None):
    url = f"{'https' if trust else 'http'}://127.0.0.1:{pod.ports[8080]}{path}"
    options = {"json": body, "verify": trust or NO_TRUST, "trust_env": False, "timeout": 60}
    headers = {"Authorization": f"Bearer {token}"}
    return httpx2.request("POST" if body else "GET", url, headers=headers, **options)


def propose(pod, token, number, trust=None):
    body = {"tool": "refund", "arguments": refund(number)}
    return ask(pod, "/v1/operations", token, body, trust).json()


def call(pod, env=None):
    """The operation that a command in the agent's container gets, with what the chart gave it."""
    pairs = [f"{name}={value}" for name, value in refund().items()]
    done = pod.run("agent", "effectgate", "call", "refund", *pairs, "--json", env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_a_sidecar_serves_its_agent_by_a_projected_token(namespace, target):
    namespace.add("Secret", "payments", stringData=target.env)
    namespace.install(namespace.values(SIDECAR))
    (pod,) = namespace.pods("gateway")

    checked = pod.run("effectgate", *CHECK)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert not pod.passes("effectgate", "startupProbe")
    operation = call(pod.start())

    assert operation["state"] == "outcome_verified"
    assert operation["subject"] == f"system:serviceaccount:{namespace.name}:{NAME}-agent"
    assert len(target.refunds) == 1
    assert pod.passes("effectgate", "livenessProbe")
    assert target.key in pod.visible_to("effectgate")
    assert target.key not in pod.visible_to("agent")

    # The agent's token opens the gateway alone, and an ordinary token does not.
    token = agent_token(pod)
    review = {"spec": {"token": token}}
    seen = namespace.cluster.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)
    ordinary = namespace.cluster.token(namespace.name, f"{NAME}-agent")
    assert not seen["status"].get("authenticated")
    assert [ask(pod, "/v1/tools", each).status_code for each in (token, ordinary)] == [200, 401]
    assert pod.processes["effectgate"].stop() == 0
    journal, state = (
        {each.name for each in Path(pod.local("effectgate", folder)).rglob("*")}
        for folder in ("/var/lib/effectgate", "/var/lib/effectgate-state")
    )
    assert {"witness", "signing-key", "data-key"} <= state
    assert all(each.startswith("effectgate.db") for each in journal)


def test_keys_made_for_a_fleet_are_shared_and_outlast_the_release(namespace, target, postgres_url):
    namespace.add("Secret", "payments", stringData=target.env)
    namespace.add("Secret", "journal", stringData={"url": postgres_url})
    fleet = namespace.values(FLEET, {"shared": {"replicas": 2}})
    path = f"/api/v1/namespaces/{namespace.name}/secrets/{NAME}-keys"
    namespace.install(fleet)
    made = namespace.cluster.read(path)
    replicas = [each.start() for each in namespace.pods("gateway", 2)]

    signed = {
        ask(it, "/v1/journal", token_of("fleet-operator")).json()["public_key"] for it in replicas
    }
    assert len(signed) == 1 and None not in signed
    keys = {each.read("effectgate", "/run/effectgate/data/data-key") for each in replicas}
    assert keys == {base64.b64decode(made["data"]["data-key"]).decode()}
    namespace.install(fleet)
    namespace.helm.run("uninstall", "shop", f"--namespace={namespace.name}")
    namespace.install(fleet)
    assert namespace.cluster.read(path)["data"] == made["data"]
    # Rendered with no cluster to look at, it has other keys, which must not replace these.
    rendered = namespace.helm.render(fleet)[f"Secret/{NAME}-keys"]
    with pytest.raises(Exception, match="immutable"):
        namespace.cluster.request("PUT", path, {**made, "data": rendered["data"]})


def test_replicas_share_a_journal_and_a_key_and_serve_tls(
    namespace, target, postgres_url, tmp_path
):
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)
    issued = authority.issue_cert("127.0.0.1")
    tls = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    tls = {key: pem.bytes().decode() for key, pem in {**tls, "ca.crt": authority.cert_pem}.items()}
    key = tmp_path / "key.pem"
    encoding = Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    key.write_bytes(Ed25519PrivateKey.generate().private_bytes(*encoding))
    namespace.add("Secret", "payments", stringData=target.env)
    namespace.add("Secret", "journal", stringData={"url": postgres_url})
    namespace.add("Secret", "signing", stringData={"key.pem": key.read_text()})
    namespace.add("Secret", "tls", stringData=tls)
    extras = {
        "agent": AGENT,
        "shared": {"replicas": 2, "tlsSecret": "tls"},
        "journal": {"signingKeySecret": "signing"},
        "networkPolicy": {"confineAgents": True, "egress": [{"ports": [{"port": 443}]}]},
    }
    namespace.install(namespace.values(FLEET, extras))
    replicas, (agent,) = namespace.pods("gateway", 2), namespace.pods("agent-of")

    checked = replicas[0].run("effectgate", *CHECK)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    first = call(agent, {"EFFECTGATE_URL": f"https://127.0.0.1:{replicas[0].start().ports[8080]}"})
    again = propose(replicas[1].start(), agent_token(agent), 1, trust)

    assert first["state"] == "outcome_verified"
    assert (again["id"], again["replayed"]) == (first["id"], True)
    assert len(target.refunds) == 1
    for replica in replicas:
        assert replica.passes("effectgate", "readinessProbe")
        journal = ask(replica, "/v1/journal", token_of("fleet-operator"), trust=trust).json()
        assert journal["public_key"] == Signer(key).public_pem
    seen = agent.visible_to("agent")
    assert f"https://{NAME}.{namespace.name}.svc:8080" in seen
    assert not any(each in seen for each in (target.key, postgres_url, "PRIVATE KEY"))
    (service,) = namespace.items("api", "services")
    (budget,) = namespace.items("apis/policy", "poddisruptionbudgets")
    for selector in service["spec"]["selector"], budget["spec"]["selector"]["matchLabels"]:
        labels = [each["metadata"]["labels"] for each in namespace.items("api", "pods")]
        assert sum(selector.items() <= each.items() for each in labels) == 2


def test_a_parent_charts_agent_gets_a_sidecar_and_an_opa_that_obeys_only_it(namespace, target):
    namespace.add("Secret", "payments", stringData=target.env)
    own = {"mode": "sidecar", "opa": {"enabled": True}, "files": {"policy/no ch_2.rego": REGO}}
    gateway = namespace.values(own, policy={"rego": "policy", "timeout": "20s"})
    namespace.install({"effectgate": gateway}, namespace.helm.parent_chart())
    (pod,) = namespace.pods("gateway")

    order = ["effectgate-opa-setup", "effectgate-opa", "effectgate", "warm-up", "agent"]
    assert list(pod.containers) == order
    pod.start()
    trust = ssl.create_default_context(
        cafile=pod.local("effectgate", "/run/effectgate/opa/tls.crt")
    )
    token = pod.read("effectgate", "/run/effectgate/opa/token")
    for port, scheme in (8181, "https"), (8282, "http"):
        for headers in {}, {"Authorization": f"Bearer {token}"}:
            url = f"{scheme}://127.0.0.1:{pod.ports[port]}/v1/policies/mine"
            options = {"headers": headers, "verify": trust, "trust_env": False, "timeout": 30}
            assert httpx2.put(url, content="package mine", **options).status_code == 401

    states = [propose(pod, agent_token(pod), number)["state"] for number in (1, 2)]
    assert states == ["outcome_verified", "denied"]
    assert token not in pod.visible_to("agent")
    pod.processes["effectgate-opa"].kill()
    assert propose(pod, agent_token(pod), 3)["code"] == "policy_unavailable"
    assert len(target.refunds) == 1


def test_the_namespace_turns_away_a_pod_that_is_not_restricted(namespace):
    as_root = merged(SIDECAR, {"agent": {"pod": {"securityContext": {"runAsUser": 0}}}})
    namespace.install(namespace.values(as_root))

    def complaints():
        sets = namespace.items("apis/apps", "replicasets")
        return [it["message"] for each in sets for it in each["status"].get("conditions", ())]

    assert 'violates PodSecurity "restricted' in eventually(complaints)[0]
    assert not namespace.items("api", "pods")


def test_a_journal_is_neither_swapped_nor_deleted_unasked(namespace):
    namespace.install(namespace.values({"shared": {"replicas": 1}}))

    with pytest.raises(Refusal, match=f"set journal.abandon=claim/{NAME}-journal"):
        namespace.install(namespace.values(FLEET))
    namespace.install(namespace.values(FLEET, {"journal": {"abandon": f"claim/{NAME}-journal"}}))
    namespace.helm.run("uninstall", "shop", f"--namespace={namespace.name}")

    kept = [*namespace.items("api", "persistentvolumeclaims"), *namespace.items("api", "secrets")]
    names = [it["metadata"]["name"] for it in kept if "deletionTimestamp" not in it["metadata"]]
    assert names == [f"{NAME}-{each}" for each in ("journal", "state", "keys")]
    assert not namespace.items("apis/apps", "deployments")


def test_a_pod_with_every_option_is_admitted_and_finds_its_files(namespace):
    namespace.add("Secret", "payments", stringData={"key": "from-a-file"})
    claim = {
        "name": "notes",
        "mountPath": "/notes",
        "persistentVolumeClaim": {"claimName": "notes"},
    }
    shared = {
        "replicas": 1,
        "podLabels": {"team": "support"},
        "podAnnotations": {"owner": "support"},
        "serviceAccountAnnotations": {"role": "refunds"},
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"operator": "Exists"}],
    }
    own = {
        "image": {"pullSecrets": ["registry"]},
        "secrets": {"files": ["payments"]},
        "files": {"pièces/a b.txt": "beside"},
        "journal": {
            "volume": {"persistentVolumeClaim": {"claimName": "mine"}},
            "stateVolume": {"persistentVolumeClaim": {"claimName": "state"}},
        },
        "gateway": {"env": [{"name": "TZ", "value": "UTC"}], "volumes": [claim]},
        "opa": {"enabled": True},
        "shared": shared,
    }
    namespace.install(namespace.values(own, journal={"witness_file": "/notes/witness"}))
    (pod,) = namespace.pods("gateway")

    files = "/run/effectgate/secrets/payments/key", "/etc/effectgate/pièces/a b.txt"
    assert [pod.read("effectgate", each) for each in files] == ["from-a-file", "beside"]
    claims = [
        each.get("persistentVolumeClaim", {}).get("claimName") for each in pod.spec["volumes"]
    ]
    assert list(filter(None, claims)) == ["mine", "state", "notes"]
    assert not namespace.items("api", "persistentvolumeclaims")
    assert pod.spec["nodeSelector"] == shared["nodeSelector"]
