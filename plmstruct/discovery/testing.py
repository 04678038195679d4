"""The test of a term. docs/method.md derives it.

Its p-value is the larger of two. The classical F test guards against skewed errors, which can make a sandwich variance
too small. The robust test guards against unequal variance, clusters and serial correlation. It has two steps:

1. Each of the term's k scores gets a t test with its sandwich variance. The degrees of freedom are G* - 1, where G* is
   the effective number of independent units behind that score (Carter, Schnepel and Steigerwald 2017).
2. The t values become normal scores z with the same p-values. If their correlations are R, z'z / c is referred to the
   chi-squared law on k / c degrees of freedom, where c = tr(R^2) / k (Box 1954).

Unlike a Wald test it inverts no estimated matrix, so it keeps its level with many scores and few units.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from plmstruct.arrays import TINY, Floats, Rows, sums_of_squares
from plmstruct.basis.functions import Column
from plmstruct.dependence.base import Dependence
from plmstruct.discovery.scores import Scores
from plmstruct.fitting.reml import Fit
from plmstruct.terms.multiplicity import RESOLUTION_SHARES

_LEAST_DF = 0.1


class Evidence(NamedTuple):
    p_value: float  # adjusted for the choice of resolution, not for the search
    design_effect: float  # the robust variance over the classical one, and at least 1


def _stacked(scores: Sequence[Scores], counts: Sequence[int]) -> tuple[list[Column], Floats, Floats]:
    """The first ``counts`` directions of each, as loadings on one list of columns, and the bias that each meets."""
    parts = list(map(Scores.directions, scores, counts))
    columns = list(dict.fromkeys(column for own, _, _ in parts for column in own))
    places = {column: j for j, column in enumerate(columns)}
    stacked = []
    for own, loadings, _ in parts:
        by_column = np.zeros((len(columns), len(loadings)))
        np.add.at(by_column, [places[column] for column in own], loadings.T)
        stacked.append(by_column.T)
    return columns, np.vstack(stacked), np.concatenate([bias for _, _, bias in parts])


def _sandwich(fit: Fit, dependence: Dependence, columns: list[Column], loadings: Floats) -> tuple[Floats, Floats]:
    """The covariance of the scores in the directions ``loadings @ columns``, and each variance's degrees of freedom.

    G* = (sum m)^2 / sum m^2, where m is a unit's expected part of the variance.
    """
    directions = fit.sample.combiner(columns, loadings)
    further = fit.sample.further_scores(columns, loadings)
    errors = fit.errors if dependence is fit.dependence else dependence.unshrunk(fit)
    profile = fit.noise_profile

    def by_row(rows: Rows) -> Floats:
        own = directions(rows)
        return np.vstack([own * errors[rows] + further(rows), own**2 * profile[rows]])

    def moments(by_unit: Floats) -> tuple[Floats, ...]:
        scores, expected = by_unit[: len(loadings)], by_unit[len(loadings) :]
        return scores @ scores.T, expected.sum(axis=1), sums_of_squares(expected)

    covariance, expected, expected_squares = dependence.sum_over_units(by_row, len(columns), moments)
    # With several ways of dependence, those sums were over the first way's units alone.
    covariance = dependence.raised(covariance, lambda rows: by_row(rows)[: len(loadings)], len(columns))
    effective_units = expected**2 / (expected_squares + TINY)
    return covariance, (effective_units - 1).clip(_LEAST_DF, max(min(fit.df, dependence.df), _LEAST_DF))


def _combined(effects: Floats, covariance: Floats, df: Floats, tests: Floats) -> Floats:
    """Both steps, for each test. ``tests`` is tests by scores, and marks those in each."""
    errors = np.sqrt(covariance.diagonal())
    z = special.ndtri(special.stdtr(df, -np.abs(effects) / errors).clip(TINY))
    correlations = covariance / np.outer(errors, errors)
    k = tests.sum(axis=1).clip(1)
    c = (np.sum(tests @ correlations**2 * tests, axis=1) / k).clip(1)
    return special.chdtrc(k / c, tests @ z**2 / c)


def weigh_evidence(fit: Fit, scores: Sequence[Scores]) -> list[Evidence]:
    """For each block's scores, the evidence at its best resolution, from one pass over the rows.

    The errors are those of ``fit``, which should hold the tested terms: or else their signal would pass for noise.
    """
    if not scores:
        return []
    classical = [own.classical(fit.scale, fit.df) for own in scores]
    # A finer resolution than the classical test likes best is not worth the robust one.
    sizes = [own.sizes[: p_values.argmin() + 1].tolist() for own, p_values in zip(scores, classical)]
    # There is a test for each block at each resolution, and it takes that block's leading scores.
    starts = itertools.accumulate((own[-1] for own in sizes), initial=0)
    spans = np.array([(start, start + size) for start, own in zip(starts, sizes) for size in own])
    first, stop = spans[:, :1], spans[:, 1:]
    positions = np.arange(stop.max())
    tests = ((first <= positions) & (positions < stop)).astype(float)
    effects = np.concatenate([own.effects[: size[-1]] for own, size in zip(scores, sizes)])
    columns, loadings, bias = _stacked(scores, [own[-1] for own in sizes])

    # A fit that has followed serial noise would hide it, so the dependence is that of a fit without the terms.
    dependence = min((own.remainder.fit.dependence for own in scores), key=lambda dependence: dependence.df)
    covariance, df = _sandwich(fit, dependence, columns, loadings)
    covariance += np.diag(fit.scale * bias + TINY)
    robust = _combined(effects, covariance, df, tests)
    design_effects = (tests @ covariance.diagonal() / fit.scale / tests.sum(axis=1).clip(1)).clip(1)

    found = []
    start = 0
    for own, p_values in zip(sizes, classical):
        at = slice(start, start + len(own))
        adjusted = robust[at] / RESOLUTION_SHARES[: len(own)]  # as the classical p-values are already
        larger = np.maximum(adjusted, p_values[: len(own)])
        found.append(min(map(Evidence, larger.tolist(), design_effects[at].tolist())))
        start = at.stop
    return found
