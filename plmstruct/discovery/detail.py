"""Steps, mass points, heaps, seasons and fast waves, found from a residual's sums in narrow bins."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np
from scipy import fft

from plmstruct.arrays import Floats
from plmstruct.basis.functions import MAX_DEGREE, Basis
from plmstruct.basis.margin import LEAST_VALUES
from plmstruct.basis.terms import BAND_DEGREES, Key, Term, term_of
from plmstruct.fitting.sample import Sample
from plmstruct.kernels.columns import add_to_bins, add_to_values
from plmstruct.kernels.gram import surprise
from plmstruct.runtime import thread_map

_MOST_BINS = 2**16
_LEAST_CYCLES = 3  # a curve resolves fewer
_SHORT_PERIOD = 12  # in steps of a lattice; all the harmonics of such a period fit in one term
_PEAKS, _SURROUNDINGS = 3, 80  # in a periodogram; neighbouring frequencies
_STEP_REACH = 0.2  # in standard deviations
_STEPS, _WINDOWS, _WINDOW_POINTS = 8, 40, 50  # further steps in one variable; windows in its rows; places in each
_WORTH_A_TEST = 6.0  # a surprise
_THREADED_CELLS = 30_000  # with fewer, waking a thread costs more than it saves

Found = tuple[int, Key, float]  # a residual's position, a term, and its rough surprise


def detail_term(basis: Basis, key: Key) -> Term:
    """At the finest resolution that is tested."""
    return term_of(basis, key, {"band": 2, "season": 3}.get(key.kind, 0))


def best_place(sample: Sample, step: Key, height: float, residual: Floats) -> float:
    """Where a step of this height, now at ``step.at``, leaves the least sum of squares."""
    margin, x = sample.basis.margins[step.variables[0]], sample.design.values[step.variables[0]]
    reach = max(_STEP_REACH * margin.scale, 1.5 * margin.lattice)
    first = max(x.max(where=x < step.at, initial=margin.low) - reach, margin.low)
    final = min(x.min(where=x >= step.at, initial=margin.high) + reach, margin.high)
    rows = np.flatnonzero((x >= first) & (x <= final))
    values, codes = np.unique(x[rows], return_inverse=True)
    if len(values) < 2:
        return step.at
    heights = height * sample.roots[rows]
    losses = np.bincount(codes, heights * (2 * residual[rows] + np.where(x[rows] >= step.at, heights, -heights)))
    last = int(losses.cumsum()[:-1].argmin())  # of the values below the step
    return float(values[last + 1] if margin.lattice else values[last : last + 2].mean())


def _cusps(running: Floats, mass: Floats) -> Iterator[tuple[int, float]]:
    """The bins after which the residual's level changes abruptly, with a surprise.

    The windows on either side are compared, net of the trend that the next two show.
    """
    passed, w = mass.cumsum()[:-1], _WINDOW_POINTS
    grid = np.linspace(0, mass.sum(), _WINDOWS * w + 1)
    level = np.interp(grid, passed, running)
    near, far = level[w : -3 * w] + level[3 * w : -w], level[: -4 * w] + level[4 * w :]
    surprises = (4 * near - 6 * level[2 * w : -2 * w] - far) ** 2 / (40 * grid[w])
    for _ in range(_STEPS):
        if surprises[at := int(surprises.argmax())] < _WORTH_A_TEST:
            return
        yield int(np.abs(passed - grid[at + 2 * w]).argmin()), surprises[at]
        surprises[max(at - 2 * w, 0) : at + 2 * w] = 0


def _period(sums: Floats, frequency: float, spacing: float, on_lattice: bool, harmonic: int) -> float:
    """In bins, with this harmonic near this peak; a whole number if the data cannot tell it from one."""
    trials = frequency + spacing * np.linspace(-1, 1, 9)
    # In blocks, a wave is one factor within them times one between them.
    side = math.isqrt(len(sums)) + 1
    phases, blocks = -2j * np.pi * trials[:, None] * np.arange(side), np.pad(sums, (0, side**2 - len(sums)))
    power = np.abs((np.exp(phases) @ blocks.reshape(side, side).T * np.exp(phases * side)).sum(axis=1))
    j = int(np.clip(power.argmax(), 1, len(trials) - 2))
    bend = 2 * power[j] - power[j - 1] - power[j + 1]
    best = trials[j] + spacing / 8 * np.clip((power[j + 1] - power[j - 1]) / max(bend, 1e-300), -1, 1)
    best = min(best / harmonic, 0.5)
    for simple in (Fraction(best).limit_denominator(_SHORT_PERIOD), Fraction(1, max(round(1 / best), 2))):
        if on_lattice and abs(best - simple) * len(sums) * harmonic < 0.2:
            return float(simple.denominator)
    return float(1 / best)


def _seasons(power: Floats, first: int) -> Iterator[tuple[int, int, float]]:
    """Peaks of a periodogram, which harmonic of its season each is, and the surprise of all that season's harmonics.

    A spike spreads its power over many. Each is measured against its surroundings, which a drift raises too.
    """
    padded = np.pad(power[first:], (0, -(len(power) - first) % _SURROUNDINGS), mode="reflect")
    levels = np.sort(padded.reshape(-1, _SURROUNDINGS))[:, _SURROUNDINGS // 2] / np.log(2)
    ratios = np.concatenate(
        [np.zeros(first), power[first:] / levels.clip(1).repeat(_SURROUNDINGS)[: len(power) - first], [0]]
    )
    left, orders = power * (ratios[:-1] > 0), np.arange(1, _SHORT_PERIOD + 1)
    for _ in range(_PEAKS):
        if left[peak := int(left.argmax())] < np.log(len(power)):
            return
        fundamentals = (peak + np.linspace(-0.5, 0.5, 9)) / orders[: peak // first, None]
        at = np.rint(fundamentals[:, :, None] * orders).astype(int).clip(max=len(power))
        sums, counts = ratios[at].sum(axis=2).max(axis=1).tolist(), (at[:, 4] < len(power)).sum(axis=1).tolist()
        found = [surprise(2 * total, 2.0 * count) - np.log(9 * k) for k, total, count in zip(orders, sums, counts)]
        best = int(np.argmax(found)) if max(found) > ratios[peak] else 0
        if max(found[best], ratios[peak]) > np.log(len(power)) + 2:
            yield peak, best + 1, max(found[best], power[peak])
        left[max(peak - 6, 0) : peak + 7] = 0


class _Bins:
    """One variable's sums of each residual, and of the weights, in narrow bins of equal width."""

    def __init__(self, sample: Sample, v: int, responses: Floats) -> None:
        self.v, self.margin = v, (margin := sample.basis.margins[v])
        span = margin.high - margin.low
        self.on_lattice = span < margin.lattice * min(_MOST_BINS, 40 * margin.distinct)
        count = min(1 << min(margin.distinct, sample.n).bit_length(), _MOST_BINS)
        self.width = margin.lattice if self.on_lattice else span / (count - 1)
        # They run in the direction in which y rises, so that a column and its negative get the same ones.
        self.origin, self.step = (margin.high, -self.width) if sample.basis.falls[v] else (margin.low, self.width)
        binned = np.zeros((len(responses), round(span / self.width) + 1))
        add_to_bins(sample.design.values[v], self.origin, self.step, responses, binned)
        self.sums, self.mass = binned[:-1], binned[-1]


