"""A quick look at many terms at once, to pick the few that deserve an exact test.

Each column is scored against a residual on its own, with a robust variance. That ignores the correlation between
columns, so it ranks terms but proves nothing.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.kernels.series import product_scores
from plmstruct.sieve.basis import FactorBasis
from plmstruct.sieve.blocks import Block, sum_over
from plmstruct.sieve.dictionary import CURVE_SIZES, MAX_ORDER, Dictionary, tensor_pattern
from plmstruct.sieve.sample import Sample

# How a term's share of alpha is split over its levels; rougher levels are fitted but never tested.
LEVEL_SHARES = np.array([0.34, 0.25, 0.18, 0.11, 0.07, 0.05])
_SCANNED_CONTRASTS = 100  # over all factors; the exact test of a term takes every contrast
_ROUGH_CURVE_BUDGET = 500
_SCANNED_LEVELS = {1: 6, 2: 5, 3: 4, 4: 2, 5: 1}


def score_moments(sample: Sample, factors: Ints, residuals: Floats) -> tuple[Floats, Floats]:
    """Squared z-scores and their variances, residuals by products; 0 for a product whose first factor is -1.

    Each residual is first scaled to a mean square of one.
    """
    slots_of = sample.slot_reader(factors)
    if sample.root_weights is not None:
        residuals = residuals * sample.root_weights
    scale = 1 / (np.sqrt(np.einsum("ri,ri->r", residuals, residuals) / sample.n)[:, None] + 1e-300)

    def sums(block: Block) -> Floats:
        slots = block.coarse_slots
        if slots is None:
            with np.errstate(all="ignore"):  # slots that no product reads hold anything
                slots = slots_of(block).astype(np.float32)
            block.coarse_slots = None if block.slots is None else slots
        out = np.zeros((len(residuals), 2, len(factors)))
        for residual, target in zip((residuals[:, block.rows] * scale).astype(np.float32, order="C"), out):
            product_scores(slots, factors, residual, target)
        return out

    total = sum_over(sample.blocks, sums)
    scores = total[:, 0] ** 2 / (total[:, 1] + 1e-30)
    return np.where(np.isfinite(scores), scores, 0.0), total[:, 1]


@functools.lru_cache(maxsize=32)
def _subsets(count: int, order: int) -> Ints:
    flat = itertools.chain.from_iterable(itertools.combinations(range(count), order))
    return np.fromiter(flat, dtype=np.int32).reshape(-1, order)


@dataclass(frozen=True)
class Shelf:
    """Terms of one order, each with the same pattern of products."""

    terms: Ints  # terms by variables
    factors: Ints  # (terms times pattern) by MAX_ORDER
    levels: Floats  # pattern by levels: 1 where the level holds the product
    df: Floats  # terms by levels

    def rank(self, scores: Floats) -> tuple[Floats, Ints]:
        """For each term, about minus the log of its p-value, and the level that gives it."""
        statistic = (scores.reshape(len(scores), len(self.terms), len(self.levels)) @ self.levels).max(axis=0)
        excess = np.maximum(statistic / self.df, 1.0)
        evidence = self.df * (excess - 1 - np.log(excess)) / 2 + np.log(LEVEL_SHARES[: self.df.shape[1]])
        evidence += np.log(np.minimum(statistic / self.df, 1.0) * (2 + 2 * np.sqrt(excess - 1)) + 1e-3)
        return evidence.max(axis=1), evidence.argmax(axis=1) + 1


class Catalogue:
    """The terms that can be scanned at a bounded cost: all curves and pairs, and larger products where they are few.

    Each contrast of a factor is scanned as if it were a variable.
    """

    def __init__(self, dictionary: Dictionary, variables: Sequence[int], budget: int, orders: int = MAX_ORDER) -> None:
        factors = sum(isinstance(dictionary.bases[v], FactorBasis) for v in variables)
        atoms, contrasts = [], max(_SCANNED_CONTRASTS // max(factors, 1), 3)
        for v in variables:
            basis, start = dictionary.bases[v], dictionary.ladder_start[v]
            if isinstance(basis, FactorBasis):
                atoms += [(v, start + j, 1, 0) for j in range(min(basis.depth, contrasts))]
            elif basis.depth:
                atoms.append((v, start, basis.depth, basis.line))
        self.owner, self._start, self._depth, self._line = np.array(atoms, dtype=np.int32).reshape(-1, 4).T
        self.budget = budget
        complete = [k for k in range(1, orders + 1) if k <= 2 or math.comb(len(atoms), k) <= 4 * budget]
        self.shelves = [shelf for k in complete if len((shelf := self.shelf(_subsets(len(atoms), k))).terms)]

    def shelf(self, subsets: Ints) -> Shelf:
        """``subsets`` holds positions in ``owner``, ascending in each row."""
        order = subsets.shape[1]
        subsets = subsets[(np.diff(self.owner[subsets]) > 0).all(axis=1)]
        if order == 1:
            subsets = subsets[self._depth[subsets[:, 0]] > 1]
            ends = CURVE_SIZES[: _SCANNED_LEVELS[1] if self.budget >= _ROUGH_CURVE_BUDGET else 4]
            steps = np.arange(ends[-1])[:, None]
            positions = steps + (steps >= self._line[subsets][:, None])
        else:
            pattern, ends = tensor_pattern((tuple(range(6)),) * order)
            affordable = max(sum(end * len(subsets) <= self.budget for end in ends), 1)
            ends = ends[: min(_SCANNED_LEVELS[order], affordable)]
            positions = pattern[None, : ends[-1]]
        valid = (positions < self._depth[subsets][:, None]).all(axis=2)
        factors = np.zeros((len(subsets), ends[-1], MAX_ORDER), dtype=np.int32)
        factors[:, :, :order] = self._start[subsets][:, None] + positions
        factors[~valid] = -1
        holds = (np.arange(ends[-1])[:, None] < np.array(ends)).astype(float)
        return Shelf(self.owner[subsets], factors.reshape(-1, MAX_ORDER), holds, np.maximum(valid @ holds, 1.0))


def scan(sample: Sample, shelves: Sequence[Shelf], residuals: Floats) -> list[Floats]:
    """The scores of each shelf, from one pass over the rows."""
    if not shelves:
        return []
    scores, _ = score_moments(sample, np.concatenate([shelf.factors for shelf in shelves]), residuals)
    return np.split(scores, np.cumsum([len(shelf.factors) for shelf in shelves[:-1]]), axis=1)


def leaders(values: Floats, count: int, least: float) -> list[int]:
    """Positions of the largest values above ``least``, best first."""
    above = np.flatnonzero(values > least)
    return above[np.argsort(-values[above], kind="stable")[:count]].tolist()
