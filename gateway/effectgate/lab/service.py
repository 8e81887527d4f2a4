"""The base of every lab service: two keys, a ledger, and the points at which a fault can strike.

A service's whole state is its list of effects. A subclass only says what a request would do and
how it would be answered; this class decides whether that is committed and whether it is sent.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from effectgate.lab.faults import NAMED_FAULTS, Fault
from effectgate.lab.listener import Listener
from effectgate.lab.messages import Effect, Reply, Request, refusal

KEY = "lab-mutation-key"
READ_KEY = "lab-read-only-key"

# The ledger forgets nothing, so when it is full the service stops instead.
MAX_REQUESTS = 1_000_000


class Service(ABC):
    """Use it in a `with` block, or call `start` and `close`. Port 0 picks a free port."""

    has_controls = True  # whether it serves /lab/ledger and /lab/faults

    def __init__(
        self, port: int = 0, *, key: str = KEY, read_key: str = READ_KEY, deduplicate: bool = False
    ) -> None:
        self.port = port
        self.key = key
        self.read_key = read_key
        self.deduplicate = deduplicate  # whether Idempotency-Key is honoured
        self.requests: list[Request] = []
        self.effects: list[Effect] = []
        self.crowding: list[int] = []  # for each request, the mutations open once it had arrived
        self.open_mutations = 0
        self.peak_mutations = 0
        self.changed = threading.Condition()  # guards the five above, and signals each change
        self._faults: list[Fault] = []
        self._keyed: dict[str, tuple[Request, Reply]] = {}
        self._listener: Listener | None = None

    @abstractmethod
    def route(self, request: Request, effects: Sequence[Effect]) -> Reply:
        """The answer in a world that has had these effects. Changes nothing itself."""

    def state(self) -> Any:
        """What the effects add up to, as JSON."""
        return [each.data for each in self.effects]

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def start(self) -> Self:
        """Listen, after a `stop` on the same port. Raises OSError if it is taken."""
        if self._listener is None:
            self._listener = Listener(self.port, self._answer)
            self.port = self._listener.port
        return self

    def stop(self) -> None:
        """Stop listening and break every connection. The ledger and the faults stay."""
        if self._listener is not None:
            self._listener.stop()
            self._listener = None

    def close(self) -> None:
        self.stop()
        self.release()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def inject(self, fault: Fault) -> Fault:
        """Of the faults that match a request, it meets the oldest that is not used up."""
        with self.changed:
            self._faults.append(fault)
        return fault

    def release(self) -> None:
        """End every fault, and let held requests go on."""
        with self.changed:
            for fault in self._faults:
                fault.release()
            self._faults.clear()

    def _answer(self, request: Request) -> Reply | None:
        if self.has_controls and request.path.startswith("/lab/"):
            return self._control(request)
        with self.changed:
            if len(self.requests) >= MAX_REQUESTS:
                return refusal(507, "the ledger is full; restart the service")
            self.requests.append(request)
            self.crowding.append(self.open_mutations + request.is_mutation)
            self.changed.notify_all()
            if refused := self.unauthorised(request):
                return refused
            fault = next((each for each in self._faults if each.strikes(request)), None)
            self.open_mutations += request.is_mutation
            self.peak_mutations = max(self.peak_mutations, self.open_mutations)
        try:
            return self._answer_with_fault(request, fault) if fault else self.apply(request)
        finally:
            # Before the reply is written, so that its caller's next request never overlaps it.
            with self.changed:
                self.open_mutations -= request.is_mutation
                self.changed.notify_all()

    def _answer_with_fault(self, request: Request, fault: Fault) -> Reply | None:
        reply = None if fault.hold == "before" else self._apply_with_fault(request, fault)
        with self.changed:
            fault.hits += 1
            fault.struck.append(request)
            self.changed.notify_all()
        if fault.hold is not None:
            fault.released.wait()
        reply = reply or self._apply_with_fault(request, fault)
        return None if fault.drop else fault.reply or reply

    def _apply_with_fault(self, request: Request, fault: Fault) -> Reply:
        if fault.stale is None:
            return self.apply(request, commit=fault.commit)
        return self.route(request, self.effects[: fault.stale])

    def apply(self, request: Request, *, commit: bool = True) -> Reply:
        """Do what is asked. Called directly, it meets no fault and is not among `requests`."""
        key = request.headers.get("idempotency-key") if request.is_mutation else None
        with self.changed:
            if self.deduplicate and key in self._keyed:
                first, reply = self._keyed[key]
                if _content(first) != _content(request):
                    return refusal(422, "this Idempotency-Key was used for another request")
                return reply
            reply = self.route(request, self.effects)
            if commit and reply.effect is not None:
                self.effects.append(Effect(request, reply.effect))
                if key is not None:
                    self._keyed.setdefault(key, (request, reply))
                self.changed.notify_all()
            return reply

    def unauthorised(self, request: Request) -> Reply | None:
        offered = request.headers.get("authorization")
        if offered == f"Bearer {self.key}":
            return None
        if offered == f"Bearer {self.read_key}":
            return refusal(403, "this key can only read") if request.is_mutation else None
        return refusal(401, "send a valid key as a bearer token")

    def _control(self, request: Request) -> Reply:
        if refused := self.unauthorised(request):
            return refused
        match request.method, request.path, request.json:
            case "GET", "/lab/ledger", _:
                with self.changed:
                    ledger = {
                        "effects": [each.data for each in self.effects],
                        "mutation_requests": sum(each.is_mutation for each in self.requests),
                        "open_mutations": self.open_mutations,
                        "peak_mutations": self.peak_mutations,
                    }
                return Reply(200, ledger)
            case "POST", "/lab/faults", {"fault": str(name), **rest} if name in NAMED_FAULTS:
                times = rest.pop("times", 1)
                if rest or type(times) is not int or times < 1:
                    return refusal(422, 'the only other key is "times", a positive integer')
                self.inject(NAMED_FAULTS[name](times))
                return Reply(201, {"fault": name, "times": times})
            case "POST", "/lab/faults", _:
                return refusal(422, f'send {{"fault": NAME}}, one of {", ".join(NAMED_FAULTS)}')
            case "DELETE", "/lab/faults", _:
                self.release()
                return Reply(200, {})
        return refusal(404, "no such route")


def _content(request: Request) -> object:
    return request.method, request.path, request.query, request.body
