"""A level for each weekday, hour or other place in a cycle of the calendar."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from plmstruct.arrays import TINY, Ints
from plmstruct.basis.functions import Basis, column_of
from plmstruct.data.design import Design
from plmstruct.kernels.calendar import LENGTHS, levels_in
from plmstruct.kernels.columns import CYCLE
from plmstruct.kernels.gram import log_p_value
from plmstruct.terms.base import Band, Proposal, Term
from plmstruct.terms.bins import PROMISING, Binned
from plmstruct.terms.levels import Levels
from plmstruct.terms.multiplicity import DETAIL_SHARE, RESOLUTION_SHARES, Candidates

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit
    from plmstruct.results.writer import FormulaWriter

_HARMONICS = (0, 3, 12, 42, 183)  # the highest at each resolution


class Cycle(NamedTuple):
    name: str
    days: float  # that it lasts
    code: str  # of its level, for the pandas dates {0}


CYCLES = (  # in the order of ``kernels.calendar``
    Cycle("hour of day", 1, "{0}.hour"),
    Cycle("day of week", 7, "{0}.dayofweek"),
    Cycle("hour of week", 7, "(24 * {0}.dayofweek + {0}.hour)"),
    Cycle("day of month", 30, "{0}.day"),
    Cycle("month", 365, "{0}.month"),
    Cycle("day of year", 365, "({0}.dayofyear + ({0}.month > 2) * ~{0}.is_leap_year)"),
)


@dataclass(frozen=True)
class Calendar(Levels):
    """The columns are the harmonics of the cycle, which span its levels.

    The one variance that they share makes the levels independent, and the other two let neighbouring levels be alike.
    """

    cycle: int
    has_own_panel = True
    is_flexible = False
    goes_first = True  # or the curve of a variable that follows the calendar could hide it

    @property
    def length(self) -> int:
        return LENGTHS[self.cycle]

    def levels(self, design: Design) -> Ints:
        """Each row's, from 0."""
        return levels_in(design.values[self.variables[0]], self.cycle)

    def bands(self, basis: Basis) -> Iterator[Band]:
        for low, high in itertools.pairwise(_HARMONICS):
            harmonics = range(low + 1, min(high, self.length // 2) + 1)
            signed = [*harmonics, *(-h for h in harmonics if 2 * h < self.length)]  # the sines have a minus
            yield [(column_of(basis.function(CYCLE, self.variables[0], self.cycle, h)), abs(h)) for h in signed]

    def multiplicity(self, candidates: Candidates) -> float:
        return sum(candidates.basis.is_date) * len(CYCLES) / DETAIL_SHARE

    def label(self, fit: "Fit") -> str:
        return f"{CYCLES[self.cycle].name}({self._names(fit)})"

    def hides_detail(self, basis: Basis) -> bool:
        return True

    def write(self, fit: "Fit", writer: "FormulaWriter") -> None:
        writer.calendar(self.variables[0], CYCLES[self.cycle].code, self.length, fit.term_edf(self))

    @classmethod
    def propose(cls, binned: Binned) -> Iterator[Proposal]:
        """The cycles that the dates run through at least twice, and in which they take more than a few levels."""
        span = binned.margin.high - binned.margin.low
        for number, cycle in enumerate(CYCLES if binned.basis.is_date[binned.v] else ()):
            term = cls((binned.v,), number)
            levels = levels_in(binned.x, number)
            sums = np.array([np.bincount(levels, row, term.length) for row in binned.rows])
            taken = np.count_nonzero(sums[-1])
            if span < 1.9 * cycle.days or taken <= term.length // 7:
                continue
            squares = 2 * np.abs(np.fft.rfft(sums[:-1])[:, 1:]) ** 2 / (sums[-1].sum() + TINY)
            for j, own in enumerate(squares):
                nested = [own[:high] for high in _HARMONICS[1:]]
                log_p = min(log_p_value(part.sum(), 2.0 * len(part)) for part in nested)
                if log_p < PROMISING:
                    yield Proposal(j, term, log_p, resolution=len(RESOLUTION_SHARES) - 1)


def calendars_among(terms: Iterable[Term]) -> list[Calendar]:
    return [term for term in terms if isinstance(term, Calendar)]
