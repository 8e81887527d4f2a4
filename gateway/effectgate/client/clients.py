"""The two clients. They differ only in how they wait for a reply and for a pause."""

import asyncio
import time
from typing import Self, TypeVar, cast

import httpx2

from effectgate.client.connection import Connection, File, Token
from effectgate.client.exchange import Pause, Plan
from effectgate.client.routes import Routes

T = TypeVar("T")


class Client(Routes):
    """A blocking client, safe to share between threads.

    What is not given comes from EFFECTGATE_URL, EFFECTGATE_TOKEN or EFFECTGATE_TOKEN_FILE, and
    EFFECTGATE_CA_FILE. A token that rotates may be a function, which is called for each request.
    """

    def __init__(
        self, url: str | None = None, token: Token | None = None, *, ca_file: File | None = None
    ) -> None:
        self._connection = Connection(url, token, ca_file)
        self._http = httpx2.Client(**self._connection.client_options())

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, plan: Plan[T]) -> T:
        reply: httpx2.Response | httpx2.RequestError | None = None
        while True:
            try:
                step = plan.send(reply)
            except StopIteration as finished:
                return cast(T, finished.value)
            if isinstance(step, Pause):
                time.sleep(step.seconds)
                continue
            try:
                reply = self._http.request(**self._connection.request_options(step))
            except httpx2.RequestError as error:
                reply = error


class AsyncClient(Routes):
    """`Client`, with every method awaited. Cancelling a task does not cancel its operation."""

    def __init__(
        self, url: str | None = None, token: Token | None = None, *, ca_file: File | None = None
    ) -> None:
        self._connection = Connection(url, token, ca_file)
        self._http = httpx2.AsyncClient(**self._connection.client_options())

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, plan: Plan[T]) -> T:
        reply: httpx2.Response | httpx2.RequestError | None = None
        while True:
            try:
                step = plan.send(reply)
            except StopIteration as finished:
                return cast(T, finished.value)
            if isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
                continue
            try:
                reply = await self._http.request(**self._connection.request_options(step))
            except httpx2.RequestError as error:
                reply = error
