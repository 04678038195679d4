"""Variables that are a function of one other variable."""

from collections.abc import Iterator

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.data.design import Design
from plmstruct.sieve.curves import UNEXPLAINED, curve_through
from plmstruct.sieve.dictionary import CURVE_SIZES, Dictionary

LEVEL_BESIDE_STEPS = 3  # the least that holds the square; a rougher curve would mimic the steps
_ROWS = 2_000
_SUSPECT = 0.7  # of the variance, roughly, as a ladder is not orthonormal on these rows


def _suspects(values: Floats, dictionary: Dictionary, numeric: list[int]) -> Iterator[tuple[int, int]]:
    """Pairs of a numeric variable and one whose first column its ladder nearly explains."""
    varying, slots = np.flatnonzero(dictionary.depths), dictionary.slots(values, slice(None))
    slots[1] = 0.0
    targets = slots[dictionary.linear_start[varying]]
    targets -= targets.mean(axis=1, keepdims=True)
    overlaps = np.square(slots @ targets.T) / slots.shape[1] / (np.einsum("vi,vi->v", targets, targets) + 1e-300)
    for a in numeric:
        explained = overlaps[dictionary.ladder_start[a] :][: dictionary.depths[a]].sum(axis=0)
        yield from ((a, b) for b in varying[explained > _SUSPECT].tolist() if b != a)


def _unexplained(values: Floats, dictionary: Dictionary, a: int, b: int) -> float:
    """The share of b that a curve in a leaves; infinite unless b is a function of a."""
    line, targets = np.empty((1, values.shape[1])), np.empty((dictionary.widths[b], values.shape[1]))
    dictionary.bases[a].fill_linear(values[a], line)
    dictionary.bases[b].fill_linear(values[b], targets)
    if not np.ptp(line):
        return np.inf
    left = curve_through(dictionary, a, values[a], targets)[1]
    # Two columns that are merely very close are left alone.
    left_by_line = 1 - np.corrcoef(line[0], targets[0])[0, 1] ** 2
    return max(left, 1e-12) if left < min(UNEXPLAINED, max(left_by_line / 100, 1e-12)) else np.inf


def functional_dependence(design: Design, dictionary: Dictionary) -> tuple[dict[int, int], dict[int, int]]:
    """Two maps to the variable behind each: of curves, such as a copy or a square, and of steps.

    A step is a dummy or factor cut from a discrete variable that has enough values to tell a jump from a curve.
    """
    numeric = [v for v, variable in enumerate(design.variables) if variable.levels is None and dictionary.depths[v]]
    some = design.values
    if design.n > _ROWS:
        some = some.take(np.random.default_rng(0).choice(design.n, _ROWS, replace=False), axis=1)
    found, cut_from = [], {}
    for a, b in _suspects(some, dictionary, numeric):
        left = _unexplained(some, dictionary, a, b)
        if left < np.inf and design.n > _ROWS:  # rare values may differ only on the other rows
            left = _unexplained(design.values, dictionary, a, b)
        if left < np.inf and dictionary.can_curve(a) and not dictionary.can_curve(b):
            cut_from[b] = a
        elif left < np.inf and b in numeric:
            found.append((left, -b, a))
    steps = dict(cut_from)
    for b, a in cut_from.items():
        jumps = sum(dictionary.widths[c] for c, parent in cut_from.items() if parent == a)
        if dictionary.depths[a] < 1 + CURVE_SIZES[LEVEL_BESIDE_STEPS - 1] + jumps:
            found.append((0.0, -b, steps.pop(b)))
    curves: dict[int, int] = {}
    # Of two that determine each other, the better reproduced one is the derived one; else the later.
    for _, negated, a in sorted(found):
        if -negated not in curves and curves.get(a) != -negated:
            root = curves.get(a, a)
            curves = {b: root if old == -negated else old for b, old in curves.items()} | {-negated: root}
    return curves, steps
