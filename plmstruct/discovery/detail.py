"""Steps, mass points, heaps, seasons and fast waves, found from a residual's sums in narrow bins."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np
from scipy import fft

from plmstruct.arrays import Floats
from plmstruct.basis.functions import MAX_DEGREE
from plmstruct.basis.margin import LEAST_VALUES
from plmstruct.basis.terms import BAND_DEGREES, Key
from plmstruct.fitting.sample import Sample
from plmstruct.kernels.columns import add_to_bins
from plmstruct.kernels.gram import surprise

_MOST_BINS = 2**16
_LEAST_CYCLES = 3  # a curve resolves fewer
_SHORT_PERIOD = 12  # in steps of a lattice; all the harmonics of such a period fit in one term
_PEAKS, _SURROUNDINGS = 3, 40  # in a periodogram; frequencies on each side
_STEP_REACH = 0.2  # in standard deviations
_WORTH_A_TEST = 6.0  # a surprise


def best_place(sample: Sample, step: Key, height: float, residual: Floats) -> float:
    """Where a step of this height, now at ``step.at``, leaves the least sum of squares."""
    margin, x = sample.basis.margins[step.variables[0]], sample.design.values[step.variables[0]]
    reach = max(_STEP_REACH * margin.scale, 2 * margin.lattice)
    rows = np.flatnonzero((np.abs(x - step.at) <= reach) & (x >= margin.low) & (x <= margin.high))
    values, codes = np.unique(x[rows], return_inverse=True)
    if len(values) < 2:
        return step.at
    heights = height * sample.roots[rows]
    losses = np.bincount(codes, heights * (2 * residual[rows] + np.where(x[rows] >= step.at, heights, -heights)))
    last = int(losses.cumsum()[:-1].argmin())  # of the values below the step
    return float(values[last + 1] if margin.lattice else values[last : last + 2].mean())


def _period(sums: Floats, frequency: float, spacing: float, on_lattice: bool) -> float:
    """In bins, near this peak of the periodogram; a whole number if the data cannot tell it from one."""
    trials = frequency + spacing * np.linspace(-1, 1, 9)
    power = np.abs(np.exp(-2j * np.pi * trials[:, None] * np.arange(len(sums))) @ sums)
    j = int(np.clip(power.argmax(), 1, len(trials) - 2))
    bend = 2 * power[j] - power[j - 1] - power[j + 1]
    best = trials[j] + spacing / 8 * np.clip((power[j + 1] - power[j - 1]) / max(bend, 1e-300), -1, 1)
    for simple in (Fraction(best).limit_denominator(_SHORT_PERIOD), Fraction(1, max(round(1 / best), 2))):
        if on_lattice and abs(best - simple) * len(sums) < 0.2:
            return float(simple.denominator)
    return float(1 / best)


def _lines(power: Floats, first: int) -> list[int]:
    """The highest peaks of a periodogram that stand far above their surroundings, unlike those of a drift."""
    found, left = [], power.copy()
    left[:first] = 0
    for _ in range(_PEAKS):
        peak = int(left.argmax())
        around = power[max(peak - _SURROUNDINGS, first) : peak + _SURROUNDINGS]
        if left[peak] > max(np.median(around) / np.log(2), 1) * (np.log(len(power)) + 2):
            found.append(peak)
        left[max(peak - 6, 0) : peak + 7] = 0
    return found


def details(
    sample: Sample, variables: Sequence[int], residuals: Floats, resolved: Mapping[int, float]
) -> Iterator[tuple[int, Key, float]]:
    """For each weighted residual of variance one and each variable, the best term of each kind, if it is promising.

    Yields the residual's position, the term and a rough surprise. ``resolved`` is the edf of each curve in the fit.
    """
    count = len(residuals)
    responses = np.vstack([residuals * sample.roots, sample.roots**2])
    for v in variables:
        margin, x = sample.basis.margins[v], sample.design.values[v]
        if not sample.basis.can_curve(v) or margin.distinct < LEAST_VALUES:
            continue
        span = margin.high - margin.low
        on_lattice = span < margin.lattice * min(_MOST_BINS, 40 * margin.distinct)
        width = margin.lattice if on_lattice else span / (min(1 << margin.distinct.bit_length(), _MOST_BINS) - 1)
        binned = np.zeros((count + 1, round(span / width) + 1))
        add_to_bins(x, margin.low, width, responses, binned)
        sums, mass = binned[:-1], binned[-1]
        total = mass.sum()

        # A smooth fit leaves the running sum of the residuals a spike at a step, and about this variance.
        running = sums[:, :-1].cumsum(axis=1)
        spikes = running**2 * (10 * (4 + resolved.get(v, 0)) / total)
        for j in np.flatnonzero(spikes.max(axis=1) > 2 * _WORTH_A_TEST).tolist():
            at = int(spikes[j].argmax())
            place = margin.low + width * (at + 0.5)
            if not on_lattice or 0 < at < len(mass) - 2:  # at an end it is a point
                yield j, Key("step", (v,), place), spikes[j, at] / 2

        if len(margin.repeated):
            bins = np.rint((margin.repeated - margin.low) / width).astype(int)
            # A fit takes up much of a mass point's level, so it is measured against the rows elsewhere.
            squares = sums[:, bins] ** 2 / (mass[bins] * (1 - mass[bins] / total) ** 4 + 1e-300)
            for j, row in enumerate(squares):
                if row.max() > _WORTH_A_TEST:
                    yield j, Key("point", (v,), float(margin.repeated[row.argmax()])), row.max() / 2
                if len(row) >= LEAST_VALUES and (found := surprise(row.sum(), float(len(row)))) > _WORTH_A_TEST:
                    yield j, Key("heaps", (v,)), found

        size = fft.next_fast_len(2 * len(mass), real=True)
        first, last = _LEAST_CYCLES * size // len(mass), int(min(margin.distinct / 2 * size / len(mass), size / 2))
        if first < last:
            power = np.abs(fft.rfft(sums, size)[:, : last + 1]) ** 2 / total
            for j in np.flatnonzero(power[:, first:].max(axis=1) > _WORTH_A_TEST + np.log(last - first)).tolist():
                for peak in _lines(power[j], first):
                    yield (
                        j,
                        Key("season", (v,), _period(sums[j], peak / size, 1 / size, on_lattice) * width),
                        power[j, peak],
                    )
            if margin.distinct > MAX_DEGREE:
                band = power[:, BAND_DEGREES[0] * size // len(mass) // 2 : MAX_DEGREE * size // len(mass) // 2]
                for j, mean in enumerate(band.mean(axis=1).tolist()):
                    if (
                        found := surprise(mean * (MAX_DEGREE - BAND_DEGREES[0]), float(MAX_DEGREE - BAND_DEGREES[0]))
                    ) > _WORTH_A_TEST:
                        yield j, Key("band", (v,)), found
