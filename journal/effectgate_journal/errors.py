"""The errors that the journal raises."""


class JournalError(Exception):
    """The root of this package's errors."""


class Refused(JournalError):
    """The request cannot be met as things stand. `code` is one of the API's problem codes."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        operation_id: str | None = None,
        retry_after_ms: int | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.operation_id = operation_id
        self.retry_after_ms = retry_after_ms
        self.refusal_id: str | None = None
        self.details: dict[str, object] = {}
        """Further members of the problem that the caller is shown."""


class StaleScope(Refused):
    """A scope or an earlier call has changed since the policy was asked, so it is asked again."""

    def __init__(self) -> None:
        super().__init__("wrong_state", "the caller's scope has changed")


class ValuesNeeded(Refused):
    """A call lacks its value for a limit's `by`, so the gateway must evaluate that first."""

    def __init__(self) -> None:
        super().__init__(
            "queue_full", "the service's limits have just changed", retry_after_ms=1000
        )


class Fenced(JournalError):
    """The writer's lease has run out, or another replica has taken the operation over."""


class JournalUnavailable(JournalError):
    """The database did not confirm. If `maybe_committed`, the command may have taken effect."""

    def __init__(
        self, message: str, *, maybe_committed: bool = False, operation_id: str | None = None
    ) -> None:
        super().__init__(message)
        self.maybe_committed = maybe_committed
        self.operation_id = operation_id
        """Where its caller must look, if the same request again could be a second call."""


class CannotOpen(JournalError):
    """This journal must not be used by this process. The message says why."""


class InUse(CannotOpen):
    """Another process has this SQLite journal."""


class Undecryptable(Refused):
    """A stored value cannot be read with this process's data key."""

    def __init__(self, cause: str) -> None:
        super().__init__("wrong_state", f"a stored value cannot be decrypted: {cause}")


class IllegalTransition(JournalError):
    """A bug: an event would change an operation in a way that the table of transitions forbids."""
