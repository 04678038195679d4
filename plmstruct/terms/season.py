"""A pattern that repeats with a fixed period."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from plmstruct.arrays import TINY, Floats
from plmstruct.basis.functions import Basis, column_of
from plmstruct.kernels.columns import WAVE
from plmstruct.kernels.gram import log_p_value
from plmstruct.terms.base import Band, Proposal, Term
from plmstruct.terms.bins import PROMISING, Binned
from plmstruct.terms.multiplicity import RESOLUTION_SHARES, Candidates

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit
    from plmstruct.results.writer import FormulaWriter

_HARMONICS = (1, 3, 6, 12, 24, 48)  # the highest at each resolution
_SCANNED_HARMONICS = 12  # also the longest period, in steps of a lattice, that is tried as a whole number first
_MIN_CYCLES = 3  # a curve resolves fewer
_SAME_CYCLES = 0.2  # two periods are as good as one if they drift apart by less over the variable's range
_PEAKS = 3  # of a periodogram, in one scan
_NEIGHBOURS = 80  # frequencies against which a peak is measured
_TRIALS = np.linspace(-1, 1, 9)  # frequencies about a peak, in steps of the periodogram


@dataclass(frozen=True)
class Season(Term):
    """Harmonics, and the first of them times slow modes: a season may drift, and its period is only estimated."""

    period: float
    section = "notes"
    roughness = 1.0

    def _waves(self, basis: Basis, harmonic: int) -> list[int]:
        """The cosine and the sine, unless on the variable's lattice they would repeat a lower harmonic."""
        (v,) = self.variables
        margin = basis.margins[v]
        if harmonic * 2 * margin.lattice > self.period * (1 + 1e-9):
            return []
        rate = 2 * np.pi * harmonic * margin.scale / self.period
        return [basis.function(WAVE, v, rate, phase) for phase in (0, np.pi / 2)]

    def bands(self, basis: Basis) -> Iterator[Band]:
        (v,) = self.variables
        size = 0
        for low, high in zip((0, *_HARMONICS), _HARMONICS):
            harmonics = range(low + 1, high + 1)
            drifts = [h for h in harmonics if 1 < h <= _SCANNED_HARMONICS]
            band = [(column_of(wave), float(h)) for h in harmonics for wave in self._waves(basis, h)]
            band += [(column_of(wave, basis.mode(v, h - 1)), h * h) for h in drifts for wave in self._waves(basis, 1)]
            size += len(band)
            if size > basis.margins[v].distinct / 2:  # it could then follow any pattern
                return
            yield band

    def multiplicity(self, candidates: Candidates) -> float:
        """A periodogram has a frequency for every two values, and about three peaks for each."""
        return candidates.of_detail(1.5 * candidates.basis.margins[self.variables[0]].distinct)

    def is_among(self, terms: Collection[Term], basis: Basis) -> bool:
        """Its period is estimated, and comes out a little different in each scan."""
        margin = basis.margins[self.variables[0]]
        periods = [term.period for term in terms if isinstance(term, Season) and term.variables == self.variables]
        return any(abs(1 / period - 1 / self.period) * (margin.high - margin.low) < _SAME_CYCLES for period in periods)

    def is_redundant(self, fit: "Fit", candidates: Candidates) -> bool:
        """It can enter on what a coarse curve misses. To stay, it must keep half of the log p-value that it needed.

        That is in an undersmoothed fit, since REML may shrink it for the sake of clusters that it has no part in.
        """
        tested = fit.undersmoothed()
        return log_p_value(tested.wald(self), tested.term_edf(self)) > -math.log(self.multiplicity(candidates)) / 2

    def label(self, fit: "Fit") -> str:
        return f"season({self._names(fit)}, period {self.period:.4g})"

    def write(self, fit: "Fit", writer: "FormulaWriter") -> None:
        writer.cycle(self.variables[0], self.period, fit.term_edf(self))
        is_drift = [column[1] > 0 for column in fit.terms[self].columns]
        drift_edf = fit.edf[fit.spans[self]] @ is_drift
        if drift_edf > self.turns(fit) / 4:  # then the period hardly holds
            writer.spline(self.variables[0], self.turns(fit))

    def turns(self, fit: "Fit") -> float:
        """Three for each cycle, to allow for its harmonics."""
        margin = fit.sample.basis.margins[self.variables[0]]
        return 3 * (margin.high - margin.low) / self.period

    @classmethod
    def propose(cls, binned: Binned) -> Iterator[Proposal]:
        first = binned.frequency_of(_MIN_CYCLES)
        count = binned.periodogram.shape[1] - first
        if count <= 1:
            return
        # On a long lattice a season may be a spike, none of whose harmonics is high.
        least = math.log(count) + (1 if binned.on_lattice and count > _NEIGHBOURS else -PROMISING)
        for j in (binned.periodogram[:, first:].max(axis=1) > least).nonzero()[0].tolist():
            for peak, harmonic, log_p in _peaks(binned.periodogram[j].astype(float), first):
                term = cls((binned.v,), _period(binned, j, peak, harmonic) * binned.width)
                yield Proposal(j, term, log_p, resolution=len(RESOLUTION_SHARES) - 1)


