"""Rows in blocks that fit the processor's cache, and sums over them that do not depend on the thread count."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plmstruct.arrays import Floats, Ints, Rows
from plmstruct.runtime import advance, thread_map

_BLOCK_ROWS = 2048
_STRIPES = 16  # fixed, so that sums are taken in one order


@dataclass
class Block:
    """Some rows. With clusters, they are whole clusters, and cluster g is ``bounds[g]:bounds[g + 1]`` of them."""

    rows: Rows
    bounds: Ints | None = None
    slots: Floats | None = None
    coarse_slots: Floats | None = None


def split_rows(n: int, clusters: Ints | None = None) -> list[Block]:
    cuts = np.linspace(0, n, max(-(-n // _BLOCK_ROWS), 1) + 1).astype(int)
    if clusters is None:
        return [Block(slice(start, end)) for start, end in itertools.pairwise(cuts)]
    order = None if (clusters[1:] >= clusters[:-1]).all() else np.argsort(clusters, kind="stable")
    bounds = np.concatenate([[0], np.cumsum(np.bincount(clusters))])
    firsts = np.unique(np.searchsorted(bounds, cuts))
    blocks = []
    for first, last in itertools.pairwise(firsts):
        rows = slice(bounds[first], bounds[last])
        blocks.append(Block(rows if order is None else order[rows], bounds[first : last + 1] - bounds[first]))
    return blocks


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, tuple):
        return tuple(map(operator.add, left, right))
    return None if left is None else left + right


def sum_over(blocks: Sequence[Block], work: Callable[[Block], Any]) -> Any:
    """Add up what ``work`` returns for each block: an array, a tuple of arrays, or nothing."""
    advance()
    if len(blocks) == 1:
        return work(blocks[0])
    stripes = [blocks[start::_STRIPES] for start in range(min(_STRIPES, len(blocks)))]
    return functools.reduce(_add, thread_map(lambda stripe: functools.reduce(_add, map(work, stripe)), stripes))
