"""A real OPA server on loopback, which keeps its address when it is stopped and started again.

    with OpaServer(tmp_path, token="s3cret") as opa:    # serves the built-in pack
        ... opa.url ...
        opa.stop(); opa.start(); opa.freeze(); opa.thaw()

`rego` is text to serve in place of the pack, and `bundle` a file to; `OpaServer.load` swaps them.
"""

import http.client
import json
import ssl

from effectgate_policies.loading import build_bundle
from tests.support.ports import Port
from tests.support.processes import Process
from tests.support.programs import program
from tests.support.waiting import eventually

AUTHORIZATION = """package system.authz

default allow := false

allow if input.path == ["health"]

allow if {
	input.identity == %s
	[input.method, input.path] in [
		["POST", ["v1", "data", "effectgate", "decision"]],
		["GET", ["v1", "status"]],
	]
}
"""


class OpaServer(Process):
    """`config` is OPA's own configuration; if it names `bundles`, nothing else is served.

    `tls` is the paths of a certificate for 127.0.0.1, which is its own CA, and of its key.
    """

    def __init__(self, folder, *, rego=None, bundle=None, token=None, config=None, tls=None):
        self._program = program("opa")
        self.folder = folder / "opa-server"
        self.folder.mkdir()
        super().__init__(self.folder / "log")
        self.token = token
        self._rego, self._bundle, self._config, self._tls = rego, bundle, config or {}, tls
        self._port = Port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._port.number}"

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.kill()
        self._port.close()

    def start(self):
        address = f"--addr=127.0.0.1:{self._port.number}"
        argv = [self._program, "run", "--server", address, "--skip-version-check"]
        argv += ["--log-level=error", "-c", self._write("config.json", json.dumps(self._config))]
        if self._tls:
            argv += [f"--tls-cert-file={self._tls[0]}", f"--tls-private-key-file={self._tls[1]}"]
        if self.token:
            argv += ["--authentication=token", "--authorization=basic"]
            argv.append(self._write("authz.rego", AUTHORIZATION % json.dumps(self.token)))
        self.spawn(argv + self._served(), cwd=self.folder)
        eventually(self._ready, lambda: f"OPA to start:\n{self.log}")

    def restart(self):
        self.kill()
        self.start()

    def load(self, *, rego=None, bundle=None):
        """Restart with another policy; with neither argument, the built-in pack."""
        self._rego, self._bundle = rego, bundle
        self.restart()

    def _served(self):
        if self._rego is not None:
            return [self._write("policy.rego", self._rego)]
        if "bundles" in self._config:
            return []
        content = self._bundle.read_bytes() if self._bundle else build_bundle(None).content
        (self.folder / "bundle.tar.gz").write_bytes(content)
        return ["bundle.tar.gz"]

    def _write(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")
        return name

    def _ready(self):
        if not self.running:
            raise AssertionError(f"OPA exited:\n{self.log}")
        if self._tls:
            context = ssl.create_default_context(cafile=self._tls[0])
            link = http.client.HTTPSConnection("127.0.0.1", self._port.number, context=context)
        else:
            link = http.client.HTTPConnection("127.0.0.1", self._port.number)
        try:
            link.request("GET", "/health?bundles")
            return link.getresponse().status == 200
        except OSError:
            return False
        finally:
            link.close()
