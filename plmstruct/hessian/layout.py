"""Which windows there are, how wide each is, and how often noise may pass in each kind."""

from math import comb

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.hessian.problem import Tuning
from plmstruct.hessian.table import Group, Table
from plmstruct.hessian.window import Window

_CHANCE = 0.01  # that noise passes anywhere in one of four kinds: curves, constant entries, new members, blocks
_AMPLE_UNITS = 1_000  # rows or clusters; with more the chance falls in proportion, so that false flags vanish
_CURVE_WIDTHS = (3.0, 1.1, 0.5)  # standard deviations: for a parabola, a bend and a wave
_CURVE_ANCHORS = 24  # at evenly spaced ranks: several to a window of the narrowest width
_GROUP_WIDTH = 0.6  # in the group's spread; wider windows miss the members of blocks of four and five
_ANCHOR_ENTRIES, _MAP_CELLS = 6_000, 2**24  # bounds on time and memory, which large groups meet by being coarser


class Layout:
    """Windows for each variable alone, for a group, and one with flat weights for the entries between variables."""

    def __init__(self, table: Table, tuning: Tuning) -> None:
        self.table, self._tuning, space = table, tuning, table.space
        units = len(table.y) if table.clusters is None else table.clusters.max() + 1
        self._chance = _CHANCE * min(1, _AMPLE_UNITS / units)
        self.variables: list[int] = np.unique(space.owners).tolist()
        self.first, self.second = space.owners[space.first], space.owners[space.second]  # each entry's variables
        self.curves = {int(v): self._curve_windows(int(v)) for v in self.first[self.first == self.second]}
        self.curve_chance = self._chance / len(self.variables) / 2  # the three widths overlap, and count as two
        self.between = np.flatnonzero(self.first != self.second)
        self.flat_chance = self._chance / max(len(self.between), 1)

    def _curve_windows(self, variable: int) -> list[Window]:
        table, drawn = self.table, self.table.anchors[: self._tuning.anchors]
        columns, entries = table.columns_of((variable,)), table.entries_of((variable,))
        ranks = (np.arange(_CURVE_ANCHORS) + 0.5) * len(drawn) / _CURVE_ANCHORS
        anchors = drawn[np.argsort(table.points[columns[0], drawn])[ranks.astype(int)]]
        return [
            Window(table, columns, entries, np.eye(1) / width, anchors, self._tuning.rank) for width in _CURVE_WIDTHS
        ]

    def best_curve(self, variable: int, y: Floats, errors: Floats) -> tuple[float, Window]:
        """The variable's largest score over its noise level, and the window that gives it."""
        windows = self.curves[variable]
        ratios = [window.ratios(y, errors, self.curve_chance)[0] for window in windows]
        return max(ratios), windows[np.argmax(ratios)]

    def flat(self, entries: Ints) -> Window:
        """Equal weights for all pairs, so one anchor serves and each entry is a constant."""
        size = len(self.table.points)
        return Window(self.table, np.arange(size), entries, np.zeros((1, size)), self.table.anchors[:1], 1)

    def around(self, group: Group, root: Floats, entries: Ints | None = None) -> Window:
        """In the metric root' root, for some of the group's entries or by default all."""
        table, whole = self.table, self.table.entries_of(group)
        anchors = table.anchors[: min(self._tuning.anchors, max(_ANCHOR_ENTRIES // len(whole), 1))]
        rank = min(self._tuning.rank, max(_MAP_CELLS // len(whole) // len(table.y), 1))
        columns, root = table.columns_of(group), root / _GROUP_WIDTH
        return Window(table, columns, whole if entries is None else entries, root, anchors, rank)

    def member_chance(self, group: Group) -> float:
        """For an entry in a group's window: any variable could have joined, through any of its entries."""
        return self._chance / len(self.variables) * len(group) / 2 / len(self.table.entries_of(group))

    def link_chance(self, group: Group) -> float:
        """For an entry between two members of a group, which can add an interaction but no variable."""
        return self._chance * comb(len(group), 2) / len(self.table.entries_of(group))

    def link_chance(self, group: Group) -> float:
        """For an entry between two members of a group, which can add an interaction but no variable."""
        return _CHANCE * comb(len(group), 2) / len(self.table.entries_of(group))

    def block_chance(self, group: Group) -> float:
        """For an entry in the window of a group that was picked whole, from all those of its size."""
        return self._chance / comb(len(self.variables), len(group)) / 2 / len(self.table.entries_of(group))
