"""The kubelet's part, for a cluster that has no node: a pod's containers as local processes.

A container gets only the variables and volumes that its spec gives it, read from the API server.
With no namespaces to put it in, its mount paths are moved under a folder, and every address
becomes a free port on loopback.
"""

import base64
import contextlib
import re
import ssl
import subprocess
import sys
from pathlib import Path

import httpx2

from tests.support.ports import Port
from tests.support.processes import Process
from tests.support.programs import program
from tests.support.waiting import PATIENCE_S, eventually


class Pod(contextlib.ExitStack):
    def __init__(self, cluster, manifest, folder):
        super().__init__()
        self.spec, self._metadata = manifest["spec"], manifest["metadata"]
        self._cluster, self._folder = cluster, folder / self._metadata["name"]
        self._api = f"/api/v1/namespaces/{self._metadata['namespace']}"
        self._folder.mkdir()
        self.ports = {
            number: self.enter_context(contextlib.closing(Port())).number
            for number in (8080, 8181, 8282)
        }
        self.containers = {
            each["name"]: each
            for each in [*self.spec.get("initContainers", ()), *self.spec["containers"]]
        }
        self.processes = {}
        for volume in self.spec["volumes"]:
            (self._folder / volume["name"]).mkdir()

    def start(self):
        """Run the chart's containers in order, each once the last has finished or started."""
        for name, container in self.containers.items():
            if not container["image"].startswith("effectgate:"):
                continue
            argv = container.get("command") or ["effectgate", *container["args"]]
            if "startupProbe" not in container:
                done = self.run(name, *argv)
                assert done.returncode == 0, done.stdout + done.stderr
                continue
            process = self.processes[name] = Process(self._folder / f"{name}.log")
            self.callback(process.kill)
            options = self._prepare(name)
            process.spawn([self.local(name, each) for each in argv], **options)
            if name == "effectgate":
                process.wait_for_log("listening on")  # to spare a process for each early probe
            self._wait_for_start(name)
        return self

    def run(self, name, *argv, env=None):
        """As `kubectl exec` would."""
        options = self._prepare(name)
        options["env"] |= env or {}
        argv = [self.local(name, each) for each in argv]
        return subprocess.run(
            argv, capture_output=True, text=True, timeout=2 * PATIENCE_S, **options
        )

    def passes(self, name, probe):
        probe = self.containers[name][probe]
        if "exec" in probe:
            return self.run(name, *probe["exec"]["command"]).returncode == 0
        get = probe["httpGet"]
        url = f"{get['scheme']}://127.0.0.1:{self.ports[get['port']]}{get['path']}"
        # The kubelet checks no certificate.
        unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
        try:
            return httpx2.get(url, verify=unchecked, trust_env=False).is_success
        except httpx2.TransportError:
            return False

    def read(self, name, path):
        self._prepare(name)
        return Path(self.local(name, path)).read_text()

    def visible_to(self, name):
        """The text of every variable and file that a container has."""
        env = self._prepare(name)["env"]
        files = [file for folder in self._mounts(name).values() for file in folder.rglob("*")]
        texts = [file.read_text(errors="replace") for file in files if file.is_file()]
        return "\n".join([*env.values(), *texts])

    def local(self, name, text):
        """Text from a container's spec or files, with its paths and addresses as they are here."""
        mounts = self._mounts(name)
        paths = "|".join(map(re.escape, mounts))
        text = re.sub(rf"({paths})(?![\w-])", lambda found: str(mounts[found[1]]), text)
        return re.sub(
            r"(?:127\.0\.0\.1|0\.0\.0\.0)(:|', )(8080|8181|8282)\b",
            lambda found: f"127.0.0.1{found[1]}{self.ports[int(found[2])]}",
            text,
        )

    def _wait_for_start(self, name):
        process = self.processes[name]
        eventually(
            lambda: not process.running or self.passes(name, "startupProbe"), lambda: process.log
        )
        assert process.running, process.log

    def _mounts(self, name):
        mounts = self.containers[name]["volumeMounts"]
        return {
            mount["mountPath"]: self._folder / mount["name"]
            for mount in mounts
            if mount["mountPath"] != "/tmp"
        }

    def _prepare(self, name):
        container, folders = self.containers[name], self._mounts(name).values()
        for volume in self.spec["volumes"]:
            folder = self._folder / volume["name"]
            if folder in folders and not any(folder.iterdir()):
                for path, text in self._files(volume).items():
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    is_config = path == "effectgate.yaml"
                    (folder / path).write_text(self._config(text) if is_config else text)
        env = {"PATH": f"{Path(sys.executable).parent}:{program('opa').parent}"}
        for source in container.get("envFrom", ()):
            env |= self._secret(source["secretRef"]["name"])
        for variable in container.get("env", ()):
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                env[variable["name"]] = self._secret(reference["name"])[reference["key"]]
            else:
                env[variable["name"]] = self.local(name, variable["value"])
        return {"env": env, "cwd": self._folder}

    def _config(self, text):
        text = self.local("effectgate", text)
        assert "0.0.0.0" not in text and f"jwks_url: {self._cluster.url}/" in text
        return text

    def _files(self, source):
        if "projected" in source:
            sources = source["projected"]["sources"]
            return {path: text for each in sources for path, text in self._files(each).items()}
        if wanted := source.get("serviceAccountToken"):
            return {wanted["path"]: self._token(wanted)}
        if wanted := source.get("configMap"):
            data = self._cluster.read(f"{self._api}/configmaps/{wanted['name']}")["data"]
        elif wanted := source.get("secret"):
            data = self._secret(wanted.get("secretName") or wanted["name"])
        else:
            return {}
        if "items" not in wanted:
            return data
        items = [it for it in wanted["items"] if it["key"] in data or not wanted.get("optional")]
        return {item["path"]: data[item["key"]] for item in items}

    def _secret(self, name):
        data = self._cluster.read(f"{self._api}/secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _token(self, projection):
        owner = {"kind": "Pod", "name": self._metadata["name"], "uid": self._metadata["uid"]}
        spec = {
            "audiences": [projection["audience"]] if "audience" in projection else [],
            "expirationSeconds": projection["expirationSeconds"],
            "boundObjectRef": owner,
        }
        path = f"{self._api}/serviceaccounts/{self.spec['serviceAccountName']}/token"
        return self._cluster.request("POST", path, {"spec": spec})["status"]["token"]
