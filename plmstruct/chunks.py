"""Passes over the rows, a chunk at a time, so that no matrix of all rows by all columns is ever built."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.runtime import advance, thread_map

MAX_CHUNK_ROWS = 8192
_MIN_CHUNK_ROWS = 512
_CHUNK_CELLS = 120_000  # about what a core's cache holds
_BAND_ROWS = 64  # of a triangular matrix; thinner bands skip more zeros, but multiply more slowly
_TASKS = 4  # runs of chunks; their number is fixed, so that a sum does not depend on the number of threads


def _add(first: Any, second: Any) -> Any:
    return tuple(map(np.add, first, second)) if isinstance(first, tuple) else first + second


def sum_in_threads(work: Callable[[Any], Any], chunks: list) -> Any:
    """The sum of ``work(chunk)``, which is an array or a tuple of arrays."""

    def total(some: Iterable) -> Any:
        return functools.reduce(_add, map(work, some))

    if len(chunks) <= 2:  # waking a thread would cost more
        return total(chunks)
    advance()
    tasks = [chunks[first::_TASKS] for first in range(min(_TASKS, len(chunks)))]
    return functools.reduce(_add, thread_map(total, tasks))


def _even_slices(count: int, parts: int) -> list[slice]:
    edges = [count * j // parts for j in range(parts + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def chunks_of(count: int, width: int) -> list[slice]:
    """Slices of about equal length that cover ``count`` rows of ``width`` columns."""
    rows_in_cache = _CHUNK_CELLS // max(width, 1)
    chunks = math.ceil(count / min(max(rows_in_cache, _MIN_CHUNK_ROWS), MAX_CHUNK_ROWS))
    if chunks <= 1:
        return [slice(0, count)]
    chunks += -chunks % (_TASKS if chunks > 2 else 2)  # so that the threads get equal work
    return _even_slices(count, chunks)


def sum_over_rows(count: int, width: int, work: Callable[[slice], Any]) -> Any:
    """The sum of ``work(rows)`` over chunks that cover ``count`` rows of ``width`` columns."""
    return sum_in_threads(work, chunks_of(count, width))


def by_rows(shape: tuple[int, ...], count: int, width: int, work: Callable[[slice], Floats]) -> Floats:
    """``work(rows)`` for all the chunks, joined into an array of ``shape`` by rows."""
    out = np.empty((*shape, count))

    def fill(rows: slice) -> int:
        out[..., rows] = work(rows)
        return 0

    sum_over_rows(count, width, fill)
    return out


def _bands(size: int) -> list[slice]:
    return _even_slices(size, size // _BAND_ROWS + 1)


def lower_times(lower: Floats, matrix: Floats, in_threads: bool = True) -> Floats:
    """``lower @ matrix``, for a lower-triangular ``lower``. Bands of its rows skip most of the zeros."""
    out = np.empty(matrix.shape)

    def fill(band: slice) -> None:
        np.matmul(lower[band, : band.stop], matrix[: band.stop], out=out[band])

    thread_map(fill, _bands(len(lower)), matrix.size * in_threads)
    return out


def times_lower(matrix: Floats, lower: Floats) -> Floats:
    """``matrix @ lower``, likewise."""
    out = np.empty(matrix.shape)

    def fill(band: slice) -> None:
        np.matmul(matrix[:, band.start :], lower[band.start :, band], out=out[:, band])

    thread_map(fill, _bands(len(lower))[::-1], matrix.size)  # smallest first, as in ``lower_times``
    return out
