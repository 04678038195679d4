"""What the basis needs to know about one variable's values."""

from dataclasses import dataclass, replace

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.basis.outliers import MIN_REPEATS, near_values
from plmstruct.kernels import columns as layout

MIN_DETAIL_VALUES = 8  # for steps, heaps and seasons: with fewer values, the curve has a column for each
_MAX_DISCRETE_VALUES = 100
_TIED_SHARE = 2 / 3
_MASS_SHARE = 0.1  # of the rows, at a mass point
_MASS_RATIO = 10  # of its count to the median value's
_SKEWED = 0.4  # the mean's distance from the nearer end, over that from the other
_NARROWEST = 1e-12  # of a knot, in standard deviations: values that span many magnitudes tie once they are centred
_OVERHANG = 0.3  # of the data's span, on each side of an analytic warp
_RANK_SHARE = 0.6  # of the warp; the rest is the value itself, so that tails keep some resolution
_KNOT_LEVELS = np.arange(-0.5, layout.KNOT_COUNT + 1).clip(0, layout.KNOT_COUNT) / layout.KNOT_COUNT


@dataclass(frozen=True, kw_only=True)
class Margin:
    """Everything but ``far`` and ``far_rows`` describes the bulk: the rows whose value is not far from the others."""

    low: float
    high: float
    centre: float
    scale: float
    skewness: float
    distinct: int
    groups: float  # if most rows share their value with others, the effective number of such values; else 0
    support: Floats | None  # the values of a discrete variable
    repeated: Floats  # the commonest values that several rows hold
    shares: Floats  # of the rows, at each of those
    mass_points: list[float]  # values that far more rows hold than hold the others
    lattice: float  # the step of which every gap is a multiple, or 0
    far: Floats
    far_rows: int
    remote: Floats  # values that would be far, but that too many rows hold
    shape: Floats  # the constants that the kernels read, among them the warp: a smooth rank from 0 to 1

    @classmethod
    def of(cls, x: Floats, is_factor: bool = False) -> "Margin":
        all_values, all_counts = np.unique(x, return_counts=True)
        near = slice(0, len(all_values)) if is_factor else near_values(all_values, all_counts)
        values, counts = all_values[near], all_counts[near]
        centre, scale, skewness = _moments(values, counts)
        is_discrete = is_factor or len(values) <= min(_MAX_DISCRETE_VALUES, counts.sum() / 2)
        tied = counts[counts > 1]
        common = np.arange(len(values)) if is_factor else _common(counts)

        shape = np.ones(layout.SHAPE_SIZE)
        shape[[layout.CENTRE, layout.UNIT, layout.ORIGIN]] = centre, 1 / scale, 0.0
        for at, far in ((layout.FAR, all_values[: near.start]), (layout.FAR + 2, all_values[near.stop :])):
            shape[at : at + 2] = (far[0], far[-1]) if len(far) else (1.0, 0.0)  # the second interval is empty
        if len(values) > 2 and not is_factor:
            _place_knots((values - centre) / scale, counts, shape)
        return cls(
            low=float(values[0]),
            high=float(values[-1]),
            centre=centre,
            scale=scale,
            skewness=skewness,
            distinct=len(values),
            groups=float(tied.sum() ** 2 / (tied @ tied)) if tied.sum() > _TIED_SHARE * len(x) else 0.0,
            support=values if is_discrete else None,
            repeated=values[common],
            shares=counts[common] / len(x),
            mass_points=[] if is_factor else values[_mass_points(counts, len(x), is_discrete)].tolist(),
            lattice=_lattice(values),
            far=np.delete(all_values, near),
            far_rows=len(x) - int(counts.sum()),
            remote=values[:0] if is_factor else np.delete(values, near_values(values, counts, 0.5)),
            shape=shape,
        )

    @property
    def ends(self) -> Floats:
        """``low`` and ``high``, standardised."""
        return (np.array([self.low, self.high]) - self.centre) / self.scale

    @property
    def knots(self) -> Floats:
        """Standardised."""
        return self.shape[layout.KNOTS : layout.WIDTHS]

    @property
    def spread(self) -> float:
        """Nearly the interquartile range, with ties counting for less, so that it is never zero."""
        lower, upper = np.interp([0.25, 0.75], _KNOT_LEVELS[1:-1], self.knots)
        return float(upper - lower) * self.scale or self.scale

    @property
    def log_origin(self) -> float:
        """For a skewed continuous variable, a standardised value just beyond its crowded end; else 0."""
        distances = np.abs(self.ends)
        if distances.min() > _SKEWED * distances.max() or self.mass_points or self.support is not None:
            return 0.0
        crowded = 0 if distances[0] < distances[1] else -1
        end = self.ends[crowded]
        beyond = max(abs(end - self.knots[crowded]) / 2, _NARROWEST)
        return float(end + np.copysign(beyond, end))

    def warped(self, x: Floats) -> Floats:
        return _warp((x - self.centre) / self.scale, self.shape)

    def analytic(self) -> "Margin":
        """With a line or a logarithm for its warp. The rank's slight ripples would swamp a second derivative."""
        shape = self.shape.copy()
        shape[[layout.STRAIGHT, layout.OFFSET, layout.GAIN, layout.ORIGIN]] = 1, 0, 1, self.log_origin
        shape[layout.WIDTHS :] = 1e100  # which flattens the sigmoids
        low, high = _warp(self.ends, shape)
        span = high - low or 1.0
        # Modes are straight at their ends, so those lie beyond the data.
        shape[layout.OFFSET] = low - _OVERHANG * span
        shape[layout.GAIN] = 1 / ((1 + 2 * _OVERHANG) * span)
        return replace(self, shape=shape)

    def is_far(self, x: Floats) -> Mask:
        first, second, third, fourth = self.shape[layout.FAR : layout.STRAIGHT]
        return ((x >= first) & (x <= second)) | ((x >= third) & (x <= fourth))

    def held(self, x: Floats) -> Floats:
        """Values outside the bulk moved to its nearer end, unless they are among the far values."""
        return np.where(self.is_far(x), x, x.clip(self.low, self.high))


