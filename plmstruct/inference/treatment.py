"""Doubly robust effects of a two-valued treatment.

The weights start as inverse propensities, and are then corrected to balance the outcome model's columns. That model
lets the effect vary with every covariate, whether or not the search saw it vary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.discovery.resolution import refine
from plmstruct.fitting.reml import REML_STEPS, Fit
from plmstruct.inference.adjustment import Adjustment, Controls
from plmstruct.inference.comparison import Comparison
from plmstruct.inference.effects import level_contrast, normalised
from plmstruct.inference.model import Model
from plmstruct.inference.propensity import propensity_of
from plmstruct.inference.targets import Estimates, estimate
from plmstruct.terms.product import product

_MODIFIERS_VARIANCE = 1.0  # the least prior variance of all the treatment's interactions together, in the weights
_THIN = 0.05  # an arm's propensity, over its median in that arm, below which a row has no counterpart there
# Shares of an effect's population that have no counterpart in the other arm:
_EXTRAPOLATED = 0.05  # above this, the user is told
MAX_UNMATCHED = 0.2  # above this, there is no estimate


def _without_frozen(model: Model, v: int) -> Fit:
    """The fit less the columns that were made from ``v`` outside a formula.

    Such a column would stay as it is when the treatment is switched, and so hide a part of the effect.
    """
    fit = model.fit
    frozen = model.built_from(v) - set(model.mover.followers(v))
    lines = [column for column, is_frozen in zip(fit.fixed, model.basis.holds(fit.fixed, frozen)) if is_frozen]
    return fit.without(fit.holding(frozen), lines)


def _share_alone(population: Floats, rows: Mask, chance: Floats) -> float:
    """The population's share among the rows with the least chance of an arm, which together expect none in it."""
    order = np.flatnonzero(rows)[np.argsort(chance[rows], kind="stable")]
    return float(population[order[chance[order].cumsum() < 1]].sum())


def overlap_notes(labels: list, unmatched: Floats) -> Iterator[str]:
    names = [label if isinstance(label, str) else f"{label[1]} of group {label[0]}" for label in labels]
    lacking = ", ".join(name for name, share in zip(names, unmatched) if share > MAX_UNMATCHED)
    if lacking:
        yield f"The data cannot give the {lacking}: too many rows have no counterpart in the other arm."
    shares = ", ".join(f"{name} {x:.0%}" for name, x in zip(names, unmatched) if _EXTRAPOLATED < x <= MAX_UNMATCHED)
    if shares:
        yield f"Poor overlap: the effect is extrapolated to rows with no counterpart in the other arm ({shares})."


@dataclass(frozen=True, kw_only=True)
class Arms(Comparison):
    propensity: Floats
    model: Model  # of the outcome, with the treatment's interactions
    adjustment: Adjustment  # that model, for the weights
    estimands = ("ATE", "ATT", "ATO")
    title = "Treatment effects, doubly robust"

    @classmethod
    def of(cls, model: Model, treated: Mask, controls: Controls) -> "Arms":
        v = model.treatment
        assert v is not None
        modifiers = [product([v, w]) for w in model.control_sources if w not in {v, *model.built_from(v)}]
        fit = _without_frozen(model, v)
        blocks = {term: term.block(model.basis, 1) for term in modifiers} | fit.terms
        fit = refine(fit, [block for block in blocks.values() if block.columns], 3 * REML_STEPS).exactly_converged()

        # REML sets a faint interaction to nothing, but the weights should still balance it.
        base = fit.undersmoothed()
        least = np.array([0, _MODIFIERS_VARIANCE / max(len(modifiers), 1) / fit.sample.mean_weight, 0])
        components = {term: np.maximum(t, least) for term, t in base.components.items() if term in modifiers}
        return cls(
            treated=treated,
            propensity=propensity_of(model, treated, controls),
            model=replace(model, fit=fit),
            adjustment=Adjustment.of(model, base.refit(base.blocks, 0, components), controls),
        )

    @property
    def overlapping(self) -> Mask:
        """The rows like which both arms are seen."""
        e = self.propensity
        return (e >= _THIN * np.median(e[self.treated])) & (1 - e >= _THIN * np.median(1 - e[~self.treated]))

    def _populations(self, rows: Mask) -> Floats:
        """For each effect, each row's share. Unlike e (1 - e), the ATO's does not move with a small error in e."""
        shares = np.array([np.ones(len(rows)), self.treated, (self.treated - self.propensity) ** 2])
        return normalised(shares * rows * self.model.design.row_weights)

    def _inverse_propensities(self, rows: Mask) -> Floats:
        """For each effect, weights that sum to 1 over the treated and to -1 over the others (Li et al. 2018)."""
        e = self.propensity
        tilts = np.array([np.ones(len(e)), e, e * (1 - e)]) * rows * self.model.design.row_weights
        return normalised(tilts * self.treated / e) - normalised(tilts * ~self.treated / (1 - e))

    def _unmatched_among(self, rows: Mask) -> list[float]:
        e = self.propensity
        smaller_arm = min(np.count_nonzero(self.treated & rows), np.count_nonzero(~self.treated & rows))
        if smaller_arm < 2 or (e * (1 - e)) @ rows < 0.5:
            return [1.0] * len(self.estimands)
        everyone, treated, _ = self._populations(rows)
        of_everyone = _share_alone(everyone, rows, e) + _share_alone(everyone, rows, 1 - e)
        return [of_everyone, _share_alone(treated, rows, 1 - e), 0.0]

    def unmatched(self, masks: list[Mask]) -> Floats:
        """For each effect in each group, the share of its population that has no counterpart in the other arm."""
        return np.concatenate(list(map(self._unmatched_among, masks)))

    def _estimates(self, labels: list, masks: list[Mask], less_untreated: bool) -> Estimates:
        model = self.model
        sample = model.fit.sample
        v = model.treatment
        assert v is not None
        contrast = level_contrast(model, v, model.design.values[v].max(), self.counted)
        contrast = replace(contrast, length=np.ones(sample.n), less_low=less_untreated)
        targets = contrast.targets(model, labels, np.vstack(list(map(self._populations, masks))))
        start = np.vstack(list(map(self._inverse_propensities, masks)))
        start *= sample.response_units * (self.treated | less_untreated)
        return estimate(model.fit, self.adjustment, replace(targets, start=start))

    def effects(self, labels: list, masks: list[Mask]) -> Estimates:
        """The three effects in each group."""
        return self._estimates(labels, masks, less_untreated=True)

    def treated_means(self, labels: list, masks: list[Mask]) -> Estimates:
        """The mean response of the same populations, had all been treated."""
        return self._estimates(labels, masks, less_untreated=False)
