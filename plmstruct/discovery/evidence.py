"""Score tests of a term against a penalised fit.

A p-value is the larger of two. The classical F test guards against skewed errors, which can make a sandwich variance
too small. The robust test guards against unequal variance, clusters and serial correlation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from plmstruct.arrays import Floats, Ints, cluster_sums
from plmstruct.basis.functions import Column
from plmstruct.discovery.shares import RESOLUTION_PRICES
from plmstruct.fitting.dependence import independent_units
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.sample import sum_over_rows
from plmstruct.kernels.gram import whitener_of

_NEW = 1e-6  # share of a column's sum of squares that a fit must leave for it to be tested
_PLAIN = 1e-20  # a p-value that no price can undo
_MOST_CELLS = 16_000_000


@dataclass(frozen=True)
class Remainder:
    """What a fit leaves of further columns Z. P is its residual maker, so a score Z'Py has the variance Z'PZ."""

    fit: Fit
    columns: list[Column]
    overlap: Floats  # root X'Z
    gram: Floats  # Z'PZ
    scores: Floats
    floor: Floats

    @classmethod
    def of(cls, fit: Fit, columns: list[Column]) -> "Remainder":
        gram, width = fit.sample.gram(fit.columns + columns), len(fit.columns) + 1
        overlap, own = fit.root @ gram[1:width, width:], gram[width:, width:]
        floor = _NEW * fit.sample.squares(columns, own.diagonal())
        return cls(fit, columns, overlap, own - overlap.T @ overlap, gram[0, width:] - fit.effects @ overlap, floor)

    def whitener(self, at: Ints) -> Floats:
        return whitener_of(self.gram.take(at, axis=0).take(at, axis=1), self.floor[at])

    def in_turn(self, runs: Sequence[tuple[int, Sequence[int]]]) -> list["Score"]:
        """A score for each run of columns, given the runs before it. A run is its start and its resolutions' ends."""
        at = np.concatenate([np.arange(start, start + ends[-1]) for start, ends in runs])
        whitener = self.whitener(at)
        effects, kept, scores, first = whitener @ self.scores[at], whitener.diagonal() > 0, [], 0
        for _, ends in runs:
            own = slice(first, first := first + ends[-1])
            sizes = kept[own].cumsum()[np.array(ends) - 1]
            scores.append(Score(effects[own][kept[own]], sizes, whitener[own, :first][kept[own]], at[:first], self))
        return scores


@dataclass(frozen=True)
class Score:
    """One term's independent scores, smooth ones first, and how many belong to each resolution that is tested."""

    effects: Floats
    sizes: Ints
    whitener: Floats  # from the scores of the remainder's columns ``at`` to ``effects``
    at: Ints
    remainder: "Remainder"

    @property
    def directions(self) -> tuple[list[Column], Floats]:
        """Columns, and the coefficients on them of each score's weights."""
        rest = self.remainder
        on_fit = -(self.whitener @ rest.overlap[:, self.at].T) @ rest.fit.root
        return rest.fit.columns + [rest.columns[j] for j in self.at], np.hstack([on_fit, self.whitener])

    def classical(self, scale: float, df: float) -> Floats:
        """The p-value at each resolution, adjusted for the choice among them."""
        sizes, explained = np.maximum(self.sizes, 1), np.append(0, np.cumsum(self.effects**2))[self.sizes]
        return special.fdtrc(sizes, max(df, 1), explained / sizes / scale) * np.exp(RESOLUTION_PRICES[: len(sizes)])


class Evidence(NamedTuple):
    p_value: float  # adjusted for the choice of resolution, not for the search
    design_effect: float = 1.0  # the robust variance over the classical one, if that is more


