"""Runs Rego that was compiled to WebAssembly, on Wasmtime.

An evaluation is one call into the module, which rewinds the heap as it starts, so memory stays
flat. The module calls back for the built-ins written in Python. A callback never raises,
because Wasmtime's binding keeps such an exception in one variable for all threads. It records
the failure and has the module trap.
"""

import math
import resource
import struct
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
import wasmtime

from effectgate_policies.engines.builtins import SUPPORTED, call_builtin
from effectgate_policies.engines.builtins.values import plain, read, write
from effectgate_policies.engines.wasm.patching import patch
from effectgate_policies.engines.wasm.unchecked_call import unchecked_call
from effectgate_policies.errors import (
    DeadlineExceeded,
    InvalidPolicy,
    PolicyUnavailable,
    UnknownZone,
    UnsupportedCall,
    UnsupportedOperand,
)

SMALL_INPUT_BYTES = 32 * 1024

_PAGE_BYTES = 64 * 1024
_MEMORY_BYTES = 512 * 1024 * 1024
_MAX_GROWTH_BYTES = 16 * 1024 * 1024
_TICK_SECONDS = 0.025
_NEVER_TICKS = 1 << 40
_KEY_TYPE_MISMATCH = -1
_ARGUMENTS = struct.Struct("<5I")
_RESULT = struct.Struct("<I")
_FAILURES = (wasmtime.Trap, wasmtime.WasmtimeError, LookupError, ValueError, RecursionError)

# The binding keeps every store's callbacks in one list, with no lock.
_stores = threading.Lock()


def _engine() -> wasmtime.Engine:
    config = wasmtime.Config()
    config.epoch_interruption = True
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        # To spare bounds checks, each instance would reserve over 4 GiB of address space.
        config.memory_reservation = 0
        config.memory_reservation_for_growth = _MAX_GROWTH_BYTES
        config.memory_guard_size = _PAGE_BYTES
        config.parallel_compilation = False  # each thread has its own stack and arena
    return wasmtime.Engine(config)


def _load_error(error: Exception, origin: Path | None) -> InvalidPolicy:
    if "mmap" in str(error) or "Cannot allocate memory" in str(error):
        return InvalidPolicy(
            "the system refused memory for the policy engine; raise the process's limit "
            "(`ulimit -v`), or free some memory"
        )
    cause = "it was not built by `opa build`" if isinstance(error, LookupError) else str(error)
    where = origin or "the built-in pack"
    return InvalidPolicy(f"{where}: this is not a usable OPA module: {cause.splitlines()[0]}")


class Program:
    """A compiled module and its data, shared by the evaluators that run it."""

    def __init__(
        self,
        wasm: bytes,
        data: bytes = b"{}",
        *,
        with_pack: bool = False,
        origin: Path | None = None,
    ) -> None:
        """Raises `InvalidPolicy`, whose message starts with `origin`."""
        self.origin = origin
        self.data = data
        self.builtins: dict[int, str] = {}
        self.least_pages = len(wasm) // _PAGE_BYTES + 2  # room for the module's own constants
        try:
            patched = patch(wasm, with_pack=with_pack)
            self.engine = _engine()
            self.module = wasmtime.Module(self.engine, patched.wasm)
            with closing(_Instance(self)) as instance:
                self.entry_points = instance.table("entrypoints")
                hosted = {number: name for name, number in instance.table("builtins").items()}
        except _FAILURES as error:
            raise _load_error(error, origin) from None
        self.builtins = hosted | dict(patched.compiled_builtins)
        self.missing_builtins = sorted(set(self.builtins.values()) - SUPPORTED | patched.unknown)
        self._closed = threading.Event()
        self._clock: threading.Thread | None = None

    def start_clock(self) -> None:
        """Starts the thread whose ticks Wasmtime counts to enforce deadlines."""
        with _stores:
            if self._clock is None:
                self._clock = threading.Thread(
                    target=self._tick, name="effectgate-policy-clock", daemon=True
                )
                self._clock.start()

    def _tick(self) -> None:
        while not self._closed.wait(_TICK_SECONDS):
            self.engine.increment_epoch()

    def close(self) -> None:
        self._closed.set()


