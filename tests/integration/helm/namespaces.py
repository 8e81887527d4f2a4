"""A namespace of its own for each test, which enforces the restricted Pod Security profile."""

import contextlib
import itertools

from tests.integration.helm.charts import CHART, Helm, config, values
from tests.integration.helm.pods import Pod
from tests.support.waiting import eventually

_numbers = itertools.count(1)


class Namespace(contextlib.ExitStack):
    def __init__(self, cluster, folder):
        super().__init__()
        self.cluster, self.name, self._folder = cluster, f"team-{next(_numbers)}", folder
        self.helm = Helm(folder, cluster.kubeconfig)
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.name, "labels": labels}
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        # A controller that is not running here puts this in every namespace.
        self.add("ConfigMap", "kube-root-ca.crt", data={"ca.crt": cluster.ca_file.read_text()})

    def add(self, kind, name, **fields):
        metadata = {"name": name, "namespace": self.name}
        self.cluster.apply({"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields})

    def items(self, group, plural):
        return self.cluster.read(f"/{group}/v1/namespaces/{self.name}/{plural}")["items"]

    def values(self, *layers, **overrides):
        identity = {"issuer": "https://kubernetes.default.svc", "apiServer": self.cluster.url}
        return values({"identity": identity}, config(self.name, **overrides), *layers)

    def install(self, values, chart=CHART):
        self.helm.install(self.name, values, chart)

    def pods(self, label, count=1):
        """Those that the cluster made, and so admitted."""

        def made():
            pods = self.items("api", "pods")
            pods = [
                each for each in pods if f"effectgate.dev/{label}" in each["metadata"]["labels"]
            ]
            return len(pods) == count and pods

        found = eventually(made, lambda: self.items("apis/apps", "replicasets"))
        return [self.enter_context(Pod(self.cluster, each, self._folder)) for each in found]
