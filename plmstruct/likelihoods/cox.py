"""Durations: Cox's (1972) partial likelihood, with late entry, strata and Efron's ties.

It is a Poisson likelihood of the events, from which the baseline hazard has been absorbed. A row's score is its
martingale residual, and its weight is its expected number of events.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from plmstruct.arrays import TINY, Floats, Ints, Rows
from plmstruct.basis.functions import Basis, Column, as_array
from plmstruct.chunks import sum_over_rows
from plmstruct.data.design import Design
from plmstruct.fitting.absorb import Absorber
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.risk_sets import Baseline, RiskSets
from plmstruct.fitting.sample import Sample
from plmstruct.fitting.tabulated import inner_products
from plmstruct.likelihoods.glm import Working
from plmstruct.likelihoods.poisson import Poisson


class Cox(Poisson):
    name = "cox"
    link_name = "log hazard"
    scales = ("link", "ratio")
    row_options = ("event", "entry")
    allowed_values = "that are not negative: they are durations"
    stuck_groups = ""

    def known_scale(self, design: Design) -> float | None:
        return 1.0 if design.weights is None else None

    def sample(self, design: Design, basis: Basis, predictor: Floats | None = None) -> Sample:
        if design.random_effect:  # only one nuisance can be absorbed, so the groups are clusters instead
            design = design.grouped_by(design.random_effect.variable).with_random_effect(design.random_effect)
        if predictor is None:
            predictor = np.zeros(design.n) + design.offsets
        return Partial(self, design, basis, predictor, RiskSets.of(design))

    def observed(self, design: Design) -> Floats:
        assert design.follow_up
        return design.follow_up.event.astype(float)

    def fitted(self, fit: Fit) -> Floats:
        return baseline_of(fit).expected / fit.sample.design.row_weights + TINY

    def log_likelihood(self, fit: Fit, weights: Floats) -> float:
        return baseline_of(fit, weights).log_likelihood

    def fit_statistics(self, fit: Fit, explained: float, adjusted: float) -> list[tuple[str, str]]:
        return [("Family:", self.name), ("No. Events:", f"{self.observed(fit.sample.design).sum():,.0f}")]

    def ratio_name(self, design: Design) -> str:
        return "hazard ratio"

    def predictor_label(self, response: str) -> str:
        return f"log hazard({response})"

    def axis_label(self, response: str) -> str:
        return "the log hazard"

    def scale_note(self, fit: Fit, response: str) -> str:
        return "The verdict and the slopes are on the scale of the log hazard, with Efron's ties."

    def common_level(self, fit: Fit, effects: Floats) -> float:
        return float(effects.mean())


def baseline_of(fit: Fit, weights: Floats | None = None, tilt: Floats | float = 1.0) -> Baseline:
    sample = fit.sample
    assert isinstance(sample, Partial)
    return Baseline(sample.sets, fit.predictor, sample.design.row_weights if weights is None else weights, tilt)


class Partial(Working):
    """The sample of one Newton step. Its information H is not diagonal, but Hx is the weights times the absorbed x."""

    has_further_scores = True

    def __init__(
        self, likelihood: Cox, design: Design, basis: Basis, predictor: Floats, sets: RiskSets, is_final: bool = False
    ) -> None:
        self.sets = sets
        self._sums: dict[Column, Floats] = {}
        merged = sets.fine if is_final else sets.coarse
        exact = Baseline(sets, predictor, design.row_weights)
        self._baseline = exact if merged is sets else Baseline(merged, predictor, design.row_weights)
        score = exact.observed - exact.expected
        super().__init__(likelihood, design, basis, predictor, score, self._baseline.expected, TINY)

    def _absorber(self, weights: Floats) -> Absorber:
        return self._baseline

    def _about(self, predictor: Floats, is_final: bool) -> Sample:
        assert isinstance(self._likelihood, Cox)
        return Partial(self._likelihood, self.design, self.basis, predictor, self.sets, is_final)

    def take(self, rows: Ints) -> Sample:
        """Even of all the rows: without the baseline a search is much quicker."""
        return self._least_squares_on(rows)

    def _information_in(self, step: Floats) -> float:
        return float((step * self.roots) @ self.within(step))

    @cached_property
    def target(self) -> Floats:
        return self.within(self._predictor - self.design.offsets) + self._score / self.roots

    @property
    def total(self) -> float:
        """z'Hz, for the working response z, but with Pearson's statistic for the part that no coefficient changes."""
        own = self._predictor - self.design.offsets
        return self._information_in(own) + float(2 * own @ self._score + np.sum((self._score / self.roots) ** 2))

    def predictor(self, fit: Fit) -> Floats:
        """Without the baseline. It has the mean zero, offset aside."""
        fitted = self.basis.combine(self.design.values, fit.columns, fit.coefficients)
        return fitted - np.average(fitted, weights=self.design.row_weights) + self.design.offsets

    def bias_residual(self, fit: Fit, scale: float, edf: float) -> Floats:
        """A row's weight depends on its own duration, so its leverage times its residual has a mean too.

        That is Cox and Snell's (1968) other term. The controls' leverage is taken to follow the weights.
        """
        leverage = fit.leverage + (edf - fit.edf.sum()) * self.roots**2 / (self.n * self.mean_weight)
        return super().bias_residual(fit, scale, edf) + leverage * fit.residual

    def _level_sums(self, columns: list[Column], absorber: Absorber) -> Floats:
        sums = super()._level_sums(columns, absorber)
        self._sums |= zip(columns, sums.T)
        return sums

    def _products(self, old: list[Column], new: list[Column]) -> Floats:
        """Those of the plain columns, less those of the risk sets' means."""
        numbers = as_array(old + new)
        target = self.target

        def products(rows: slice) -> Floats:
            plain = self.basis.evaluate(self.design.values, numbers, rows, self.roots[rows])
            return inner_products(target[rows], plain, len(old))

        found = sum_over_rows(self.n, len(numbers), products)
        effects, at = self._absorbed_effects(old + new, self._baseline)
        found[1:] -= (np.array([self._sums[column] for column in new]) @ effects).T[at]
        return found

    def further_scores(self, columns: Sequence[Column], loadings: Floats) -> Callable[[Rows], Floats]:
        """An event is compared with the mean of its own risk set, not with the mean over its follow-up."""
        baseline = self._baseline
        effects = self._combined_effects(columns, loadings, baseline).T

        def further(rows: Rows) -> Floats:
            over_follow_up = baseline.over_follow_up(effects, rows) * baseline.factors[rows]
            return (over_follow_up - baseline.at_exit(effects, rows)) * baseline.observed[rows]

        return further
