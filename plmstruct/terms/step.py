"""A jump at a threshold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import Basis, column_of
from plmstruct.data.design import value_name
from plmstruct.kernels.columns import accumulate
from plmstruct.terms.base import Band, Proposal, Term
from plmstruct.terms.bins import PROMISING, Binned
from plmstruct.terms.multiplicity import Candidates

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit
    from plmstruct.results.writer import FormulaWriter

_PLACES = 50  # that count as different tests; neighbouring steps are nearly the same
_REACH = 0.2  # of a move, in standard deviations
_WINDOWS = 40  # in the rows, for a local comparison
_GRID = np.linspace(0, 1, _WINDOWS * _PLACES + 1)


@dataclass(frozen=True)
class Step(Term):
    """A dummy for the values from ``at`` on."""

    at: float
    section = "jumps"
    is_smooth = False
    min_wald = 14.0  # it has had its pick of places

    def bands(self, basis: Basis) -> Iterator[Band]:
        (v,) = self.variables
        yield [(column_of(basis.indicator(v, self.at, basis.margins[v].high)), 1.0)]

    def multiplicity(self, candidates: Candidates) -> float:
        return candidates.of_detail(min(candidates.basis.margins[self.variables[0]].distinct, _PLACES))

    def label(self, fit: "Fit") -> str:
        return f"{self._names(fit)} >= {value_name(fit.sample.design.variables[self.variables[0]], self.at)}"

    def write(self, fit: "Fit", writer: "FormulaWriter") -> None:
        writer.step(self.variables[0], self.at)

    def breaks(self) -> list[float]:
        return [self.at]

    def relocated(self, fit: "Fit") -> "Step":
        """Where its fitted height leaves the least sum of squares. A scan sees only a fit that smooths it over."""
        sample = fit.sample
        margin = sample.basis.margins[self.variables[0]]
        x = sample.design.values[self.variables[0]]
        reach = max(_REACH * margin.scale, 1.5 * margin.lattice)
        first = max(x.max(where=x < self.at, initial=margin.low) - reach, margin.low)
        last = min(x.min(where=x >= self.at, initial=margin.high) + reach, margin.high)
        rows = np.flatnonzero((x >= first) & (x <= last))
        values, codes = np.unique(x[rows], return_inverse=True)
        if len(values) < 2:
            return self
        heights = fit.coefficients[fit.spans[self].start] * sample.roots[rows]
        above = np.where(x[rows] >= self.at, 1, -1)
        # For each value, the rise in the sum of squares if its rows lie below the step and not above it.
        rises = np.bincount(codes, heights * (2 * fit.residual[rows] + above * heights))
        below = int(rises.cumsum()[:-1].argmin())
        return replace(self, at=float(values[below + 1] if margin.lattice else values[below : below + 2].mean()))

    @classmethod
    def propose(cls, binned: Binned) -> Iterator[Proposal]:
        """A smooth fit leaves the running sum of its residuals a spike at a step."""
        running = np.vstack(binned.by_bin)
        peaks = np.empty(len(running), dtype=np.int64)
        accumulate(running, peaks)
        passed = running[-1]  # the weights
        variance = passed[-1] / (10 * (4 + binned.edf))  # of a running sum, roughly
        log_p = {j: -(running[j, peak] ** 2) / variance / 2 for j, peak in enumerate(peaks[:-1].tolist())}
        promising = [j for j in log_p if log_p[j] < PROMISING]
        for j, found in zip(promising, _local_steps(running[promising], passed) if promising else ()):
            found[int(peaks[j])] = log_p[j]
            for position, own in found.items():
                if not binned.on_lattice or 0 < position < len(passed) - 2:  # at an end, it is one value's level
                    yield Proposal(j, cls((binned.v,), binned.value_at(position + 0.5)), own)


def _local_steps(running: Floats, passed: Floats) -> list[dict[int, float]]:
    """For each residual's running sum, the bins after which its level changes abruptly, with rough log p-values.

    Of four neighbouring windows with the sums a, b, c and d, the contrast 3 (b - c) - (a - d) is zero for a quadratic.
    It has about half the information of an exact test, so its log p-value is doubled.
    """
    grid = passed[-1] * _GRID
    positions = np.interp(grid, passed[:-1], np.arange(len(passed) - 1))
    below = positions.astype(np.int64)
    level = running.take(below, axis=1)
    level += (running.take(below + 1, axis=1) - level) * (positions - below)
    sums = level[:, _PLACES:] - level[:, :-_PLACES]
    a, b, c, d = (sums[:, j * _PLACES : sums.shape[1] - (3 - j) * _PLACES] for j in range(4))

    def nearest(point: int) -> int:
        """Of the bins whose running weight is nearest to this point of the grid, the first."""
        return int(passed.searchsorted(passed[round(positions[point])]))

    found: list[dict[int, float]] = [{} for _ in running]
    for own, log_p in zip(found, (3 * (b - c) - (a - d)) ** 2 / (-20 * grid[_PLACES])):
        best = int(log_p.argmin())
        while log_p[best] < PROMISING:
            own[nearest(best + 2 * _PLACES)] = log_p[best]
            log_p[max(best - 2 * _PLACES, 0) : best + 2 * _PLACES] = 0
            best = int(log_p.argmin())
    return found
