"""A last look at the residual for patterns too fine for any curve: jumps, heaped values and seasons."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import compact
from plmstruct.discovery.evidence import first_clusters
from plmstruct.sieve.regression import Regression

_ROWS = 30_000
_ROWS_IN_BIN, _MOST_BINS = 15, 400
_LEVEL = 1e-4
_LEAST_SHARE = 0.003  # of the residual's variance


def _bin_scores(x: Floats, errors: Floats, clusters: Ints | None) -> tuple[Floats, Floats]:
    """Where each bin of x starts, and the squared z-score of its errors under the larger of two variances."""
    order = np.argsort(x)
    x, errors = x[order], errors[order]
    starts = np.unique(x.searchsorted(x[:: max(_ROWS_IN_BIN, len(x) // _MOST_BINS)]))
    sizes, own = np.append(starts[1:], len(x)) - starts, errors
    if clusters is not None:
        cells = compact(clusters[order] + np.repeat(starts, sizes) * (clusters.max() + 1))
        own = np.bincount(cells, errors)[cells]
    variances = np.maximum(np.add.reduceat(errors * own, starts), sizes * (errors @ errors) / len(x))
    return x[starts], np.add.reduceat(errors, starts) ** 2 / variances


def misfit_notes(fit: Regression, variables: tuple[int, ...]) -> Iterator[str]:
    sample, design = fit.sample, fit.sample.design
    if fit.is_exact:
        return
    rows = slice(None) if sample.n <= _ROWS else np.random.default_rng(0).choice(sample.n, _ROWS, replace=False)
    errors = fit.residual[rows] * (1.0 if sample.root_weights is None else sample.root_weights[rows])
    clusters = None if (codes := first_clusters(design)) is None else codes[rows]
    found = []
    for v in filter(sample.dictionary.can_curve, variables):
        starts, scores = _bin_scores(design.values[v, rows], errors, clusters)
        if special.chdtrc(len(scores), scores.sum()) < _LEVEL and (scores - 1).sum() > _LEAST_SHARE * len(errors):
            found.append(f"{design.names[v]} (most of all near {starts[scores.argmax()]:g})")
    if found:
        yield (
            f"y follows {', '.join(found)} in finer detail than a curve can. A variable that shares that pattern has a "
            "biased estimate. Add a dummy for a jump or heaped value or a column for a season, or use absorb=."
        )
