"""The service behind the gateway in tests, and the only witness of what was done to it.

It is the lab's payments service (see `effectgate.lab.payments`), and also has:

    POST, PUT, PATCH, DELETE /resources/NAME   one effect each, whatever the body
    GET /resources/NAME                        its last change; 404 if none, or if deleted
    GET /resources?reference=R&name=N&method=M {"data": [every matching change]}

A change is `{id, name, method, value, reference, version}`: `value` is the JSON body, and
`reference` comes from the query or the body. Mutations need `key`; reads also take `read_key`.
Nothing is deduplicated until a test sets `target.deduplicate = True`.

    held = target.hold_reply()
    agent.propose("refund", refund(), wait=0)
    target.wait_for_fault(held)
    gateway.restart(kill=True)
    ...
    assert len(target.effects) == len(target.mutations) == 1

Every fault strikes the next mutation, once. Choose otherwise with `method`, `path` (a glob),
`skip` and `times` (None: until released). Faults queue, so `answer(429); drop_reply()` fails two
requests in that order. Each returns a `Fault` to `release()`; `target.release()` ends them all.
"""

from urllib.parse import unquote

from effectgate.lab.faults import Fault
from effectgate.lab.messages import Reply, refusal
from effectgate.lab.payments import Payments
from tests.support.ports import Port
from tests.support.waiting import PATIENCE_S


class Target(Payments):
    """The ledger is `requests`, `mutations`, `lookups`, `effects`, `refunds`, `peak_mutations`."""

    def __init__(self, **options):
        self._reserved = Port()
        self._lag = None
        super().__init__(self._reserved.number, **options)

    def close(self):
        super().close()
        self._reserved.close()

    @property
    def env(self):
        """The variables that a configuration reaches this target by."""
        return {
            "PAYMENTS_URL": self.url,
            "PAYMENTS_KEY": self.key,
            "PAYMENTS_READ_KEY": self.read_key,
        }

    @property
    def mutations(self):
        """The requests other than GET and HEAD, whether or not they had an effect."""
        return [each for each in self.requests if each.is_mutation]

    @property
    def lookups(self):
        return [each for each in self.requests if not each.is_mutation]

    def drop_reply(self, **which):
        """Commit, then hang up."""
        return self.inject(Fault(drop=True, **which))

    def drop_request(self, **which):
        """Read the request, then hang up with nothing done."""
        return self.inject(Fault(drop=True, commit=False, **which))

    def hold_reply(self, **which):
        """Commit, then answer only once released."""
        return self.inject(Fault(hold="after", **which))

    def hold_request(self, **which):
        """Commit only once released, even if the caller has gone by then."""
        return self.inject(Fault(hold="before", **which))

    def lie(self, **which):
        """Answer 200 with a convincing body, and do nothing."""
        return self.inject(Fault(commit=False, **which))

    def answer(self, status, body=None, headers=None, *, commit=False, **which):
        """Give this reply in place of the real one; with `commit`, after doing the work."""
        return self.inject(Fault(reply=Reply(status, body, headers or {}), commit=commit, **which))

    def lookups_down(self, status=503, *, times=None, **which):
        """Fail every GET until released."""
        return self.answer(status, {"error": "unavailable"}, method="GET", times=times, **which)

    def lookups_lag(self):
        """Until released, reads show the world as it is now, like a replica that fell behind."""
        # It strikes no request, and is injected so that `release` ends it with the others.
        fault = self.inject(Fault(times=0))
        self._lag = fault, len(self.effects)
        return fault

    def wait_until(self, condition, what="the condition"):
        """Return once `condition()` holds. It is tried at every change to the ledger."""
        __tracebackhide__ = True
        with self.changed:
            if not self.changed.wait_for(condition, PATIENCE_S):
                last = [f"{each.method} {each.path}" for each in self.requests[-10:]]
                raise AssertionError(
                    f"the target waited {PATIENCE_S}s for {what}; it had {len(self.effects)} "
                    f"effects from {len(self.requests)} requests, the last being {last}"
                )

    def wait_for_mutations(self, count):
        self.wait_until(lambda: len(self.mutations) >= count, f"{count} mutations")

    def wait_for_lookups(self, count):
        self.wait_until(lambda: len(self.lookups) >= count, f"{count} lookups")

    def wait_for_effects(self, count):
        self.wait_until(lambda: len(self.effects) >= count, f"{count} effects")

    def wait_for_fault(self, fault, count=1):
        """Wait until this many requests have reached the fault: for a hold, are being held."""
        self.wait_until(lambda: fault.hits >= count, f"{count} hits of {fault}")

    def route(self, request, effects):
        if self._lag and not request.is_mutation:
            fault, visible = self._lag
            effects = effects if fault.released.is_set() else effects[:visible]
        changes = (each.data for each in effects if each.data["object"] == "change")
        match [unquote(part) for part in request.path.split("/")[1:]]:
            case ["resources"] if not request.is_mutation:
                found = [each for each in changes if request.query.items() <= each.items()]
                return Reply(200, {"data": found})
            case ["resources", name]:
                history = [each for each in changes if each["name"] == name]
                if request.is_mutation:
                    return _change(f"change_{len(effects) + 1}", name, len(history) + 1, request)
                if history and history[-1]["method"] != "DELETE":
                    return Reply(200, history[-1])
                return refusal(404, "no such resource")
        return super().route(request, effects)


def _change(change_id, name, version, request):
    value = request.json
    in_body = value.get("reference") if isinstance(value, dict) else None
    change = {
        "object": "change",
        "id": change_id,
        "name": name,
        "method": request.method,
        "value": value,
        "reference": request.query.get("reference", in_body),
        "version": version,
    }
    return Reply(200, change, effect=change)
