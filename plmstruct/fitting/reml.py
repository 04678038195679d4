"""The penalised model: unpenalised columns, and terms whose prior variances are set by REML.

With G the Gram matrix and D the prior variances over that of the error, the coefficients are (G + 1/D)^-1 X'y. Each
term has three *variance components* t, and its columns' entries of D are ``t @ block.priors``.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from plmstruct.arrays import TINY, Floats, Ints, Mask, sums_of_squares
from plmstruct.basis.functions import Column
from plmstruct.chunks import by_rows, lower_times, times_lower
from plmstruct.dependence.base import FITTED_EXACTLY, ByRows, Dependence
from plmstruct.dependence.choice import dependence_from_scores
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


@dataclass
class ByProducts:
    """What takes a product of a fit's root with every row. A jackknife finds both in one pass, and leaves them here."""

    leverage: Floats | None = None
    left_out: tuple[Ints, Floats] | None = None  # some clusters, and the residuals with each left out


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
    found: ByProducts = field(default_factory=ByProducts, init=False, repr=False)

    @property
    def blocks(self) -> list[Block]:
        return list(self.terms.values())

    @cached_property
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

    @property
    def leverage(self) -> Floats:
        """Each row's leverage, without that of the absorbed effects."""
        if self.found.leverage is None:
            self.found.leverage = self.sample.squared_lengths(self.columns, self.root)
        return self.found.leverage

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
        return self.sample.dependence or dependence_from_scores(self.sample.design, self.slope_scores())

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
        return self.dependence.unshrunk(self)

    def sandwich_variances(self, loadings: Floats) -> Floats:
        """The sandwich variances of the estimates whose weights are ``loadings @ columns``."""
        return self.dependence.variances(self._influence(loadings, self.errors), len(self.columns))

    @cached_property
    def design_effect(self) -> float:
        """The sandwich variance of the penalised part over its classical variance, and at least one.

        REML assumes independent errors of one variance, and otherwise follows the noisiest rows or the clusters.
        """
        sandwich = self.dependence.penalised_variance(self)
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

    @cached_property
    def _incidence(self) -> Mask:
        return self.sample.basis.incidence(self.columns)

    def columns_holding(self, variables: Iterable[int]) -> Mask:
        """Whether each column depends on any of these variables."""
        return np.logical_or.reduce(self._incidence[list(variables)])

    def projected_out(self, products: Floats) -> tuple[Floats, Floats, Floats]:
        """From [y X Z]'Z, for its own columns X and further ones Z: O = root X'Z, Z'Z - O'O, and Z's scores."""
        first = len(self.columns) + 1
        overlap = lower_times(self.root, products[1:first])
        return overlap, products[first:] - overlap.T @ overlap, products[0] - self.effects @ overlap

    def with_block(self, block: Block, components: Floats) -> "Fit":
        """With one more term, under these variance components. The factor of the present columns is kept."""
        products = self.sample.gram(self.columns + block.columns, len(self.columns) + 1)
        return _extended(self, [block], products, components[:, None], steps=0)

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
    """The problem of further penalised columns, once a fit's own are projected out of them and the response."""

    fit: Fit
    blocks: Sequence[Block]
    gram: Floats
    scores: Floats

    def solve(self, components: Floats, steps: int) -> tuple[Floats, Floats, Floats]:
        """The components, 3 by terms, after at most ``steps`` updates; the columns' edf; a root of (G + 1/D)^-1.

        An update multiplies a component by its share of the squared standardised coefficients, over what it expects of
        them: its share of the edf, times the error's variance (Wood and Fasiolo 2017).
        """
        fit = self.fit
        priors = np.concatenate([block.priors for block in self.blocks], axis=1)
        sizes = [len(block.columns) for block in self.blocks]
        firsts = np.array([0, *itertools.accumulate(sizes[:-1])])
        total_weight = fit.sample.n * fit.sample.mean_weight
        last_edf: Floats | float = np.inf
        for step in range(steps + 1):
            parts = components.repeat(sizes, axis=1) * priors
            variances = parts.sum(axis=0)
            deviations = np.sqrt(variances)
            inverse = inverse_factor(self.gram, deviations)
            edf = np.maximum(1 - sums_of_squares(inverse.T), 0)
            if step == steps:
                break
            term_edf = np.add.reduceat(edf, firsts)
            if np.abs(term_edf - last_edf).max() * steps < 1:  # at this pace, no edf would move by one
                break
            last_edf = term_edf

            effects = inverse @ (deviations * self.scores)
            deviance = max(fit.deviance - float(effects @ effects), _ROUNDING * fit.total)
            scale = fit.sample.known_scale or fit.sample.scale_factor * deviance / max(fit.reml_df, 1)
            shares = parts / variances
            observed = np.add.reduceat(shares * (effects @ inverse) ** 2, firsts, axis=1)
            expected = np.add.reduceat(shares * edf, firsts, axis=1) * (fit.inflation * scale)
            highest = np.minimum(_WIDEST * (fit.total / scale), _MAX_COMPONENT) / total_weight
            components = (components * observed / (expected + TINY)).clip(_MIN_COMPONENT / total_weight, highest)
        inverse *= deviations
        return components, edf, inverse