def _steps(bins: _Bins, resolved: float) -> Iterator[Found]:
    """A smooth fit with ``resolved`` degrees of freedom leaves the running sum of the residuals a spike at a step."""
    variance = bins.mass.sum() / (10 * (4 + resolved))  # of that running sum, roughly
    running = bins.sums[:, :-1].cumsum(axis=1)
    heights = np.maximum(running.max(axis=1), -running.min(axis=1)) ** 2 / variance
    for j in np.flatnonzero(heights > 2 * _WORTH_A_TEST).tolist():
        steps = dict(_cusps(running[j], bins.mass) if heights[j] > 4 * _WORTH_A_TEST else ())
        steps[int(np.abs(running[j]).argmax())] = heights[j] / 2
        for at, found in steps.items():
            if not bins.on_lattice or 0 < at < len(bins.mass) - 2:  # at an end it is a point
                yield j, Key("step", (bins.v,), bins.origin + bins.step * (at + 0.5)), found


def _levels(sample: Sample, v: int, responses: Floats, total: float) -> Iterator[Found]:
    """The repeated value that stands out most, and all of them together."""
    repeated = sample.basis.margins[v].repeated
    if not len(repeated):
        return
    by_value = np.zeros((len(responses), len(repeated)))
    add_to_values(sample.design.values[v], repeated, responses, by_value)
    sums, mass = by_value[:-1], by_value[-1]
    # A fit takes up much of a mass point's level, so it is measured against the rows elsewhere.
    for j, squares in enumerate(sums**2 / (mass * (1 - mass / total) ** 4 + 1e-300)):
        if squares.max() > _WORTH_A_TEST:
            yield j, Key("point", (v,), float(repeated[squares.argmax()])), squares.max() / 2
        together = surprise(squares.sum(), float(len(squares)))
        if len(squares) >= LEAST_VALUES and together > _WORTH_A_TEST:
            yield j, Key("heaps", (v,)), together


