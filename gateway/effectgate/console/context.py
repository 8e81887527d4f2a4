"""One request from a browser: who is signed in, what they typed, and the page that answers."""

import asyncio
import hmac
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl, urlencode

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute

from effectgate.api.bodies import Body
from effectgate.api.context import read_body, validated
from effectgate.console import choices
from effectgate.console.rendering import page
from effectgate.interface import sessions
from effectgate.interface.gateway import Gateway
from effectgate.runtime.pacing import give_way_or_refuse
from effectgate.runtime.runtime import Runtime
from effectgate.strict_json import malformed
from effectgate.views import statuses
from effectgate_journal import reads
from effectgate_journal.errors import Refused

B = TypeVar("B", bound=Body)
Form = dict[str, str]

COOKIE = "effectgate_session"

_LARGEST_FORM_BYTES = 256 * 1024
_FORM_COST = 32
"""A form can take this many times as long to read as JSON of its size."""
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ConsoleRoute(APIRoute):
    """Gives every answer the protective headers, and turns a refusal into a page."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                response = await handle(request)
            except RequestValidationError:
                response = _refused(request, malformed("this is not an address of the console"))
            except statuses.REFUSALS as error:
                response = _refused(request, statuses.as_refusal(error))
            response.headers.update(_HEADERS)
            return response

        return guarded


def _refused(request: Request, refusal: Refused) -> Response:
    if refusal.code != "unauthenticated":
        return page("refused", refusal=refusal)
    query = {"next": request.url.path}
    if request.method == "POST":
        query["after"] = "action"
    elif COOKIE in request.cookies:
        query["after"] = "session"
    return go_to(f"/console/sign-in?{urlencode(query)}")


def go_to(path: str) -> Response:
    return RedirectResponse(path, 303)


async def read_form(request: Request) -> Form:
    """The fields that are not blank. Raises `Refused`, also if another site's page sent them."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    # Browsers send the first only to HTTPS and loopback. Unlike Host, no proxy rewrites it.
    same_host = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not (site in ("same-origin", "none") if site else same_host):
        raise Refused("forbidden", "this form was sent from another site")
    body = await read_body(request, _LARGEST_FORM_BYTES)
    await give_way_or_refuse(len(body) * _FORM_COST)
    try:
        pairs = parse_qsl(body.decode(), errors="strict", max_num_fields=20)
    except ValueError:
        raise malformed("the form cannot be read") from None
    return {name: value.replace("\r\n", "\n").strip() for name, value in pairs if value.strip()}


def filled(model: type[B], form: Form, **given: object) -> B:
    """The form as a body of the REST API, under the same checks. Raises `Refused`."""
    typed = {name: value for name, value in form.items() if name in model.model_fields}
    return validated(model, typed | given)


@dataclass(slots=True)
class RequestContext(Gateway):
    key: sessions.Key
    form: Form
    whole: bool
    """Whether long values are shown whole. Such a page does not refresh itself."""
    whole_link: str
    _needs: list[reads.Need] | None = None

    async def waiting(self) -> list[reads.Need]:
        """What waits for a person. It is read once for each page."""
        if self._needs is None:
            self._needs = await self.needs()
        return self._needs

    async def page(self, name: str, refusal: Refused | None = None, **shown: object) -> Response:
        """Render a page, with the halts, the quarantine and the counts that every page shows."""
        return await asyncio.to_thread(  # a large page must not hold up operations
            page,
            name,
            refusal,
            me=self.caller,
            deployment=self.config.deployment,
            uses_scopes=self.config.uses_scopes,
            choices=partial(choices.offered, self.config, self.caller),
            form_token=self.key.form_token,
            typed=self.form,
            whole=self.whole,
            whole_link=self.whole_link,
            now_ms=self.now_ms(),
            halts=await self.halts(),
            quarantined=await self.is_quarantined(),
            needs=await self.waiting(),
            **shown,
        )


async def key_and_form(request: Request) -> tuple[sessions.Key, Form]:
    """Raises `Refused`, also for a form that did not come from this session's own page."""
    key = sessions.Key.offered(request.cookies.get(COOKIE, ""))
    if request.method != "POST":
        return key, {}
    form = await read_form(request)
    if not hmac.compare_digest(form.get("form_token", "").encode(), key.form_token.encode()):
        raise Refused("forbidden", "this form is from an earlier session: reload its page")
    return key, form


async def _context(request: Request, whole: bool = False) -> RequestContext:
    runtime: Runtime = request.app.state.runtime
    key, form = await key_and_form(request)
    caller, link = await sessions.signed_in(runtime, key), {**request.query_params, "whole": "true"}
    return RequestContext(runtime, caller, key, form, whole, f"?{urlencode(link)}")


Context = Annotated[RequestContext, Depends(_context)]