class Evaluator:
    """Evaluates a program's entry points, for one thread at a time."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._instance: _Instance | None = None
        program.start_clock()

    def start(self) -> None:
        """Creates the instance now, so the first evaluation is quick. Raises `InvalidPolicy`."""
        try:
            self._instance = self._instance or _Instance(self._program)
        except _FAILURES as error:
            raise _load_error(error, self._program.origin) from None

    def evaluate(self, entry_point: str, document: bytes, seconds: float, now_ms: int = 0) -> Any:
        """Returns OPA's `{"result": ...}`, or `{}` if the entry point is undefined."""
        text = self.evaluate_to_text(entry_point, document, seconds, now_ms)
        if text == b"set()":
            return {}
        try:
            try:
                return msgspec.json.decode(text[1:-1])
            except msgspec.DecodeError:  # it holds a set
                return plain(read(text[1:-1]))
        except (ValueError, RecursionError, UnsupportedOperand):
            raise PolicyUnavailable("the policy failed: its result is not JSON") from None

    def evaluate_to_text(
        self, entry_point: str, document: bytes, seconds: float, now_ms: int
    ) -> bytes:
        """Returns a Rego set of zero or one results, or raises `DeadlineExceeded`."""
        # The first tick may come at once, so it does not count.
        ticks = math.ceil(seconds / _TICK_SECONDS) + 1
        try:
            instance = self._instance = self._instance or _Instance(self._program)
            instance.now_ms = now_ms
            text = instance.evaluate(self._program.entry_points[entry_point], document, ticks)
        except (*_FAILURES, PolicyUnavailable) as error:
            # Nothing in the guest's memory can be trusted after a trap.
            self.close()
            raise _failure(error) from None
        if instance.has_grown():
            # WebAssembly memory never shrinks, so only a new instance gives it back.
            self.close()
        return text

    def close(self) -> None:
        if self._instance is not None:
            self._instance.close()
            self._instance = None


def _failure(error: Exception) -> Exception:
    if isinstance(error, PolicyUnavailable):
        return error
    if isinstance(error, wasmtime.Trap) and error.trap_code == wasmtime.TrapCode.INTERRUPT:
        return DeadlineExceeded()
    # Other messages hold a backtrace of the guest.
    if isinstance(error, wasmtime.Trap | wasmtime.WasmtimeError):
        return PolicyUnavailable("the policy failed: it ran out of memory or stack")
    return PolicyUnavailable(f"the policy failed: {type(error).__name__}")


