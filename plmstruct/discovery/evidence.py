"""The test of one term against a fit.

A level's p-value is the larger of two. The classical F test guards against skewed errors, which can make a sandwich
variance too small. The robust test guards against unequal variance and clustering.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from plmstruct.arrays import Floats, Ints, cluster_sums
from plmstruct.data.design import Design
from plmstruct.kernels.gram import whitener_of
from plmstruct.sieve.dictionary import Term
from plmstruct.sieve.regression import Regression
from plmstruct.sieve.scan import LEVEL_SHARES

MIN_IMPLIED_CLUSTERS = 10
_SWALLOWED_NOISE = 5.0  # in variances of one direction
_MAX_TESTED_COLUMNS = 70
_ENOUGH_ROWS = 200
_BATCH_COLUMNS = 96
_ROWS_WITH_OWN_LEVERAGE = 8_000  # with more, the mean leverage serves


def clusters_for_tests(design: Design) -> tuple[Ints, ...]:
    """The user's clusters; else the first absorbed factor, if it has enough levels to test on."""
    return design.groups or tuple(codes for codes in design.clusters if codes.max() + 1 >= MIN_IMPLIED_CLUSTERS)


def first_clusters(design: Design) -> Ints | None:
    """For steps that can heed only one clustering."""
    return next(iter(clusters_for_tests(design)), None)


def _evened_out(fit: Regression, directions: Floats) -> Floats:
    """Orthonormal directions near these, in which rows of high leverage count for less.

    A product of several variables is large in a few rows only, and a test along it has only their errors to go by.
    """
    own = np.einsum("ki,ki->i", directions, directions)
    effective_rows = len(directions) ** 2 / (own @ own)
    if effective_rows > min(_ENOUGH_ROWS, len(own) / 3.5) or fit.sample.absorber:
        return directions
    evened = fit.project_out(directions / np.sqrt(1 + own / (1.5 * own.mean())))
    return whitener_of(evened @ evened.T, np.full(len(evened), 1e-12)) @ evened


def _robust_p_value(fit: Regression, directions: Floats, effects: Floats, evened: Floats) -> float:
    """The explained sum of squares over its sandwich expectation, referred to an F law with matched moments.

    Unlike a Wald test it inverts no estimated matrix, so it keeps its level and its power with many directions and few
    rows or clusters. Where a few rows carry the directions, the denominator has few degrees of freedom, so that no
    curve rests on one point. The errors are those left by ``directions``; the test runs along ``evened``.
    """
    sample, size = fit.sample, len(effects)
    clusters = clusters_for_tests(sample.design)
    absorbed = sample.absorber.rank_outside(clusters[0]) if sample.absorber and clusters else sample.absorbed
    leverage = fit.leverage if sample.n <= _ROWS_WITH_OWN_LEVERAGE else fit.rank / sample.n
    own, fitted = np.einsum("ki,ki->i", directions, directions), effects @ directions
    error = (fit.residual - fitted) / np.sqrt(np.maximum(1 - absorbed / sample.n - leverage - own, 1e-3))
    directions, effects, own = evened, evened @ fit.residual, np.einsum("ki,ki->i", evened, evened)

    total, numerator_df, denominator_df = 1e-300, np.inf, np.inf
    for which, codes in enumerate(clusters or (None,)):  # adding the variances of two clusterings errs on the safe side
        if codes is None:
            mass, units = own, float(sample.n)
            sums = directions * error
        else:
            mass = np.bincount(codes, own)
            inflated, units = _restore_cluster_means(fit, directions, error, which)
            sums = cluster_sums(directions * inflated, codes) / np.sqrt(np.maximum(1 - mass / size, 0.05))
        variances = np.einsum("kg,kg->g", sums, sums) + 1e-300
        noise = variances.sum()
        # A false alarm is noise that the fit has swallowed, so a noise-sized part of the fit counts as error.
        swallowed = min(1.0, _SWALLOWED_NOISE * noise / size / (effects @ effects + 1e-300))
        taken = cluster_sums(directions * fitted, codes)
        variances += swallowed * np.einsum("kg,kg->g", taken, taken)
        meat = (sums @ sums.T + swallowed * taken @ taken.T) / variances.sum()
        total += variances.sum()
        variances /= variances.sum()
        numerator_df = min(numerator_df, 1 / (np.vdot(meat, meat) + 1e-300))
        denominator_df = min(denominator_df, size**2 / (mass @ mass), 3 / (variances @ variances), units)
    return float(special.fdtrc(numerator_df, max(denominator_df, 0.1), effects @ effects / total))


