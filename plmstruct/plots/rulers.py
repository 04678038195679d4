"""One variable along an axis: where its effect is evaluated, where that is drawn, and how it is labelled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import value_name
from plmstruct.inference.model import Model
from plmstruct.plots.canvas import SpacedTicks, characters_across, dates, literal
from plmstruct.results.names import short_label

WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
APART = -1  # the piece of a value that is drawn as a point
LEVEL_LABEL = 20  # characters, at most
_TAIL = 0.005  # of the rows, left out at each end: a curve there rests on a few, and its band would dwarf the rest
_FEW = 12  # values, which are drawn as points
_POINTS_PER_TURN = 5
_MOST_POINTS = 1_500
_HAIR = 1e-6  # of the range: how far beside a jump its line ends
_CROWDED = 0.25  # the share of the axis that holds two thirds of the rows, below which it is stretched
_LINE_HEIGHT = 2  # in widths of a character


@dataclass(frozen=True)
class Grid:
    """Sorted values, the piece of line that each is on, and whether a thin line leads from each to the next."""

    values: Floats
    pieces: Ints
    is_joined: bool = False

    def within(self, low: float, high: float) -> "Grid":
        inside = (self.values >= low) & (self.values <= high)
        return replace(self, values=self.values[inside], pieces=self.pieces[inside])


def central(x: Floats) -> tuple[float, float]:
    """The range of the values without their tails, or with them if nothing else varies."""
    low = np.quantile(x, _TAIL, method="lower")
    high = np.quantile(x, 1 - _TAIL, method="higher")
    return (low, high) if high > low else (x.min(), x.max())


def _places_in_the_calendar(levels: Sequence) -> list[int] | None:
    """If the levels are weekdays or months in English, in full or cut short."""
    words = [str(level).casefold().rstrip(".") for level in levels]
    for names in (WEEKDAYS, MONTHS):
        matches = [[j for j, name in enumerate(names) if name.startswith(word)] for word in words]
        if all(len(own) == 1 for own in matches) and min(map(len, words)) > 1:
            return [own[0] for own in matches]
    return None


class Ruler:
    """The variable at position ``v``. ``x`` is its values, and ``bulk`` those that are not far from the others."""

    def __init__(self, model: Model, v: int) -> None:
        self.model = model
        self.v = v
        self.variable = model.design.variables[v]
        self.margin = model.basis.margins[v]
        self.x = model.design.values[v]
        self.bulk = self.x[~np.isin(self.x, self.margin.far)]
        self.name = short_label(self.variable.name)
        self.is_factor = self.variable.levels is not None
        self._numbers = pd.to_numeric([str(level) for level in self.variable.levels or ()], errors="coerce")
        self._has_words = np.isnan(self._numbers).any()

    @cached_property
    def few(self) -> Floats | None:
        """The values in the order in which they are drawn, if they are levels or only a few numbers."""
        if self.is_factor and not self._has_words:
            # The reference comes first among the levels, wherever it lies among the numbers.
            return np.argsort(self._numbers).astype(float)
        places = _places_in_the_calendar(self.variable.levels) if self.variable.levels else None
        if places:
            return np.argsort(places).astype(float)
        return np.unique(self.bulk) if self.is_factor or self.margin.distinct <= _FEW else None

    def points(self, values: Floats) -> Grid:
        """These values as points, which are joined if the variable takes a few numbers."""
        is_joined = self.few is not None and len(self.few) > 2 and not self._has_words
        return Grid(np.unique(values), np.full(len(np.unique(values)), APART), is_joined)

    def grid(self, count: int) -> Grid:
        """About ``count`` values, or as many as the detail needs. Lines break at steps, and mass points stand apart."""
        if self.few is not None:
            return self.points(self.few)
        low, high = central(self.bulk)
        fit = self.model.fit
        terms = [term for term in fit.terms if term.variables == (self.v,)]
        breaks = np.sort([x for term in terms for x in term.breaks()])
        apart = np.array([x for term in terms if term.is_level for x in term.own_levels(self.model.basis)])
        values = self.margin.support
        if values is None:
            needed = max([count, *(_POINTS_PER_TURN * term.turns(fit) for term in terms)])
            even = np.linspace(low, high, int(min(needed, _MOST_POINTS)))
            step = self.margin.lattice
            if step:  # between whole days, a week's harmonics do as they like
                even = (low + np.rint((even - low) / step) * step).clip(low, high)
            # Detail lies where the rows are, which for a skewed variable is a small part of the axis.
            dense = np.quantile(self.x, np.linspace(0, 1, count // 2), method="nearest")
            hair = step or _HAIR * (high - low)
            values = np.unique(np.concatenate([even, dense, breaks, breaks - hair, apart, apart - hair, apart + hair]))
        # No line runs out to a mass point that lies beyond all the other values.
        rest = self.bulk[~np.isin(self.bulk, apart)]
        on_line = (values >= rest.min(initial=np.inf)) & (values <= rest.max(initial=-np.inf))
        values = values[on_line | np.isin(values, apart)]
        pieces = np.where(np.isin(values, apart), APART, np.searchsorted(breaks, values, "right"))
        return Grid(values, pieces).within(low, high)

    def place(self, x: Floats) -> Floats:
        """The coordinates of these values."""
        if self.is_factor:
            return np.argsort(np.asarray(self.few))[x.astype(int)].astype(float)
        return dates.date2num(self.variable.decode(x)) if self.variable.is_date else x

    def label(self, axis: Any) -> None:
        """Name the axis, and give it ticks that do not touch."""
        text = literal(self.name)
        if self.variable.decode(np.zeros(1)).dtype.kind == "m":
            text += " (days)"
        far = self.margin.far_rows
        if far:
            text += f"\n({far:,} far {'row' if far == 1 else 'rows'} not shown)"
        axis.set_label_text(text)
        if self.is_factor:
            self._label_levels(axis)
        elif self.variable.is_date:
            locator = dates.AutoDateLocator(minticks=2, maxticks=5)
            axis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
        elif self.margin.distinct == 2:
            axis.set_ticks(self.few)
        else:
            axis.set_major_locator(SpacedTicks(whole=self.margin.lattice >= 1))
        if self.few is not None and axis.axis_name == "x":
            axis.axes.margins(x=0.5 / max(len(self.few) - 1, 1))

    def label_stretched(self, axis: Any) -> None:
        """Likewise for a horizontal axis, which is logarithmic away from zero if the rows crowd at its lower end."""
        self.label(axis)
        low, high = central(self.bulk)
        typical = np.quantile(self.bulk, 2 / 3)
        if self.few is not None or self.variable.reading.startswith("d") or not 0 <= low < typical < _CROWDED * high:
            return
        # With zeros among the values, the axis is linear up to about the first tenth of the others.
        linear_width = np.quantile(self.bulk[self.bulk > 0], 0.1)
        axis.axes.set_xscale("asinh", linear_width=linear_width)
        powers = 10.0 ** np.arange(math.ceil(math.log10(max(low, linear_width))), math.log10(high))
        ticks = np.outer(powers, [1] if len(powers) > 2 else [0.3, 1, 3]).ravel()
        ticks = np.unique(ticks.round(12)[(ticks >= max(low, linear_width)) & (ticks <= high)])
        ticks = np.append([0] * int(low == 0), ticks)
        axis.set_ticks(ticks, [f"{tick:,g}" for tick in ticks])
        axis.set_ticks([], minor=True)
        axis.set_label_text(axis.get_label_text() + "\n(log scale)")

    def _label_levels(self, axis: Any) -> None:
        """Words that do not fit are slanted, or set upright and small. What still does not fit is thinned."""
        labels = [literal(value_name(self.variable, x), LEVEL_LABEL, 1) for x in np.asarray(self.few)]
        available = characters_across(axis.axes) / len(labels)
        needed: float = max(map(len, labels)) + 2
        look: dict[str, Any] = {}
        if self._has_words and needed > available:
            needed = _LINE_HEIGHT
            look = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
            if available < 2 * _LINE_HEIGHT:
                look = {"rotation": "vertical", "fontsize": "small"}
        every = math.ceil(needed / available)
        axis.set_ticks(range(0, len(labels), every), labels[::every], **look)
