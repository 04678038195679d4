"""A model's estimates with their weights, each computed once, whatever covariance is asked for."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.basis.terms import Key
from plmstruct.discovery.index import turned_loadings
from plmstruct.fitting.reml import Fit
from plmstruct.inference.adjustment import Adjustment, Controls
from plmstruct.inference.controls import find_controls
from plmstruct.inference.effects import Groups, average_targets, jump_targets, slope_targets
from plmstruct.inference.instruments import Instrumented
from plmstruct.inference.model import Model
from plmstruct.inference.prediction import Predictor
from plmstruct.inference.targets import Estimates, Targets, estimate, is_estimable, within_groups
from plmstruct.inference.treatment import Arms

_SETTLED = 1e-3  # change of the linear predictor; the slope itself takes one more step, which squares it


@dataclass(frozen=True)
class AverageEffects:
    estimates: Estimates
    estimable: Mask


@dataclass(frozen=True, eq=False)
class Study:
    model: Model
    instrumented: Instrumented | None = None
    double_selection: bool = True
    observed_information: bool = False  # whether the model's rows are weighted by it, as a sandwich needs

    @cached_property
    def controls(self) -> Controls:
        return find_controls(self.model) if self.double_selection else Controls()

    @cached_property
    def _adjustment(self) -> Adjustment:
        base = self.model.loose if self.double_selection else self.model.fit  # the plain refit is the penalised fit
        return Adjustment.of(self.model, base, self.controls)

    def estimate(
        self, targets: Targets, fit: Fit | None = None, loose: Fit | None = None, prior: Fit | None = None
    ) -> Estimates:
        """By default on the model's own fit, with undersmoothed weights."""
        adjustment = self._adjustment if loose is None else Adjustment.of(self.model, loose, self.controls)
        found = estimate(fit or self.model.fit, adjustment, targets, prior)
        return self.instrumented.allowing_for_slope(found) if self.instrumented and found.labels else found

    def _slopes_under_link(self, v: int) -> Estimates:
        """The rows' weights change when the variable's curvature is taken out, so that model is fitted anew."""
        model = self.model
        straight = replace(model, fit=model.family.settle(model.straightened(v), _SETTLED)[0])
        if self.observed_information:
            straight = straight.with_observed_information()
        targets = slope_targets(straight.fit, [slope for slope in model.slopes if slope.variable == v])
        return self.estimate(targets, straight.fit, straight.loose if self.double_selection else straight.fit)

    def _slopes_of(self, variables: set[int]) -> list[Estimates]:
        model = self.model
        refitted = set() if model.family.is_linear else variables & model.verdict.nonlinear
        shared = [slope for slope in model.slopes if slope.variable in variables - refitted]
        found = [self.estimate(slope_targets(model.fit, shared))] if shared else []
        return found + [self._slopes_under_link(v) for v in sorted(refitted)]

    @cached_property
    def _curved(self) -> set[int]:
        """The nonlinear variables that have a slope, the treatment aside."""
        verdict = self.model.verdict
        return {slope.variable for slope in self.model.slopes} & verdict.nonlinear - {verdict.options.treatment}

    @cached_property
    def slopes(self) -> list[Estimates]:
        """Of the linear variables and the treatment."""
        found = self._slopes_of({slope.variable for slope in self.model.slopes} - self._curved)
        return [self.instrumented.estimates(), *found] if self.instrumented else found

    @cached_property
    def nonlinear_slopes(self) -> list[Estimates]:
        return self._slopes_of(self._curved)

    def average_effects(
        self, variables: Sequence[int], groups: Groups | None = None, on_link: bool = False
    ) -> AverageEffects:
        targets = average_targets(self.model, variables, groups, on_link)
        if groups:
            owned = zip(targets.owners.tolist(), itertools.cycle(mask for _, mask in groups))
            masks = [mask if self.model.pools(v, mask) else None for v, mask in owned]
            targets = within_groups(targets, self.model.rough, masks)
        estimates = self.estimate(targets, loose=self.model.rough if self.double_selection else None)
        return AverageEffects(estimates, is_estimable(self.model.fit, targets.functionals))

    @cached_property
    def jumps(self) -> Estimates:
        return self.estimate(jump_targets(self.model.fit))

    def loadings(self, key: Key) -> tuple[Estimates, Floats]:
        """An index's loadings on the standardised variables, scaled to unit length, and those variables' scales."""
        fit, own = self.model.fit, list(key.variables)
        scales = np.array([fit.sample.basis.margins[v].scale for v in own])
        values, jacobian = turned_loadings(fit, key)
        values, jacobian = values[own] * scales, jacobian[own] * scales[:, None]
        length = np.linalg.norm(values) * np.sign(values[np.abs(values).argmax()])
        values = values / length
        functionals = (jacobian - np.outer(values, values @ jacobian)) / length
        # The information comes from the fitted curve, which overstates the true one by the noise that it has fitted.
        explained = (fit.without([key]).deviance - fit.deviance) / fit.scale
        functionals /= max(1 - fit.term_edf(key) / explained, 0.5)
        found = self.estimate(
            Targets([self.model.design.names[v] for v in own], np.full(len(own), -1), values, functionals)
        )
        return replace(found, values=values), scales

    @cached_property
    def arms(self) -> Arms:
        return Arms.of(self.model, self.controls)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor.of(self.model, self.instrumented.slope if self.instrumented else None)
