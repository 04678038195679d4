"""Columns that are computed from other columns: curves, steps and products.

Each relation that holds on all rows also holds on a few, so a sample rules out nearly every pair, and the rest are
checked on all rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.data.design import Design
from plmstruct.data.products import find_products
from plmstruct.kernels.turns import count_turns, simple_pairs

_SAMPLE_ROWS = 1_024
_RARE_ROWS = 24  # the sample has at least this many rows away from each column's most common value
_MAX_TURNS = 2  # a cubic
_MAX_INTERVALS = 25
_MAX_BANDS = 100
_TOLERANCE = 1e-4  # of a column's spread: what rounding its parent to six digits can do to it
_ROUNDING = 3e-6  # the typical relative error of six digits
_LOG_CHANCE = math.log(1e-6)  # a pattern that shuffled rows would show more often than this is a coincidence
_KNOTS = 1_000


@dataclass(frozen=True)
class Relations:
    """Exact ties between variables, by their positions in the design.

    ``parent`` maps a numeric variable with three or more values to the one that it is a function of, and ``cut_from``
    maps a dummy, a factor or a band's number to the numeric variable on whose intervals it is constant. Neither maps to
    a variable that has a parent itself.
    ``products`` holds ``(a, b, c)``, with ``a < b``, where ``c`` is ``a * b`` up to a constant
    and multiples of ``a`` and ``b``.
    """

    parent: dict[int, int] = field(default_factory=dict)
    cut_from: dict[int, int] = field(default_factory=dict)
    products: tuple[tuple[int, int, int], ...] = ()

    def relatives(self, v: int) -> frozenset[int]:
        """The other variables that share a root with ``v``, or a product."""
        roots = self.parent | self.cut_from
        root = roots.get(v, v)
        family = {root, *(other for other, its_root in roots.items() if its_root == root)}
        return frozenset(family.union(*(triple for triple in self.products if v in triple)) - {v})


def _medians(some: Floats) -> Floats:
    """One column of them. That of a nearly constant variable is its most common value."""
    return np.sort(some, axis=1)[:, [some.shape[1] // 2]]


def _sample(values: Floats) -> tuple[Floats, Mask]:
    """Some rows, among them a few on which each nearly constant column varies, and where they are off the median."""
    n, size = values.shape[1], _SAMPLE_ROWS + len(values)
    if n <= size:
        return values, values != _medians(values)
    rows = [np.random.default_rng(0).choice(n, size, replace=False)]
    some = values.take(rows[0], axis=1)
    common = _medians(some)
    for v in np.flatnonzero((some != common).sum(axis=1) < _RARE_ROWS):
        rare = np.flatnonzero(values[v] != common[v])
        rows.append(rare[:: max(len(rare) // _RARE_ROWS, 1)])
    some = values.take(np.unique(np.concatenate(rows)), axis=1)
    return some, some != common


def _log_chance(y: Floats, lengths: Ints, turns: int | None = None) -> float:
    """A bound on the log probability that shuffling leaves runs as few as these, of values ``y`` and these lengths.

    With ``turns``, the runs must also rise and fall no more often than that.
    """
    level = np.unique(y, return_inverse=True)[1]
    sizes, runs = np.bincount(level, lengths).astype(int).tolist(), np.bincount(level).tolist()
    log_factorial = lambda k: math.lgamma(k + 1)  # noqa: E731
    shuffles = log_factorial(sum(sizes)) - sum(map(log_factorial, sizes))
    splits = sum(math.log(math.comb(size - 1, count - 1)) for size, count in zip(sizes, runs))
    orders = log_factorial(len(y)) - sum(map(log_factorial, runs))
    return splits + (orders if turns is None else min(orders, math.log(2) + len(y) * math.log(turns + 1))) - shuffles


def _runs(y: Floats, sizes: Ints) -> tuple[Floats, Ints]:
    """The value and the total size of each run of equal values."""
    starts = np.flatnonzero(np.append(True, y[1:] != y[:-1]))
    return y[starts], np.add.reduceat(sizes, starts)


def _is_smooth(x: Floats, y: Floats, sizes: Ints) -> bool:
    """Whether neighbours predict each point far better than a line does. ``x`` is increasing, with ``sizes`` rows each.

    A noisy copy or a trending series can be monotone too, but is as rough close up as it is from afar.
    """
    stride = max(len(x) // _KNOTS, 1)
    x, y, sizes = x[::stride], y[::stride], sizes[::stride]
    u, w = (x - x.mean()) / np.ptp(x), y - y.mean()
    slope = u @ w / (u @ u)
    share = (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
    errors = np.abs(y[:-2] + share * (y[2:] - y[:-2]) - y[1:-1]) * (sizes[1:-1] == 1)  # repeats predict one another
    rounding = min(_ROUNDING * np.median(np.abs(y) + np.abs(slope * x / np.ptp(x))), _TOLERANCE * np.median(np.abs(w)))
    # Between m points a curve's error falls as 1 / m**2, and a random walk's only as 1 / sqrt(m).
    return bool(np.median(errors) <= max(rounding, max(2 / len(x), 0.005) * np.median(np.abs(w - slope * u))))


class _Sorted:
    """A numeric variable in increasing order: its distinct ``knots``, and the ``sizes`` of their groups of rows."""

    def __init__(self, x: Floats) -> None:
        self.order = np.argsort(x)
        self.x, self.positions = x[self.order], np.arange(len(x))
        self.starts = np.flatnonzero(np.append(True, self.x[1:] != self.x[:-1]))
        self.knots, self.sizes = self.x[self.starts], np.diff(self.starts, append=len(x))

    def has_curve(self, y: Floats, scale: tuple[float, float]) -> bool:
        y = y[self.order]
        turns = count_turns(self.x, self.positions, _relative(y, *scale), _TOLERANCE, False, _MAX_TURNS)
        if turns > _MAX_TURNS:
            return False
        heights = y if len(y) == len(self.knots) else np.minimum.reduceat(y, self.starts)
        many_runs = np.count_nonzero(heights[1:] != heights[:-1]) > _MAX_INTERVALS
        no_accident = many_runs or _log_chance(*_runs(heights, self.sizes), turns) < _LOG_CHANCE
        return bool(no_accident) and _is_smooth(self.knots, heights, self.sizes)

    def is_banded_by(self, y: Floats) -> bool:
        """Whether a function of this variable is a staircase, as the year is of a date."""
        lengths = _runs(y[self.order][self.starts], np.ones_like(self.sizes))[1]
        return len(lengths) <= _MAX_BANDS and bool(np.median(lengths) >= 3)

    def has_steps(self, y: Floats, levels: int, most: int) -> bool:
        y = y[self.order]
        changes = count_turns(self.x, self.positions, y, 0.0, True, most)
        # Any label of a few clusters is a function of their other columns, so scattered intervals need many knots.
        sizes = self.sizes if changes <= levels else np.ones_like(self.sizes)
        return changes <= most and _log_chance(*_runs(y[self.starts], sizes)) < _LOG_CHANCE


def _scale(y: Floats) -> tuple[float, float]:
    """The median and the median deviation of the distinct values, which neither a mass point nor a code moves."""
    distinct = np.unique(y)
    distinct = distinct[:: max(len(distinct) // _KNOTS, 1)]
    centre = float(np.median(distinct))
    return centre, float(np.median(np.abs(distinct - centre)))


def _relative(y: Floats, centre: float, spread: float) -> Floats:
    """``y`` on a scale where a difference is relative to the spread or, far out, to the distance from the centre."""
    return np.arcsinh((y - centre) / spread)


def _count_levels(values: Floats, some: Floats, low: Floats, high: Floats) -> Ints:
    """For each variable 1, 2, or 3 for three or more distinct values."""
    counts = np.where(low == high, 1, 3)
    for v in np.flatnonzero((low < high) & ((some == low[:, None]) | (some == high[:, None])).all(axis=1)):
        counts[v] -= ((values[v] == low[v]) | (values[v] == high[v])).all()
    return counts


def find_functions(
    values: Floats, factor_levels: Ints, sample: tuple[Floats, Mask] | None = None, order: Sequence[int] | None = None
) -> tuple[dict[int, int], dict[int, int]]:
    """``parent`` and ``cut_from`` of ``Relations``, for variables by rows. ``factor_levels`` is 0 for a number.

    Of two variables that determine each other, the later in ``order`` is the child.
    """
    some, varies = sample or _sample(values)
    low, high = values.min(axis=1), values.max(axis=1)
    levels = np.where(factor_levels > 0, factor_levels, _count_levels(values, some, low, high))
    steps: Mask = (factor_levels > 0) | (levels < 3)
    most = np.where(steps, np.minimum(2 * levels, _MAX_INTERVALS - 1), _MAX_TURNS)
    # Rows that each lie alone, in an interval of their own, can be cut from anything.
    most[steps] = np.minimum(most, 2 * varies.sum(axis=1) - 2)[steps]
    most[(levels < 2) | (levels > _MAX_INTERVALS)] = -1
    parents = np.array([v for v in order or range(len(values)) if not steps[v]], dtype=np.int64)
    orders = np.argsort(some[parents], axis=1)
    # Screens are looser than the test on all rows, so that they reject nothing that it would pass.
    simple = simple_pairs(some, parents, orders, np.where(steps, 0, 6 * _TOLERANCE * (high - low)), steps, most)
    scales = {b: _scale(values[b]) for b in np.flatnonzero(simple.any(axis=0) & ~steps).tolist()}
    parent: dict[int, int] = {}
    cut_from: dict[int, int] = {}

    def root(v: int) -> int:
        return root(parent[v]) if v in parent else v

    for j in np.flatnonzero(simple.any(axis=1)):
        a, ordered = int(parents[j]), None
        for b in np.flatnonzero(simple[j]).tolist():
            if b in parent or b in cut_from or b == root(a):
                continue
            if not steps[b]:
                relative = _relative(some[b], *scales[b])
                if count_turns(some[a], orders[j], relative, 3 * _TOLERANCE, False, _MAX_TURNS) > _MAX_TURNS:
                    continue
            ordered = ordered or _Sorted(values[a])
            if steps[b] and ordered.has_steps(values[b], int(levels[b]), int(most[b])):
                cut_from[b] = a
            elif not steps[b] and ordered.has_curve(values[b], scales[b]):
                (cut_from if ordered.is_banded_by(values[b]) else parent)[b] = a
    return {b: root(b) for b in sorted(parent)}, {b: root(cut_from[b]) for b in sorted(cut_from)}


def find_relations(design: Design, order: Sequence[int] | None = None) -> Relations:
    values = np.ascontiguousarray(design.values)
    factor_levels = np.array([len(variable.levels or ()) for variable in design.variables])
    sample = _sample(values)
    parent, cut_from = find_functions(values, factor_levels, sample, order)
    products = find_products(values, *sample, np.flatnonzero(factor_levels <= 2))
    # A dummy can be read off its product with a positive variable, but is the source of that product, not a cut of it.
    factors = {(factor, c) for a, b, c in products for factor in (a, b)}
    return Relations(parent, dict(sorted(cut_from.items() - factors)), products)
