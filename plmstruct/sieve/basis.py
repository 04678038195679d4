"""The basis functions of one variable, ordered from smooth to rough."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints, centre_and_scale
from plmstruct.kernels import series
from plmstruct.kernels.gram import whitener_of

_ROWS_TO_INTERACT = np.repeat([5, 20], [24, 40])  # that a level needs, from the second most common on
_DEEPEST = 32
_SHAPE_ROWS = 6_000
_HEAVY_KURTOSIS = 5.0
_FEW_VALUES = 100
_WILDEST_SWING = 3.0  # of a function between the data, against its largest value on them
# Halfway between equal shares and equal steps of a normal variable: tails get some detail, but no point its own.
_WARP_QUANTILES = np.array([0.005, 0.083, 0.19, 0.33, 0.5, 0.67, 0.81, 0.917, 0.995])


def _orthonormaliser(gram: Floats) -> Floats:
    """Rows for all but the first (constant) function; zero for one that adds nothing."""
    return whitener_of(gram, 1e-7 * gram.diagonal())[1:]


@dataclass(frozen=True)
class NumericBasis:
    """One linear column, and a ladder of orthonormal functions that are constant outside ``span``.

    The ladder starts with the value, two bounded waves and the square. For a heavy-tailed variable a rank-like warp
    comes before the value, so that products do not rest on a few rows. ``line`` is the position of the value in it.
    """

    centre: float
    scale: float
    shape: Floats
    centres: Floats
    widths: Floats
    transform: Floats
    reach: Ints  # generators needed for the ladder up to each position
    line: int
    support: Floats | None  # the distinct values, where they are few

    width = 1

    @property
    def depth(self) -> int:
        return len(self.transform)

    @property
    def degrees(self) -> tuple[int, ...]:
        return tuple(range(self.depth))

    @property
    def span(self) -> tuple[float, float]:
        return self.shape[0], self.shape[1]

    @property
    def bulk(self) -> tuple[float, float]:
        """The span without any far mass points."""
        return self.shape[4], self.shape[5]

    @property
    def scales(self) -> Floats:
        return np.array([self.scale])

    def fill_linear(self, x: Floats, out: Floats) -> None:
        np.subtract(x, self.centre, out=out[0])
        out /= self.scale

    def fill_ladder(self, x: Floats, out: Floats) -> None:
        """Between the values of a discrete variable the data say nothing, so the functions run straight there."""
        self._fill_smooth(x, out)
        if self.support is not None and self.depth > 1:
            between = np.flatnonzero(self.support.take(self.support.searchsorted(x), mode="clip") != x)
            if len(between):
                at_support = np.empty((len(out), len(self.support)))
                self._fill_smooth(self.support, at_support)
                out[:, between] = [np.interp(x[between], self.support, row) for row in at_support]

    def _fill_smooth(self, x: Floats, out: Floats) -> None:
        x = np.require(x, float, ["C", "W"])
        series.ladder(x, self.shape, self.centres, self.widths, self.transform, self.reach[len(out) - 1], out)


@dataclass(frozen=True)
class FactorBasis:
    """A dummy for each level but the first, and orthonormal contrasts for use in products."""

    scales: Floats
    contrasts: Floats  # contrasts by levels
    pooled: float  # the share of rows whose level has no contrast of its own

    line = 0

    @property
    def width(self) -> int:
        return len(self.scales)

    @property
    def depth(self) -> int:
        return len(self.contrasts)

    @property
    def degrees(self) -> tuple[int, ...]:
        return (0,) * self.depth

    @property
    def span(self) -> tuple[float, float]:
        return 0.0, float(self.width)

    def fill_linear(self, x: Floats, out: Floats) -> None:
        np.divide(x == np.arange(1, self.width + 1)[:, None], self.scales[:, None], out=out)

    def fill_ladder(self, x: Floats, out: Floats) -> None:
        out[:] = self.contrasts[: len(out), x.astype(np.intp)]


Basis = NumericBasis | FactorBasis


def stack_numeric(bases: Sequence[Basis]) -> tuple[Floats, ...]:
    """The numeric bases as the padded arrays that ``series.numeric_slots`` takes."""
    shapes, (centres, widths) = np.zeros((len(bases), 11)), np.zeros((2, len(bases), len(_WARP_QUANTILES) - 1))
    transforms, reaches = (
        np.zeros((len(bases), _DEEPEST, 2 * _DEEPEST)),
        np.zeros((len(bases), _DEEPEST), dtype=np.int64),
    )
    for v, basis in enumerate(bases):
        if isinstance(basis, NumericBasis):
            shapes[v], centres[v], widths[v] = basis.shape, basis.centres, basis.widths
            transforms[v, : basis.depth, : basis.transform.shape[1]], reaches[v, : basis.depth] = (
                basis.transform,
                basis.reach,
            )
    return shapes, centres, widths, transforms, reaches


def factor_basis(codes: Floats, levels: int) -> FactorBasis:
    shares = np.bincount(codes.astype(np.intp), minlength=levels) / len(codes)
    # In products, rare levels and those past the most common are pooled with the most common one.
    apart = np.argsort(-shares, kind="stable")[1 : 1 + len(_ROWS_TO_INTERACT)]
    apart = apart[np.round(shares[apart] * len(codes)) >= _ROWS_TO_INTERACT[: len(apart)]]
    functions = np.vstack([np.ones(levels), apart[:, None] == np.arange(levels)])
    contrasts = _orthonormaliser(functions * shares @ functions.T) @ functions
    return FactorBasis(
        np.sqrt(np.maximum(shares[1:], 1 / len(codes))),
        contrasts[contrasts.any(axis=1)],
        1 - shares.max() - shares[apart].sum(),
    )


def _generator_order(depth: int, heavy: bool, has_far_values: bool) -> list[int]:
    waves = list(range(series.FIRST_WAVE, series.FIRST_WAVE + depth + 4))
    if has_far_values:
        order = [series.WARPED, series.VALUE, series.BULK, series.SQUARE, *waves[1:4], waves[0], *waves[4:]]
    elif heavy:
        order = [series.WARPED, series.VALUE, *waves[1:3], series.SQUARE, waves[3], waves[0], *waves[4:]]
    else:
        order = [series.VALUE, *waves[1:3], series.SQUARE, waves[0], *waves[3:]]
    return [0, *order[: depth + 2]]


def _bulk(distinct: Floats, x: Floats) -> Floats:
    """The values, less a tight group of repeated ones at either end that a wide gap parts from the rest."""
    tenth = len(distinct) // 10
    spread = distinct[-1 - tenth] - distinct[tenth]

    def far(outer: Floats) -> int:
        for size in 1 + (abs(outer[1:] - outer[:-1]) > spread).nonzero()[0]:
            if abs(outer[size - 1] - outer[0]) < spread and np.isin(x, outer[:size]).sum() > 2 * size:
                return size
        return 0

    return distinct[far(distinct[: tenth + 1]) : len(distinct) - far(distinct[::-1][: tenth + 1])]


def _tame_ladder(raw: Floats, count: int, order: list[int], depth: int, heavy: bool) -> Floats:
    """Orthonormal combinations of the generators, up to the first that swings wildly between the data.

    ``raw`` holds the generators on ``count`` rows of data, then on a grid.
    """
    on_data, on_grid = raw[:, :count], raw[:, count:]
    rows = np.zeros((len(order) - 1, len(raw)))
    rows[:, order] = _orthonormaliser((on_data @ on_data.T)[np.ix_(order, order)] / count)
    rows = rows[rows.any(axis=1)][:depth]
    swings = np.abs(rows @ on_grid).max(axis=1, initial=0) / _WILDEST_SWING
    tame = swings <= 1  # the root mean square on the data, which their largest value cannot be below
    tame[~tame] = swings[~tame] <= np.abs(rows[~tame] @ on_data).max(axis=1, initial=0)
    return rows[np.logical_and.accumulate(tame) | (np.arange(len(rows)) <= heavy)]


def _basis(x: Floats, distinct: Floats, depth: int, support: Floats | None, bulk: Floats | None) -> NumericBasis:
    (centre, scale), low, high = centre_and_scale(x), distinct[0], distinct[-1]
    heavy = bulk is not None or (depth > 3 and np.square(np.square((x - centre) / scale)).mean() > _HEAVY_KURTOSIS)

    whole = low, high, centre, 1 / scale
    inner = whole if bulk is None else (bulk[0], bulk[-1], bulk.mean(), 2 / np.ptp(bulk))
    # Quantiles of the distinct values: a mass point then takes no more of the warp than any other value.
    spread = ((distinct if bulk is None else bulk) - inner[2]) * inner[3]
    edges = np.interp(_WARP_QUANTILES * (len(spread) - 1), np.arange(len(spread)), spread)
    centres, widths = (edges[1:] + edges[:-1]) / 2, 1.5 * (edges[1:] - edges[:-1]) + 1e-9
    straight = 0.0 if heavy or not depth else 4 * scale / (high - low)
    shape = np.array([*whole, *inner, straight, 0.0, 1.0])
    ends = np.empty((series.FIRST_WAVE + 1, 2))
    series.generators(shape[:2], shape, centres, widths, ends)
    bottom, top = ends[series.WARPED]
    shape[-2:] = (top + bottom) / 2, 2 / ((top - bottom) or 1.0)

    order, grid = _generator_order(depth, heavy, bulk is not None), np.linspace(low, high, 128 * (support is None))
    raw = np.empty((max(*order, series.FIRST_WAVE) + 1, len(x) + len(grid)))
    series.generators(np.concatenate([x, grid]), shape, centres, widths, raw)
    transform = _tame_ladder(raw, len(x), order, depth, heavy)
    last_used = len(raw) - 1 - (transform[:, ::-1] != 0).argmax(axis=1)
    reach = np.maximum(np.maximum.accumulate(last_used), series.FIRST_WAVE) + 1
    return NumericBasis(centre, scale, shape, centres, widths, transform, reach, int(heavy), support)


def numeric_basis(every_row: Floats, units: int) -> NumericBasis:
    """``units`` is the number of independent values: rows, or clusters for a variable that is constant in them."""
    x = every_row
    if len(x) > _SHAPE_ROWS:
        x = np.append(x[np.random.default_rng(0).integers(len(x), size=_SHAPE_ROWS)], [x.min(), x.max()])
    distinct, support = np.unique(x), None
    depth = min(int(np.clip(2.2 * units ** (1 / 3), 5, _DEEPEST)), len(distinct) - 1)
    if len(distinct) <= min(_FEW_VALUES, max(len(x) // 3, 12)):
        support = distinct if every_row is x else np.unique(every_row)
    # A far mass point, such as a code for "missing", would leave no value or square that fits the other rows.
    bulk = _bulk(distinct, x)
    return _basis(x, distinct, depth, support, bulk if len(bulk) < len(distinct) else None)
