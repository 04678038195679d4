"""Threads and progress bars."""

import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numba
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
_WORTH_THREADS = 0.012  # seconds


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """Holds BLAS at one thread while any fit runs. The setting is global, so concurrent fits share one hold."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.users_threads = 1
        self.limiter: Any = None

    @contextmanager
    def hold(self) -> Iterator[None]:
        with self.lock:
            if not self.holders:
                self.users_threads = min((pool.num_threads for pool in _blas().lib_controllers), default=sys.maxsize)
                self.limiter = _blas().limit(limits=1)
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if not self.holders:
                    self.limiter.restore_original_limits()


_limit = _BlasLimit()
# Our own threads over fixed blocks replace BLAS's: results then do not depend on the thread count.
serial_blas = _limit.hold
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: setattr(_limit, "lock", threading.Lock()))


def thread_count() -> int:
    """The tighter of the user's Numba and BLAS limits. Call it under ``serial_blas``."""
    return min(numba.get_num_threads(), _limit.users_threads)


def thread_map(work: Callable[[Sequence[Item]], Result], batches: Sequence[Sequence[Item]]) -> Iterator[Result]:
    """Results in the order of ``batches``. The first runs here, and shows whether the rest are worth threads."""
    start = time.perf_counter()
    first = work(batches[0])
    brief = (time.perf_counter() - start) * sum(map(len, batches[1:])) / len(batches[0]) < _WORTH_THREADS
    yield first
    if brief or len(batches) < 3 or thread_count() == 1:
        yield from map(work, batches[1:])
    else:
        with ThreadPoolExecutor(thread_count()) as pool:
            yield from pool.map(work, batches[1:])


_bar: ContextVar[Any] = ContextVar("bar", default=None)


@contextmanager
def progress_bar(progress: bool | None, title: str, total: int | None = None, unit: str = " steps") -> Iterator[None]:
    """Show ``advance`` calls. With ``progress=None``: only in a terminal or notebook, and after two seconds."""
    watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    bar = None
    if progress or (progress is None and watched):
        from tqdm import tqdm

        bar = tqdm(desc=title, total=total, unit=unit, delay=0 if progress else 2, leave=False)
    token = _bar.set(bar)
    try:
        yield
    finally:
        _bar.reset(token)
        if bar is not None:
            bar.close()


def advance() -> None:
    if (bar := _bar.get()) is not None:
        bar.update()
