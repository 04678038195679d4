"""How kernels are compiled, cached and run in parallel."""

import functools
import multiprocessing
import os
import sys
import threading
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event

from plmstruct.runtime import start_method_left_open, thread_count

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},  # lets sums vectorise, and keeps NaN and infinity
    "no_cfunc_wrapper": True,
}
_NO_WRAPPER: dict[str, Any] = {"no_cpython_wrapper": True}
_PARALLEL_WORK = 5e5  # operations below which starting threads costs more than it saves


def _cached(dispatcher: Any) -> Any:
    with suppress(RuntimeError):  # no cache folder is writable
        dispatcher.enable_caching()
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    return _cached(numba.njit(**_OPTIONS)(function))


def inner_kernel(function: Callable[..., Any]) -> Any:
    """One that only other kernels call. It needs no wrapper for Python, which takes long to compile."""
    return numba.njit(**_OPTIONS, **_NO_WRAPPER)(function)


@functools.cache
def _start_threads() -> None:
    with start_method_left_open():
        numba.get_num_threads()


class ParallelKernel:
    """A ``prange`` kernel, with a serial build of the same source for where threads are unsafe or not worth it.

    GNU OpenMP kills a forked child that runs parallel code, and Numba's workqueue aborts under two Python threads.
    """

    _lock = threading.Lock()
    _importing_process = os.getpid()

    def __init__(self, function: Any) -> None:
        self.parallel = _cached(numba.njit(parallel=True, **_OPTIONS)(function))
        twin = types.FunctionType(function.__code__, function.__globals__)
        twin.__qualname__ = function.__qualname__ + "_serial"  # or both builds would share one cache entry
        self.serial = kernel(twin)

    def __call__(self, *arguments: Any, work: float) -> None:
        worker = os.getpid() != self._importing_process or multiprocessing.parent_process() is not None
        if work < _PARALLEL_WORK or worker or thread_count() == 1 or not self._lock.acquire(blocking=False):
            self.serial(*arguments)
            return
        try:
            _start_threads()
            self._in_parallel(arguments)
        finally:
            self._lock.release()

    def _in_parallel(self, arguments: tuple[Any, ...]) -> None:
        users_threads = numba.get_num_threads()
        try:
            numba.set_num_threads(thread_count())
            self.parallel(*arguments)
        finally:
            numba.set_num_threads(users_threads)


class _CompileNotice(event.Listener):
    shown = False

    def on_start(self, compilation: Any) -> None:
        if not self.shown and str(compilation.data["dispatcher"].py_func.__module__).startswith("plmstruct."):
            self.shown = True
            print("plmstruct: compiling numerical kernels; later runs load them from a cache.", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        """Numba's interface asks for it."""


event.register("numba:compile", _CompileNotice())