def _restore_cluster_means(fit: Regression, directions: Floats, error: Floats, which: int) -> tuple[Floats, float]:
    """Errors with each cluster's mean scaled up to what a fit without that cluster would leave, and the means' df.

    Columns that are nearly constant within clusters soak up the clusters' errors, however many rows there are.
    """
    codes = clusters_for_tests(fit.sample.design)[which]
    level = fit.sample.cluster_level(codes)
    taken = np.square(cluster_sums(directions * level, codes)).sum(axis=0) + fit.cluster_leverages[which]
    spare = np.maximum(1 - taken, 1e-6)
    return error + level * (np.bincount(codes, error * level) * (1 / spare - 1))[codes], min(
        spare.sum(), len(spare) - 1
    )


@dataclass(frozen=True, eq=False)
class Probe:
    """A term's columns, made orthonormal given a fit, with the classical test of each level."""

    term: Term
    block_holding: Term | None
    fit: Regression
    columns: Ints
    basis: Floats  # orthonormal directions, as combinations of the fit's columns and then the term's
    effects: Floats  # the response's coordinate on each
    sizes: Ints  # directions at each level
    classical: Floats  # p-value at each level, divided by the level's share

    @property
    def bound(self) -> float:
        """No more than ``p_value``."""
        return float(self.classical.min(initial=np.inf))

    @property
    def level(self) -> int:
        gain = np.cumsum(self.effects**2)[self.sizes - 1]
        return int(np.lexsort((-gain, self.classical))[0]) + 1

    def p_value(self, cutoff: float) -> float:
        """Adjusted for the choice of level; infinite if certainly above ``cutoff``."""
        if self.bound > cutoff:
            return np.inf
        # Lower levels than the classical best have fewer variances to estimate, and may be the robust best.
        levels = [j for j in sorted({0, 1, self.level - 1}) if j < self.level and self.classical[j] <= cutoff]
        fit, sample = self.fit, self.fit.sample
        directions = sample.combine(np.concatenate([fit.columns, self.columns]), self.basis[: self.sizes[levels[-1]]])
        best, evened = np.inf, _evened_out(fit, directions)
        for j in reversed(levels):
            if self.classical[j] < best:
                size = self.sizes[j]
                robust = _robust_p_value(fit, directions[:size], self.effects[:size], evened[:size])
                best = min(best, max(robust / LEVEL_SHARES[j], self.classical[j]))
        return best


def probe(fit: Regression, requests: Sequence[tuple[Term, int]], block_holding: Term | None = None) -> list[Probe]:
    """A probe for each term, up to the given level.

    With ``block_holding``, each term stands for its whole block: all its subterms that hold those variables.
    """
    dictionary, probes = fit.sample.dictionary, []
    most = min(_MAX_TESTED_COLUMNS, max(fit.df // 8, min(fit.df // 3, 16)))
    waiting = []
    for term, level in requests:
        ladder = dictionary.ladder(term) if block_holding is None else dictionary.block(term, block_holding)
        asked = ladder.ends[1 : 1 + min(level, len(LEVEL_SHARES))]
        if affordable := [end for end in asked if end <= most or end == asked[0] <= fit.df // 2]:
            waiting.append((term, ladder.columns[: affordable[-1]], np.array(affordable)))
    while waiting:
        count = max(int((np.cumsum([len(columns) for _, columns, _ in waiting]) <= _BATCH_COLUMNS).sum()), 1)
        batch, waiting = waiting[:count], waiting[count:]
        rest, start = fit.remainder(np.concatenate([columns for _, columns, _ in batch])), 0
        projection = rest.overlap.T @ fit.whitener
        for term, columns, ends in batch:
            part = slice(start, start := start + len(columns))
            whitener = rest.whitener(part)
            kept = whitener.diagonal() != 0
            if not kept.any():
                continue
            whitener, sizes = whitener[kept], np.cumsum(kept)[ends - 1]
            effects = whitener @ rest.scores[part]
            explained = np.minimum(np.cumsum(effects**2)[sizes - 1] / max(fit.rss, 1e-300), 1.0)
            p_values = special.betainc((fit.df - sizes) / 2, np.maximum(sizes, 1) / 2, 1 - explained)
            classical = np.where(sizes > 0, p_values / LEVEL_SHARES[: len(sizes)], np.inf)
            basis = np.hstack([-whitener @ projection[part], whitener])
            probes.append(Probe(term, block_holding, fit, columns, basis, effects, sizes, classical))
    return probes
