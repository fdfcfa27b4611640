"""Tiles are independent, so a process with cores to spare can code several at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_WORTH_THREADS = 16
"""Tiles. With fewer, passing the interpreter between threads costs more than it saves."""
_pool: ContextVar[Executor | None] = ContextVar("thread_pool", default=None)


@contextmanager
def thread_pool(count: int) -> Iterator[None]:
    """Within this, `each` uses so many threads. The results are the same to the bit."""
    with ThreadPoolExecutor(count, "codec") as pool:
        token = _pool.set(pool if count > 1 else None)
        try:
            yield
        finally:
            _pool.reset(token)


def each(function: Callable[[T], R], items: Sequence[T]) -> Iterable[R]:
    if len(items) < _WORTH_THREADS or (pool := _pool.get()) is None:
        return map(function, items)
    context = copy_context()  # holds NumPy's error settings
    return pool.map(lambda item: context.copy().run(function, item), items)