def _over_neighbours(power: Floats) -> Floats:
    """Each frequency's power over the mean that its neighbours' median implies, if a drift has made that above one."""
    padded = np.pad(power, (0, -len(power) % _NEIGHBOURS), mode="reflect")
    middle = np.sort(padded.reshape(-1, _NEIGHBOURS))[:, _NEIGHBOURS // 2 - 1 : _NEIGHBOURS // 2 + 1]
    levels = middle.sum(axis=1) / (2 * math.log(2))
    return power / levels.clip(1).repeat(_NEIGHBOURS)[: len(power)]


def _peaks(power: Floats, first: int) -> Iterator[tuple[int, int, float]]:
    """The highest peaks from ``first`` on, which harmonic of its season each is, and that season's rough log p-value.

    A spike spreads its power over many harmonics, so a peak is tried as each, and all the season's are summed.
    """
    ratios = np.concatenate([np.zeros(first), _over_neighbours(power[first:]), [0]])
    left = power * (ratios[:-1] > 0)
    harmonics = np.arange(1, _SCANNED_HARMONICS + 1)
    noise = np.log(len(power))  # about the highest peak of noise
    for _ in range(_PEAKS):
        peak = int(left.argmax())
        if left[peak] < noise:
            return
        fundamentals = (peak + _TRIALS / 2) / harmonics[: peak // first, None]
        at = np.minimum(np.rint(fundamentals[:, :, None] * harmonics), len(power)).astype(int)
        sums = ratios[at].sum(axis=2).max(axis=1)
        counts = (at[:, len(_TRIALS) // 2] < len(power)).sum(axis=1)
        log_p = [
            log_p_value(2 * total, 2.0 * count) + math.log(len(_TRIALS) * harmonic)
            for harmonic, (total, count) in enumerate(zip(sums.tolist(), counts.tolist()), 1)
        ]
        best = log_p.index(min(log_p)) if min(log_p) < -ratios[peak] else 0
        if min(log_p[best], -ratios[peak]) < -noise - 2:
            yield peak, best + 1, min(log_p[best], -power[peak])
        left[max(peak - 6, 0) : peak + 7] = 0  # its side lobes


def _period(binned: Binned, j: int, peak: int, harmonic: int) -> float:
    """In bins, with this harmonic near this peak of residual j; a whole number if the data cannot tell it from one."""
    sums = binned.by_bin[0][j]
    trials = (peak + _TRIALS) / binned.transform_size
    # With the bins laid out in a square, a wave is a factor for the row times one for the column.
    side = math.isqrt(len(sums)) + 1
    square = np.pad(sums, (0, side**2 - len(sums))).reshape(side, side)
    phases = -2j * np.pi * np.outer(trials, np.arange(side))
    amplitudes = np.abs((np.exp(phases) @ square.T * np.exp(phases * side)).sum(axis=1))

    # The top of the parabola through the best trial and its neighbours.
    best = int(np.clip(amplitudes.argmax(), 1, len(trials) - 2))
    before, middle, after = amplitudes[best - 1 : best + 2]
    shift = np.clip((after - before) / max(2 * middle - before - after, TINY), -1, 1) / 2
    frequency = min((trials[best] + shift * (trials[1] - trials[0])) / harmonic, 0.5)

    for simple in (Fraction(frequency).limit_denominator(_SCANNED_HARMONICS), Fraction(1, round(1 / frequency))):
        cycles_apart = abs(frequency - simple) * len(sums) * harmonic
        if binned.on_lattice and cycles_apart < _SAME_CYCLES:
            return float(simple.denominator)
    return float(1 / frequency)
