"""Residuals summed by one variable's values, from which steps, levels and seasons are proposed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from plmstruct.arrays import TINY, Floats
from plmstruct.basis.functions import Basis
from plmstruct.basis.margin import Margin
from plmstruct.kernels.columns import add_to_bins, add_to_values

PROMISING = -6.0  # the rough log p-value below which a term is proposed
_MAX_BINS = 2**16
_BINS_PER_VALUE = 40  # a lattice that needs more is too sparse to use


@dataclass(frozen=True, eq=False)
class Binned:
    """``rows`` holds some weighted residuals of variance one and, last, the weights. ``x`` is the variable ``v``."""

    basis: Basis
    v: int
    x: Floats
    rows: Floats
    edf: float  # that the fit has already spent on this variable

    @property
    def margin(self) -> Margin:
        return self.basis.margins[self.v]

    @cached_property
    def on_lattice(self) -> bool:
        """Whether each bin is one point of the variable's lattice."""
        margin = self.margin
        return margin.high - margin.low < margin.lattice * min(_MAX_BINS, _BINS_PER_VALUE * margin.distinct)

    @cached_property
    def width(self) -> float:
        """Of a bin."""
        count = min(2 ** self.margin.distinct.bit_length(), _MAX_BINS)
        return self.margin.lattice if self.on_lattice else (self.margin.high - self.margin.low) / (count - 1)

    def value_at(self, position: float) -> float:
        """Bins run in the direction in which y rises, so that a column and its negative get the same ones."""
        if self.basis.falls[self.v]:
            return self.margin.high - self.width * position
        return self.margin.low + self.width * position

    @cached_property
    def _sums(self) -> Floats:
        sums = np.zeros((len(self.rows), round((self.margin.high - self.margin.low) / self.width) + 1))
        step = -self.width if self.basis.falls[self.v] else self.width
        add_to_bins(self.x, self.value_at(0), step, self.rows, sums)
        return sums

    @cached_property
    def by_bin(self) -> tuple[Floats, Floats]:
        """The sums of the residuals, as residuals by bins, and those of the weights."""
        return self._sums[:-1], self._sums[-1]

    @cached_property
    def total_weight(self) -> float:
        return float(self._sums[-1].sum())

    @cached_property
    def value_squares(self) -> Floats:
        """Residuals by repeated values: the squared z statistic of a level at each."""
        repeated = self.margin.repeated
        if self.on_lattice:
            bins = np.rint(np.abs(repeated - self.value_at(0)) / self.width).astype(np.int64)
            sums = self._sums.take(bins, axis=1)
        else:
            sums = np.zeros((len(self.rows), len(repeated)))
            add_to_values(self.x, repeated, self.rows, sums)
        # A fit takes up much of a mass point's level, so it is measured against the rows elsewhere.
        elsewhere = 1 - sums[-1] / self.total_weight
        return sums[:-1] ** 2 / (sums[-1] * np.square(elsewhere**2) + TINY)

    @cached_property
    def transform_size(self) -> int:
        return fft.next_fast_len(2 * len(self.by_bin[1]), real=True)

    def frequency_of(self, cycles: float) -> int:
        """The position in the periodogram of so many cycles over the variable's range."""
        return int(cycles * self.transform_size / len(self.by_bin[1]))

    @cached_property
    def periodogram(self) -> Floats:
        """Residuals by frequencies, up to one cycle for two distinct values. Noise has the mean one."""
        scaled = self.by_bin[0].astype(np.float32)  # rough scores need no more
        scaled *= self.total_weight**-0.5
        transform = fft.rfft(scaled, self.transform_size)[:, : self.frequency_of(self.margin.distinct / 2) + 1]
        return np.square(transform.real) + np.square(transform.imag)