class Errors:
    """The residuals of a model that holds the tested terms, and the units within which they may be correlated."""

    def __init__(self, fit: Fit, residual: Floats, scale: float, df: float) -> None:
        sample = fit.sample
        self.fit, self.residual, self.scale, self.df = fit, residual, scale, df
        self.units = independent_units(sample.design, residual)
        absorbed = sample.absorber.rank_outside(self.units[0]) if sample.absorber and self.units else sample.absorbed
        self.spare = 1 - (absorbed + fit.edf.sum()) / sample.n  # one less the mean leverage

    @cached_property
    def _unit_means(self) -> list[tuple[Floats, Floats]]:
        """For each grouping, the rows' weights in their unit's mean, and the leverage of each such mean."""
        sample, found = self.fit.sample, []
        read = sample.reader(self.fit.columns)
        for codes in self.units:
            level = sample.roots / np.sqrt(np.bincount(codes, sample.roots**2))[codes]
            count = codes.max() + 1
            if self.fit.edf.sum() < 0.02 * count:  # negligible, and costly with so many units
                found.append((level, np.full(count, self.fit.edf.sum() / count)))
                continue

            def sums(rows: slice, codes: Ints = codes, level: Floats = level, count: int = count) -> Floats:
                return cluster_sums(read(rows) * level[rows], codes[rows], count)

            found.append(
                (level, np.square(self.fit.root @ sum_over_rows(sample.n, len(self.fit.columns), sums)).sum(axis=0))
            )
        return found

    def _robust(self, directions: Floats, effects: Floats, error: Floats) -> Evidence:
        """The explained sum of squares over its sandwich expectation, referred to an F law with matched moments.

        Unlike a Wald test it inverts no estimated matrix, so it keeps its level with many directions and few units.
        Where a few rows carry the directions, the denominator has few degrees of freedom.
        """
        own = np.einsum("ki,ki->i", directions, directions)
        shrinkage = self.scale * max(len(effects) - own.sum(), 0.0)  # the fit's own bias, as the prior expects it
        total, numerator_df, denominator_df = shrinkage + 1e-300, np.inf, np.inf
        for which, codes in enumerate(self.units or (None,)):  # adding two groupings' variances errs on the safe side
            if codes is None:
                mass, sums, free = own, directions * error, self.df
            else:
                # Columns that are nearly constant within units soak up their errors, however many rows they have.
                level, leverage = self._unit_means[which]
                left = (1 - leverage - np.square(cluster_sums(directions * level, codes)).sum(axis=0)).clip(1e-3)
                # Where they take most of a unit's error, what they fitted there counts as error too.
                restoring = np.bincount(codes, error * level) * (left**-0.5 - 1)
                restoring = np.where(left > 0.3, restoring, np.bincount(codes, (effects @ directions) * level))
                restored = error + level * restoring[codes]
                mass, free = np.bincount(codes, own), min(left.sum(), len(left) - 1)
                sums = cluster_sums(directions * restored, codes) / np.sqrt((1 - mass / len(effects)).clip(0.05))
            meat, variances = sums @ sums.T, np.einsum("kg,kg->g", sums, sums)
            total += (trace := variances.sum() + 1e-150)
            numerator_df = min(numerator_df, trace**2 / (np.vdot(meat, meat) + 1e-300))
            evenness = mass.sum() ** 2 / (mass @ mass), 3 * trace**2 / (variances @ variances + 1e-300)
            denominator_df = min(denominator_df, *evenness, free)
        p_value = special.fdtrc(max(numerator_df, 1), max(denominator_df, 0.1), effects @ effects / total)
        return Evidence(float(p_value), max(total / len(effects) / self.scale, 1.0))

    def _evidence(self, score: Score, directions: Floats, residual: Floats) -> Evidence:
        residual = residual - (directions @ residual) @ directions
        spare = (self.spare - np.einsum("ki,ki->i", directions, directions)).clip(1e-3)
        classical, best = score.classical(self.scale, self.df), Evidence(1.0)
        for j in np.argsort(classical, kind="stable").tolist():
            if _PLAIN < best.p_value > classical[j] and (size := score.sizes[j]):
                # Many finer directions can fit the units' own errors, so what those took is put back.
                spared = max(size, min((int(codes.max()) // 3 for codes in self.units), default=len(directions)))
                error = residual + score.effects[spared:] @ directions[spared:]
                p_value, design_effect = self._robust(directions[:size], score.effects[:size], error / np.sqrt(spare))
                best = min(best, Evidence(max(p_value * np.exp(RESOLUTION_PRICES[j]), classical[j]), design_effect))
        return best

    def test(self, scores: Sequence[Score], in_turn: bool = False) -> list[Evidence]:
        """For each score, the evidence at its best resolution. Those that fit in memory share a pass over the rows.

        The robust variance uses the residuals of the score's own null model, since a larger one may have fitted the
        noise just where the score looks. Scores taken ``in_turn`` use those that are left after them all.
        """
        sample = self.fit.sample
        found: list[Evidence] = []
        while len(found) < len(scores):
            waiting = scores[len(found) :]
            ends = np.cumsum([len(score.effects) + 1 for score in waiting])
            count = max(int((ends * sample.n <= _MOST_CELLS).sum()), 1)
            parts = [score.directions for score in waiting[:count]]
            places = {column: j for j, column in enumerate(dict.fromkeys(c for columns, _ in parts for c in columns))}
            stacked = np.zeros((ends[count - 1], len(places)))
            for score, (columns, coefficients), end in zip(waiting, parts, ends):
                at, null = [places[column] for column in columns], score.remainder.fit
                np.add.at(stacked[end - 1 - len(coefficients) : end - 1].T, at, coefficients.T)
                np.add.at(stacked[end - 1], at[: len(null.columns)], null.coefficients)
            for score, rows in zip(waiting, np.split(sample.combine(list(places), stacked), ends[: count - 1])):
                found.append(self._evidence(score, rows[:-1], self.residual if in_turn else sample.target - rows[-1]))
        return found