def _extended(fit: Fit, blocks: Sequence[Block], products: Floats, start: Floats, steps: int) -> Fit:
    """The fit with the penalised columns Z of these blocks after its own, X. ``products`` is [y X Z]'Z.

    With O = root X'Z, and W the root for Z'Z - O'O under Z's penalties, the root gains the rows W [-O' root, I].
    """
    width = len(fit.columns)
    overlap, gram, scores = fit.projected_out(products)
    components, edf, own_root = _Penalised(fit=fit, blocks=blocks, gram=gram, scores=scores).solve(start, steps)
    on_earlier = lower_times(own_root, -times_lower(overlap.T, fit.root))

    root = np.zeros((width + len(scores),) * 2)
    root[:width, :width] = fit.root
    root[width:, :width] = on_earlier
    root[width:, width:] = own_root
    earlier_edf = fit.edf - fit.penalties * sums_of_squares(on_earlier.T) if fit.terms else fit.edf
    terms = {block.term: block for block in blocks}
    edges = itertools.accumulate((len(block.columns) for block in blocks), initial=width)
    return Fit(
        sample=fit.sample,
        fixed=fit.fixed,
        terms=fit.terms | terms,
        components=fit.components | dict(zip(terms, components.T)),
        columns=fit.columns + _columns_of(blocks),
        spans=fit.spans | dict(zip(terms, itertools.starmap(slice, itertools.pairwise(edges)))),
        root=root,
        effects=np.concatenate([fit.effects, own_root @ scores]),
        edf=np.concatenate([earlier_edf, edf]),
        total=fit.total,
        inflation=fit.inflation,
    )


def _columns_of(blocks: Iterable[Block]) -> list[Column]:
    return list(itertools.chain.from_iterable(block.columns for block in blocks))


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
    end = len(columns) + 1
    products = sample.gram(columns + _columns_of(blocks))
    whitener = sample.whitener(columns, products[1:end, 1:end])
    unpenalised = Fit(
        sample=sample,
        fixed=list(fixed),
        terms={},
        components={},
        columns=columns,
        spans={},
        root=whitener,
        effects=whitener @ products[0, 1:end],
        edf=np.sign(whitener.diagonal()),
        total=float(products[0, 0]),
        inflation=inflation,
    )
    if not blocks:
        return unpenalised
    of_new_term = _FIRST_COMPONENTS / (sample.n * sample.mean_weight)
    components = np.array([(start or {}).get(block.term, of_new_term) for block in blocks]).T
    return _extended(unpenalised, blocks, products[:, end:], components, steps)
