"""The limit: FastAPI making the two calls, with no policy and no record."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from fastapi import FastAPI
from refunds import TARGET, Call, settled


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with aiohttp.ClientSession(TARGET) as app.state.session:
        yield


app = FastAPI(lifespan=_lifespan)


@app.post("/v1/operations")
async def refund(call: Call) -> dict[str, bool]:
    session, wanted = app.state.session, call.arguments
    body = {"amount": wanted.amount, "reference": wanted.return_id}
    async with session.post(f"/charges/{wanted.charge}/refunds", json=body) as reply:
        await reply.json()
    async with session.get(f"/refunds?reference={wanted.return_id}") as reply:
        return {"verified": settled(await reply.json(), wanted.charge, wanted.amount)}
