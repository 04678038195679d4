"""One variable along an axis: where its effect is evaluated, where that is drawn, and how it is labelled."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats
from plmstruct.basis.margin import Margin
from plmstruct.data.columns import Variable
from plmstruct.inference.model import Model
from plmstruct.plots.canvas import SpacedTicks, dates, literal, room
from plmstruct.results.names import short_label, value_name

_TAIL = 0.005  # of the rows, left out at each end: a curve there rests on a few, and its band would dwarf the rest
_FEW = 12  # values, which are drawn as points
_POINTS_IN_A_SEASON = 16
_POINTS_IN_A_BEND = 5  # that is, for each degree of freedom
_MOST_POINTS = 1_500
_HAIR = 1e-6  # of the range: how far beside a jump its line ends
_LINE_HEIGHT = 2.0  # in widths of a character
_SMALLEST_TYPE = 0.65  # of the usual size


@dataclass(frozen=True)
class Grid:
    """Sorted values, and the piece of line that each is on: -1 for a value that is drawn as a point."""

    values: Floats
    pieces: Floats

    def within(self, low: float, high: float) -> "Grid":
        inside = (self.values >= low) & (self.values <= high)
        return Grid(self.values[inside], self.pieces[inside])


def central(x: Floats) -> tuple[float, float]:
    low, high = np.quantile(x, _TAIL, method="lower"), np.quantile(x, 1 - _TAIL, method="higher")
    return (float(low), float(high)) if high > low else (float(x.min()), float(x.max()))


@dataclass(frozen=True, eq=False)
class Ruler:
    model: Model
    v: int

    @property
    def variable(self) -> Variable:
        return self.model.design.variables[self.v]

    @property
    def margin(self) -> Margin:
        return self.model.basis.margins[self.v]

    @property
    def x(self) -> Floats:
        return self.model.design.values[self.v]

    @property
    def name(self) -> str:
        return short_label(self.variable.name)

    @property
    def is_factor(self) -> bool:
        return self.variable.levels is not None

    @cached_property
    def few(self) -> Floats | None:
        """The values in the order in which they are drawn, if they are levels or only a few numbers."""
        if self.variable.levels is None:
            return np.unique(self.x[~self.margin.is_far(self.x)]) if self.margin.distinct <= _FEW else None
        # The reference comes first among the levels, wherever it lies among the numbers.
        return np.argsort(np.arange(len(self.variable.levels)) if self._numbers is None else self._numbers) * 1.0

    @property
    def is_joined(self) -> bool:
        """Whether a thin line leads from each of its few points to the next."""
        return self.few is not None and len(self.few) > 2 and (not self.is_factor or self._numbers is not None)

    @cached_property
    def _numbers(self) -> Floats | None:
        """A factor's levels as numbers, if all of them are."""
        numbers = pd.to_numeric(pd.Series([str(level) for level in self.variable.levels or ()]), errors="coerce")
        return numbers.to_numpy(dtype=float) if numbers.notna().all() else None

    @cached_property
    def span(self) -> tuple[float, float]:
        if self.few is not None:
            return self.few.min(), self.few.max()
        return central(self.x[~self.margin.is_far(self.x)])

    def grid(self, count: int) -> Grid:
        """About ``count`` values, or as many as the detail needs. Lines break at steps, and mass points stand apart."""
        if self.few is not None:
            return Grid(np.sort(self.few), np.full(len(self.few), -1))
        (low, high), margin = self.span, self.margin
        keys = [key for key in self.model.fit.terms if key.variables == (self.v,)]
        steps = np.sort([key.at for key in keys if key.kind == "step"])
        apart = np.array([key.at for key in keys if key.kind == "point"])
        if any(key.kind == "heaps" for key in keys):
            apart = np.append(apart, margin.repeated)
        if margin.support is None:
            needed = [_POINTS_IN_A_SEASON * (high - low) / key.at for key in keys if key.kind == "season"]
            needed += [_POINTS_IN_A_BEND * self.model.fit.term_edf(key) for key in keys if key.kind == "curve"]
            even = np.linspace(low, high, int(min(max([count, *needed]), _MOST_POINTS)))
            if margin.lattice:  # between whole days, a week's harmonics do as they like
                even = (low + np.rint((even - low) / margin.lattice) * margin.lattice).clip(low, high)
            # Detail lies where the rows are, which for a skewed variable is a small part of the axis.
            dense = np.quantile(self.x, np.linspace(0, 1, count // 3), method="nearest")
            hair = margin.lattice or _HAIR * (high - low)
            values = np.concatenate([even, dense, steps, steps - hair, apart, apart - hair, apart + hair])
        else:
            values = margin.support
        # No line runs out to a mass point that lies beyond all the other values.
        values, rest = np.unique(values), self.x[~np.isin(self.x, apart) & ~margin.is_far(self.x)]
        on_line = (values >= rest.min(initial=np.inf)) & (values <= rest.max(initial=-np.inf))
        values = values[on_line | np.isin(values, apart)]
        pieces = np.where(np.isin(values, apart), -1, np.searchsorted(steps, values, "right"))
        return Grid(values, pieces).within(low, high)

    def place(self, x: Floats) -> Floats:
        """The coordinates of these values."""
        if self.is_factor:
            return np.argsort(np.asarray(self.few))[x.astype(int)] * 1.0
        return dates.date2num(self.variable.decode(x)) if self.variable.is_date else x

    def label(self, axis: Any) -> None:
        """Name the axis, and give it ticks that do not touch."""
        is_duration = not self.is_factor and self.variable.decode(np.zeros(1)).dtype.kind == "m"
        text = literal(self.name + " (days)" * is_duration)
        if far := self.margin.far_rows:
            text += f"\n({far:,} far {'row' if far == 1 else 'rows'} not shown)"
        axis.set_label_text(text)
        if self.is_factor:
            self._label_levels(axis)
        elif self.variable.is_date:
            locator = dates.AutoDateLocator(minticks=2, maxticks=max(int(room(axis.axes) / 6), 5))
            axis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
        elif self.margin.distinct == 2:
            axis.set_ticks(self.span)
        else:
            axis.set_major_locator(SpacedTicks(whole=self.margin.lattice >= 1))
        if self.few is not None and axis.axis_name == "x":
            axis.axes.margins(x=0.5 / max(len(self.few) - 1, 1))

    def _label_levels(self, axis: Any) -> None:
        """Numbers that do not fit are thinned. Words are first slanted, then set upright and smaller."""
        names = [value_name(self.variable, x) for x in np.asarray(self.few)]
        each, longest, look = 0.9 * room(axis.axes) / len(names), max(map(len, names)) + 1, dict[str, Any]()
        if self._numbers is not None or longest <= each:
            every = math.ceil(longest / each)
        elif each >= 1.6 * _LINE_HEIGHT:
            every, look = 1, {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        else:
            size = float(np.clip(each / _LINE_HEIGHT, _SMALLEST_TYPE, 1))
            every = math.ceil(size * _LINE_HEIGHT / each - 1e-9)
            look = {"rotation": 90, "fontsize": size * axis.label.get_fontsize()}
        labels = [literal(name, 20 if look else longest, 1) for name in names[::every]]
        axis.set_ticks(range(0, len(names), every), labels, **look)
