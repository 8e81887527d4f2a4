"""The rollout example, against a real API server and its Deployment controller."""

import json
import ssl

import httpx2
import pytest
from ruamel.yaml import YAML

from effectgate.config import load_config
from tests.acceptance.examples.conftest import EXAMPLES
from tests.support.kubernetes import Cluster
from tests.support.waiting import PATIENCE_S, eventually

V1, V2, PROXY = (f"registry.example.com/{name}" for name in ("web:1", "web:2", "proxy:1"))


class Deployment:
    """Pods of `V1`, each with a second container."""

    def __init__(self, cluster, name, replicas=2):
        self.cluster, self.name = cluster, name
        self.path = f"/apis/apps/v1/namespaces/shop/deployments/{name}"
        containers = [{"name": "web", "image": V1}, {"name": "proxy", "image": PROXY}]
        template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers}}
        spec = {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template,
        }
        metadata = {"name": name, "namespace": "shop"}
        cluster.apply(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
        )
        self.run_pods_until(lambda: self.read()["status"].get("availableReplicas") == replicas)

    def read(self):
        return self.cluster.read(self.path)

    @property
    def images(self):
        return [each["image"] for each in self.read()["spec"]["template"]["spec"]["containers"]]

    @property
    def pod_images(self):
        return sorted(pod["spec"]["containers"][0]["image"] for pod in self._pods())

    def run_pods_until(self, condition):
        def start_pods():
            for pod in self._pods():
                if pod["status"]["phase"] != "Running":
                    self.cluster.mark_ready(pod)
            return condition()

        eventually(start_pods, lambda: f"the rollout to go on from {self.read()['status']}")

    def change(self, image, **more):
        return {"deployment": self.name, "container": "web", "image": image, **more}

    def versions(self, since, until):
        """Every state that it has been in between two, however briefly."""
        admin = json.loads(self.cluster.kubeconfig.read_text())["users"][0]["user"]["token"]
        with httpx2.stream(
            "GET",
            self.cluster.url + self.path.rpartition("/")[0],
            params={
                "watch": 1,
                "fieldSelector": f"metadata.name={self.name}",
                "resourceVersion": since["metadata"]["resourceVersion"],
            },
            headers={"Authorization": f"Bearer {admin}"},
            verify=ssl.create_default_context(cafile=self.cluster.ca_file),
            trust_env=False,
            timeout=PATIENCE_S,
        ) as watch:
            for line in watch.iter_lines():
                yield (version := json.loads(line)["object"])
                if version["metadata"]["resourceVersion"] == until["metadata"]["resourceVersion"]:
                    return

    def _pods(self):
        pods = self.cluster.read(f"/api/v1/namespaces/shop/pods?labelSelector=app={self.name}")
        return pods["items"]


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, controllers=True) as cluster:
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})
        for manifest in YAML(typ="safe").load_all(EXAMPLES / "kubernetes" / "rbac.yaml"):
            cluster.apply(manifest)
        yield cluster


# One test, because a control plane takes several seconds to start.
@pytest.mark.timeout(240)
def test_a_rollout_is_verified_only_by_its_pods_and_can_be_rolled_back(example, cluster):
    files = {
        f"{role}.token": cluster.token("shop", f"effectgate-{role}")
        for role in ("writer", "reader")
    }
    files["ca.crt"] = cluster.ca_file.read_text()
    gateway = example("kubernetes", env={"KUBE_URL": cluster.url}, files=files)

    web = Deployment(cluster, "web")
    stale_or_misnamed_changes_do_nothing(gateway, web)
    the_rollout_is_verified_once_the_pods_are_replaced(gateway, web)
    a_stalled_rollout_fails_and_is_rolled_back(gateway, Deployment(cluster, "cart", replicas=1))


def stale_or_misnamed_changes_do_nothing(gateway, web):
    seen = web.read()["metadata"]["resourceVersion"]
    web.cluster.patch(web.path, {"metadata": {"labels": {"edited": "meanwhile"}}})

    stale = gateway.agent.propose("set_image", web.change(V2, resource_version=seen)).json()
    assert stale["state"] == "failed"
    assert [each["reply"]["status"] for each in stale["attempts"]] == [409]

    misnamed = gateway.agent.propose("set_image", web.change(V2, container="wbe")).json()
    assert (misnamed["terminal"], misnamed["attempts"]) == (True, [])
    assert (web.images, web.read()["metadata"]["generation"]) == ([V1, PROXY], 1)


def the_rollout_is_verified_once_the_pods_are_replaced(gateway, web):
    untouched = web.read()
    rollout = gateway.agent.propose("set_image", web.change(V2), wait=0)
    eventually(lambda: web.read()["status"]["replicas"] == 3, "a new pod beside the old ones")

    def saw_it_so(operation):
        return operation["probes"] and operation["probes"][-1]["at"] > probed_before

    probed_before = gateway.agent.wait_until(rollout, lambda op: op["probes"])["probes"][-1]["at"]
    waiting = gateway.agent.wait_until(rollout, saw_it_so)
    assert (waiting["state"], waiting["probes"][-1]["verdict"]) == ("applied_unverified", "fail")
    assert web.pod_images == [V1, V1, V2]

    web.run_pods_until(lambda: gateway.agent.get(rollout)["verified"])
    assert web.pod_images == [V2, V2]
    assert (web.images, web.read()["metadata"]["generation"]) == ([V2, PROXY], 2)

    # No reply is lost here, so the lookup is tried on what the API server holds.
    tool = load_config(gateway.config_file, need_secrets=False).tools["set_image"]
    found_by = tool.plan.steps[0].reconcile.applied_when.holds
    for asker, found in (rollout.json()["id"], True), ("op_other", False):
        assert found_by({"response": {"body": web.read()}, "operation": {"id": asker}}) is found
    assert not found_by({"response": {"body": untouched}, "operation": {"id": "op_other"}})


def a_stalled_rollout_fails_and_is_rolled_back(gateway, cart):
    rollout = gateway.agent.propose("set_image", cart.change(V2), wait=0)
    eventually(lambda: cart.pod_images == [V1, V2], "a new pod beside the old ones")
    cart.cluster.patch(cart.path, {"spec": {"progressDeadlineSeconds": 1}})
    gateway.agent.wait_for_state(rollout, "validation_failed")

    cart.cluster.patch(cart.path, {"spec": {"progressDeadlineSeconds": 600}})
    eventually(
        lambda: (
            (now := cart.read())["status"]["observedGeneration"] == now["metadata"]["generation"]
        )
    )
    stalled = cart.read()
    rollback = gateway.operator.act(rollout, "compensate").json()
    assert rollback["state"] == "outcome_verified"
    assert (cart.images, cart.pod_images) == ([V1, PROXY], [V1])
    closed = gateway.agent.wait_until(rollout, lambda op: op["terminal"])
    assert (closed["verified"], closed["compensated_by"]) == (False, rollback["id"])

    # A probe could have come at any moment, also while the old timeout showed as current.
    tool = load_config(gateway.config_file, need_secrets=False).tools["set_image"]
    fails = tool.plan.validation.probes[0].fail_when.holds
    versions = list(cart.versions(stalled, cart.read()))
    assert any(
        each["status"]["observedGeneration"] == each["metadata"]["generation"]
        and "ProgressDeadlineExceeded" in {c["reason"] for c in each["status"]["conditions"]}
        for each in versions
    )
    assert not any(fails({"response": {"body": each}}) for each in versions)
