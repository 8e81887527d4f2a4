"""One principal's REST calls to a gateway.

Commands return the HTTP response, as its status is part of the contract. `get`, `events` and the
waits insist on a 200 and return its JSON. An operation may be given as an id, as its JSON, or as
the response that carried it.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2

from tests.support.waiting import PATIENCE_S, eventually


def at_once(call, items):
    """Run `call(item)` for every item, all starting together. The results keep the items' order.

    replies = at_once(lambda n: agent.propose("refund", refund(n)), range(50))
    """
    items = list(items)
    start = threading.Barrier(len(items))

    def run(item):
        start.wait(PATIENCE_S)
        return call(item)

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(run, items))


class Caller:
    """Safe to share between threads, and it follows its gateway through restarts."""

    def __init__(self, gateway, token):
        self._gateway = gateway
        self._headers = {} if token is None else {"Authorization": f"Bearer {token}"}

    def request(self, method, path, *, headers=None, wait=None, **options):
        """Any route. `wait` is `Prefer: wait=N`; other options are httpx2's."""
        prefer = {} if wait is None else {"Prefer": f"wait={wait}"}
        headers = {**self._headers, **prefer, **(headers or {})}
        url = self._gateway.url + path
        return self._gateway.http.request(method, url, headers=headers, **options)

    def read(self, path, **query):
        """The JSON of a GET that must succeed."""
        __tracebackhide__ = True
        response = self.request("GET", path, params=query or None)
        if response.status_code != 200:
            raise AssertionError(f"GET {path} gave {response.status_code}: {response.text}")
        return response.json()

    def propose(self, tool, arguments, *, key=None, wait=None, **fields):
        """`fields` join the body: `repeat_of`, `task_id`, `manifest_digest`."""
        body = {"tool": tool, "arguments": arguments, **fields}
        headers = {} if key is None else {"Idempotency-Key": key}
        return self.request("POST", "/v1/operations", json=body, headers=headers, wait=wait)

    def get(self, operation):
        return self.read(_path(operation))

    def events(self, operation):
        return self._items(f"{_path(operation)}/events")

    def operations(self, **filters):
        return self._items("/v1/operations", **filters)

    def approve(self, operation, **fields):
        """Approve the digest in the JSON or response given; for an id, the digest it has now."""
        if "manifest_digest" not in fields:
            seen = self.get(operation) if isinstance(operation, str) else _json(operation)
            fields["manifest_digest"] = seen["manifest_digest"]
        return self.act(operation, "approvals", **{"decision": "approve", **fields})

    def reject(self, operation, **fields):
        return self.approve(operation, decision="reject", **fields)

    def withdraw(self, operation):
        return self.request("DELETE", f"{_path(operation)}/approvals")

    def act(self, operation, action, *, wait=None, **fields):
        """POST `fields` to `resume`, `cancel`, `resolve`, `compensate`, `handoff/accept`..."""
        return self.request("POST", f"{_path(operation)}/{action}", json=fields, wait=wait)

    def halt(self, reason="a test", **scope):
        return self.request("POST", "/v1/halts", json={"reason": reason, **scope})

    def unhalt(self, halt):
        return self.request("DELETE", f"/v1/halts/{_id(halt)}")

    def wait_until(self, operation, predicate, timeout_s=PATIENCE_S):
        """The operation's JSON, once `predicate` holds of it. A 503 meanwhile is waited out."""
        __tracebackhide__ = True
        last = None

        def look():
            nonlocal last
            last = self.request("GET", _path(operation))
            if last.status_code not in (200, 503):
                raise AssertionError(f"GET gave {last.status_code}: {last.text}")
            return last.status_code == 200 and predicate(last.json())

        eventually(look, lambda: f"the operation to change from {last.text}", timeout_s)
        return last.json()

    def wait_for_state(self, operation, *states):
        """The operation's JSON, once it is in one of these states. Ending in another fails."""
        __tracebackhide__ = True
        seen = self.wait_until(operation, lambda op: op["state"] in states or op["terminal"])
        if seen["state"] not in states:
            raise AssertionError(f"it ended {seen['state']}, not {' or '.join(states)}: {seen}")
        return seen

    def wait_for_handoff(self, operation):
        return self.wait_until(operation, lambda op: op.get("handoff"))

    def _items(self, path, **query):
        page = self.read(path, **query)
        items = page["items"]
        while page["items"] and page.get("next_cursor"):
            page = self.read(path, **query, cursor=page["next_cursor"])
            items += page["items"]
        return items


def _json(thing):
    return thing.json() if isinstance(thing, httpx2.Response) else thing


def _id(thing):
    if isinstance(thing, str):
        return thing
    if "id" not in _json(thing):
        raise AssertionError(f"there is no id in {_json(thing)}")
    return _json(thing)["id"]


def _path(operation):
    return f"/v1/operations/{_id(operation)}"
