"""The penalised model: unpenalised columns, and terms whose prior variances are set by REML.

With G the Gram matrix and D the prior variances over that of the error, the coefficients are (G + 1/D)^-1 X'y. Each
term has three *variance components* t, and its columns' entries of D are ``t @ block.priors``.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from plmstruct.arrays import TINY, Floats, sums_of_squares
from plmstruct.basis.functions import Column
from plmstruct.chunks import by_rows
from plmstruct.dependence.base import FITTED_EXACTLY, ByRows, Dependence
from plmstruct.dependence.choice import dependence_of
from plmstruct.fitting.sample import Sample
from plmstruct.terms.base import Block, Term

REML_STEPS = 5  # after a change of the model
ROUGHLY = 0.03  # the root mean square change of the linear predictor at which reweighting stops, during a search
CLOSELY = 3e-5  # and for an estimate, which then takes one more step
_MAX_NEWTON_STEPS = 60
_UNDERSMOOTHING = 10
_ROUNDING = 1e-13  # share of the response's sum of squares below which a residual is rounding
_FIRST_COMPONENTS = np.array([3.0, 100.0, 100.0])  # of a new term; like the bounds, it is divided by the total weight
_MIN_COMPONENT = 1e-3
_MAX_COMPONENT = 1e11
# The most that each may add to a column's variance, over the response's. Beyond it, terms only cancel one another.
_WIDEST = np.array([[2.0], [20.0], [1e4]])


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """``columns`` are ``fixed``, then the terms' free columns, then their penalised ones."""

    sample: Sample
    fixed: list[Column]
    terms: dict[Term, Block]
    components: dict[Term, Floats]
    columns: list[Column]
    spans: dict[Term, slice]  # of each term's penalised columns
    root: Floats  # lower triangular; root' root = (G + 1/D)^-1, with a row of zeros for a collinear column
    effects: Floats  # root X'y, the orthogonal effects as in R's lm; not the absorbed ones
    edf: Floats  # the effective degrees of freedom of each column
    total: float  # the target's sum of squares
    inflation: float  # of the error's variance, as REML takes it

    @property
    def blocks(self) -> list[Block]:
        return list(self.terms.values())

    @property
    def unpenalised(self) -> int:
        """The number of such columns."""
        return min((span.start for span in self.spans.values()), default=len(self.columns))

    @cached_property
    def penalties(self) -> Floats:
        """The diagonal of 1/D."""
        of_terms = [1 / (self.components[term] @ block.priors) for term, block in self.terms.items()]
        return np.concatenate([np.zeros(self.unpenalised), *of_terms])

    @cached_property
    def coefficients(self) -> Floats:
        return self.effects @ self.root

    @cached_property
    def deviance(self) -> float:
        """The residual sum of squares plus the penalty. Under a link, that of the working response."""
        return max(self.total - float(self.effects @ self.effects), _ROUNDING * self.total)

    @property
    def is_exact(self) -> bool:
        return self.deviance <= 10 * _ROUNDING * self.total

    @cached_property
    def reml_df(self) -> float:
        """The rows less the unpenalised parameters: the degrees of freedom of ``deviance``."""
        return self.sample.n - self.sample.absorbed - float(self.edf[: self.unpenalised].sum())

    @cached_property
    def df(self) -> float:
        """The residual degrees of freedom."""
        return self.sample.n - self.sample.absorbed - float(self.edf.sum())

    @property
    def scale(self) -> float:
        """The variance of the error."""
        return self.sample.known_scale or self.sample.scale_factor * self.deviance / max(self.reml_df, 1)

    @cached_property
    def residual(self) -> Floats:
        """Times the root of the weights."""
        return self.sample.target - self.sample.combine(self.columns, self.coefficients)

    @cached_property
    def predictor(self) -> Floats:
        return self.sample.predictor(self)

    @cached_property
    def leverage(self) -> Floats:
        """Each row's leverage, without that of the absorbed effects."""
        return self.sample.squared_lengths(self.columns, self.root)

    @property
    def whole_leverage(self) -> Floats:
        return self.leverage + self.sample.absorber.leverage if self.sample.absorber else self.leverage

    def slope_scores(self) -> Floats:
        """Variables by rows: the influence values of one slope of each, or of the constant if there is no variable."""
        owners = self.sample.basis.variables_of(self.fixed)[:, 0].tolist()
        # A variable's last column is its line: the levels of its far values come earlier.
        last_column = {v: j for j, v in enumerate(owners) if v >= 0}
        lines = [last_column[v] for v in sorted(last_column)] or [0]
        influence = self._influence(self.root[:, lines].T @ self.root, self.residual)
        return by_rows((len(lines),), self.sample.n, len(self.columns), influence)

    def _influence(self, loadings: Floats, errors: Floats) -> ByRows:
        """The influence values of the estimates whose weights are ``loadings @ columns``."""
        weights = self.sample.combiner(self.columns, loadings)
        further = self.sample.further_scores(self.columns, loadings)
        return lambda rows: weights(rows) * errors[rows] + further(rows)

    @cached_property
    def dependence(self) -> Dependence:
        return dependence_of(self.sample.design, self.slope_scores)

    @cached_property
    def noise_profile(self) -> Floats:
        """Each row's expected squared error, up to a factor: a plane in its weight and the root of its leverage.

        The plane is fitted to the squared residuals with no negative coefficient. So it is flat unless the rows that
        count most are also the noisiest, as with sampling weights, overdispersed counts or a long tail. Those few
        rows make it noisy, so it is averaged with a flat one.
        """
        regressors = np.array([np.ones(self.sample.n), self.sample.roots**2, np.sqrt(self.leverage)])
        regressors /= regressors.mean(axis=1, keepdims=True) + TINY
        squares = self.residual**2 / (1 - self.leverage).clip(FITTED_EXACTLY)
        root = np.linalg.cholesky(regressors @ regressors.T + 1e-6 * self.sample.n * np.eye(3))
        coefficients = optimize.nnls(root.T, np.linalg.solve(root, regressors @ squares / (squares.mean() + TINY)))[0]
        return coefficients @ regressors + 1

    @cached_property
    def errors(self) -> Floats:
        """The residuals, with about the errors' variance."""
        return self.dependence.unshrunk(self, self.residual)

    def sandwich_variances(self, loadings: Floats) -> Floats:
        """The sandwich variances of the estimates whose weights are ``loadings @ columns``."""
        return self.dependence.variances(self._influence(loadings, self.errors), len(self.columns))

    @cached_property
    def design_effect(self) -> float:
        """The sandwich variance of the penalised part over its classical variance, and at least one.

        REML assumes independent errors of one variance, and otherwise follows the noisiest rows or the clusters.
        """
        sandwich = self.sandwich_variances(self.root[self.unpenalised :]).sum()
        classical = self.scale * self.edf[self.unpenalised :].sum()
        return max(float(sandwich / (classical + TINY)), 1.0)

    def wald(self, term: Term) -> float:
        """The rise in the deviance without the term's penalised columns, in error variances."""
        span = self.spans[term]
        root = self.root[span.start :, span]
        coefficients = self.coefficients[span]
        return float(coefficients @ lapack.dposv(root.T @ root, coefficients)[1]) / self.scale

    def term_edf(self, term: Term) -> float:
        return float(self.edf[self.spans[term]].sum()) + len(self.terms[term].free)

    def holding(self, variables: Iterable[int]) -> list[Term]:
        """The terms that hold any of these variables."""
        wanted = set(variables)
        return [term for term in self.terms if not wanted.isdisjoint(term.variables)]

    def refit(self, blocks: Sequence[Block], steps: int = 0, components: Mapping[Term, Floats] | None = None) -> "Fit":
        """With these terms. ``components`` replace the present ones, from which REML takes ``steps``."""
        return fit_model(
            self.sample, self.fixed, blocks, {**self.components, **(components or {})}, steps, self.inflation
        )

    def without(self, terms: Collection[Term] = (), fixed: Collection[Column] = ()) -> "Fit":
        """Without these terms and unpenalised columns."""
        fewer = replace(self, fixed=[column for column in self.fixed if column not in fixed]) if fixed else self
        return fewer.refit([block for term, block in self.terms.items() if term not in terms])

    def on(self, sample: Sample, steps: int = 0) -> "Fit":
        return fit_model(sample, self.fixed, self.blocks, self.components, steps, self.inflation)

    def converged(self, tolerance: float = ROUGHLY, steps: int = 0) -> "Fit":
        """After Newton's method has reweighted the rows until the fit stands still, each time with REML's ``steps``."""
        fit = self
        for _ in range(_MAX_NEWTON_STEPS):
            sample = fit.sample.next_step(fit, tolerance)
            if sample is None:
                break
            fit = fit.on(sample, steps)
        return fit

    def exactly_converged(self) -> "Fit":
        """A last step squares what is left. To go on until nothing moves would never end under separation."""
        fit = self.converged(CLOSELY)
        sample = fit.sample.next_step(fit, 0)
        return fit.on(sample) if sample else fit

    def undersmoothed(self, factor: float = _UNDERSMOOTHING) -> "Fit":
        """With less smoothing than REML's, which suits prediction but leaves a bias in tests and intervals.

        Every variance component is multiplied by ``factor``. REML may have set one to nothing, so the first also gets
        (factor - 1) roughness / (10 sqrt(n)). That frees a number of a curve's columns that grows like n^(1/5).
        """
        least = (factor - 1) / (10 * math.sqrt(self.sample.n) * self.sample.mean_weight)
        components = {term: factor * t + [least * term.roughness, 0, 0] for term, t in self.components.items()}
        return self.refit(self.blocks, 0, components) if components else self


