"""The scores of further columns Z against a penalised fit.

With P the fit's residual maker, the scores are Z'Py. Their variance is Z'PZ times the error's, if the fit's own
smoothing bias is counted at the size that its prior expects.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import Column
from plmstruct.fitting.reml import Fit
from plmstruct.kernels.gram import whitener_of
from plmstruct.terms.base import Block
from plmstruct.terms.multiplicity import RESOLUTION_SHARES

_NEW = 1e-6  # share of a column's sum of squares that a fit must leave for it to be tested


@dataclass(frozen=True, kw_only=True)
class Remainder:
    """What a fit leaves of the columns Z."""

    fit: Fit
    places: dict[Column, int]  # of each column in Z
    overlap: Floats  # root X'Z
    gram: Floats  # Z'PZ
    scores: Floats  # Z'Py
    floor: Floats  # the least that must be left of each column

    @classmethod
    def of(cls, fit: Fit, blocks: Iterable[Block]) -> "Remainder":
        columns = list(dict.fromkeys(column for block in blocks for column in block.columns))
        first = len(fit.columns) + 1
        products = fit.sample.gram(fit.columns + columns, first)
        overlap, gram, scores = fit.projected_out(products)
        return cls(
            fit=fit,
            places={column: j for j, column in enumerate(columns)},
            overlap=overlap,
            gram=gram,
            scores=scores,
            floor=_NEW * fit.sample.raw_squares(columns, products[first:].diagonal()),
        )

    def positions(self, blocks: Iterable[Block]) -> Ints:
        return np.array([self.places[column] for block in blocks for column in block.columns], dtype=np.int64)

    def part(self, blocks: Iterable[Block]) -> "Remainder":
        """Of these blocks' columns alone."""
        columns = list(dict.fromkeys(column for block in blocks for column in block.columns))
        at = np.array([self.places[column] for column in columns], dtype=np.int64)
        return Remainder(
            fit=self.fit,
            places={column: j for j, column in enumerate(columns)},
            overlap=self.overlap.take(at, axis=1),
            gram=self.gram.take(at, axis=0).take(at, axis=1),
            scores=self.scores[at],
            floor=self.floor[at],
        )

    def in_turn(self, blocks: Sequence[Block]) -> list["Scores"]:
        """The scores of each block, given the blocks before it."""
        at = self.positions(blocks)
        whitener = whitener_of(self.gram.take(at, axis=0).take(at, axis=1), self.floor[at])
        is_new = whitener.diagonal() > 0
        found = []
        start = 0
        for block in blocks:
            ends = start + np.array(block.ends[: len(RESOLUTION_SHARES)])
            own = start + np.flatnonzero(is_new[start : ends[-1]])
            sizes = np.searchsorted(own, ends)
            found.append(Scores(block, whitener[own] @ self.scores[at], sizes, whitener[own], at, self))
            start += len(block.columns)
        return found

    def alone(self, block: Block) -> "Scores":
        return self.in_turn([block])[0]


@dataclass(frozen=True)
class Scores:
    """One block's scores, uncorrelated with unit variance: ``effects`` = W Z'Py = D y. D are their *directions*."""

    block: Block
    effects: Floats  # the smooth ones first
    sizes: Ints  # how many of them belong to each resolution that is tested
    whitener: Floats  # W, on the remainder's columns ``at``
    at: Ints
    remainder: Remainder

    def classical(self, scale: float, df: float) -> Floats:
        """The F test's p-value at each resolution, adjusted for the choice among them."""
        explained = np.append(0, np.cumsum(self.effects**2))[self.sizes]
        sizes = np.maximum(self.sizes, 1)
        return special.fdtrc(sizes, max(df, 1), explained / sizes / scale) / RESOLUTION_SHARES[: len(sizes)]

    def directions(self, count: int) -> tuple[list[Column], Floats, Floats]:
        """The first ``count`` rows of D, as columns and the loadings on them; and the bias that each meets.

        That is the variance that the fit's prior expects of D times the true mean, over the error's.
        """
        fit = self.remainder.fit
        whitener = self.whitener[:count]
        on_fit = -(whitener @ self.remainder.overlap[:, self.at].T) @ fit.root
        further = list(self.remainder.places)
        return fit.columns + [further[j] for j in self.at], np.hstack([on_fit, whitener]), on_fit**2 @ fit.penalties
