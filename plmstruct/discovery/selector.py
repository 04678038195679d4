"""The one way in which terms are selected, for the outcome and for the controls alike.

A scan ranks the terms by how far their rough p-values pass a threshold. The best go on a shortlist, and forward
selection takes from it, by exact least squares, those that pass given the better ones.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, add_to_diagonal
from plmstruct.discovery.catalogue import Catalogue
from plmstruct.discovery.scan import squared_z
from plmstruct.discovery.scores import Remainder
from plmstruct.fitting.sample import Sample
from plmstruct.kernels.gram import forward_select
from plmstruct.terms.base import Block, Proposal, Term
from plmstruct.terms.curve import FIRST_RESOLUTION
from plmstruct.terms.multiplicity import RESOLUTION_SHARES, Candidates, count_among

ENTRY = 0.5  # the adjusted p-value at which a term is selected
TIED = 4  # decimals to which log p-values are compared: of terms that say the same, the first in Basis.order is taken
_SMALL_BLOCK = 20  # columns


@dataclass(frozen=True, kw_only=True)
class Selector:
    """A term passes if its adjusted p-value is below ``level``.

    With many rows nearly everything would. So a term of ``settled`` variables alone, whose verdict it cannot change,
    must also explain a share of the residual: ``least_share``, and ``column_share`` for each column.
    A share s has a log p-value of about -s df / 2.
    """

    candidates: Candidates
    df: float
    level: float = ENTRY
    settled: frozenset[int] = frozenset()
    least_share: float = 0.0
    column_share: float = 0.0
    allowance: float = 0.0  # on a rough log p-value, which understates a term that the model nearly holds

    def _by_level(self, term: Term) -> float:
        return math.log(self.level / term.multiplicity(self.candidates))

    def _by_share(self, term: Term, columns: int) -> float:
        share = self.least_share + self.column_share * columns
        return -share * self.df / 2 if self.settled.issuperset(term.variables) else 0.0

    def rank_products(
        self, sample: Sample, catalogue: Catalogue, residuals: Floats, barred: Sequence[set[int]]
    ) -> Iterator[Iterator[Block]]:
        """For each residual, the curves and products that pass and hold no ``barred`` variable, the best first."""
        is_settled = count_among(catalogue.variables, set(range(len(sample.design.variables))) - self.settled) == 0
        by_level = np.log(self.level / self.candidates.of_products(catalogue.variables))
        by_share = is_settled * -self.least_share * self.df / 4  # a rough score may show only half of a term's share
        thresholds = np.minimum(by_level, by_share) + self.allowance
        least = -thresholds.max(initial=-np.inf)
        for squares, own_barred in zip(squared_z(sample, catalogue.columns, residuals), barred):
            log_p, resolutions = catalogue.log_p_values(squares, least)
            (passing,) = np.nonzero(log_p < thresholds)
            if len(passing):
                passing = passing[count_among(catalogue.variables[passing], own_barred) == 0]
                passing = passing[(log_p[passing] - thresholds[passing]).round(TIED).argsort(kind="stable")]
            yield map(self._block_to_test, map(catalogue.term, passing.tolist()), resolutions[passing].tolist())

    def _block_to_test(self, term: Term, resolution: int) -> Block:
        """A scan has no squares and no products of the values, so a small curve or pair is tested with them."""
        basis = self.candidates.basis
        finer = term.block(basis, max(resolution, FIRST_RESOLUTION + 1 - len(term.variables)))
        return finer if len(finer.columns) <= _SMALL_BLOCK else term.block(basis, resolution)

    def rank(self, proposals: Iterable[Proposal]) -> list[Block]:
        """The proposed blocks whose rough p-values pass, the best first."""
        excess = {}
        for _, term, log_p, resolution in {proposal.term: proposal for proposal in proposals}.values():
            by_level = self._by_level(term)
            if log_p - by_level >= self.allowance:  # as most are, and they need no block
                continue
            block = term.block(self.candidates.basis, resolution)
            if block.columns:
                threshold = min(by_level, self._by_share(term, block.ends[0]) / 2)
                excess[block] = round(log_p - threshold, TIED)
        return sorted((block for block in excess if excess[block] < self.allowance), key=excess.__getitem__)

    def select(self, rest: Remainder, blocks: Sequence[Block], total: float, spare: float) -> list[Block]:
        """The blocks that pass, in the order taken, each at its best resolution and all within ``spare`` columns.

        ``rest`` holds their Gram matrix and their scores against a response whose sum of squares is ``total``.
        A season or a product gains more at once than any one step of a staircase, though less than them all. So where
        there are steps, the selection is also run on them and the curves alone, and the one that gains more is kept.
        """
        selected, gain = self._forward(rest, blocks, total, spare)
        plain = [block for block in blocks if len(block.term.variables) == 1 and not block.term.is_pattern]
        has_steps = sum(len(block.term.breaks()) for block in plain) > 1
        if not has_steps or {block.term for block in selected} <= {block.term for block in plain}:
            return selected
        plainer, plain_gain = self._forward(rest, plain, total, spare)
        return plainer if plain_gain > gain else selected

    def _forward(
        self, rest: Remainder, blocks: Sequence[Block], total: float, spare: float
    ) -> tuple[list[Block], float]:
        if not blocks:
            return [], 0.0
        starts = np.array([0, *itertools.accumulate(len(block.columns) for block in blocks)])
        max_log_p = np.full(starts[-1], -np.inf)
        for block, start in zip(blocks, starts.tolist()):
            by_level = self._by_level(block.term)
            for end, share in zip(block.ends, RESOLUTION_SHARES.tolist()):
                max_log_p[start + end - 1] = min(by_level + math.log(share), self._by_share(block.term, end))
        at = rest.positions(blocks)
        floor = rest.floor[at]
        gram = rest.gram.take(at, axis=0).take(at, axis=1)
        add_to_diagonal(gram, floor / 100)  # or rounding would decide a rank
        taken = np.zeros(len(blocks), dtype=np.int64)  # it receives each block's number of columns
        order, gain = forward_select(
            gram, rest.scores[at], total, self.df, floor, starts, max_log_p, int(max(spare, 0)), taken
        )
        return [blocks[j].term.block(self.candidates.basis, blocks[j].ends.index(taken[j])) for j in order], gain


def shortlist(ranked: Iterable[Block], columns: int) -> list[Block]:
    """The leading blocks, until they have about this many columns. Later rounds reach the others.

    A block counts for at most a quarter of them, so that one large block does not shut the others out.
    """
    found = []
    left = columns
    for block in ranked:
        if left <= 0:
            break
        if block.columns:
            found.append(block)
            left -= min(len(block.columns), columns // 4)
    return found