def inverse_factor(gram: Floats, deviations: Floats, jitter: float = 1e-16) -> Floats:
    """L^-1, where L L' = I + S gram S, and S holds the prior standard deviations."""
    scaled = gram * deviations
    scaled *= deviations[:, None]
    diagonal = scaled.reshape(-1)[:: len(scaled) + 1]
    diagonal += 1 + jitter * np.abs(diagonal).max()  # rounding may leave the Gram matrix just short of definite
    factor, failed = lapack.dpotrf(scaled.T, lower=True, overwrite_a=True)
    if failed:
        return inverse_factor(gram, deviations, 100 * jitter)
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


@dataclass(frozen=True, kw_only=True)
class _Penalised:
    """The problem of the penalised columns, once the unpenalised ones are projected out of them and the response."""

    sample: Sample
    blocks: Sequence[Block]
    gram: Floats
    scores: Floats
    total: float  # the response's sum of squares
    left: float  # and what the unpenalised columns leave of it
    df: float

    def solve(self, components: Floats, steps: int, inflation: float) -> tuple[Floats, Floats, Floats]:
        """The components, 3 by terms, after at most ``steps`` updates; the columns' edf; a root of (G + 1/D)^-1.

        An update multiplies a component by its share of the squared standardised coefficients, over what it expects of
        them: its share of the edf, times the error's variance (Wood and Fasiolo 2017).
        """
        priors = np.concatenate([block.priors for block in self.blocks], axis=1)
        sizes = [len(block.columns) for block in self.blocks]
        firsts = np.cumsum([0, *sizes[:-1]])
        total_weight = self.sample.n * self.sample.mean_weight
        last_edf = np.full(len(sizes), np.inf)
        for step in range(steps + 1):
            parts = components.repeat(sizes, axis=1) * priors
            variances = parts.sum(axis=0)
            deviations = np.sqrt(variances)
            inverse = inverse_factor(self.gram, deviations)
            edf = (1 - sums_of_squares(inverse.T)).clip(0)
            term_edf = np.add.reduceat(edf, firsts)
            if step == steps or np.abs(term_edf - last_edf).max() * steps < 1:  # at this pace, no edf would move by one
                break
            last_edf = term_edf

            effects = inverse @ (deviations * self.scores)
            deviance = max(self.left - effects @ effects, _ROUNDING * self.total)
            scale = self.sample.known_scale or self.sample.scale_factor * deviance / self.df
            shares = parts / variances
            observed = np.add.reduceat(shares * (effects @ inverse) ** 2, firsts, axis=1)
            expected = inflation * scale * np.add.reduceat(shares * edf, firsts, axis=1)
            highest = np.minimum(_WIDEST * self.total / scale, _MAX_COMPONENT) / total_weight
            components = (components * observed / (expected + TINY)).clip(_MIN_COMPONENT / total_weight, highest)
        return components, edf, inverse * deviations


