"""What the basis needs to know about one variable's values."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.kernels import columns as layout

FAR_GAP = 2.5  # in spans of the values on the near side
_MOST_FAR_VALUES = 10  # at each end; more are a second population, which a curve can follow
_FEW_ROWS = 0.125  # the share of the rows below which far values may be codes or errors, and not an arm of the study
MOST_DISCRETE_VALUES = 100
LEAST_VALUES = 8  # for detail: with fewer, the curve has a column for each
_LEAST_REPEATS = 5
_MASS_SHARE, _MASS_RATIO = 0.1, 10  # of the rows, and to the median value's count
_SKEWED = 0.4  # the mean's distance from the nearer end, over that from the other
_NARROWEST = 1e-12  # of a knot, in standard deviations: values that span many magnitudes tie once they are centred
_OVERHANG = 0.3
_RANK_SHARE = 0.6  # of the warp; the rest is the value itself, so that tails keep some resolution
_KNOT_LEVELS = np.arange(-0.5, layout.KNOT_COUNT + 1).clip(0, layout.KNOT_COUNT) / layout.KNOT_COUNT


def _cuts(values: Floats, counts: Floats, middle: float, most_rows: float) -> list[int]:
    """How many of these values, counted from one end inwards, could be far: few rows hold them, and a gap follows."""
    size = min(_MOST_FAR_VALUES, len(values) // 2) + 1
    values, held = values[:size], counts[: size - 1].cumsum()
    is_gap = np.abs(np.diff(values)) > FAR_GAP * np.abs(values[1:] - middle)
    return [0, *(np.flatnonzero(is_gap & (held < most_rows)) + 1).tolist()]


def bulk_of(distinct: Floats, counts: Floats, share: float = _FEW_ROWS) -> tuple[int, int]:
    """The positions of the first and past the last of these sorted values that are not far from the others.

    That is the fewest values, at least half of them, with a gap of ``FAR_GAP`` of their spans on each side that is cut.
    Less than ``share`` of the rows are cut on a side.
    """
    count, most_rows = len(distinct), share * counts.sum()
    low, high = distinct, distinct[::-1]
    cuts = _cuts(low, counts, low[count // 2], most_rows), _cuts(high, counts[::-1], high[count // 2], most_rows)
    for below, above in sorted(itertools.product(*cuts), key=sum, reverse=True):
        left = count - below - above
        fence = FAR_GAP * (high[above] - low[below]) * left / max(left - 1, 1)
        gaps = [abs(x[j] - x[j - 1]) for x, j in ((low, below), (high, above)) if j]
        if left >= max(count / 2, 2) and min(gaps, default=np.inf) > fence:
            return below, count - above
    return 0, count


def _scale_of(values: Floats, counts: Floats, share: float) -> tuple[int, int]:
    """Like ``bulk_of``, for a scale such as 1 to 5: it is full to its end, and a few codes follow a gap."""
    gaps, count = np.diff(values), len(values)
    if not 3 < count <= MOST_DISCRETE_VALUES or (skips := np.flatnonzero(gaps > 1.5 * gaps.min()) + 1).size == 0:
        return 0, count
    first, stop = max(itertools.pairwise([0, *skips.tolist(), count]), key=lambda run: run[1] - run[0])
    codes, ends = np.delete(counts, slice(first, stop)), [first] * (first > 0) + [stop - 1] * (stop < count)
    is_full = stop - first >= 3 and counts[ends].min() >= 2 * _LEAST_REPEATS
    are_codes = len(codes) <= 3 and codes.min() >= _LEAST_REPEATS and codes.sum() < share * counts.sum()
    return (first, stop) if is_full and are_codes else (0, count)


def _near_values(values: Floats, counts: Floats, share: float) -> slice:
    """Those that are left without the far values and the codes, if these have less than ``share`` of the rows."""
    first, stop = bulk_of(values, counts, share)
    start, end = _scale_of(values[first:stop], counts[first:stop], share)
    return slice(first + start, first + end)


@dataclass(frozen=True)
class Margin:
    """Everything but ``far`` and ``far_rows`` describes the bulk: the rows whose value is not far from the others."""

    low: float
    high: float
    centre: float
    scale: float
    skewness: float
    distinct: int
    support: Floats | None  # the values of a discrete variable
    repeated: Floats  # the commonest values that several rows hold
    shares: Floats  # of the rows, at each of those
    mass_points: list[float]  # values that far more rows hold than hold the others
    lattice: float  # the step of which every gap is a multiple, or 0
    far: Floats
    far_rows: int
    remote: Floats  # values that would be far, but that too many rows hold
    shape: Floats  # for the kernels

    @classmethod
    def of(cls, x: Floats, is_factor: bool = False) -> "Margin":
        ordered = np.sort(x)
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        values, counts = ordered[edges[:-1]], edges[1:] - edges[:-1]
        near = slice(0, len(values)) if is_factor else _near_values(values, counts, _FEW_ROWS)
        first, stop = near.start, near.stop
        below, above = values[:first], values[stop:]
        values, counts, bulk = values[first:stop], counts[first:stop], ordered[edges[first] : edges[stop]]
        low, high = float(values[0]), float(values[-1])
        span = high - low or 1.0
        unit = (bulk - low) / span  # safe from overflow at any magnitude
        mean = unit.sum() / len(unit)
        unit -= mean
        deviation = float(np.sqrt(unit @ unit / len(unit)))
        centre, scale = low + span * mean, span * deviation or 1.0
        skewness = float((unit * unit) @ unit / len(unit) / (deviation or 1.0) ** 3)

        common = np.flatnonzero(counts >= (1 if is_factor else _LEAST_REPEATS))
        if len(common) > MOST_DISCRETE_VALUES and not is_factor:
            common = common[counts[common] > np.sort(counts[common])[-MOST_DISCRETE_VALUES - 1]]
        gaps = values[1:] - values[:-1]
        step = gaps.min(initial=span)
        on_lattice = span < 2**20 * step and np.abs(gaps / step - np.rint(gaps / step)).max(initial=0) < 0.01
        discrete = is_factor or len(values) <= min(MOST_DISCRETE_VALUES, len(bulk) / 2)

        heavy = (
            common[counts[common] >= _MASS_SHARE * len(x)]
            if len(values) >= LEAST_VALUES and not is_factor
            else common[:0]
        )
        if len(heavy):  # inside the range of a discrete variable, a common value is only its mode
            heavy = heavy[counts[heavy] >= _MASS_RATIO * np.median(counts)]
            heavy = heavy[(heavy == 0) | (heavy == len(values) - 1) | (not discrete)]

        shape = np.ones(layout.SHAPE_SIZE)
        shape[: layout.FAR], shape[layout.ORIGIN] = (low, high, centre, 1 / scale), 0.0
        for at, far in ((layout.FAR, below), (layout.FAR + 2, above)):
            shape[at : at + 2] = (far[0], far[-1]) if len(far) else (1.0, 0.0)
        if len(values) > 2 and not is_factor:
            _place_knots((values - centre) / scale, counts, shape)
        return cls(
            low=low,
            high=high,
            centre=centre,
            scale=scale,
            skewness=skewness,
            distinct=len(values),
            support=values if discrete else None,
            repeated=values[common],
            shares=counts[common] / len(x),
            mass_points=values[heavy].tolist(),
            lattice=span / round(span / step) if on_lattice else 0.0,
            far=np.concatenate([below, above]),
            far_rows=len(x) - len(bulk),
            remote=values[:0] if is_factor else np.delete(values, _near_values(values, counts, 0.5)),
            shape=shape,
        )

    @property
    def ends(self) -> Floats:
        """Standardised."""
        return (np.array([self.low, self.high]) - self.centre) / self.scale

    @property
    def spread(self) -> float:
        """Nearly the interquartile range, with ties counting for less, so that it is never zero."""
        knots = self.shape[layout.KNOTS : layout.KNOTS + layout.KNOT_COUNT]
        lower, upper = np.interp([0.25, 0.75], _KNOT_LEVELS[1:-1], knots)
        return float(upper - lower) * self.scale or self.scale

    @property
    def log_origin(self) -> float:
        """For a skewed continuous variable, a standardised value just beyond its crowded end; else 0."""
        below, above = (self.centre - self.low) / self.scale, (self.high - self.centre) / self.scale
        if min(below, above) > _SKEWED * max(below, above) or self.mass_points or self.support is not None:
            return 0.0
        end, knot = (-below, 0) if below < above else (above, layout.KNOT_COUNT - 1)
        beyond = max(abs(end - self.shape[layout.KNOTS + knot]) / 2, _NARROWEST)
        return float(end + np.copysign(beyond, end))

    def analytic(self) -> "Margin":
        """With a line or a logarithm for its warp. The rank's slight ripples would swamp a second derivative."""
        shape, ends = self.shape.copy(), np.empty(2)
        shape[layout.STRAIGHT : layout.KNOTS], shape[layout.KNOTS + layout.KNOT_COUNT :] = (
            (1, 0, 1, self.log_origin),
            1e100,
        )
        layout.warp(self.ends, shape, ends)
        # Modes are straight at their ends, so those lie beyond the data.
        span = ends[1] - ends[0] or 1.0
        shape[layout.OFFSET], shape[layout.GAIN] = ends[0] - _OVERHANG * span, 1 / ((1 + 2 * _OVERHANG) * span)
        return replace(self, shape=shape)

    def is_far(self, x: Floats) -> Floats:
        first, second, third, fourth = self.shape[layout.FAR : layout.FAR + 4]
        return ((x >= first) & (x <= second)) | ((x >= third) & (x <= fourth))

    def held(self, x: Floats) -> Floats:
        """Values outside the bulk moved to its nearer end, unless they are among the far values."""
        return np.where(self.is_far(x), x, x.clip(self.low, self.high))


def _place_knots(values: Floats, counts: Floats, shape: Floats) -> None:
    """Knots at quantiles in which ties count for less, so that a mass point does not take them all."""
    mass = np.sqrt(counts)
    ranks = mass.cumsum() - mass / 2
    knots = np.interp(ranks[0] + _KNOT_LEVELS * (ranks[-1] - ranks[0]), ranks, values)
    # The lesser gap: the other may cross a long tail.
    gaps = knots[1:] - knots[:-1]
    gaps[[0, -1]] *= 2
    shape[layout.KNOTS :] = np.concatenate([knots[1:-1], 2 * np.minimum(gaps[1:], gaps[:-1]).clip(_NARROWEST)])
    shape[layout.STRAIGHT] = 2 * layout.KNOT_COUNT * (1 / _RANK_SHARE - 1) / (values[-1] - values[0])
    ends = np.empty(2)
    layout.warp(values[[0, -1]], shape, ends)
    shape[layout.OFFSET], shape[layout.GAIN] = 1 + ends[0], 1 / (ends[1] - ends[0])
