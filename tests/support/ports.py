"""Loopback ports that stay a test's own while its server is stopped."""

import socket
import sys


class Port:
    """A port `number` that refuses connections until a server with SO_REUSEADDR listens on it.

    On Linux it stays bound until `close`, so that a parallel test is not handed the same one.
    """

    def __init__(self):
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", 0))
        self.number = self._socket.getsockname()[1]
        if sys.platform != "linux":
            self._socket.close()

    def close(self):
        self._socket.close()
