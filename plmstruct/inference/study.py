"""A model's estimates with their weights, each computed once, whatever covariance is asked for."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.fitting.reml import Fit
from plmstruct.inference.adjustment import Adjustment, Controls
from plmstruct.inference.controls import adjusted
from plmstruct.inference.discontinuity import Discontinuity, threshold_of
from plmstruct.inference.effects import Groups, average_targets, jump_targets, slope_targets
from plmstruct.inference.imputation import Imputation
from plmstruct.inference.instruments import Instrumented
from plmstruct.inference.model import Model
from plmstruct.inference.prediction import Predictor
from plmstruct.inference.rollout import Factor, setting_factors
from plmstruct.inference.targets import Estimates, Targets, estimate, is_estimable, within_groups
from plmstruct.inference.treatment import Arms
from plmstruct.terms.index import Index

_SETTLED = 1e-3  # change of the linear predictor; the slope itself takes one more step, which squares it


@dataclass(frozen=True)
class AverageEffects:
    estimates: Estimates
    estimable: Mask


@dataclass(frozen=True, eq=False)
class Study:
    model: Model
    instrumented: Instrumented | None = None
    double_selection: bool = True  # without it, an estimate is the penalised fit's own

    @cached_property
    def _adjustment(self) -> Adjustment:
        model = self.model
        return adjusted(model) if self.double_selection else Adjustment.of(model, model.fit, Controls())

    @property
    def controls(self) -> Controls:
        return self._adjustment.controls

    def adjusting(self, base: Fit) -> Adjustment:
        return Adjustment.of(self.model, base, self.controls, self._adjustment.corrects_bias)

    def estimate(
        self, targets: Targets, fit: Fit | None = None, adjustment: Adjustment | None = None, prior: Fit | None = None
    ) -> Estimates:
        """By default on the model's own fit, with undersmoothed weights."""
        found = estimate(fit or self.model.fit, adjustment or self._adjustment, targets, prior)
        return self.instrumented.allowing_for_slope(found) if self.instrumented and found.labels else found

    def _slopes_under_link(self, v: int) -> Estimates:
        """The rows' weights change when the variable's curvature is taken out, so that model is fitted anew."""
        fit = self.model.straightened(v).converged(_SETTLED)
        targets = slope_targets(fit, [slope for slope in self.model.slopes if slope.variable == v])
        return self.estimate(targets, fit, self.adjusting(fit.undersmoothed() if self.double_selection else fit))

    def _slopes_of(self, variables: set[int]) -> list[Estimates]:
        model = self.model
        refitted = set() if model.likelihood.has_identity_link else variables & model.verdict.nonlinear
        shared = [slope for slope in model.slopes if slope.variable in variables - refitted]
        found = [self.estimate(slope_targets(model.fit, shared))] if shared else []
        return found + [self._slopes_under_link(v) for v in sorted(refitted)]

    @cached_property
    def _nonlinear(self) -> set[int]:
        """The nonlinear variables that have a slope, the treatment aside."""
        model = self.model
        return {slope.variable for slope in model.slopes} & model.verdict.nonlinear - {model.treatment}

    @cached_property
    def slopes(self) -> list[Estimates]:
        """Of the linear variables and the treatment."""
        model = self.model
        variables = {slope.variable for slope in model.slopes} - self._nonlinear
        if self.instrumented:
            return [self.instrumented.estimates(), *self._slopes_of(variables)]
        if self.discontinuity:
            return [self.discontinuity.estimates(), *self._slopes_of(variables - {model.treatment})]
        return self._slopes_of(variables)

    @cached_property
    def nonlinear_slopes(self) -> list[Estimates]:
        return self._slopes_of(self._nonlinear)

    def average_effects(
        self, variables: Sequence[int], groups: Groups | None = None, on_link: bool = False
    ) -> AverageEffects:
        model = self.model
        targets = average_targets(model, variables, groups, on_link or "response" not in model.likelihood.scales)
        if groups:
            owned = zip(targets.owners.tolist(), itertools.cycle(mask for _, mask in groups))
            masks = [mask if model.pools(v, mask) else None for v, mask in owned]
            targets = within_groups(targets, model.undersmoothed, masks)
        separated = {slope.label for slope in model.separated}
        is_finite = np.array([(label[1] if groups else label) not in separated for label in targets.labels], dtype=bool)
        return AverageEffects(self.estimate(targets), is_estimable(model.fit, targets.functionals) & is_finite)

    @cached_property
    def jumps(self) -> Estimates:
        return self.estimate(jump_targets(self.model.fit))

    def loadings(self, index: Index) -> Estimates:
        """An index's loadings on the standardised variables, scaled to length one. They are the fit's own."""
        model = self.model
        values, jacobian = index.unit_loadings(model.fit)
        targets = Targets.linear([model.design.names[v] for v in index.variables], index.variables, jacobian, model.fit)
        without_controls = Adjustment.of(model, model.undersmoothed, Controls())
        return replace(self.estimate(targets, adjustment=without_controls), values=values)

    @cached_property
    def discontinuity(self) -> Discontinuity | None:
        """If a threshold sets the treatment."""
        model = self.model
        if model.treated is None or model.design.follow_up:
            return None
        threshold = threshold_of(model, model.treated)
        return threshold and Discontinuity.of(model, threshold)

    @property
    def has_own_slope(self) -> bool:
        """Whether the treatment's slope comes from its design, and not from the fitted function."""
        return bool(self.instrumented or self.discontinuity)

    @cached_property
    def setting_factors(self) -> list[Factor]:
        treated = self.model.treated
        return [] if treated is None or self.discontinuity else setting_factors(self.model, treated)

    @cached_property
    def comparison(self) -> Arms | Imputation:
        treated = self.model.treated
        assert treated is not None
        if self.setting_factors:
            return Imputation.of(self.model, treated, self.setting_factors, self.controls)
        return Arms.of(self.model, treated, self.controls)

    @property
    def offsets(self) -> Floats | float:
        """The user's own. A structural model has the treatment's effect in its offset too."""
        design = self.model.design
        v = self.model.treatment
        if self.instrumented is None or v is None:
            return design.offsets
        return design.offsets - self.instrumented.slope * design.variables[v].linear_columns(design.values[v])[0]

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor.of(self.model, self.instrumented.slope if self.instrumented else None)
