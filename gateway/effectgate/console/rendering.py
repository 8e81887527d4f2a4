"""Filling the templates. What goes into a page is escaped, and cannot hide or disguise text."""

from datetime import datetime
from functools import cache

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from msgspec import json

from effectgate.actions import ACTIONS
from effectgate.console import choices
from effectgate.durations import format_duration
from effectgate.printable import printable, shortened
from effectgate.views import service_text, statuses, timeline
from effectgate_journal.errors import Refused
from effectgate_journal.model.states import State

# Only one state has the colour of success.
_STATES = {
    State.AWAITING_APPROVAL: ("Awaiting approval", "waiting"),
    State.DISPATCH_PENDING: ("Waiting to send", "waiting"),
    State.BLOCKED: ("Blocked", "warning"),
    State.IN_FLIGHT: ("In flight", "waiting"),
    State.OUTCOME_UNKNOWN: ("Outcome unknown", "warning"),
    State.APPLIED_UNVERIFIED: ("Not verified yet", "warning"),
    State.VALIDATION_FAILED: ("Validation failed", "bad"),
    State.OUTCOME_VERIFIED: ("Verified", "good"),
    State.ANSWERED: ("Read answered", "plain"),
    State.CLOSED_UNVERIFIED: ("Closed, not verified", "warning"),
    State.FAILED: ("Failed", "bad"),
    State.DENIED: ("Denied", "plain"),
    State.CANCELLED: ("Cancelled", "plain"),
}
_TASK_STATES = {"open": "waiting", "accepted": "good", "exhausted": "warning", "cancelled": "plain"}
_UNITS_S = {"d": 86_400, "h": 3600, "min": 60}
_LONGEST_LAID_OUT = 20_000


def page(name: str, refusal: Refused | None = None, **shown: object) -> HTMLResponse:
    html = _templates().get_template(f"{name}.html").render(page=name, refusal=refusal, **shown)
    return HTMLResponse(html, statuses.PROBLEMS[refusal.code] if refusal else 200)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {
        "states": _STATES,
        "task_states": _TASK_STATES,
        "actions": ACTIONS,
        "standing": choices.standing,
    }
    templates.filters |= {
        "in_words": choices.in_words,
        "json": _json,
        "shortened": shortened,
        "record": _record,
        "seconds": _seconds,
        "age": _age,
        "number": _number,
        "scope": timeline.halt_scope,
        "outage": service_text.outage,
        "queue": service_text.queue,
    }
    return templates


def _visible(value: object) -> object:
    """Spell out characters that have no shape, such as one that reverses the text after it."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return "\n".join(map(printable, value.split("\n")))


def _json(value: object) -> str:
    """Always whole, but a large value stays on one line: indenting can multiply its size."""
    compact = json.encode(value).decode()
    if len(compact) > _LONGEST_LAID_OUT:
        return compact
    laid_out = json.format(compact, indent=2)
    return laid_out if len(laid_out) <= _LONGEST_LAID_OUT else compact


def _record(value: object) -> str:
    """What a target said, with its text as it was sent and not quoted a second time."""
    if not isinstance(value, dict):
        return _json(value)
    lines = (
        f"{key}: {item if isinstance(item, str) else _json(item)}" for key, item in value.items()
    )
    return "\n".join(line.replace("\n", "\n  ") for line in lines)


def _seconds(span_s: float | None) -> str:
    if span_s is None:
        return "\N{EN DASH}"
    precision_ms = 60_000 if span_s >= 3600 else 1000 if span_s >= 60 else 1
    span_ms = round(span_s * 1000 / precision_ms) * precision_ms
    return f"{span_s:.3g}s" if 1 <= span_s < 60 else format_duration(span_ms)


def _age(since: str | int, now_ms: int) -> str:
    since_s = datetime.fromisoformat(since).timestamp() if isinstance(since, str) else since / 1000
    age_s = now_ms / 1000 - since_s
    ages = (f"{age_s // unit_s:.0f} {unit}" for unit, unit_s in _UNITS_S.items() if age_s >= unit_s)
    return next(ages, "<1 min")


def _number(value: float) -> str:
    return f"{value:,.6f}".rstrip("0").rstrip(".")
