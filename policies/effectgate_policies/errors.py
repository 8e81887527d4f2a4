"""The two ways deciding goes wrong: a policy that cannot load, and one that cannot answer."""


class PolicyError(Exception):
    """The root of this package's errors."""


class InvalidPolicy(PolicyError):
    """A policy cannot be loaded. The message names the file and line where there is one."""


class PolicyUnavailable(PolicyError):
    """No decision: the engine is down, too slow or stale, or its answer is not well formed."""
