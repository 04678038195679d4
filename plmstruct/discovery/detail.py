"""Steps, mass points, heaps, seasons and fast waves, found from a residual's sums in narrow bins."""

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

_MOST_BINS = 2**16
_LEAST_CYCLES = 3  # a curve resolves fewer
_SHORT_PERIOD = 12  # in steps of a lattice; all the harmonics of such a period fit in one term
_PEAKS, _SURROUNDINGS = 3, 80  # in a periodogram; neighbouring frequencies
_STEP_REACH = 0.2  # in standard deviations
_STEPS, _WINDOWS, _WINDOW_POINTS = 8, 40, 50  # further steps in one variable; windows in its rows; places in each
_WORTH_A_TEST = 6.0  # a surprise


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


def details(
    sample: Sample,
    variables: Sequence[int],
    residuals: Floats,
    resolved: Mapping[int, float],
    barred: Sequence[Collection[int]] = (),
) -> Iterator[tuple[int, Key, float]]:
    """For each weighted residual of variance one and each variable, the promising terms of each kind.

    Yields the residual's position, the term and a rough surprise. ``resolved`` is the edf of each variable's own terms,
    and ``barred`` holds the variables to pass over for each residual.
    """
    count = len(residuals)
    responses = np.vstack([residuals * sample.roots, sample.roots**2])
    for v in variables:
        margin, x = sample.basis.margins[v], sample.design.values[v]
        if not sample.basis.can_curve(v) or margin.distinct < LEAST_VALUES:
            continue
        span = margin.high - margin.low
        on_lattice = span < margin.lattice * min(_MOST_BINS, 40 * margin.distinct)
        width = (
            margin.lattice
            if on_lattice
            else span / (min(1 << min(margin.distinct, sample.n).bit_length(), _MOST_BINS) - 1)
        )
        # Bins run in the direction in which y rises, so that a column and its negative get the same ones.
        origin, step = (margin.high, -width) if sample.basis.falls[v] else (margin.low, width)
        binned = np.zeros((count + 1, round(span / width) + 1))
        add_to_bins(x, origin, step, responses, binned)
        sums, mass = binned[:-1], binned[-1]
        total = mass.sum()
        passed_over = [j for j, own in enumerate(barred) if v in own]
        sums[passed_over] = 0.0

        # A smooth fit leaves the running sum of the residuals a spike at a step, and about this variance.
        running = sums[:, :-1].cumsum(axis=1)
        spikes = running**2 * (10 * (4 + resolved.get(v, 0)) / total)
        for j in np.flatnonzero(spikes.max(axis=1) > 2 * _WORTH_A_TEST).tolist():
            steps = dict(_cusps(running[j], mass) if spikes[j].max() > 4 * _WORTH_A_TEST else ())
            steps[int(spikes[j].argmax())] = spikes[j].max() / 2
            for at, found in steps.items():
                if not on_lattice or 0 < at < len(mass) - 2:  # at an end it is a point
                    yield j, Key("step", (v,), origin + step * (at + 0.5)), found

        if len(margin.repeated):
            by_value = np.zeros((count + 1, len(margin.repeated)))
            add_to_values(x, margin.repeated, responses, by_value)
            by_value[passed_over] = 0.0
            held = by_value[-1]
            # A fit takes up much of a mass point's level, so it is measured against the rows elsewhere.
            squares = by_value[:-1] ** 2 / (held * (1 - held / total) ** 4 + 1e-300)
            for j, row in enumerate(squares):
                if row.max() > _WORTH_A_TEST:
                    yield j, Key("point", (v,), float(margin.repeated[row.argmax()])), row.max() / 2
                if len(row) >= LEAST_VALUES and (found := surprise(row.sum(), float(len(row)))) > _WORTH_A_TEST:
                    yield j, Key("heaps", (v,)), found

        size = fft.next_fast_len(2 * len(mass), real=True)
        first, last = _LEAST_CYCLES * size // len(mass), int(min(margin.distinct / 2 * size / len(mass), size / 2))
        if first < last:
            power = np.abs(fft.rfft(sums, size)[:, : last + 1]) ** 2 / total
            least = np.log(last - first) + (1 if on_lattice and last > _SURROUNDINGS else _WORTH_A_TEST)
            for j in np.flatnonzero(power[:, first:].max(axis=1) > least).tolist():
                for peak, harmonic, found in _seasons(power[j], first):
                    period = _period(sums[j], peak / size, 1 / size, on_lattice, harmonic)
                    yield j, Key("season", (v,), period * width), found
            if margin.distinct > MAX_DEGREE:
                band = power[:, BAND_DEGREES[0] * size // len(mass) // 2 : MAX_DEGREE * size // len(mass) // 2]
                for j, mean in enumerate(band.mean(axis=1).tolist()):
                    if (
                        found := surprise(mean * (MAX_DEGREE - BAND_DEGREES[0]), float(MAX_DEGREE - BAND_DEGREES[0]))
                    ) > _WORTH_A_TEST:
                        yield j, Key("band", (v,)), found
