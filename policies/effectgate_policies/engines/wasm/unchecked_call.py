"""Calls a WebAssembly function without the checks that Wasmtime's binding repeats on each call.

Those take about as long as a whole decision. Skipping them needs the binding's private names, so
they are used here alone, and `pyproject.toml` holds Wasmtime to one major version.
"""

import ctypes
from collections.abc import Callable

import wasmtime
from wasmtime import _ffi
from wasmtime._func import enter_wasm


def unchecked_call(
    store: wasmtime.Store, function: wasmtime.Func, argument: int
) -> Callable[[], None]:
    """For a function that takes one i32 and gives nothing. The store must be open for each call."""
    context, pointer = store._context(), ctypes.byref(function._func)
    arguments, results = (_ffi.wasmtime_val_t * 1)(), (_ffi.wasmtime_val_t * 0)()
    arguments[0].kind = _ffi.WASMTIME_I32
    arguments[0].of.i32 = argument

    def call() -> None:
        with enter_wasm(store) as trap:
            if error := _ffi.wasmtime_func_call(context, pointer, arguments, 1, results, 0, trap):
                raise wasmtime.WasmtimeError._from_ptr(error)

    return call
