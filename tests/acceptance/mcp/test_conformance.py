"""The MCP conformance suite's scenarios for a server that has only tools.

Left out are those for prompts, resources, completion, logging, progress, sampling, elicitation,
tasks and sessions, none of which the gateway offers.
"""

import http.client
import json
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.acceptance.mcp.clients import NEW, OLD
from tests.integration.adapters import old_mcp_server
from tests.support.configs import base_config, grant, token_of
from tests.support.gateway import Gateways
from tests.support.programs import program

TEXT = {"type": "text", "text": "This is a simple text response for testing."}
IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
RESOURCE = {"type": "resource", "resource": {"uri": "t://a", "mimeType": "text/plain", "text": "a"}}
ANSWERS = {
    "test_simple_text": {"content": [TEXT]},
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [{**IMAGE, "type": "audio", "mimeType": "audio/wav"}]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [TEXT, IMAGE, RESOURCE]},
    "test_error_handling": {"content": [TEXT], "isError": True},
    "test_headers": {"content": [TEXT]},
    "json_schema_2020_12_tool": {"content": [TEXT]},
}
SCHEMAS = {
    "test_headers": {
        "type": "object",
        "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
    },
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}},
        "allOf": [{"anyOf": [{"required": ["address"]}, {"maxProperties": 0}]}],
        "if": {"required": ["address"]},
        "then": {"minProperties": 1},
        "else": {"maxProperties": 0},
        "additionalProperties": False,
    },
}
CONTENT = ("simple-text", "image", "audio", "embedded-resource", "mixed-content", "error")
BOTH = [
    *("tools-list", "json-schema-2020-12", "dns-rebinding-protection"),
    *(f"tools-call-{each}" for each in CONTENT),
]
ONLY_NEW = [
    *("server-stateless", "caching", "server-sse-multiple-streams"),
    *("http-header-validation", "http-custom-header-server-validation"),
]
SCENARIOS = {OLD: ["server-initialize", "ping", *BOTH], NEW: [*ONLY_NEW, *BOTH]}
# Checks, within those scenarios, of prompts, resources, and a tool that samples from the client.
NOT_OFFERED = {
    "sep-2549-prompts-list-caching-hints",
    "sep-2549-resources-list-caching-hints",
    "sep-2549-resources-templates-list-caching-hints",
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
}


class WithToken(BaseHTTPRequestHandler):
    """The suite cannot send a token, so this adds one and changes nothing else."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(http.client.HTTPConnection(self.server.gateway_address)) as gateway:
            gateway.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
            for header in [*self.headers.items(), ("Authorization", f"Bearer {token_of('agent')}")]:
                gateway.putheader(*header)
            gateway.endheaders(body)
            reply = gateway.getresponse()
            self.send_response_only(reply.status)
            for header in reply.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.read())

    do_GET = do_DELETE = do_POST


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program("mcp-conformance")
    tools = {
        name: {
            "description": "Gives a prepared answer.",
            "kind": "read",
            "input_schema": SCHEMAS.get(name, {"type": "object"}),
            "call": {"target": "old", "tool": "raw", "arguments": {"result": json.dumps(answer)}},
        }
        for name, answer in ANSWERS.items()
    }
    config = base_config(tools={"refund": None, **tools}, grants=[grant("*")])
    config["targets"] = {"old": {"mcp": {"command": [sys.executable, old_mcp_server.__file__]}}}
    with (
        closing(Gateways(tmp_path_factory.mktemp("conformance"), {})) as gateways,
        ThreadingHTTPServer(("127.0.0.1", 0), WithToken) as front,
    ):
        front.gateway_address = gateways(config).url.removeprefix("http://")
        threading.Thread(target=front.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{front.server_port}/mcp"
        front.shutdown()


@pytest.mark.parametrize("version", SCENARIOS)
def test_the_scenarios_for_tools_pass(url, version, tmp_path):
    # One run of them all costs far less than a run for each.
    suite = [program("node22"), program("mcp-conformance"), "server", "--url", url]
    options = ["--suite", "all", "--spec-version", version, "--output-dir", tmp_path]
    subprocess.run([*suite, *options], capture_output=True, cwd=tmp_path)
    for scenario in SCENARIOS[version]:
        (report,) = tmp_path.glob(f"server-{scenario}-2*/checks.json")
        checks = [each for each in json.loads(report.read_text()) if each["id"] not in NOT_OFFERED]
        assert [each for each in checks if each["status"] == "FAILURE"] == [], scenario
        assert any(each["status"] == "SUCCESS" for each in checks), scenario
