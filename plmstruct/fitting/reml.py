"""The penalised model: unpenalised columns, and terms whose prior variances are set by REML.

With G the Gram matrix and D the prior variances over that of the error, the coefficients are (G + 1/D)^-1 X'y.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from plmstruct.arrays import Floats, Ints, Rows
from plmstruct.basis.functions import Column
from plmstruct.basis.terms import Key, Term
from plmstruct.fitting.dependence import independent_units, whole_units
from plmstruct.fitting.sample import Sample, sum_over_rows
from plmstruct.runtime import thread_map

_EXACT = 1e-13  # share of the response's sum of squares below which a residual is rounding
_START = np.array([3.0, 100.0, 100.0])  # t1, t2 and t3 of a new term, times the sum of the weights
_BOUNDS = 1e-3, 1e11  # likewise
# The most that a column's prior variance may be, over the response's. Beyond it, terms only cancel one another.
_WIDEST = np.array([[2.0], [20.0], [1e4]])
FREE = 0.0, 300.0, 0.0  # those at which a term's first few columns are nearly unpenalised
_SETTLED = 1.0  # change in each term's degrees of freedom, over all the steps allowed


@dataclass(frozen=True, eq=False)
class Fit:
    """``columns`` are ``fixed``, then the terms' free columns, then their penalised ones."""

    sample: Sample
    fixed: list[Column]
    terms: dict[Key, Term]
    variances: dict[Key, Floats]  # t1, t2 and t3
    columns: list[Column]
    spans: dict[Key, slice]  # of each term's penalised columns
    root: Floats  # lower triangular; root' root = (G + 1/D)^-1, with a row of zeros for a collinear column
    effects: Floats  # root X'y
    edf: Floats  # of each column
    total: float  # the target's sum of squares
    known_scale: float | None
    inflation: float = 1.0  # of the error's variance, as REML takes it

    @property
    def unpenalised(self) -> int:
        return min((span.start for span in self.spans.values()), default=len(self.columns))

    @cached_property
    def coefficients(self) -> Floats:
        return self.effects @ self.root

    @cached_property
    def deviance(self) -> float:
        """The residual sum of squares plus the penalty."""
        return max(self.total - float(self.effects @ self.effects), _EXACT * self.total)

    @property
    def is_exact(self) -> bool:
        return self.deviance <= 10 * _EXACT * self.total

    @cached_property
    def reml_df(self) -> float:
        return self.sample.n - self.sample.absorbed - float(self.edf[: self.unpenalised].sum())

    @cached_property
    def df(self) -> float:
        return self.sample.n - self.sample.absorbed - float(self.edf.sum())

    @property
    def scale(self) -> float:
        """The variance of the error."""
        return self.known_scale or self.deviance / max(self.reml_df, 1)

    @cached_property
    def residual(self) -> Floats:
        """Times the root of the weights."""
        return self.sample.target - self.sample.combine(self.columns, self.coefficients)

    @cached_property
    def design_effect(self) -> float:
        """The sandwich variance of the penalised part over its classical variance, and at least one.

        REML assumes independent errors of one variance, and otherwise follows the noisiest rows or the clusters.
        """
        sample, root = self.sample, self.root[self.unpenalised :]
        read, residual = sample.reader(self.columns), self.residual
        units = next(iter(independent_units(sample.design, residual)), None)

        def variances(rows: Rows, bounds: Ints | None = None) -> Floats:
            """The sandwich and the classical variance, summed over these rows. ``bounds`` divides them into units."""
            directions = root @ read(rows)
            leverage = np.einsum("ki,ki->i", directions, directions)
            errors = residual[rows] / np.sqrt((1 - leverage).clip(0.2))
            if bounds is None:
                return np.array([leverage @ errors**2, self.scale * leverage.sum()])
            sums = np.add.reduceat(directions * errors, bounds[:-1], axis=1)
            return np.array([np.vdot(sums, sums), self.scale * leverage.sum()])

        if units is None:
            sandwich, classical = sum_over_rows(sample.n, len(self.columns), variances)
        else:
            sandwich, classical = np.sum(thread_map(lambda block: variances(*block), whole_units(units)), axis=0)
        return max(float(sandwich / (classical + 1e-300)), 1.0)

    def wald(self, key: Key) -> float:
        """The rise in the deviance without the term's penalised columns, in error variances."""
        span = self.spans[key]
        root, b = self.root[span.start :, span], self.coefficients[span]
        return float(b @ lapack.dposv(root.T @ root, b)[1]) / self.scale

    def term_edf(self, key: Key) -> float:
        return float(self.edf[self.spans[key]].sum()) + len(self.terms[key].free)

    def refit(self, terms: Sequence[Term], steps: int = 0, variances: Mapping[Key, Floats] | None = None) -> "Fit":
        return fit_model(
            self.sample, self.fixed, terms, variances or self.variances, steps, self.known_scale, self.inflation
        )

    def without(self, keys: Collection[Key]) -> "Fit":
        return self.refit([term for key, term in self.terms.items() if key not in keys])

    def on(self, sample: Sample, steps: int = 0) -> "Fit":
        return fit_model(
            sample, self.fixed, list(self.terms.values()), self.variances, steps, self.known_scale, self.inflation
        )

    def undersmoothed(
        self, factor: float, least: Mapping[Key, tuple[float, float, float]] | None = None, spared: Collection[Key] = ()
    ) -> "Fit":
        """With the variances times ``factor`` unless ``spared``, and at ``least`` these over the total weight."""
        mass, least = self.sample.roots @ self.sample.roots, least or {}
        variances = {
            key: np.maximum(t if key in spared else factor * t, np.divide(least.get(key, 0), mass))
            for key, t in self.variances.items()
        }
        return self.refit(list(self.terms.values()), 0, variances) if variances else self

    @cached_property
    def penalties(self) -> Floats:
        """The diagonal of 1/D."""
        parts = [1 / (self.variances[key] @ term.priors) for key, term in self.terms.items()]
        return np.concatenate([np.zeros(self.unpenalised), *parts])

    @cached_property
    def leverage(self) -> Floats:
        """Of each row, absorbed effects aside."""
        return self.sample.squared_lengths(self.columns, self.root)


