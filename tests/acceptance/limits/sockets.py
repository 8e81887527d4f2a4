"""Clients that an HTTP library would not let a test be."""

import http.client
import json
import select
import socket
from contextlib import ExitStack, suppress

from tests.support.configs import token_of
from tests.support.waiting import PATIENCE_S

APIS = ("/v1/operations", "/mcp")


def head(path, *headers, method="POST", subject="agent"):
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", *headers]
    lines += ["Content-Type: application/json", "Accept: application/json, text/event-stream"]
    if subject:
        lines.append(f"Authorization: Bearer {token_of(subject)}")
    return "\r\n".join([*lines, "", ""]).encode()


class Sockets(ExitStack):
    def __init__(self, gateway):
        super().__init__()
        self._address = "127.0.0.1", int(gateway.url.rpartition(":")[2])

    def open(self, first=b""):
        connection = self.enter_context(socket.create_connection(self._address, PATIENCE_S))
        with suppress(ConnectionError):
            connection.sendall(first)
        return connection


def pour(connection, piece, most_bytes=2**30):
    """Send `piece` over and over, reading nothing. Returns how much went before the hang-up."""
    sent = 0
    with suppress(ConnectionError):
        while sent < most_bytes:
            connection.sendall(piece)
            sent += len(piece)
    return sent


def answered(connections):
    """Those with something to read."""
    ready = select.select(connections, [], [], 0)[0]
    return [each for each in connections if each in ready]


def refusal(connection):
    """The status and problem code of the next reply, from either API."""
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        body = json.load(reply)
    return reply.status, (body["error"]["data"] if "error" in body else body)["code"]


def rest_of(connection):
    """All that arrives until the gateway hangs up. Times out if it never does."""
    received = bytearray()
    with suppress(ConnectionError):
        while piece := connection.recv(2**16):
            received += piece
    return bytes(received)
