"""Doubly robust effects of a two-valued treatment.

The weights start as inverse propensities, and are then corrected to balance the outcome model's columns. That model
lets the effect vary with every covariate, whether or not the search saw it vary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.basis.functions import as_array
from plmstruct.basis.terms import product, term_of
from plmstruct.fitting.families import EXACTLY
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.resolution import refine
from plmstruct.inference.adjustment import Controls
from plmstruct.inference.effects import Groups, level_contrast, stack
from plmstruct.inference.equations import built_from
from plmstruct.inference.model import UNDERSMOOTHING, Model
from plmstruct.inference.propensity import propensity_of
from plmstruct.inference.targets import Targets

ESTIMANDS = ("ATE", "ATT", "ATO")
_MODIFIERS_VARIANCE = 1.0  # the least prior variance of all the treatment's interactions together, in the weights
_THIN = 0.05  # an arm's propensity, over its median in that arm, below which a row has no counterpart there
_HEAVIEST = 0.1  # share of an arm's starting weights that one row may have
# Shares of an effect's population that have no counterpart in the other arm:
_EXTRAPOLATED = 0.05  # above this, the user is told
MOST_UNMATCHED = 0.2  # above this, there is no estimate


def _without_frozen(model: Model, v: int) -> Fit:
    """The fit less the columns that were made from ``v`` outside a formula.

    Such a column would stay as it is when the treatment is switched, and so hide a part of the effect.
    """
    fit, frozen = model.fit, sorted(built_from(model, v) - set(model.mover.followers(v)))
    if not frozen:
        return fit
    fixed = [column for column, lost in zip(fit.fixed, model.basis.holds(as_array(fit.fixed), frozen)) if not lost]
    return replace(fit, fixed=fixed).without([key for key in fit.terms if set(frozen) & set(key.variables)])


def _share_alone(population: Floats, rows: Mask, chance: Floats) -> float:
    """The population's share among the rows with the least chance of an arm, which together expect none in it."""
    order = np.flatnonzero(rows)[np.argsort(chance[rows], kind="stable")]
    return float(population[order[chance[order].cumsum() < 1]].sum())


def _normalised(weights: Floats) -> Floats:
    return weights / (weights.sum(axis=1, keepdims=True) + 1e-300)


def overlap_notes(labels: list, unmatched: Floats) -> Iterator[str]:
    names = [label if isinstance(label, str) else f"{label[1]} of group {label[0]}" for label in labels]
    if lacking := [name for name, share in zip(names, unmatched) if share > MOST_UNMATCHED]:
        yield f"The data cannot give the {', '.join(lacking)}: too many rows have no counterpart in the other arm."
    if shares := ", ".join(
        f"{name} {x:.0%}" for name, x in zip(names, unmatched) if _EXTRAPOLATED < x <= MOST_UNMATCHED
    ):
        yield f"Poor overlap: the effect is extrapolated to rows with no counterpart in the other arm ({shares})."


@dataclass(frozen=True)
class Arms:
    treated: Mask
    propensity: Floats
    model: Model  # of the outcome
    loose: Fit

    @classmethod
    def of(cls, model: Model, controls: Controls) -> "Arms":
        design, v = model.design, model.verdict.options.treatment
        assert v is not None
        treated = design.values[v] > model.basis.margins[v].low
        modifiers = [w for w in model.control_sources if w != v and w not in built_from(model, v)]
        terms = {key: term_of(model.basis, key, 1) for key in (product(v, w) for w in modifiers)}
        fit = _without_frozen(model, v)
        fit = refine(model.family, fit, [term for term in (terms | fit.terms).values() if term.columns], 15)
        fit = model.family.settle(fit, EXACTLY)[0]
        least = (0.0, _MODIFIERS_VARIANCE * design.n / max(len(terms), 1), 0.0)
        loose = fit.undersmoothed(UNDERSMOOTHING, dict.fromkeys(terms, least))
        return cls(treated, propensity_of(model, treated, controls), replace(model, fit=fit), loose)

    @property
    def overlapping(self) -> Mask:
        """The rows like which both arms are seen."""
        own = [np.median(self.propensity[self.treated]), np.median(1 - self.propensity[~self.treated])]
        return (self.propensity >= _THIN * own[0]) & (1 - self.propensity >= _THIN * own[1])

    def _populations(self, rows: Mask) -> Floats:
        """For each effect, each row's share. Unlike e (1 - e), the ATO's does not move with a small error in e."""
        shares = np.array([np.ones(len(rows)), self.treated, (self.treated - self.propensity) ** 2])
        return _normalised(shares * self._weights(rows))

    def _weights(self, rows: Mask) -> Floats:
        return rows * (1.0 if self.model.design.weights is None else self.model.design.weights)

    def _inverse_propensities(self, rows: Mask) -> Floats:
        """For each effect, weights that sum to 1 over the treated and to -1 over the others."""
        e, found = self.propensity, np.zeros((len(ESTIMANDS), len(rows)))
        for sign, arm, chance in ((1, self.treated & rows, e), (-1, ~self.treated & rows, 1 - e)):
            shares = _normalised(np.array([np.ones(len(e)), e, e * (1 - e)]) / chance * self._weights(arm))
            found += sign * _normalised(shares.clip(max=max(_HEAVIEST, 2 / max(arm.sum(), 1))))
        return found

    def unmatched(self, groups: Groups | None = None) -> Floats:
        """For each effect in each group, the share of its population that has no counterpart in the other arm."""
        e, d, found = self.propensity, self.treated, []
        for _, rows in groups or [(None, np.ones(len(d), dtype=bool))]:
            everyone, treated, _ = self._populations(rows)
            if min((d & rows).sum(), (~d & rows).sum()) < 2 or (e * (1 - e)) @ rows < 0.5:
                found += [1.0] * len(ESTIMANDS)
            else:
                alone = _share_alone(everyone, rows, e) + _share_alone(everyone, rows, 1 - e)
                found += [alone, _share_alone(treated, rows, 1 - e), 0.0]
        return np.array(found)

    def targets(self, groups: Groups | None) -> Targets:
        """The three effects in each group."""
        model, sample, v = self.model, self.model.fit.sample, self.model.verdict.options.treatment
        assert v is not None
        contrast = level_contrast(model, v, model.basis.margins[v].high, np.ones(sample.n, dtype=bool))
        contrast = replace(contrast, length=np.ones(sample.n))
        # From a residual on the weighted scale of the link to one on the scale of the response.
        scale = sample.unit * model.family.slope(model.predictor) / sample.roots
        parts = []
        for name, rows in groups or [(None, contrast.rows)]:
            labels = [(name, estimand) if groups else estimand for estimand in ESTIMANDS]
            found = contrast.targets(model, labels, self._populations(rows))
            parts.append(replace(found, start=self._inverse_propensities(rows) * scale))
        return stack(parts)