def _inverse_factor(gram: Floats, deviations: Floats) -> Floats:
    """L^-1, where L L' = I + S gram S, and S holds the prior standard deviations."""
    scaled = gram * deviations
    scaled *= deviations[:, None]
    diagonal = scaled.reshape(-1)[:: len(scaled) + 1]
    diagonal += 1 + 1e-12 * np.abs(diagonal)  # rounding may leave the Gram matrix just short of definite
    factor, failed = lapack.dpotrf(scaled.T, lower=True, overwrite_a=True)
    if failed:
        return _inverse_factor(gram, deviations / 10) / 10
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


def fit_model(
    sample: Sample,
    fixed: Sequence[Column],
    terms: Sequence[Term] = (),
    start: Mapping[Key, Floats] | None = None,
    steps: int = 0,
    known_scale: float | None = None,
    inflation: float = 1.0,
) -> Fit:
    """Fit after at most ``steps`` Fellner-Schall updates of the variances in ``start``."""
    columns = [*fixed, *(column for term in terms for column in term.free)]
    width, spans = len(columns), {}
    for term in terms:
        spans[term.key] = slice(len(columns), len(columns) + len(term.columns))
        columns += term.columns
    gram = sample.gram(columns)
    total, head, tail = float(gram[0, 0]), slice(1, width + 1), slice(width + 1, None)
    whitener = sample.whitener(columns[:width], gram[head, head])
    root, edf = np.zeros((len(columns),) * 2), np.empty(len(columns))
    root[:width, :width], edf[:width] = whitener, whitener.diagonal() > 0
    variances: dict[Key, Floats] = {}
    if terms:
        explained, overlap = whitener @ gram[0, head], whitener @ gram[head, tail]
        reduced, scores = gram[tail, tail] - overlap.T @ overlap, gram[0, tail] - explained @ overlap
        mass, df = sample.roots @ sample.roots, max(sample.n - sample.absorbed - edf[:width].sum(), 1)
        t = np.array([(start or {}).get(term.key, _START / mass) for term in terms]).T
        priors, sizes = np.concatenate([term.priors for term in terms], axis=1), [len(term.columns) for term in terms]
        firsts, before = np.cumsum([0, *sizes[:-1]]), np.full(len(terms), np.inf)
        for step in range(steps + 1):
            parts = t.repeat(sizes, axis=1) * priors
            deviations = np.sqrt(prior := parts.sum(axis=0))
            inverse = _inverse_factor(reduced, deviations)
            edf[width:] = (1 - np.einsum("jk,jk->k", inverse, inverse)).clip(0)
            by_term = np.add.reduceat(edf[width:], firsts)
            if step == steps or np.abs(by_term - before).max() < _SETTLED / steps:
                break
            half = inverse @ (deviations * scores)
            scale = known_scale or max(total - explained @ explained - half @ half, _EXACT * total) / df
            parts /= prior
            found, expected = (np.add.reduceat(parts * x, firsts, axis=1) for x in ((half @ inverse) ** 2, edf[width:]))
            highest = np.minimum(_WIDEST * total / scale, _BOUNDS[1]) / mass
            t, before = (t * found / (inflation * scale * expected + 1e-300)).clip(_BOUNDS[0] / mass, highest), by_term
        root[width:, width:] = inverse = inverse * deviations
        root[width:, :width] = -(inverse @ overlap.T) @ whitener
        variances = dict(zip(spans, t.T))
    by_key = {term.key: term for term in terms}
    return Fit(
        sample,
        list(fixed),
        by_key,
        variances,
        columns,
        spans,
        root,
        root @ gram[0, 1:],
        edf,
        total,
        known_scale,
        inflation,
    )
