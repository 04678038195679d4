"""Which windows there are under a learned metric, how wide each is, and how often noise may pass in each kind."""

from functools import cached_property
from math import comb

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.hessian.problem import Tuning
from plmstruct.hessian.scores import Scores
from plmstruct.hessian.table import Group, Table

GROUP_WIDTH = 0.6  # in standard deviations; wider windows miss the members of blocks of four and five

_CHANCE = 0.01  # that noise passes anywhere in one of four kinds: curves, constant entries, members, blocks
_MANY_CLUSTERS = 1_000  # or independent rows; with more the chance falls in proportion, so that false flags vanish
_CURVE_WIDTHS = (3.0, 1.1, 0.5)  # in standard deviations: for a parabola, a bend and a wave
_CURVE_ANCHORS = 24  # at evenly spaced ranks: several to a window of the narrowest width
_MAX_ANCHORS_BY_ENTRIES = 6_000  # bounds the time: a large group gets fewer anchors
_MAX_MAP_CELLS = 2**24  # bounds the memory: a large group gets fewer features


class Layout:
    """Windows for each variable alone, for a group, and one with equal weights for the entries between variables."""

    def __init__(self, table: Table, tuning: Tuning) -> None:
        self.table = table
        self.tuning = tuning
        self.variables: list[int] = np.unique(table.space.owners).tolist()
        self.off_diagonal = np.flatnonzero([a != b for a, b in table.space.entries])
        self.curves = {
            a: {width: self.scores((a,), np.eye(1), width) for width in _CURVE_WIDTHS}
            for a, b in table.space.entries
            if a == b
        }
        self._chance = _CHANCE * min(1, _MANY_CLUSTERS / table.clusters.count)
        self.curve_chance = self._chance / len(self.variables) / 2  # the three widths overlap, and count as two
        self.constant_chance = self._chance / max(len(self.off_diagonal), 1)

    def scores(self, group: Group, root: Floats, width: float, entries: Ints | None = None) -> Scores:
        """In a window of this width in the metric root' root, for some of the group's entries or by default all."""
        table = self.table
        columns = table.space.columns_of(group)
        all_entries = table.space.entries_of(group)
        anchors = table.anchors[: min(self.tuning.anchors, _MAX_ANCHORS_BY_ENTRIES // len(all_entries))]
        if len(group) == 1:
            ranks = (np.arange(_CURVE_ANCHORS) + 0.5) * len(anchors) / _CURVE_ANCHORS
            anchors = anchors[np.argsort(table.points[columns[0], anchors])[ranks.astype(int)]]
        rank = min(self.tuning.rank, max(_MAX_MAP_CELLS // len(all_entries) // len(table.y), 1))
        entries = all_entries if entries is None else entries
        return Scores.of(table, columns, entries, root=root / width, anchors=anchors, rank=rank)

    def constant_scores(self, entries: Ints) -> Scores:
        """With equal weights for all pairs, one anchor serves and each entry is a constant."""
        columns = np.arange(len(self.table.points))
        flat = np.zeros((1, len(columns)))
        return Scores.of(self.table, columns, entries, root=flat, anchors=self.table.anchors[:1], rank=1)

    @cached_property
    def constants(self) -> Scores:
        """Of all the entries between variables."""
        return self.constant_scores(self.off_diagonal)

    def best_curve(self, variable: int, y: Floats, errors: Floats) -> tuple[float, float]:
        """The largest ratio of the variable's diagonal entry, and the width that gives it."""
        windows = self.curves[variable].items()
        return max((scores.ratios(y, errors, self.curve_chance)[0], width) for width, scores in windows)

    def _chance_per_entry(self, group: Group) -> float:
        return self._chance / len(self.table.space.entries_of(group))

    def member_chance(self, group: Group) -> float:
        """For an entry in a group's window: any variable could have joined, through any entry of its row."""
        return self._chance_per_entry(group) * len(group) / 2 / len(self.variables)

    def link_chance(self, group: Group) -> float:
        """For an entry between two members of a group, which can add an interaction but no variable."""
        return self._chance_per_entry(group) * comb(len(group), 2)

    def block_chance(self, group: Group) -> float:
        """For an entry in the window of a group that was picked whole, from all those of its size."""
        return self._chance_per_entry(group) / 2 / comb(len(self.variables), len(group))
