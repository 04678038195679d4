"""Threads and progress bars."""

import functools
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numba
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import LibController, ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _libraries(per_thread: bool) -> list[LibController]:
    """The BLAS libraries whose limit may belong to each thread (MKL and OpenMP builds), or the others."""
    return [
        library
        for library in _blas().lib_controllers
        if per_thread == (library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp")
    ]


def _threaded(libraries: list[LibController]) -> dict[LibController, int]:
    """Those that use more than one thread, with their counts."""
    return {library: count for library in libraries if (count := library.num_threads or 1) > 1}


def _set_threads(counts: dict[LibController, int]) -> None:
    if counts:
        # OpenBLAS obeys only the thread that last set it, until that thread leaves a block such as this empty one.
        with _blas().select(user_api=[]).limit():
            for library, count in counts.items():
                library.set_num_threads(count)


@contextmanager
def _serial_in_this_thread() -> Iterator[None]:
    users = _threaded(_libraries(per_thread=True))
    try:
        _set_threads(dict.fromkeys(users, 1))
        yield
    finally:
        _set_threads(users)


class _BlasLimit:
    """Holds BLAS at one thread while any fit runs. Concurrent fits share one hold, and the last to end restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.users_threads = 1
        self.users_limits: dict[LibController, int] = {}
        self.pools: dict[int, ThreadPoolExecutor] = {}

    def helpers(self, count: int) -> ThreadPoolExecutor:
        """Threads that last as long as the hold: starting them for each pass would cost more than they save."""
        with self.lock:
            return self.pools.get(count) or self.pools.setdefault(count, ThreadPoolExecutor(count))

    def after_fork(self) -> None:
        self.lock, self.pools = threading.Lock(), {}

    @contextmanager
    def hold(self) -> Iterator[None]:
        with self.lock:
            if not self.holders:
                self.users_threads = min(
                    (library.num_threads or 1 for library in _blas().lib_controllers), default=sys.maxsize
                )
                self.users_limits = _threaded(_libraries(per_thread=False))
                _set_threads(dict.fromkeys(self.users_limits, 1))
            self.holders += 1
        try:
            with _serial_in_this_thread():
                yield
        finally:
            with self.lock:
                self.holders -= 1
                if not self.holders:
                    while self.pools:
                        self.pools.popitem()[1].shutdown()
                    _set_threads(self.users_limits)


_limit = _BlasLimit()
# Our own threads over fixed blocks replace BLAS's: results then do not depend on the thread count.
serial_blas = _limit.hold
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_limit.after_fork)


@contextmanager
def start_method_left_open() -> Iterator[None]:
    """Let the user still call ``multiprocessing.set_start_method``: making a lock, as Numba and tqdm do, fixes it."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    try:
        yield
    finally:
        if chosen is None:
            multiprocessing.set_start_method(None, force=True)


def thread_count() -> int:
    """The tighter of the user's Numba and BLAS limits. Call it under ``serial_blas``."""
    try:
        numba.threading_layer()
    except ValueError:  # Numba has not started its threads, and asking for their number would start them
        return min(numba.config.NUMBA_NUM_THREADS, _limit.users_threads)  # type: ignore[attr-defined]
    return min(numba.get_num_threads(), _limit.users_threads)


def thread_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Results in the order of ``items``. Call it under ``serial_blas``."""
    if len(items) == 1 or (count := thread_count()) == 1:
        return list(map(work, items))
    helpers = _limit.helpers(count - 1)
    task = _serial_in_this_thread()(work) if _libraries(per_thread=True) else work
    futures = [helpers.submit(task, item) for item in items[:-1]]
    try:
        # This thread works from the other end, so that brief work does not wait for a helper to wake.
        own = [work(items[-1])]
        while futures and futures[-1].cancel():
            futures.pop()
            own.append(work(items[len(futures)]))
        return [future.result() for future in futures] + own[::-1]
    finally:
        for future in futures:
            future.cancel()


_bar: ContextVar[Any] = ContextVar("bar", default=None)


@contextmanager
def progress_bar(progress: bool | None, title: str, total: int | None = None, unit: str = " steps") -> Iterator[None]:
    """Show ``advance`` calls. With ``progress=None``: only in a terminal or notebook, and after two seconds."""
    watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    bar = None
    if progress or (progress is None and watched):
        from tqdm import tqdm

        with start_method_left_open():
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
