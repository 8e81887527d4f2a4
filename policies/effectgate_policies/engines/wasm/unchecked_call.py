"""Calls a WebAssembly function without the type checks that wasmtime repeats on every call.

The public `Func.__call__` makes a decision over 50% slower. Avoiding it needs the private names of
wasmtime 46. No other file uses them, and `pyproject.toml` pins that major version.
"""

import ctypes
from collections.abc import Callable

import wasmtime
from wasmtime import _ffi
from wasmtime._func import enter_wasm


def unchecked_call(
    store: wasmtime.Store, function: wasmtime.Func, argument: int
) -> Callable[[], None]:
    """Binds a function that takes one i32 and returns nothing. The store must stay open."""
    context, pointer = store._context(), ctypes.byref(function._func)
    arguments, results = (_ffi.wasmtime_val_t * 1)(), (_ffi.wasmtime_val_t * 0)()
    arguments[0].kind = _ffi.WASMTIME_I32
    arguments[0].of.i32 = argument

    def call() -> None:
        with enter_wasm(store) as trap:
            if error := _ffi.wasmtime_func_call(context, pointer, arguments, 1, results, 0, trap):
                raise wasmtime.WasmtimeError._from_ptr(error)

    return call