def fit_model(
    sample: Sample,
    fixed: Sequence[Column],
    blocks: Sequence[Block] = (),
    start: Mapping[Term, Floats] | None = None,
    steps: int = 0,
    inflation: float = 1.0,
) -> Fit:
    """Fit after at most ``steps`` updates of the variance components in ``start``."""
    columns = [*fixed, *(column for block in blocks for column in block.free)]
    width = len(columns)
    spans = {}
    for block in blocks:
        spans[block.term] = slice(len(columns), len(columns) + len(block.columns))
        columns += block.columns
    products = sample.gram(columns)
    total, scores, gram = float(products[0, 0]), products[0, 1:], products[1:, 1:]

    whitener = sample.whitener(columns[:width], gram[:width, :width])
    root = np.zeros(gram.shape)
    root[:width, :width] = whitener
    edf = np.empty(len(columns))
    edf[:width] = whitener.diagonal() > 0
    components = {}
    if blocks:
        explained = whitener @ scores[:width]
        overlap = whitener @ gram[:width, width:]
        problem = _Penalised(
            sample=sample,
            blocks=blocks,
            gram=gram[width:, width:] - overlap.T @ overlap,
            scores=scores[width:] - explained @ overlap,
            total=total,
            left=total - float(explained @ explained),
            df=max(sample.n - sample.absorbed - edf[:width].sum(), 1),
        )
        of_new_term = _FIRST_COMPONENTS / (sample.n * sample.mean_weight)
        first = np.array([(start or {}).get(term, of_new_term) for term in spans]).T
        found, edf[width:], root[width:, width:] = problem.solve(first, steps, inflation)
        root[width:, :width] = -(root[width:, width:] @ overlap.T) @ whitener
        components = dict(zip(spans, found.T))
    return Fit(
        sample=sample,
        fixed=list(fixed),
        terms=dict(zip(spans, blocks)),
        components=components,
        columns=columns,
        spans=spans,
        root=root,
        effects=root @ scores,
        edf=edf,
        total=total,
        inflation=inflation,
    )
