"""Spread the work on many subjects over the cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], thread_safe: bool = True
) -> list[Result]:
    """`map`, on as many threads as NumPy's linear algebra may use, or on this one if not safe.

    BLAS gets one thread however few the items are, since its rounding depends on their number.
    One subject's matrices are too small for BLAS's own threads to gain much.
    """
    items, threads = list(items), _allowed(_MOST_THREADS)
    with _blas().limit(limits=1) if threads > 1 else nullcontext():
        if min(threads, len(items)) < 2 or not thread_safe:
            return list(map(work, items))
        context = copy_context()
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda item: context.copy().run(work, item), items))


@contextmanager
def reading_ahead(
    read: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Iterator[Result]]:
    """`map` on two threads, which stops when the block ends. More would wait on Python's lock."""
    pool = ThreadPoolExecutor(_allowed(2))
    try:
        yield pool.map(read, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _allowed(threads: int) -> int:
    return min([threads, *(each.num_threads for each in _blas().lib_controllers)])


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
