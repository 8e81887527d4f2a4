"""Says how the gateway treats each MCP method, in both directions.

The endpoint dispatches a client's messages by this table, and sends a client only what the table
passes through. The manual's table is generated from it. A method that is not here is refused.
"""

from dataclasses import dataclass
from enum import StrEnum


class Treatment(StrEnum):
    MUTATION = "journaled mutation"
    READ = "authorised read"
    PASSED = "passed through"
    ANSWERED = "answered by the gateway"
    REFUSED = "refused"


@dataclass(frozen=True, slots=True)
class Method:
    treatment: Treatment
    how: str
    """For the manual. A refused method's error quotes it too."""
    handler: str | None = None
    """The method of `Handlers` that takes it from a client. None if nothing is to be done."""
    capability: str | None = None
    """What its receiver must have declared."""


_MUTATION, _READ, _PASSED, _ANSWERED, _REFUSED = Treatment
_TASKS = Method(_REFUSED, "The gateway offers no MCP tasks. It follows a long call by itself.")
_ALL_OF_TASKS = dict.fromkeys(
    ("tasks/get", "tasks/result", "tasks/list", "tasks/cancel", "notifications/tasks/status"),
    _TASKS,
)
_LISTED = "It shows only what the caller may read."
_AN_OPERATION = "It is an operation, under the caller's grants."
_CHANGED = Method(_PASSED, "It goes to callers that have a grant on that server.")

FROM_CLIENT: dict[str, Method] = {
    "tools/call": Method(
        _MUTATION,
        "It is an operation. For a tool of `kind: read`, it is an authorised read.",
        "call_tool",
    ),
    "tools/list": Method(_READ, "It shows the pinned tools that the caller may use.", "list_tools"),
    "resources/list": Method(_READ, _LISTED, "list_resources", "resources"),
    "resources/templates/list": Method(_READ, _LISTED, "list_templates", "resources"),
    "prompts/list": Method(_READ, _LISTED, "list_prompts", "prompts"),
    "completion/complete": Method(_READ, _LISTED, "complete", "completions"),
    "resources/read": Method(_READ, _AN_OPERATION, "read_resource", "resources"),
    "prompts/get": Method(_READ, _AN_OPERATION, "get_prompt", "prompts"),
    "resources/subscribe": Method(
        _READ, "The caller must be allowed to read the resource.", "subscribe", "resources"
    ),
    "subscriptions/listen": Method(
        _READ, "It leaves out each resource that the caller may not read.", "listen"
    ),
    "resources/unsubscribe": Method(
        _PASSED, "The server is told once nobody else is subscribed.", "unsubscribe", "resources"
    ),
    "notifications/roots/list_changed": Method(
        _PASSED, "It goes to the caller's own sessions with servers.", "roots_changed"
    ),
    "initialize": Method(
        _ANSWERED,
        "It gives the pinned capabilities and instructions of the caller's servers.",
        "initialize",
    ),
    "server/discover": Method(_ANSWERED, "It gives the same as `initialize`.", "discover"),
    "ping": Method(_ANSWERED, "No server is asked.", "ping"),
    "logging/setLevel": Method(
        _ANSWERED, "It filters this client's log messages only.", "set_level", "logging"
    ),
    "notifications/cancelled": Method(
        _ANSWERED, "It cancels the operation if nothing has been sent.", "cancel"
    ),
    "notifications/initialized": Method(_ANSWERED, "Nothing needs to be done."),
    "notifications/progress": Method(_REFUSED, "A client's own progress is dropped."),
    **_ALL_OF_TASKS,
}

FROM_SERVER: dict[str, Method] = {
    "elicitation/create": Method(
        _PASSED,
        "It goes to the caller whose call it is, unless the target has `elicitation: false`.",
        capability="elicitation",
    ),
    "sampling/createMessage": Method(
        _PASSED,
        "It goes to the caller whose call it is, if the target has `sampling: true`.",
        capability="sampling",
    ),
    "roots/list": Method(
        _PASSED,
        "It goes to the caller whose call it is, if the target has `roots: true`.",
        capability="roots",
    ),
    "notifications/progress": Method(_PASSED, "It goes to the caller whose call it is."),
    "notifications/message": Method(
        _PASSED, "It goes to the caller that caused it. If that is not certain, it is dropped."
    ),
    "notifications/elicitation/complete": Method(
        _PASSED, "It goes to the caller that was asked.", capability="elicitation"
    ),
    "notifications/resources/updated": Method(
        _PASSED, "It goes to subscribers that may still read the resource."
    ),
    "notifications/resources/list_changed": _CHANGED,
    "notifications/prompts/list_changed": _CHANGED,
    "notifications/tools/list_changed": Method(
        _PASSED, "The gateway also sends it when a reload or drift changes the caller's tools."
    ),
    "notifications/cancelled": Method(_PASSED, "It withdraws a request for input."),
    "notifications/subscriptions/acknowledged": Method(
        _ANSWERED, "The gateway acknowledges its own clients' subscriptions."
    ),
    "ping": Method(_ANSWERED, "No client is asked."),
    **_ALL_OF_TASKS,
}
