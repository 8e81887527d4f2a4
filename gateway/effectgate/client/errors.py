"""The client's exceptions: one for each way in which a request can fail to get a 200."""

from effectgate.errors import EffectgateError
from effectgate.wire import Operation, Problem


class GatewayError(EffectgateError):
    """The root of the client's errors. Its text is fit to show to a person or a model."""


class Refused(GatewayError):
    """The gateway refused the request, and started nothing.

    With `possible_duplicate`, the problem has the earlier call's id, `summary` and `result`.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem
        self.code = problem["code"]

    def __str__(self) -> str:
        summary = self.problem.get("summary")
        earlier = f". The earlier call's summary: {summary}" if summary else ""
        return f"{self.code}: {self.problem['detail']}{earlier}"


class NoAnswer(GatewayError):
    """No usable answer came. If `may_have_arrived`, ask again only with the same `key`."""

    def __init__(self, cause: str, may_have_arrived: bool, key: str | None = None) -> None:
        super().__init__(cause, may_have_arrived, key)
        self.may_have_arrived = may_have_arrived
        self.key = key

    def __str__(self) -> str:
        warning = "; the request may have been carried out" if self.may_have_arrived else ""
        return f"{self.args[0]}{warning}"


class OperationError(GatewayError):
    """There is an operation, and it is not a success."""

    def __init__(self, operation: Operation) -> None:
        super().__init__(operation)
        self.operation = operation

    def __str__(self) -> str:
        operation = self.operation
        return f"{operation['id']} is {operation['state']}. {operation['summary']}"


class Denied(OperationError):
    """403: the policy or an approver refused it, and nothing was applied."""


class Failed(OperationError):
    """424: it failed, was cancelled or closed, or was applied and its probes found it wrong."""


class Unsettled(OperationError):
    """202: the operation continues without the caller, and may have had its effect already."""
