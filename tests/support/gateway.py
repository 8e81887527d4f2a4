"""Real gateway processes, each with a folder and a configuration of its own.

    def test_refund_is_verified(gateways, target):
        gateway = gateways()                    # or gateways(base_config(...)), or YAML text
        reply = gateway.agent.propose("refund", refund(), key="k1")
        assert reply.json()["state"] == "outcome_verified"
        assert len(target.refunds) == 1

    fleet = gateways.fleet(3, base_config(journal={"url": postgres_url}))

`configs` builds configurations and `callers` lists the REST calls. A failed test's report shows
each gateway's log.
"""

import contextlib
import io
import os
import re
import signal
import ssl
import subprocess
import sys

import httpx2
from ruamel.yaml import YAML

from tests.support.callers import Caller
from tests.support.configs import base_config, token_of
from tests.support.forks import can_fork, run_forked
from tests.support.processes import Process
from tests.support.waiting import PATIENCE_S

EFFECTGATE = (sys.executable, "-m", "effectgate")
RELOADED = "configuration reloaded"
NOT_RELOADED = "configuration not reloaded"


class Gateway(Process):
    """Also has what every `Process` has: stop, kill, freeze, thaw, log and wait_for_log."""

    def __init__(self, folder, config, *, env=None, files=None, command=EFFECTGATE, ca_file=None):
        """`files` maps names in the folder to their text. `command` is what precedes `serve`.

        `ca_file`, in the folder or absolute, is what callers trust if the gateway speaks TLS.
        """
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(folder.with_name(f"{folder.name}.log"))
        self.folder = folder
        self.config_file = folder / "effectgate.yaml"
        self.command = command
        self.env = {**_inherited_env(folder), **(env or {})}
        self.url = None
        for name, text in (files or {}).items():
            self.write_file(name, text)
        self.write_config(config)
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if ca_file is not None:
            trust.load_verify_locations(folder / ca_file)
        # No connection is reused, so none can turn out to have been closed by a restart.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx2.Client(
            verify=trust, trust_env=False, timeout=2 * PATIENCE_S, limits=limits
        )
        self.agent = self.caller("agent")
        self.approver = self.caller("approver")
        self.operator = self.caller("operator")
        self.auditor = self.caller("auditor")
        self.fleet_operator = self.caller("fleet-operator")

    def caller(self, subject=None, *, token=None):
        """Calls as a subject from `configs`, or with a given token, or else with none."""
        return Caller(self, token_of(subject) if subject else token)

    def write_file(self, name, text):
        """Replace a file in one step, so that a running gateway never reads half of it."""
        path, draft = self.folder / name, self.log_file.with_suffix(".draft")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(text.encode())
        draft.replace(path)

    def write_config(self, config):
        """Save a dict or YAML text as the configuration. It stays at hand as `config`."""
        self.config = config
        self.write_file(self.config_file.name, config if isinstance(config, str) else _yaml(config))

    def launch(self, env=None):
        """Start the process without waiting for it. `env` is added for this run alone."""
        arguments, env = ["serve", "--config", self.config_file], {**self.env, **(env or {})}
        if self.command is EFFECTGATE and can_fork(env):
            self.fork_effectgate(arguments, cwd=self.folder, env=env)
        else:
            self.spawn([*self.command, *arguments], cwd=self.folder, env=env)
        return self

    def wait_until_ready(self):
        line = self.wait_for_log("listening on http")
        self.url = re.search(r"listening on (https?://127\.0\.0\.1:\d+)", line)[1]
        return self

    def start(self, env=None):
        """Start it and wait until it listens, on a new port each time."""
        return self.launch(env).wait_until_ready()

    def restart(self, *, kill=False, env=None):
        if kill:
            self.kill()
        else:
            self.stop()
        return self.start(env)

    def reload(self, config=None):
        """Save `config` if given, send SIGHUP, and say whether the gateway took it."""
        since = len(self.log)
        if config is not None:
            self.write_config(config)
        self.send_signal(signal.SIGHUP)
        return NOT_RELOADED not in self.wait_for_log(RELOADED, NOT_RELOADED, since=since)

    def run(self, *arguments, subject=None, env=None, input=""):
        """Run a command such as `ops --json` in the folder, as `subject` if it calls a gateway."""
        url = {} if self.url is None else {"EFFECTGATE_URL": self.url}
        token = {} if subject is None else {"EFFECTGATE_TOKEN": token_of(subject)}
        env = {**self.env, **url, **token, **(env or {})}
        options = {"cwd": self.folder, "env": env, "input": input, "timeout": 2 * PATIENCE_S}
        if self.command is EFFECTGATE and can_fork(env):
            return run_forked(arguments, **options)
        argv = [*self.command, *arguments]
        return subprocess.run(argv, capture_output=True, text=True, **options)

    def close(self):
        self.kill()
        self.http.close()


class Gateways:
    """Makes gateways that know the target's address and keys, and ends them all on `close`."""

    def __init__(self, folder, env):
        self._folder = folder
        self._env = env
        self._cleanup = contextlib.ExitStack()
        self.made = []

    def __call__(self, config=None, *, start=True, env=None, **options):
        """A gateway, listening unless `start` is false. `options` are those of `Gateway`."""
        gateway = Gateway(
            self._folder / f"gateway-{len(self.made) + 1}",
            base_config() if config is None else config,
            env={**self._env, **(env or {})},
            **options,
        )
        self._cleanup.callback(gateway.close)
        self.made.append(gateway)
        return gateway.start() if start else gateway

    def fleet(self, count, config, **options):
        """Several gateways, started at the same moment."""
        fleet = [self(config, start=False, **options).launch() for _ in range(count)]
        return [gateway.wait_until_ready() for gateway in fleet]

    def close(self):
        self._cleanup.close()


def _inherited_env(folder):
    """Without what would point a gateway or a command at a developer's own services and keys."""
    # Under pytest, the `state_home` fixture has already set it.
    state = {} if "PYTEST_VERSION" in os.environ else {"XDG_STATE_HOME": folder.with_name("state")}
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("EFFECTGATE_", "OTEL_", "PAYMENTS_", "PG"))
    }
    return inherited | state


def _yaml(config):
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(config, text)
    return text.getvalue()
