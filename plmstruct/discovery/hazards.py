"""Rows and columns that would mislead the search."""

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.data.design import Design
from plmstruct.sieve.dictionary import Dictionary

_WILD_ROWS = 2  # at most, at each end of a column
_WILD_GAP = 2.5  # in spans of all the other rows
_DEPENDENCE_ROWS = 2_000
_UNEXPLAINED = 2e-4


def _wild(values: Floats) -> Mask | None:
    # Some of the rows span no more than all of them, so this rules most columns out without a partition.
    for rows in (values[:: max(len(values) // 2000, 1)], values):
        low, high = np.partition(rows, [_WILD_ROWS, -_WILD_ROWS - 1])[[_WILD_ROWS, -_WILD_ROWS - 1]]
        fence = _WILD_GAP * (high - low)
        if values.min() >= low - fence and values.max() <= high + fence:
            return None
    return (values < low - fence) | (values > high + fence) if fence else None


def without_wild_rows(design: Design) -> tuple[Design, list[str]]:
    """The design less the rows with a value far beyond all the others, and a sentence on each column with one."""
    numeric = {variable.name: row for variable, row in zip(design.variables, design.values) if variable.levels is None}
    found = {f"column {name!r}": _wild(row) for name, row in numeric.items()} | {"y": _wild(design.y)}
    wild = {name: rows for name, rows in found.items() if rows is not None and design.n >= 30}
    notes = [f"Outlier: {name} has {rows.sum()} value(s) far beyond all the others." for name, rows in wild.items()]
    return design.take(np.flatnonzero(~np.any(list(wild.values()), axis=0))) if wild else design, notes


def functional_dependence(design: Design, dictionary: Dictionary) -> dict[int, int]:
    """Maps each numeric variable that is a function of one other, such as a copy or a square, to that other."""
    numeric = [v for v, variable in enumerate(design.variables) if variable.levels is None and dictionary.depths[v]]
    rows = (
        np.random.default_rng(0).permutation(design.n)[:_DEPENDENCE_ROWS]
        if design.n > _DEPENDENCE_ROWS
        else slice(None)
    )
    slots = dictionary.slots(design.values, rows)
    slots[1] = 0.0
    targets = slots[dictionary.linear_start[numeric]]
    targets -= targets.mean(axis=1, keepdims=True)
    totals = np.einsum("vi,vi->v", targets, targets) + 1e-300
    overlaps = np.square(slots @ targets.T) / slots.shape[1] / totals

    found = []
    for a in numeric:
        ladder = slice(dictionary.ladder_start[a], dictionary.ladder_start[a] + dictionary.depths[a])
        for j in np.flatnonzero(overlaps[ladder].sum(axis=0) > 0.7):  # roughly, as the ladder is not orthonormal here
            if (b := numeric[j]) == a:
                continue
            basis = np.vstack([slots[0], slots[ladder]]).T
            left = np.square(targets[j] - basis @ np.linalg.lstsq(basis, targets[j])[0]).sum() / totals[j]
            left_by_line = 1 - (targets[numeric.index(a)] @ targets[j]) ** 2 / totals[numeric.index(a)] / totals[j]
            if left < min(_UNEXPLAINED, max(left_by_line / 100, 1e-12)):
                # Of two that determine each other, the better reproduced one is the derived one; else the later.
                found.append((max(left, 1e-12), -b, a))
    determined_by: dict[int, int] = {}
    for _, negated, a in sorted(found):
        if -negated not in determined_by and determined_by.get(a) != -negated:
            root = determined_by.get(a, a)
            determined_by = {b: root if old == -negated else old for b, old in determined_by.items()} | {-negated: root}
    return determined_by
