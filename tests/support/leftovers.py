"""Operations as an outage leaves them, for the tests of bulk actions."""

import itertools

from tests.support.configs import FREE_LIMIT, base_config, refund, resource_tool

_numbers = itertools.count(1)


def config(**overrides):
    """`retried` may be resent, `blind` and `two_steps` may not, and `patient` keeps looking."""
    blind = {"reconcile": None}
    two_steps = resource_tool(step=blind)
    two_steps["steps"].append({**two_steps["steps"][0], "name": "second"})
    tools = {
        "retried": resource_tool(step={**blind, "resend": "always"}, retry={"attempts": 1}),
        "blind": resource_tool(step=blind),
        "two_steps": two_steps,
        "patient": resource_tool(),
    }
    return base_config(tools=tools, services={"payments-api": {"breaker": "none"}}, **overrides)


def awaiting_approval(gateway):
    arguments = refund(f"left{next(_numbers)}", FREE_LIMIT + 1)
    return gateway.agent.propose("refund", arguments).json()["id"]


def handed_off(gateway, target, tool, subject="agent"):
    """The id of a call that got a 500 and had no effect."""
    agent = gateway.caller(subject)
    target.answer(500)
    reply = agent.propose(tool, {"name": f"left{next(_numbers)}", "value": "v"})
    return agent.wait_for_handoff(reply)["id"]
