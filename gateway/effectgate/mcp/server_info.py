"""Says what the gateway offers one caller: its servers' capabilities and instructions.

Both come from the lock, so no server is asked. A client must be able to connect while the policy
is unavailable. It is then told of every capability, and given no server's instructions.
"""

from effectgate.interface.gateway import Gateway
from effectgate.mcp.catalogue import INSTRUCTIONS
from effectgate.mcp.offered import KINDS
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Json


async def capabilities(gateway: Gateway) -> dict[str, Json]:
    """Every list can change, whatever its server says, since grants can."""
    try:
        servers = [each.pin for each in gateway.servers() if await each.is_granted()]
        pins = {name: [each.pin for each in await gateway.sources(name)] for name in KINDS}
    except Refused:
        servers = [*gateway.config.servers.values()]
        pins = {name: [each for each in servers if name in each.capabilities] for name in KINDS}
    shown: dict[str, Json] = {"tools": {"listChanged": True}}
    shown |= {name: {"listChanged": True} for name in pins if pins[name]}
    if any("subscribe" in each.capabilities for each in pins["resources"]):
        shown["resources"]["subscribe"] = True
    if any("completions" in each.capabilities for name in pins for each in pins[name]):
        shown["completions"] = {}
    if any("logging" in each.capabilities for each in servers):
        shown["logging"] = {}
    return shown


async def instructions(gateway: Gateway) -> str:
    """Those of the servers on which the caller has a grant, and then the gateway's own."""
    try:
        servers = [each for each in gateway.servers() if await each.is_granted()]
    except Refused:
        servers = []
    texts = [
        (f"About the server `{each.target}`:\n\n" if servers[1:] else "")
        + each.masked(each.pin.instructions)
        for each in servers
        if each.pin.instructions
    ]
    return "\n\n".join([*texts, INSTRUCTIONS])