def _moments(values: Floats, counts: Ints) -> tuple[float, float, float]:
    """The mean, standard deviation and skewness, safe from overflow at any magnitude."""
    span = float(values[-1] - values[0])
    if span == 0:
        return float(values[0]), 1.0, 0.0
    shares = counts / counts.sum()
    relative = (values - values[0]) / span
    mean = shares @ relative
    relative -= mean
    weighted_squares = shares * relative * relative
    deviation = np.sqrt(weighted_squares.sum())
    return float(values[0] + span * mean), float(span * deviation), float(weighted_squares @ relative / deviation**3)


def _common(counts: Ints) -> Ints:
    """The positions of the values that several rows hold; of very many, the commonest."""
    common = np.flatnonzero(counts >= MIN_REPEATS)
    if len(common) <= _MAX_DISCRETE_VALUES:
        return common
    return common[counts[common] > np.sort(counts[common])[-_MAX_DISCRETE_VALUES - 1]]


def _mass_points(counts: Ints, rows: int, is_discrete: bool) -> list[int]:
    """Their positions. Inside the range of a discrete variable, a common value is only its mode."""
    if len(counts) < MIN_DETAIL_VALUES:
        return []
    large = np.flatnonzero(counts >= max(_MASS_SHARE * rows, MIN_REPEATS)).tolist()
    isolated = [j for j in large if counts[j] >= _MASS_RATIO * np.median(counts)]
    return [j for j in isolated if j in (0, len(counts) - 1) or not is_discrete]


def _lattice(values: Floats) -> float:
    span = float(values[-1] - values[0]) or 1.0
    gaps = np.diff(values)
    step = gaps.min(initial=span)
    if span >= 1e6 * step or np.abs(gaps / step - np.rint(gaps / step)).max(initial=0) >= 0.01:
        return 0.0
    return span / round(span / step)


def _warp(standard: Floats, shape: Floats) -> Floats:
    out = np.empty(len(standard))
    layout.warp(standard, shape, out)
    return out


def _place_knots(values: Floats, counts: Ints, shape: Floats) -> None:
    """Fill in the warp. Its knots are quantiles in which ties count for less, or a mass point would take them all."""
    mass = np.sqrt(counts)
    ranks = mass.cumsum() - mass / 2
    quantiles = np.interp(ranks[0] + _KNOT_LEVELS * (ranks[-1] - ranks[0]), ranks, values)
    gaps = np.diff(quantiles)
    gaps[[0, -1]] *= 2  # those at the ends span half as many ranks
    shape[layout.KNOTS : layout.WIDTHS] = quantiles[1:-1]
    shape[layout.WIDTHS :] = 2 * np.minimum(gaps[1:], gaps[:-1]).clip(_NARROWEST)  # the other may cross a long tail
    shape[layout.STRAIGHT] = 2 * layout.KNOT_COUNT * (1 / _RANK_SHARE - 1) / (values[-1] - values[0])
    low, high = _warp(values[[0, -1]], shape)
    shape[layout.OFFSET] += low
    shape[layout.GAIN] = 1 / (high - low)
