"""Doubly robust effects of a two-valued treatment.

The weights start as inverse propensities, and are then corrected to balance the outcome model's columns. That model
lets the effect vary with whatever predicts the treatment, whether or not the search saw it vary.
"""

from dataclasses import dataclass, replace

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.basis.terms import product, term_of
from plmstruct.discovery.stage import Verdict, discover
from plmstruct.fitting.families import EXACTLY, Family, predictor_of
from plmstruct.fitting.reml import FREE, Fit
from plmstruct.fitting.resolution import refine
from plmstruct.inference.effects import Groups, level_contrast, stack
from plmstruct.inference.model import UNDERSMOOTHING, Model
from plmstruct.inference.overlap import THIN
from plmstruct.inference.targets import Targets

ESTIMANDS = ("ATE", "ATT", "ATO")
_MOST_MODIFIERS = 10
_UNMATCHED = 0.3  # share of a population that may lie where less than one row of the other arm is expected
_HEAVIEST = 0.1  # share of an arm's starting weights that one row may have


def equation_for(model: Model, response: Floats, family: Family) -> Verdict:
    """The structure of another response, such as the treatment, in the covariates."""
    verdict = model.verdict
    treatment = verdict.options.treatment
    assert treatment is not None
    omitted = verdict.options.omitted | {
        treatment,
        *verdict.relations.relatives(treatment),
        *model.mover.followers(treatment),
    }
    options = replace(
        verdict.options, family=family, treatment=None, omitted=omitted, forced=frozenset(), min_effect=0.0
    )
    options = replace(
        options, held=options.held - omitted, method="adaptive", alpha=0.3
    )  # a miss costs more than a flag
    return discover(replace(model.design, y=response, offset=None), options, model.basis, verdict.relations)


def _predictive(fit: Fit, variables: list[int]) -> list[int]:
    """The variables that plainly matter to this fit, the plainest first."""
    basis, places = fit.sample.basis, {column: j for j, column in enumerate(fit.fixed)}
    squares = fit.coefficients**2 / (np.square(fit.root).sum(axis=0) * fit.scale + 1e-300)
    strength = {}
    for v in variables:
        lines = [places[c] for c in basis.lines(v) + basis.lines(v, whole=True) if c in places]
        strength[v] = np.inf if any(v in key.variables for key in fit.terms) else squares[lines].max(initial=0)
    return sorted((v for v in variables if strength[v] > 4), key=lambda v: -strength[v])


@dataclass(frozen=True)
class Arms:
    treated: Mask
    propensity: Floats
    model: Model  # of the outcome
    loose: Fit

    @classmethod
    def of(cls, model: Model) -> "Arms":
        design, v = model.design, model.verdict.options.treatment
        assert v is not None
        treated = design.values[v] > model.basis.margins[v].low
        family = Family("gaussian" if design.absorb else "logit")  # a logit cannot absorb short groups
        assignment = equation_for(model, 1.0 * treated, family)
        propensity = family.mean(predictor_of(assignment.fit)).clip(1e-9, 1 - 1e-9)
        most = min(_MOST_MODIFIERS, int(min(treated.sum(), (~treated).sum()) // 15))
        keys = [product(v, w) for w in _predictive(assignment.fit, assignment.order)[:most]]
        terms = {key: term_of(model.basis, key, 1) for key in keys} | assignment.fit.terms | model.fit.terms
        fit = refine(model.family, model.fit, [term for term in terms.values() if term.columns], 15)
        fit = model.family.settle(fit, EXACTLY)[0]
        return cls(
            treated, propensity, replace(model, fit=fit), fit.undersmoothed(UNDERSMOOTHING, dict.fromkeys(keys, FREE))
        )

    @property
    def overlapping(self) -> Mask:
        """The rows like which both arms are seen."""
        own = [np.median(self.propensity[self.treated]), np.median(1 - self.propensity[~self.treated])]
        return (self.propensity >= THIN * own[0]) & (1 - self.propensity >= THIN * own[1])

    def _unmatched(self, population: Floats, rows: Mask, chance: Floats) -> float:
        """The population's share among the rows with the least chance of an arm, which together expect none in it."""
        order = np.flatnonzero(rows)[np.argsort(chance[rows], kind="stable")]
        return float(population[order[chance[order].cumsum() < 1]].sum())

    def targets(self, groups: Groups | None) -> tuple[Targets, Mask]:
        """The three effects in each group, and whether the data can give each."""
        model, e, d = self.model, self.propensity, self.treated
        design, sample = model.design, model.fit.sample
        v, weights = model.verdict.options.treatment, np.ones(design.n) if design.weights is None else design.weights
        assert v is not None
        contrast = level_contrast(model, v, model.basis.margins[v].high, np.ones(design.n, dtype=bool))
        contrast = replace(contrast, length=np.ones(design.n))
        # From a residual on the weighted scale of the link to one on the scale of the response.
        scale = sample.unit * model.family.slope(model.predictor) / sample.roots
        parts, supported = [], []
        for name, rows in groups or [(None, contrast.rows)]:
            shares = np.array([np.ones(design.n), d, (d - e) ** 2]) * weights * rows
            shares /= shares.sum(axis=1, keepdims=True) + 1e-300
            start = np.zeros_like(shares)
            for sign, arm, chance in ((1, d, e), (-1, ~d, 1 - e)):
                raw = np.array([np.ones(design.n), e, e * (1 - e)]) / chance * weights * (arm & rows)
                raw = np.minimum(
                    raw,
                    np.maximum(_HEAVIEST * raw.sum(axis=1), 2 * raw.sum(axis=1) / max((arm & rows).sum(), 1))[:, None],
                )
                start += sign * raw / (raw.sum(axis=1, keepdims=True) + 1e-300)
            labels = [(name, estimand) if groups else estimand for estimand in ESTIMANDS]
            parts.append(replace(contrast.targets(model, labels, shares), start=start * scale))
            lacking = [
                self._unmatched(shares[0], rows, e) + self._unmatched(shares[0], rows, 1 - e),
                self._unmatched(shares[1], rows, 1 - e),
                0,
            ]
            both = min((d & rows).sum(), (~d & rows).sum()) >= 2
            supported += [both and share <= _UNMATCHED for share in lacking]
        return stack(parts), np.array(supported)
