"""Runs Rego that was compiled to WebAssembly.

opa-py-wasm compiles and instantiates the module and marshals values. Evaluation itself is one
direct call of `opa_eval`, which rewinds the heap as it starts, so memory stays flat. The library's
own path makes five calls, each of dozens of foreign calls that give up the interpreter lock.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import wasmtime
from opapywasm.abi import OpaAbi
from opapywasm.builtins import default_builtins
from opapywasm.data import DataManager
from opapywasm.errors import OpaAbortError, OpaWasmError
from opapywasm.memory import MemoryCodec
from opapywasm.runtime import WasmtimeRuntimeFactory
from wasmtime import _ffi
from wasmtime._func import enter_wasm

from effectgate_policies.errors import InvalidPolicy, PolicyUnavailable

HOST_BUILTINS = {"sprintf": default_builtins()["sprintf"]}
SMALL_INPUT_BYTES = 32 * 1024

_PAGE_BYTES = 64 * 1024
_MEMORY_BYTES = 512 * 1024 * 1024
_SWOLLEN_BYTES = 16 * 1024 * 1024
_VALUE_BYTES = 64 * 1024 * 1024
_TICK_SECONDS = 0.025
_FAILURES = (OpaWasmError, wasmtime.Trap, wasmtime.WasmtimeError)


class Overrun(Exception):
    """An evaluation was interrupted at its deadline."""


@contextmanager
def _loading() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        raise InvalidPolicy(f"not a usable OPA module: {str(error).splitlines()[0]}") from None


class Program:
    """A compiled module and its data, shared by the machines that run it."""

    def __init__(self, wasm: bytes, data: bytes = b"{}") -> None:
        self.data = data
        with _loading():
            self.factory = WasmtimeRuntimeFactory(
                wasm, max_memory_pages=_MEMORY_BYTES // _PAGE_BYTES
            )
            instance = _Instance(self)
        instance.runtime.close()
        self.entry_points = instance.entry_points
        self.missing_builtins = sorted(set(instance.builtins.values()) - set(HOST_BUILTINS))
        self.factory.epoch.tick_seconds = _TICK_SECONDS

    def close(self) -> None:
        self.factory.close()


class Machine:
    """Evaluates one entry point, for one thread at a time."""

    def __init__(self, program: Program, entry_point: str) -> None:
        self._program = program
        self._entry_point = program.entry_points[entry_point]
        self._instance: _Instance | None = None
        program.factory.epoch.ensure_running()

    def start(self) -> "_Instance":
        if self._instance is None:
            self._instance = _Instance(self._program)
        return self._instance

    def evaluate(self, document: bytes, seconds: float) -> Any:
        """OPA's `{"result": ...}`, or `{}` if undefined. Raises `Overrun`, `PolicyUnavailable`."""
        # The first tick may come at once, so it does not count.
        ticks = self._program.factory.epoch.deadline_ticks(seconds) + 1
        try:
            instance = self.start()
            results = msgspec.json.decode(instance.evaluate(self._entry_point, document, ticks))
        except (*_FAILURES, ValueError, RecursionError, msgspec.DecodeError) as error:
            # Nothing in the guest's memory can be trusted after a trap.
            self.close()
            raise _failure(error) from None
        if len(document) > SMALL_INPUT_BYTES and instance.is_swollen():
            # WebAssembly memory never shrinks.
            self.close()
        return results[0] if results else {}

    def close(self) -> None:
        if self._instance is not None:
            self._instance.runtime.close()
            self._instance = None


def _failure(error: Exception) -> Exception:
    if isinstance(error, wasmtime.Trap) and error.trap_code == wasmtime.TrapCode.INTERRUPT:
        return Overrun()
    if isinstance(error, OpaAbortError):
        return PolicyUnavailable(f"the policy failed: {error}")
    # Other messages hold a backtrace of the guest, or a value that was being formatted.
    if isinstance(error, wasmtime.Trap):
        return PolicyUnavailable("the policy failed: it ran out of memory or stack")
    return PolicyUnavailable(f"the policy failed: {type(error).__name__}")


class _Instance:
    """Guest memory holds a buffer for small inputs, then the data, then one evaluation's heap."""

    def __init__(self, program: Program) -> None:
        self.runtime = program.factory.create_runtime(self._call_builtin)
        try:
            self._abi = OpaAbi(self.runtime)
            self._codec = MemoryCodec(
                self._abi,
                max_input_bytes=_VALUE_BYTES,
                max_data_bytes=_VALUE_BYTES,
                max_result_bytes=_VALUE_BYTES,
                max_cstring_scan_bytes=_VALUE_BYTES,
            )
            self.entry_points = self._codec.decode_entrypoints()
            self.builtins = {number: name for name, number in self._codec.decode_builtins().items()}
            self._buffer = self._abi.opa_malloc(SMALL_INPUT_BYTES)
            self._data = DataManager(self._abi, self._codec, max_data_bytes=_VALUE_BYTES)
            self._data.load_data(program.data)
            self._opa_eval = ctypes.byref(self.runtime.get_func("opa_eval")._func)
        except BaseException:
            self.runtime.close()
            raise
        self._context = self.runtime.store._context()
        self._parameters = (_ffi.wasmtime_val_t * 7)()
        self._result = (_ffi.wasmtime_val_t * 1)()
        for parameter in self._parameters:
            parameter.kind = _ffi.WASMTIME_I32
        self._values = [parameter.of for parameter in self._parameters]
        self._values[2].i32 = self._data.data_addr
        self._map_memory()
        self._loaded_bytes = len(self._memory)

    def evaluate(self, entry_point: int, document: bytes, ticks: int) -> bytes:
        self.runtime.set_epoch_deadline(ticks)
        if len(document) <= SMALL_INPUT_BYTES:
            address, heap = self._buffer, self._data.data_heap_ptr
            self._memory[address : address + len(document)] = document
        else:
            self._data.reset_heap_to_checkpoint()
            address = self._codec.write_bytes(document)
            heap = self._abi.opa_heap_ptr_get()
        # opa_eval(reserved, entry point, data, input, input length, heap, format: 0 is JSON)
        values = self._values
        values[1].i32, values[3].i32 = entry_point, address
        values[4].i32, values[5].i32 = len(document), heap
        with enter_wasm(self.runtime.store) as trap:
            error = _ffi.wasmtime_func_call(
                self._context, self._opa_eval, self._parameters, 7, self._result, 1, trap
            )
            if error:
                raise wasmtime.WasmtimeError._from_ptr(error)
        self._map_memory()
        start = self._result[0].of.i32
        text, end, _ = self._memory[start : start + 2048].tobytes().partition(b"\0")
        return text if end else self._codec.read_cstring(start)

    def is_swollen(self) -> bool:
        return len(self._memory) > self._loaded_bytes + _SWOLLEN_BYTES

    def _map_memory(self) -> None:
        # Any call into the guest may grow, and so move, its memory.
        buffer = self.runtime.memory.get_buffer_ptr(self.runtime.store)
        self._memory = memoryview(buffer).cast("B")

    def _call_builtin(self, number: int, _context: int, addresses: list[int]) -> int:
        operands = [self._codec.opa_value_to_python(address) for address in addresses]
        value = HOST_BUILTINS[self.builtins[number]](*operands)
        return self._codec.python_object_to_opa_value(value, limit=_VALUE_BYTES, kind="built-in")
