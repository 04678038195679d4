"""Ever finer cells that follow the data: each halves the points of a coarser one, as in a k-d tree."""

from collections.abc import Iterator

import numpy as np

from plmstruct.arrays import Floats

_WIDTH = 2.8  # standard deviations of a cell's points: 0.8 of its side, if they are spread evenly
_NARROWEST = 0.3  # of the width of the cell that it was cut from
_LEAST_POINTS = 2.5  # in a cell, on average


def nested_cells(points: Floats) -> Iterator[tuple[Floats, Floats]]:
    """The centres and widths of 1, 2, 4, ... cells, each as axes by cells. ``points`` is axes by rows.

    A cell is cut across its longest side. So where the points are clumped, the cells are small.
    """
    points = points[:, np.lexsort(points[::-1])]
    points = points[:, np.diff(points, prepend=np.nan).any(axis=0)]
    rows = np.arange(points.shape[1])
    ranks = np.array([np.unique(x, return_inverse=True)[1] for x in points])
    count = 1
    widths = np.zeros((len(points), 1))
    while count * _LEAST_POINTS <= len(rows):
        # The points are kept in order, so that each cell is a run of them.
        cells = rows * count // len(rows)
        sizes = np.bincount(cells)
        centres = np.array([np.bincount(cells, x) for x in points]) / sizes
        deviations = np.sqrt([np.bincount(cells, x**2) / sizes for x in points - centres.repeat(sizes, axis=1)])
        widths = np.maximum(_WIDTH * deviations, _NARROWEST * widths)
        yield centres, widths
        longest = deviations.round(9).argmax(axis=0)
        order = np.argsort((cells * len(rows) + ranks[longest[cells], rows]) * len(rows) + rows)
        points = points.take(order, axis=1)
        ranks = ranks.take(order, axis=1)
        widths = widths.repeat(2, axis=1)
        count *= 2
