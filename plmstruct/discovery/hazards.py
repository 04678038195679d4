"""Rows that would mislead the search."""

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.data.design import Design

_WILD_ROWS = 2  # at most, at each end of a column
_WILD_GAP = 2.5  # in spans of all the other rows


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
