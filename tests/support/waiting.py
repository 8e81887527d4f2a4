"""Waiting for something that another process does and gives no signal of."""

import time

PATIENCE_S = 30


def eventually(look, what="the condition", timeout_s=PATIENCE_S):
    """Call `look` until it returns something true, and return that.

    `what` names the thing awaited in the failure; it may be a function, called only then.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout_s
    pause_s = 0.005
    while not (seen := look()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout_s}s for {what() if callable(what) else what}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.05)
    return seen
