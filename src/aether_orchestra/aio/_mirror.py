"""Turning the engine's members into asyncio ones, with their signatures and docstrings."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial, wraps
from itertools import islice
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar

from aether_orchestra._bridge.caller import run_on_caller_loop
from aether_orchestra._bridge.engine import Engine
from aether_orchestra._delegation.jobs import MAX_JOBS

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")

Method: TypeAlias = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]


class Mirror(Generic[T]):
    """Stands for an object that lives on the engine's thread."""

    def __init__(self, inner: T, engine: Engine) -> None:
        self._inner = inner
        self._engine = engine


def drained(args: Iterable[Any], options: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Arguments for the engine. Generators and `on_question` are the caller's, and run here."""
    options = {name: _listed(value) for name, value in _asking_here(options).items()}
    return list(map(_listed, args)), options


def _asking_here(options: dict[str, Any]) -> dict[str, Any]:
    if (on_question := options.get("on_question")) is None:
        return options

    async def ask(question: object) -> object:
        return await run_on_caller_loop(lambda _: on_question(question), "on_question")

    return options | {"on_question": ask}


def read(name: str) -> Any:
    """An attribute or a property."""
    return property(lambda self: self._engine.now(lambda: getattr(self._inner, name)))


def immediate(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """A method that does not wait."""

    @wraps(method)
    def mirrored(self: Mirror[Any], /, *args: P.args, **options: P.kwargs) -> T:
        return self._engine.now(partial(method, self._inner, *args, **options))

    return mirrored


def awaited(method: Method[P, T]) -> Method[P, T]:
    """An async method whose result is plain data."""
    return returning(method, lambda result, _: result)


def returning(
    method: Method[P, T],
    mirror: Callable[[T, Engine], U],
    undo: Callable[[T], object] | None = None,
) -> Method[P, U]:
    """An async method whose result needs a mirror of its own."""

    @wraps(method)
    async def mirrored(self: Mirror[Any], /, *args: Any, **options: Any) -> U:
        given, options = drained(args, options)
        call = partial(method, self._inner, *given, **options)
        return mirror(await self._engine.call(call, undo), self._engine)

    return mirrored


def standalone(function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """An async function that needs no orchestra."""

    @wraps(function)
    async def mirrored(*args: P.args, **options: P.kwargs) -> T:
        return await Engine().call(partial(function, *args, **options))

    return mirrored


def _listed(value: object) -> object:
    return list(islice(value, MAX_JOBS + 1)) if inspect.isgenerator(value) else value
