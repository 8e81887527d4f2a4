"""Turns a plan (see `exchange`) into a method that `Client` blocks on and `AsyncClient` awaits."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from effectgate.client.exchange import Plan

P = ParamSpec("P")
T = TypeVar("T")


class _Blocking(Protocol):
    def __enter__(self) -> object: ...


class _Awaited(Protocol):
    async def __aenter__(self) -> object: ...


class planned(Generic[P, T]):
    """A decorator. Type checkers see the plan's own parameters and result on either client."""

    def __init__(self, plan: Callable[Concatenate[Any, P], Plan[T]]) -> None:
        self._plan = plan

    @overload
    def __get__(self, client: _Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: _Awaited, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[Concatenate[Any, P], Plan[T]]: ...

    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self._plan
        bound = self._plan.__get__(client)

        @functools.wraps(bound)
        def method(*args: P.args, **kwargs: P.kwargs) -> Any:
            return client._run(bound(*args, **kwargs))

        return method
