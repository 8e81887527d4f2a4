"""Decides whether a call is allowed, by evaluating an OPA policy.

`open_policy` loads a `Policy`, whose `decide` turns a `PolicyInput` into a `Decision`. The rules
are the built-in Rego in `pack/`, which applies the grants, plus any custom Rego. `build/` checks
and compiles them, and `engines/` evaluates them in this process or on an OPA server.
"""

import asyncio
from collections.abc import Sequence

from effectgate_policies.decision import Decision, Reason
from effectgate_policies.errors import InvalidPolicy, PolicyError, PolicyUnavailable
from effectgate_policies.grants import Grant
from effectgate_policies.policy import ArgumentUse, Policy, PolicySource, PreReadUse
from effectgate_policies.policy_input import Phase, PolicyInput, moment

__all__ = [
    "ArgumentUse",
    "Decision",
    "Grant",
    "InvalidPolicy",
    "Phase",
    "Policy",
    "PolicyError",
    "PolicyInput",
    "PolicySource",
    "PolicyUnavailable",
    "PreReadUse",
    "Reason",
    "moment",
    "open_policy",
]


async def open_policy(source: PolicySource, grants: Sequence[Grant]) -> Policy:
    """Loads a policy, or raises `InvalidPolicy`. An OPA server may be down while it loads."""

    def load() -> Policy:
        # Imported here so that reading a configuration does not load a WebAssembly runtime.
        from effectgate_policies.loading import load_policy

        return load_policy(source, grants)

    return await asyncio.to_thread(load)
