"""The partially linear IV model: two-stage least squares on what the covariates leave of each equation."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from plmstruct.arrays import Floats, centre_and_scale
from plmstruct.basis.terms import Key, Term
from plmstruct.discovery.stage import discover
from plmstruct.fitting.families import Family
from plmstruct.fitting.reml import Fit
from plmstruct.inference.covariance import Covariance
from plmstruct.inference.model import UNDERSMOOTHING, Model, identify
from plmstruct.inference.targets import Estimates
from plmstruct.inference.treatment import equation_for
from plmstruct.kernels.gram import whitener_of

WEAK = 23.1  # the effective F below which Montiel Olea and Pflueger (2013) cannot rule out a bias of 10%
_EXPLAINED = 1e-4  # share of a variable's variance below which the covariates leave nothing of it
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 2001)


@dataclass(frozen=True)
class Instrumented:
    """Arrays are weighted residuals on the covariates' terms in any equation. The instruments are orthonormal."""

    label: str
    fit: Fit
    outcome: Floats
    treatment: Floats
    instruments: Floats
    whole_treatment: Floats  # with nothing but the absorbed effects taken out

    @property
    def weights(self) -> Floats:
        fitted = (self.instruments @ self.treatment) @ self.instruments
        return fitted / (fitted @ self.treatment)

    @property
    def slope(self) -> float:
        return float(self.weights @ self.outcome)

    def estimates(self) -> Estimates:
        unit, residual = self.fit.sample.unit, self.outcome - self.slope * self.treatment
        return Estimates(
            [self.label],
            np.array([self.slope]),
            self.fit,
            residual / unit,
            self.fit.sample,
            direct=unit * self.weights[None],
        )

    def allowing_for_slope(self, found: Estimates) -> Estimates:
        """Another estimate moves with the instrumented slope as far as its weights follow the treatment."""
        moved = np.outer(found.all_weights() @ self.whole_treatment, self.weights)
        return replace(found, direct=(0 if found.direct is None else found.direct) - moved)

    def reduced_form(self, covariance: Covariance) -> "ReducedForm":
        count, parts = len(self.instruments), []
        for response in (self.outcome, self.treatment):
            values = self.instruments @ response
            residual = response - values @ self.instruments
            parts.append(
                Estimates(list(range(count)), values, self.fit, residual, self.fit.sample, direct=self.instruments)
            )
        matrix = covariance.matrix(parts)[0]
        if covariance.kind == "nonrobust":  # its errors are constants, which lose the two equations' correlation
            errors = np.array([part.residual for part in parts])
            matrix = np.kron(errors @ errors.T / (self.fit.df - count), np.eye(count))
        return ReducedForm(np.array([part.values for part in parts]), matrix.reshape(2, count, 2, count), covariance.df)


@dataclass(frozen=True)
class ReducedForm:
    """The instruments' coefficients for the outcome and for the treatment, and their covariance."""

    coefficients: Floats
    covariance: Floats
    df: float

    @property
    def effective_f(self) -> float:
        return float(self.coefficients[1] @ self.coefficients[1] / (self.covariance[1, :, 1].trace() + 1e-300))

    def p_values(self, mixes: Floats) -> Floats:
        """Anderson and Rubin's test that the instruments do not move each mix of the outcome and the treatment."""
        gaps, count = mixes @ self.coefficients, self.coefficients.shape[1]
        inverses = np.linalg.pinv(np.einsum("ma,aibj,mb->mij", mixes, self.covariance, mixes), hermitian=True)
        return special.fdtrc(count, self.df, np.einsum("mi,mij,mj->m", gaps, inverses, gaps) / count)

    def interval(self, slope: float, error: float, alpha: float) -> tuple[float, float]:
        """The ends of the set of slopes that the test accepts: infinite if it is unbounded, NaN if it is empty."""

        def excess(angles: Floats) -> Floats:
            return (
                self.p_values(np.column_stack([np.cos(angles), -slope * np.cos(angles) - error * np.sin(angles)]))
                - alpha
            )

        accepted = np.flatnonzero(excess(_ANGLES) > 0)
        if not len(accepted):
            return np.nan, np.nan
        if accepted[0] == 0 or accepted[-1] == len(_ANGLES) - 1:
            return -np.inf, np.inf
        brackets = _ANGLES[[accepted[0] - 1, accepted[0]]], _ANGLES[[accepted[-1], accepted[-1] + 1]]
        low, high = (np.tan(optimize.brentq(lambda a: excess(np.array([a]))[0], *ends)) for ends in brackets)
        return slope + error * low, slope + error * high


def instrument(model: Model) -> tuple[Model, Instrumented]:
    """From the outcome's model without the treatment, to the structural model and the treatment's slope."""
    design, options, names = model.design, model.verdict.options, model.source.instrument_names
    assert design.instruments is not None and options.treatment is not None
    variable = design.variables[options.treatment]
    treatment = variable.linear_columns(design.values[options.treatment])[0]
    terms: dict[Key, Term] = {}
    variances: dict[Key, Floats] = {}
    for fit in (model.fit, *(equation_for(model, x, Family()).fit for x in (treatment, *design.instruments))):
        for key, term in fit.terms.items():
            terms[key] = max(term, terms.get(key, term), key=lambda term: term.resolution)
            variances[key] = np.maximum(UNDERSMOOTHING * fit.variances[key], variances.get(key, 0))
    common = model.fit.refit(list(terms.values()), 0, variances)

    def left_of(x: Floats, what: str) -> Floats:
        centre, scale = centre_and_scale(x)
        residual = common.on(common.sample.with_response((x - centre) / scale)).residual
        if residual @ residual < _EXPLAINED * design.n:
            raise ValueError(
                f"{what} is explained by the covariates{' and the absorbed effects' * bool(design.absorb)}."
            )
        return residual * scale

    instruments = np.array([left_of(z, f"The instrument {name!r}") for z, name in zip(design.instruments, names)])
    gram = instruments @ instruments.T
    whitener = whitener_of(gram, 1e-9 * gram.diagonal())
    found = Instrumented(
        variable.labels[0],
        common,
        common.residual * common.sample.unit,
        left_of(treatment, f"The treatment {variable.name!r}"),
        whitener[whitener.diagonal() > 0] @ instruments,
        common.sample.within(treatment),
    )
    if np.square(found.instruments @ found.treatment).sum() < 1e-20 * (found.treatment @ found.treatment):
        raise ValueError(f"The instruments do not move the treatment {variable.name!r} at all.")
    structural = replace(design, offset=found.slope * treatment + (0 if design.offset is None else design.offset))
    verdict = discover(structural, options, model.basis, model.verdict.relations)
    return identify(verdict, model.source), found
