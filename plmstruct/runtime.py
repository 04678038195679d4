"""Threads and progress bars.

While a fit runs, BLAS is held at one thread, and our own threads share out fixed blocks of work instead. Results then
do not depend on the number of threads.
"""

import functools
import math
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
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADED_CELLS = 30_000  # with fewer, waking a thread costs more than it saves
_BLAS = ThreadpoolController().select(user_api="blas")
# MKL and OpenMP builds keep a limit for each thread. The others have one for the whole process.
_PER_THREAD = _BLAS.select(internal_api="mkl", threading_layer="openmp")

_lock = threading.Lock()
_running_fits = 0
_users_limits: list[dict[str, Any]] = []  # as they were when the first of those fits began


def _set_process_limits(limits: Any) -> None:
    # OpenBLAS obeys only the thread that last set it, until that thread leaves a `with` block. This one also undoes
    # the change for the libraries with a limit for each thread.
    with _PER_THREAD.limit():
        _BLAS.limit(limits=limits)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS at one thread. Concurrent fits share one hold, and the last to end restores the user's limits."""
    global _running_fits, _users_limits
    with _lock:
        if not _running_fits:
            _users_limits = _BLAS.info()
            _set_process_limits(1)
        _running_fits += 1
    try:
        with _PER_THREAD.limit(limits=1):
            yield
    finally:
        with _lock:
            _running_fits -= 1
            if not _running_fits:
                _helpers.cache_clear()
                _set_process_limits(_users_limits)


@functools.cache
def _helpers(count: int) -> ThreadPoolExecutor:
    """Threads that last as long as the hold: starting them for each pass would cost more than they save."""
    return ThreadPoolExecutor(count, initializer=lambda: _PER_THREAD.limit(limits=1))


def _after_fork() -> None:
    """A child has none of its parent's other threads, and one of them may have held the lock."""
    global _lock
    _lock = threading.Lock()
    _helpers.cache_clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def start_method_left_open() -> Iterator[None]:
    """Let the user still call ``multiprocessing.set_start_method``: making a lock, as Numba and tqdm do, fixes it."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(chosen, force=True)


def thread_count() -> int:
    """The tightest of the user's Numba and BLAS limits. Call it under ``serial_blas``."""
    try:
        numba.threading_layer()
        numba_limit = numba.get_num_threads()
    except ValueError:  # Numba has not started its threads, and asking for their number would start them
        numba_limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return min([numba_limit, *(library["num_threads"] or 1 for library in _users_limits)])


def thread_map(work: Callable[[Item], Result], items: Sequence[Item], cells: float = math.inf) -> list[Result]:
    """``work`` on each item, in order, under ``serial_blas``. ``cells`` is about how many numbers each reads."""
    count = thread_count() if len(items) > 1 and cells > _THREADED_CELLS else 1
    if count == 1:
        return list(map(work, items))
    futures = [_helpers(count - 1).submit(work, item) for item in items]
    try:
        # This thread takes items back from the other end, so that brief work does not wait for a helper to wake.
        from_the_end = zip(items[::-1], futures[::-1])
        return [work(item) if future.cancel() else future.result() for item, future in from_the_end][::-1]
    finally:
        for future in futures:
            future.cancel()


_bar: ContextVar[Any] = ContextVar("bar", default=None)


@contextmanager
def progress_bar(progress: bool | None, title: str, total: int | None = None, unit: str = " steps") -> Iterator[None]:
    """Show ``advance`` calls. With ``progress=None``: only in a terminal or notebook, and after two seconds."""
    is_watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    bar = None
    if progress or (progress is None and is_watched):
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
    """Count one step on the current progress bar, if there is one."""
    bar = _bar.get()
    if bar is not None:
        bar.update()