def _waves(bins: _Bins) -> Iterator[Found]:
    """Seasons, from the periodogram's peaks, and fast waves, from its mean over their band."""
    count, distinct = len(bins.mass), bins.margin.distinct
    size = fft.next_fast_len(2 * count, real=True)
    first, last = _LEAST_CYCLES * size // count, int(min(distinct / 2 * size / count, size / 2))
    if first >= last:
        return
    scaled = (bins.sums / np.sqrt(bins.mass.sum())).astype(np.float32)  # rough scores need no more
    power = np.abs(fft.rfft(scaled, size)[:, : last + 1]) ** 2
    least = np.log(last - first) + (1 if bins.on_lattice and last > _SURROUNDINGS else _WORTH_A_TEST)
    for j in np.flatnonzero(power[:, first:].max(axis=1) > least).tolist():
        for peak, harmonic, found in _seasons(power[j].astype(float), first):
            period = _period(bins.sums[j], peak / size, 1 / size, bins.on_lattice, harmonic)
            yield j, Key("season", (bins.v,), period * bins.width), found
    if distinct > MAX_DEGREE:
        band = power[:, BAND_DEGREES[0] * size // count // 2 : MAX_DEGREE * size // count // 2]
        df = float(MAX_DEGREE - BAND_DEGREES[0])
        for j, mean in enumerate(band.mean(axis=1).tolist()):
            if (found := surprise(mean * df, df)) > _WORTH_A_TEST:
                yield j, Key("band", (bins.v,)), found


def details(
    sample: Sample,
    variables: Sequence[int],
    residuals: Floats,
    resolved: Mapping[int, float],
    barred: Sequence[Collection[int]] = (),
) -> Iterator[Found]:
    """For each weighted residual of variance one and each variable, the promising terms of each kind.

    ``resolved`` is the edf of each variable's own terms, and ``barred`` the variables to pass over for each residual.
    """
    responses = np.vstack([residuals * sample.roots, sample.roots**2])

    def of_variable(v: int) -> list[Found]:
        bins = _Bins(sample, v, responses)
        found = [*_steps(bins, resolved.get(v, 0)), *_levels(sample, v, responses, bins.mass.sum()), *_waves(bins)]
        return [(j, key, score) for j, key, score in found if not barred or v not in barred[j]]

    basis = sample.basis
    scanned = [v for v in variables if basis.can_curve(v) and basis.margins[v].distinct >= LEAST_VALUES]
    is_long = len(scanned) > 1 and responses.size > _THREADED_CELLS
    return itertools.chain.from_iterable(thread_map(of_variable, scanned) if is_long else map(of_variable, scanned))
