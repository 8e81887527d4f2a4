"""The gateway that a relay starts, which outlives it: `python -m effectgate.serving.background`.

Its arguments are the configuration, the gateway's id in the meeting place, and the descriptors of
its two listening sockets. Its standard error goes to the relay until it is ready.
"""

import gc
import os
import socket
import sys
from importlib import import_module
from pathlib import Path


def main() -> int:
    if os.fork():  # some clients kill every descendant of their server, in any process group
        os._exit(0)
    config_file, gateway_id, *descriptors = sys.argv[1:]
    clients, http = (socket.socket(fileno=int(each)) for each in descriptors)
    for each in clients, http:
        each.set_inheritable(False)

    gc.disable()  # a client is waiting, and imports leave next to no garbage
    from effectgate.serving import process
    from effectgate.serving.meeting_place import Entrance

    import_module("effectgate.mcp.protocol")
    gc.freeze()
    gc.enable()
    return process.serve_in_background(Path(config_file), Entrance(gateway_id, clients, http))


if __name__ == "__main__":
    sys.exit(main())
