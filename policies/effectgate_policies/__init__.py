"""Deciding: the built-in Rego pack, custom Rego, and the two engines that run them."""

import asyncio
from collections.abc import Sequence

from effectgate_policies.decision import Decision, Reason
from effectgate_policies.errors import InvalidPolicy, PolicyError, PolicyUnavailable
from effectgate_policies.grants import Grant
from effectgate_policies.policy import ArgumentUse, Policy, PolicySource
from effectgate_policies.policy_input import Moment, Phase, PolicyInput, moment

__all__ = [
    "ArgumentUse",
    "Decision",
    "Grant",
    "InvalidPolicy",
    "Moment",
    "Phase",
    "Policy",
    "PolicyError",
    "PolicyInput",
    "PolicySource",
    "PolicyUnavailable",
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
