"""The exceptions of this package. Callers see only `InvalidPolicy` and `PolicyUnavailable`."""


class PolicyError(Exception):
    """The root of this package's exceptions."""


class InvalidPolicy(PolicyError):
    """A policy cannot be loaded. The message names the file and line where there is one."""


class InvalidData(PolicyError):
    """YAML or JSON text cannot be used. Each argument is a line number and a cause."""


class PolicyUnavailable(PolicyError):
    """The policy made no decision: its engine is down, slow or stale, or its result is invalid."""


class DeadlineExceeded(PolicyError):
    """The embedded engine interrupted an evaluation at its deadline."""


class Undefined(PolicyError):
    """OPA reports an error when a built-in gets these operands, so the expression is undefined."""


class UnsupportedOperand(PolicyError):
    """A built-in cannot tell what OPA would return. The message never quotes the operand."""


class UnsupportedCall(PolicyUnavailable):
    """A rule used a built-in, or an operand, that only an OPA server can evaluate."""


class UnknownZone(UnsupportedCall):
    """A time zone does not exist. The message omits it, because a caller may have sent it."""

    def __init__(self, message: str, zone: str) -> None:
        super().__init__(message)
        self.zone = zone
