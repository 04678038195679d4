"""A model's estimates with their weights, each computed once, whatever covariance is asked for."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.basis.terms import Key
from plmstruct.discovery.index import turned_loadings
from plmstruct.fitting.families import EXACTLY
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.resolution import SEARCH_STEPS
from plmstruct.inference.controls import find_controls
from plmstruct.inference.effects import Groups, average_targets, jump_targets, slope_targets
from plmstruct.inference.instruments import Instrumented
from plmstruct.inference.model import Model
from plmstruct.inference.prediction import Predictor
from plmstruct.inference.targets import Controls, Estimates, Targets, estimate, is_estimable, within_groups
from plmstruct.inference.treatment import Arms


@dataclass(frozen=True)
class AverageEffects:
    estimates: Estimates
    estimable: Mask
    rows: dict[str, int]  # that each label's effect is taken over
    extrapolated: list[str]


@dataclass(frozen=True, eq=False)
class Study:
    model: Model
    instrumented: Instrumented | None = None
    double_selection: bool = True

    @cached_property
    def controls(self) -> Controls:
        return find_controls(self.model) if self.double_selection else {}

    def estimate(
        self, targets: Targets, fit: Fit | None = None, loose: Fit | None = None, prior: Fit | None = None
    ) -> Estimates:
        """By default on the model's own fit, with undersmoothed weights."""
        fit = fit or self.model.fit
        # The plain refit is the penalised fit itself.
        loose = loose or (self.model.loose if self.double_selection else fit)
        controls = {v: self.controls[v] for v in set(targets.owners.tolist()) if self.controls.get(v)}
        found = estimate(fit, loose, targets, controls, prior)
        return self.instrumented.allowing_for_slope(found) if self.instrumented and found.labels else found

    @cached_property
    def slopes(self) -> list[Estimates]:
        """The treatment's first. That is the slope of the model without the treatment's curve and interactions."""
        model, treatment = self.model, self.model.verdict.options.treatment
        own = [slope for slope in model.slopes if slope.variable == treatment]
        bent = [key for key in model.fit.terms if treatment in key.variables]
        if not bent:
            found = self.estimate(slope_targets(model.fit, model.slopes))
            return [self.instrumented.estimates(), found] if self.instrumented else [found]
        fit = model.fit.refit([term for key, term in model.fit.terms.items() if key not in bent], SEARCH_STEPS)
        straight = replace(model, fit=model.family.settle(fit, EXACTLY)[0])
        first = self.estimate(slope_targets(straight.fit, own), straight.fit, straight.loose)
        return [first, self.estimate(slope_targets(model.fit, [slope for slope in model.slopes if slope not in own]))]

    def average_effects(
        self, variables: Sequence[int], groups: Groups | None = None, on_link: bool = False
    ) -> AverageEffects:
        targets, rows, extrapolated = average_targets(self.model, variables, groups, on_link)
        if groups:
            owned = zip(targets.owners.tolist(), itertools.cycle(mask for _, mask in groups))
            masks = [mask if self.model.pools(v, mask) else None for v, mask in owned]
            targets = within_groups(targets, self.model.rough, masks)
        estimates = self.estimate(targets, loose=self.model.rough if self.double_selection else None)
        return AverageEffects(estimates, is_estimable(self.model.fit, targets.functionals), rows, extrapolated)

    @cached_property
    def nonlinear_effects(self) -> AverageEffects:
        return self.average_effects(sorted(self.model.verdict.nonlinear))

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
        return Arms.of(self.model)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor.of(self.model, self.instrumented.slope if self.instrumented else None)
