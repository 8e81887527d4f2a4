"""The service that every contender calls: as cheap as Python allows, with a ledger to check by."""

import asyncio
import json
import sys
from typing import Any, cast

import httptools
import uvloop

refunds: dict[bytes, list[Any]] = {}
counts = {"effects": 0, "duplicates": 0, "reads": 0}


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpRequestParser(self)
        self._url = self._body = b""

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        body = json.dumps(_answer(self._url, self._body)).encode()
        self._url = self._body = b""
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        self._transport.write(head % len(body) + body)


def _answer(url: bytes, body: bytes) -> object:
    if url.startswith(b"/charges/"):
        refund = {**json.loads(body), "charge": url.split(b"/")[2].decode(), "status": "succeeded"}
        same = refunds.setdefault(refund["reference"].encode(), [])
        counts["duplicates" if same else "effects"] += 1
        same.append(refund)
        return refund
    if url.startswith(b"/refunds?reference="):
        counts["reads"] += 1
        return {"data": refunds.get(url.partition(b"=")[2], [])}
    taken = dict(counts)  # anything else takes the ledger and starts a new one
    counts.update(dict.fromkeys(counts, 0))
    refunds.clear()
    return taken


async def _serve(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(
        Connection, "127.0.0.1", port, backlog=4096
    )
    print("listening on http", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
