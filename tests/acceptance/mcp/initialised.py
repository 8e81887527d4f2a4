"""A gateway in front of one MCP server, as `effectgate init` configures it."""

import json

from ruamel.yaml import YAML


def initialised(gateways, command):
    """A gateway that has not started, its configuration to edit, and what `init` printed.

    The server may use sampling and roots. The gateway will listen on any free port.
    """
    gateway = gateways(start=False)
    gateway.config_file.unlink()
    allowed = "--allow", "sampling", "--allow", "roots"
    ran = gateway.run("init", "--json", *allowed, "--mcp", "--", *command)
    assert ran.returncode == 0, ran.stderr
    config = YAML(typ="safe").load(gateway.config_file) | {"listen": "127.0.0.1:0"}
    return gateway, config, json.loads(ran.stdout)
