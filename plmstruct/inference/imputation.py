"""Differences in differences, by imputation (Borusyak, Jaravel and Spiess 2024).

The outcome's model is fitted to the untreated rows alone, and predicts what each treated row would have had. An effect
is a mean of the treated rows' residuals. Those rows stay in the fit with next to no weight, so that their residuals and
the untreated rows' weights come from the same algebra as any other estimate's.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from plmstruct.arrays import TINY, Floats, Mask
from plmstruct.basis.functions import column_of
from plmstruct.fitting.reml import Fit
from plmstruct.inference.adjustment import Adjustment, Controls
from plmstruct.inference.comparison import Comparison
from plmstruct.inference.effects import normalised
from plmstruct.inference.model import Model
from plmstruct.inference.rollout import Factor, Timing, timing_of, with_untreated
from plmstruct.inference.targets import Estimates, Targets, estimate

NO_TIMING = "the treatment does not stay on along any factor's sorted labels; if those are text, give time="
_NO_WEIGHT = 1e-12
_LEADS = 4  # periods before the start whose trends are tested; more would leave few to compare them with


def _untreated_fit(model: Model, treated: Mask, setting: set[int]) -> Fit:
    """Without the terms of the treatment, or those among the covariates that set it, which could rebuild it."""
    assert model.treatment is not None
    fit = model.fit
    own = {model.treatment, *model.built_from(model.treatment)}
    terms = [term for term in fit.terms if own.intersection(term.variables) or setting.issuperset(term.variables)]
    lines = [column for column, is_own in zip(fit.fixed, model.basis.holds(fit.fixed, own)) if is_own]
    levels = [
        column_of(model.basis.indicator(v, x, x))
        for v in filter(model.basis.can_curve, sorted(setting))
        for x in np.unique(model.design.values[v]).tolist()
    ]
    fit = replace(fit, fixed=fit.fixed + levels)  # a period that is given as a number gets its effects too
    weights = model.design.row_weights * np.where(treated, _NO_WEIGHT, 1)
    design = replace(model.design, weights=weights / weights.mean())
    return model.likelihood.moved(fit.without(terms, lines), design).exactly_converged()


@dataclass(frozen=True, kw_only=True)
class Imputation(Comparison):
    model: Model
    factors: list[Factor]  # that set the treatment
    fit: Fit  # to the untreated rows
    adjustment: Adjustment
    estimands = ("ATT",)
    title = "by imputation"

    @classmethod
    def of(cls, model: Model, treated: Mask, factors: list[Factor], controls: Controls) -> "Imputation":
        setting = {factor.variable for factor in factors if factor.variable is not None}
        fit = _untreated_fit(model, treated, setting)
        allowed = controls.without(model.basis, setting | model.verdict.options.held)
        adjustment = Adjustment.of(model, fit.undersmoothed(), allowed)
        return cls(model=model, treated=treated, factors=factors, fit=fit, adjustment=adjustment)

    def _is_always_treated(self, factor: Factor) -> Mask:
        """For each level."""
        return np.bincount(factor.codes, ~self.treated) == 0

    @cached_property
    def counted(self) -> Mask:
        """The treated rows whose every absorbed effect some untreated row shows."""
        return with_untreated(self.treated, [*self.model.design.absorb, *(factor.codes for factor in self.factors)])

    @cached_property
    def timing(self) -> Timing | None:
        return timing_of(self.factors, self.treated, self.model.design.time)

    @property
    def unit(self) -> Factor:
        return self.timing.unit if self.timing else max(self.factors, key=lambda factor: factor.codes.max())

    def own_column(self, name: str) -> pd.Series | None:
        timing = self.timing
        if name not in ("event_time", "cohort"):
            return None
        if timing is None:
            raise ValueError(f"by={name!r} needs the time of each start, but {NO_TIMING}.")
        is_event_time = name == "event_time"
        values = timing.event_times if is_event_time else timing.period.labels.take(timing.starts * self.counted)
        return pd.Series(values, name=name)

    def _of_residuals(self, labels: list, shares: Floats) -> Estimates:
        """Sums of y less its imputed mean. The estimates are put on the scale of the model's own fit."""
        sample = self.fit.sample
        assert self.model.treatment is not None
        none = np.zeros((len(labels), len(self.fit.columns)))
        targets = Targets.linear(labels, [self.model.treatment] * len(labels), none, self.fit)
        found = estimate(self.fit, self.adjustment, replace(targets, start=shares * sample.response_units))
        to_own_scale = self.model.fit.sample.roots / sample.roots
        return Estimates(
            labels=labels,
            values=found.values,
            fit=self.model.fit,
            residual=found.residual * to_own_scale,
            direct=found.all_weights() / to_own_scale,
            bias=found.bias,
        )

    def _shares(self, masks: list[Mask]) -> Floats:
        return normalised(np.array(masks) * self.counted * self.model.design.row_weights)

    def effects(self, labels: list, masks: list[Mask]) -> Estimates:
        """A treated row's error is its effect less its group's mean, scaled up for its cluster's part in that mean."""
        shares = self._shares(masks)
        found = self._of_residuals(labels, shares)
        sample = self.fit.sample
        per_effect = self.model.fit.sample.roots / sample.roots / sample.response_units
        residual = found.residual.copy()
        dependence = self.model.fit.dependence
        units = self.unit.codes if len(dependence.ways) > 1 else dependence.units
        for own, value in zip(shares, found.values):
            rows = own > 0
            # The fit's leave-out residuals allow for the mean of all the treated, but not for a group's.
            in_group = np.bincount(units, own)[units[rows]] * (1 - rows.sum() / self.counted.sum())
            residual[rows] = (residual[rows] - value * per_effect[rows]) / np.sqrt(1 - in_group)
        return replace(found, residual=residual).on_own_residual()

    def treated_means(self, labels: list, masks: list[Mask]) -> Estimates:
        shares = self._shares(masks)
        y = self.model.design.y
        fit = self.model.fit
        return Estimates(
            labels=labels,
            values=shares @ y,
            fit=fit,
            residual=fit.residual,
            direct=np.zeros_like(shares),
            sampling=shares * (y - (shares @ y)[:, None]),
        )

    def unmatched(self, masks: list[Mask]) -> Floats:
        return np.array([float(not (self.counted & rows).any()) for rows in masks])

    def leads(self) -> Estimates | None:
        """The coefficients of dummies for the last periods before the start, added to the untreated rows' model.

        Their errors take the residuals without them, as a score test does, which keeps its level with few clusters.
        """
        if self.timing is None:
            return None
        event_times = self.timing.event_times
        is_before = self.timing.is_ever_treated & ~self.treated
        leads = np.unique(event_times[is_before])[1:][-_LEADS:]  # the earliest is left to compare with
        if not len(leads):
            return None
        dummies = is_before & (event_times == leads[:, None])
        sample = self.fit.sample
        scores = self._of_residuals(leads.tolist(), dummies * sample.roots / sample.response_units)
        assert scores.direct is not None and scores.bias is not None
        information = scores.direct @ (dummies * self.model.fit.sample.roots).T
        if np.linalg.eigvalsh(information)[0] < 1e-6 * information.trace() + TINY:  # as when no unit is never treated
            return None
        inverse = sample.unit * np.linalg.inv(information)
        return replace(
            scores, values=inverse @ scores.values, direct=inverse @ scores.direct, bias=inverse @ scores.bias
        ).on_own_residual()

    def left_out(self) -> Iterator[str]:
        counts = [(self._is_always_treated(factor).sum(), factor.name) for factor in self.factors]
        causes = " and ".join(f"{count:,} level(s) of {name}" for count, name in counts if count)
        rows = np.count_nonzero(self.treated & ~self.counted)
        if rows:
            yield (
                f"{rows:,} of the {self.treated.sum():,} treated rows are left out of the ATT: "
                f"{causes or 'some absorbed groups'} have no untreated row."
            )
