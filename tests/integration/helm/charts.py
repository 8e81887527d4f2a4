"""Running helm over the chart, with values as plain dicts."""

import json
import shutil
import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from tests import ROOT
from tests.support.configs import base_config, grant, merged
from tests.support.programs import program
from tests.support.waiting import PATIENCE_S

CHART = ROOT / "helm"
AGENT = {"pod": {"containers": [{"name": "agent", "image": "agent"}]}}
SIDECAR = {"mode": "sidecar", "agent": AGENT}
FLEET = {"journal": {"postgresSecret": "journal"}}
NAME = "shop-effectgate"
OPA = {"opa": {"enabled": True}}
BUNDLES = {"bundles": {"main": {"service": "store"}}}
MONITORED = {"monitoring": {"serviceMonitor": True, "tokenSecret": "metrics"}}


class Refusal(Exception):
    """What helm said when it failed."""


def config(namespace="acme", **overrides):
    """Values with the usual configuration, and a grant for a namespace's service accounts."""
    grants = [grant("refund", subjects=[f"system:serviceaccount:{namespace}:*"], tenant=namespace)]
    return {"config": json.dumps(base_config(grants=grants, **overrides))}


def values(*layers):
    result = {
        "image": {"repository": "effectgate"},
        **config(),
        "secrets": {"env": ["payments"]},
    }
    for layer in layers:
        result = merged(result, layer)
    return result


class Helm:
    """It has a cluster only if given one's kubeconfig, and never the developer's."""

    def __init__(self, folder, kubeconfig=None):
        self._folder = folder
        self._env = {"HOME": str(folder), "KUBECONFIG": str(kubeconfig or folder / "none")}

    def run(self, *arguments, values=None):
        done = subprocess.run(
            [program("helm"), *arguments, *(() if values is None else ["--values=-"])],
            input=json.dumps(values),
            env=self._env,
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE_S,
        )
        if done.returncode:
            raise Refusal(done.stdout + done.stderr)
        return done

    def render(self, values, chart=CHART, *options, release="shop"):
        """The objects by `KIND/NAME`."""
        done = self.run("template", release, chart, "--namespace=acme", *options, values=values)
        objects = YAML(typ="safe", pure=True).load_all(done.stdout)
        return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects if each}

    def install(self, namespace, values, chart=CHART):
        arguments = ["upgrade", "--install", "shop", chart, f"--namespace={namespace}"]
        return self.run(*arguments, values=values)

    def parent_chart(self):
        """`shop`, with the chart packaged into it as `helm dependency build` would."""
        chart = shutil.copytree(Path(__file__).with_name("shop"), self._folder / "shop")
        self.run("package", CHART, f"--destination={chart / 'charts'}")
        return chart
