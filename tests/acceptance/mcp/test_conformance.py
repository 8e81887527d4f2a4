"""The MCP conformance suite's server scenarios, through a gateway in front of a fixture server.

Every scenario that the suite lists is in `RUN` or in `LEFT_OUT`. One that is run passes only if
none of its checks fails, warns or is skipped.
"""

import json
import re
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest

from tests.acceptance.mcp import conformance_server
from tests.acceptance.mcp.clients import NEW, OLD
from tests.acceptance.mcp.initialised import initialised
from tests.support.programs import program


def named(prefix, *endings):
    return [f"{prefix}-{ending}" for ending in endings]


BOTH = [
    *("tools-list", "json-schema-2020-12", "completion-complete"),
    *("dns-rebinding-protection", "server-sse-multiple-streams"),
    *named("tools-call", "simple-text", "image", "audio", "embedded-resource", "mixed-content"),
    *named("tools-call", "error", "with-progress"),
    *named("resources", "list", "read-text", "read-binary", "templates-read"),
    *named("prompts", "list", "get-simple", "get-with-args"),
    *named("prompts", "get-embedded-resource", "get-with-image"),
]
RUN = {
    OLD: [
        *BOTH,
        *named("server", "initialize", "session-lifecycle", "sse-polling"),
        *("ping", "logging-set-level", "resources-subscribe", "resources-unsubscribe"),
        *named("tools-call", "with-logging", "sampling", "elicitation"),
        *named("elicitation", "sep1034-defaults", "sep1330-enums"),
    ],
    NEW: [
        *BOTH,
        *("server-stateless", "caching", "sep-2164-resource-not-found"),
        *named("http", "header-validation", "custom-header-server-validation"),
        *named("input-required-result-basic", "elicitation", "sampling", "list-roots"),
        *named("input-required-result", "request-state", "tampered-state", "result-type"),
        *named("input-required-result", "multiple-input-requests", "multi-round"),
        *named("input-required-result", "missing-input-response", "ignore-extra-params"),
        *named("input-required-result", "non-tool-request", "unsupported-methods"),
        *named("input-required-result", "capability-check", "validate-input"),
    ],
}
LEFT_OUT = {
    "Tasks are an optional extension, which the gateway does not advertise.": [
        *named("tasks", "lifecycle", "capability-negotiation", "wire-fields", "request-headers"),
        *named("tasks", "request-state-removal", "mrtr-input", "mrtr-composition"),
        *named("tasks", "dispatch-and-envelope", "status-notifications", "required-task-error"),
    ],
    "Skills are an optional extension, which the gateway does not advertise.": [
        *named("sep-2640-skills", "directory", "enumeration", "manifest"),
    ],
}
# It examines how a stream is resumed, and the gateway answers a silent call with plain JSON.
NOTHING_TO_CHECK = {"server-sse-polling": "server-sse-content-type"}

# The suite gives some answers half a second, which a busy machine can miss. It also waits out one
# of its longer timers, to see that nothing comes, so those grow less.
PATIENT_TIMERS = """
const plain = setTimeout;
const patient = (ms) => (ms >= 500 && ms < 1000 ? 20000 : ms === 1500 ? 5000 : ms);
globalThis.setTimeout = (action, ms, ...rest) => plain(action, patient(ms), ...rest);
"""


class WithToken(socketserver.StreamRequestHandler):
    """The suite cannot send a token, so this adds one. Each connection carries one request."""

    def handle(self):
        head = [self.rfile.readline()]
        while (line := self.rfile.readline()).strip():
            if not line.lower().startswith(b"connection:"):
                head.append(line)
        head.append(b"Authorization: Bearer %s\r\nConnection: close\r\n\r\n" % self.server.token)
        with (
            socket.create_connection(self.server.gateway) as gateway,
            gateway.makefile("rb") as back,
        ):
            gateway.sendall(b"".join(head))
            replying = threading.Thread(target=_carry, args=[back, self.connection])
            replying.start()
            _carry(self.rfile, gateway)
            replying.join()


def _carry(source, sink):
    with suppress(OSError):
        while data := source.read1():
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def with_token(gateway, token):
    """Yields a URL at which `/mcp` needs no token."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), WithToken) as front:
        front.gateway, front.token = ("127.0.0.1", urlsplit(gateway.url).port), token.encode()
        threading.Thread(target=front.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{front.server_address[1]}/mcp"
        finally:
            front.shutdown()


def suite(*arguments, node_options=(), **options):
    argv = [program("node22"), *node_options, program("mcp-conformance"), *arguments]
    return subprocess.run(argv, capture_output=True, text=True, **options)


def test_every_scenario_is_run_or_left_out_for_a_reason():
    lines = re.findall(
        r"^ +- (\S+)(.*)$", suite("list", "--server", check=True).stdout, re.MULTILINE
    )
    for version, scenarios in RUN.items():
        assert set(scenarios) == {name for name, versions in lines if version in versions}
    left_out = {name for names in LEFT_OUT.values() for name in names}
    assert left_out == {name for name, _ in lines} - {*RUN[OLD], *RUN[NEW]}


@pytest.mark.parametrize("version", RUN)
def test_the_scenarios_pass(gateways, version, tmp_path):
    program("mcp-conformance")
    server = sys.executable, "-S", conformance_server.__file__, version
    gateway, config, printed = initialised(gateways, server)
    # Several scenarios make the same call, and each means it as a new one.
    for tool in config["tools"].values():
        if "repeat_window" in tool:
            tool["repeat_window"] = "0s"
    gateway.write_config(config)
    gateway.start()

    (timers := tmp_path / "timers.cjs").write_text(PATIENT_TIMERS)
    with with_token(gateway, printed["tokens"]["agent"]) as url:
        # One run of them all costs far less than a run for each.
        options = "--suite", "all", "--spec-version", version, "--output-dir", tmp_path
        ran = suite("server", "--url", url, *options, node_options=["-r", timers], cwd=tmp_path)

    faults = []
    for scenario in RUN[version]:
        reports = list(tmp_path.glob(f"server-{scenario}-2*/checks.json"))
        assert len(reports) == 1, f"{scenario} did not run:\n{ran.stderr}"
        checks = json.loads(reports[0].read_text())
        faults += [
            f"{scenario}: {each['id']}: {each['status']}: {each.get('errorMessage')}"
            for each in checks
            if each["status"] not in ("SUCCESS", "INFO")
        ]
        expected = NOTHING_TO_CHECK.get(scenario)
        if not any(each["status"] == "SUCCESS" or each["id"] == expected for each in checks):
            faults.append(f"{scenario}: no check succeeded")
    assert not faults, "\n".join(faults)