class _Instance:
    """Guest memory holds a buffer for small inputs, then the data, then one evaluation's heap."""

    def __init__(self, program: Program) -> None:
        self.now_ms = 0
        self._builtins = program.builtins
        self._failure: PolicyUnavailable | None = None
        self._reply = b""
        self._view = memoryview(b"")
        self._store = wasmtime.Store(program.engine)
        try:
            self._store.set_epoch_deadline(_NEVER_TICKS)
            limits = wasmtime.Limits(program.least_pages, _MEMORY_BYTES // _PAGE_BYTES)
            self._memory = wasmtime.Memory(self._store, wasmtime.MemoryType(limits))
            with _stores:
                imports = [self._import(each) for each in program.module.imports]
            instance = wasmtime.Instance(self._store, program.module, imports)
            self._exports: dict[str, Any] = dict(instance.exports(self._store))
            self._block = self._call("opa_malloc", _ARGUMENTS.size + _RESULT.size)
            self._run = unchecked_call(self._store, self._exports["run"], self._block)
            self._buffer = self._call("opa_malloc", SMALL_INPUT_BYTES)
            self._data = self._call("opa_json_parse", self._place(program.data), len(program.data))
            if not self._data:
                raise ValueError("its data is not JSON")
            self._heap = self._call("opa_heap_ptr_get")
            self._loaded_bytes = len(self._mapped())
        except BaseException:
            self.close()
            raise

    def _import(self, wanted: wasmtime.ImportType) -> wasmtime.Func | wasmtime.Memory:
        kind = wanted.type
        if not isinstance(kind, wasmtime.FuncType):
            return self._memory
        callbacks: dict[str | None, Callable[..., int | None]] = {
            "opa_builtin4": self._run_builtin,
            "opa_builtin0": self._copy_reply,
            "opa_abort": self._abort,
        }
        return wasmtime.Func(self._store, kind, callbacks.get(wanted.name, self._unexpected))

    def table(self, export: str) -> dict[str, int]:
        text = self._text(self._call("opa_json_dump", self._call(export)))
        return msgspec.json.decode(text, type=dict[str, int])

    def evaluate(self, entry_point: int, document: bytes, ticks: int) -> bytes:
        self._store.set_epoch_deadline(ticks)
        try:
            if len(document) <= SMALL_INPUT_BYTES:
                address, heap = self._buffer, self._heap
                self._view[address : address + len(document)] = document
            else:
                self._call("opa_heap_ptr_set", self._heap)
                address, heap = self._place(document), self._call("opa_heap_ptr_get")
            arguments = (entry_point, self._data, address, len(document), heap)
            _ARGUMENTS.pack_into(self._view, self._block, *arguments)
            self._run()
        except wasmtime.Trap:
            if self._failure is None:
                raise
        if self._failure is not None:
            raise self._failure
        return self._read(_RESULT.unpack_from(self._mapped(), self._block + _ARGUMENTS.size)[0])

    def has_grown(self) -> bool:
        return len(self._view) > self._loaded_bytes + _MAX_GROWTH_BYTES

    def close(self) -> None:
        self._view = memoryview(b"")
        with _stores:
            self._store.close()

    def _call(self, export: str, *arguments: int) -> Any:
        return self._exports[export](self._store, *arguments)

    def _mapped(self) -> memoryview:
        # Any call into the guest may grow, and so move, its memory.
        if self._memory.data_len(self._store) != len(self._view):
            self._view = memoryview(self._memory.get_buffer_ptr(self._store)).cast("B")
        return self._view

    def _place(self, content: bytes) -> int:
        address: int = self._call("opa_malloc", len(content))
        self._mapped()[address : address + len(content)] = content
        return address

    def _text(self, address: int) -> bytes:
        self._mapped()
        return self._read(address)

    def _read(self, address: int) -> bytes:
        size = 1024
        while True:
            text, end, _ = self._view[address : address + size].tobytes().partition(b"\0")
            if end or len(text) < size:
                return text
            size *= 16

    def _run_builtin(self, number: int, _context: int, *addresses: int) -> int:
        """Runs a built-in for the module, with the protocol that `prelude.wat` describes."""
        if number == _KEY_TYPE_MISMATCH:
            return self._key_type_mismatch(addresses[0])
        name = self._builtins.get(number, "")
        if name not in SUPPORTED:
            self._failure = UnsupportedCall(f"the embedded engine lacks the built-in {name}")
            return -1
        try:
            self._mapped()
            operands = [read(self._read(address)) for address in addresses if address]
            results = call_builtin(name, operands, self.now_ms)
            if not results:
                return 0
            if isinstance(results[0], bool):
                return 1 + results[0]
            self._reply = write(results[0])
            return 2 + len(self._reply)
        except UnknownZone as error:
            self._failure = UnknownZone(f"the policy failed: {name} was given {error}", error.zone)
            return -1
        except Exception as error:
            # Any other exception's message may quote an argument, so it is not passed on.
            cause = str(error) if isinstance(error, UnsupportedOperand) else "these operands"
            self._failure = UnsupportedCall(
                f"the policy failed: the embedded engine cannot give OPA's answer to {name} "
                f"for {cause}; an OPA server can"
            )
            return -1

    def _key_type_mismatch(self, collection: int) -> int:
        if collection >= self._heap:
            return 0
        self._failure = UnsupportedCall(
            "the policy failed: it uses a number as an object key, or text as an array index, in "
            "`data`; convert the key with format_int or to_number"
        )
        return -1

    def _copy_reply(self, address: int, _context: int) -> int:
        self._mapped()[address : address + len(self._reply)] = self._reply
        self._reply = b""
        return 0

    def _abort(self, address: int) -> None:
        self._stop(self._text(address)[:1000].decode(errors="replace"))

    def _unexpected(self, *_: int) -> int:
        self._stop("it called the host in a way that is not supported")
        return 0

    def _stop(self, cause: str) -> None:
        self._failure = self._failure or PolicyUnavailable(f"the policy failed: {cause}")
        self._store.set_epoch_deadline(0)
