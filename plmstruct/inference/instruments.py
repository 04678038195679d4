"""The partially linear IV model: two-stage least squares on what the covariates leave of each equation."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from plmstruct.arrays import Floats, centre_and_scale
from plmstruct.basis.functions import CONSTANT
from plmstruct.basis.terms import Key, Term
from plmstruct.discovery.stage import discover
from plmstruct.fitting.reml import Fit, fit_model
from plmstruct.inference.adjustment import with_controls
from plmstruct.inference.covariance import Covariance
from plmstruct.inference.equations import built_from, equation_for, is_assigned_by_cluster
from plmstruct.inference.model import UNDERSMOOTHING, Model, identify
from plmstruct.inference.standing import standing_controls
from plmstruct.inference.targets import Estimates
from plmstruct.kernels.gram import whitener_of
from plmstruct.limits import MIN_SPARE_ROWS

_WEAK = 23.1  # the effective F below which Montiel Olea and Pflueger (2013) cannot rule out a bias of 10%
_PER_INSTRUMENT = 3.0  # added for each further one: the bias over the standard error is about sqrt(count / F)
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
        count, responses = len(self.instruments), np.array([self.outcome, self.treatment])
        coefficients, df = responses @ self.instruments.T, self.fit.df - count
        errors = responses - coefficients @ self.instruments

        def sandwich(*residuals: Floats) -> Floats:
            labels, sample = list(range(count)), self.fit.sample
            parts = [
                Estimates(labels, np.zeros(count), self.fit, e, sample, direct=self.instruments) for e in residuals
            ]
            return covariance.matrix(parts)[0]

        # The covariance allows for one coefficient outside the fit, and the first stage has ``count``.
        noise = sandwich(errors[1] * np.sqrt((self.fit.df - 1) / df)).trace()
        if covariance.kind == "nonrobust":
            matrix = np.kron(errors @ errors.T / df, np.eye(count))
        else:
            # Residuals under the null. Those of the reduced form reject too often with many instruments or few
            # clusters; these bound the statistic by the number of clusters, and need no lower degrees of freedom.
            matrix, df = sandwich(*responses), df if covariance.clusters else covariance.df
        effective_f = float(coefficients[1] @ coefficients[1] / (noise + 1e-300))
        return ReducedForm(coefficients, matrix.reshape(2, count, 2, count), df, effective_f)


@dataclass(frozen=True)
class ReducedForm:
    """The instruments' coefficients for the outcome and for the treatment, and their covariance."""

    coefficients: Floats
    covariance: Floats
    df: float
    effective_f: float

    @property
    def is_weak(self) -> bool:
        return self.effective_f < _WEAK + _PER_INSTRUMENT * (self.coefficients.shape[1] - 1)

    def p_values(self, mixes: Floats) -> Floats:
        """Anderson and Rubin's test that the instruments do not move each mix of the outcome and the treatment."""
        gaps, count = mixes @ self.coefficients, self.coefficients.shape[1]
        inverses = np.linalg.pinv(np.einsum("ma,aibj,mb->mij", mixes, self.covariance, mixes), hermitian=True)
        return special.fdtrc(count, self.df, np.einsum("mi,mij,mj->m", gaps, inverses, gaps).clip(0) / count)

    def interval(self, alpha: float) -> tuple[float, float]:
        """The ends of the set of slopes that the test accepts: infinite if it is unbounded, NaN if it is empty."""
        outcome, treatment = self.coefficients
        slope = outcome @ treatment / (treatment @ treatment)
        variance = np.einsum("a,aibi,b", [1, -slope], self.covariance, [1, -slope]) / (treatment @ treatment)
        step = np.sqrt(max(variance, 1e-12 * slope**2))

        def excess(angles: Floats) -> Floats:
            """At the slopes ``slope + step * tan(angles)``, which reach infinity."""
            mixes = np.column_stack([np.cos(angles), -slope * np.cos(angles) - step * np.sin(angles)])
            return self.p_values(mixes) - alpha

        accepted = np.flatnonzero(excess(_ANGLES) > 0)
        if not len(accepted):
            return np.nan, np.nan
        if accepted[0] == 0 or accepted[-1] == len(_ANGLES) - 1:
            return -np.inf, np.inf
        brackets = _ANGLES[[accepted[0] - 1, accepted[0]]], _ANGLES[[accepted[-1], accepted[-1] + 1]]
        low, high = (np.tan(optimize.brentq(lambda a: excess(np.array([a]))[0], *ends)) for ends in brackets)
        return slope + step * low, slope + step * high

    def notes(self, label: str) -> Iterator[str]:
        if self.is_weak:
            yield (
                f"The instruments may be weak (effective F = {self.effective_f:.1f}), so the interval and "
                f"p-value of {label} are Anderson and Rubin's; its standard error is unreliable."
            )
        if self.coefficients.shape[1] > 1 and np.isnan(self.interval(0.05)[0]):
            yield (
                f"The instruments disagree: no one slope of {label} fits them all at the 5% level. One of them may be "
                "invalid, or the effect may differ between the rows that they move."
            )


def _common_fit(model: Model, responses: list[Floats]) -> Fit:
    """The outcome's fit with the terms of every equation, each as free as any of them has it, and undersmoothed.

    The standing controls of the variables that are not held come on top.
    """
    terms: dict[Key, Term] = {}
    variances: dict[Key, Floats] = {}
    design, outcome = model.design, model.fit
    if is_assigned_by_cluster(model):
        outcome = equation_for(model, design.y - (0 if design.offset is None else design.offset)).fit
    for fit in (outcome, *(equation_for(model, x).fit for x in responses)):
        for key, term in fit.terms.items():
            terms[key] = max(term, terms.get(key, term), key=lambda term: term.resolution)
            variances[key] = np.maximum(UNDERSMOOTHING * fit.variances[key], variances.get(key, 0))
    free = [v for v in model.control_sources if v not in model.verdict.options.held]
    standing = standing_controls(design, model.basis, free, model.omitted_controls)
    return with_controls(outcome.refit(list(terms.values()), 0, variances), dict(ChainMap(*standing.values())))


def _left_of(fit: Fit, x: Floats, what: str, by: str) -> Floats:
    """The weighted residual of ``x`` on this fit's columns. It is an error if there is none."""
    centre, scale = centre_and_scale(x)
    residual = fit.on(fit.sample.with_response((x - centre) / scale)).residual
    if residual @ residual < _EXPLAINED * len(x):
        raise ValueError(f"{what} is {by}, so nothing is left of it to identify the effect.")
    return residual * scale


def instrument(model: Model) -> tuple[Model, Instrumented]:
    """From the outcome's model without the treatment, to the structural model and the treatment's slope."""
    design, options, names = model.design, model.verdict.options, model.source.instrument_names
    assert design.instruments is not None and options.treatment is not None
    variable = design.variables[options.treatment]
    if built := sorted(built_from(model, options.treatment) - options.omitted):
        raise ValueError(
            f"Too few instruments: {design.names[built[0]]!r} is built from the treatment {variable.name!r}, so it is "
            "endogenous too, and only one column can be instrumented. Drop it."
        )
    if copies := [name for name, z in zip(names, design.instruments) if np.array_equal(z, design.y)]:
        raise ValueError(f"The instrument {copies[0]!r} is the response.")
    if model.basis.margins[options.treatment].distinct < 2:
        raise ValueError(f"The treatment {variable.name!r} is constant.")
    treatment = variable.linear_columns(design.values[options.treatment])[0]
    columns = [treatment, *design.instruments]
    titles = [f"The treatment {variable.name!r}", *(f"The instrument {name!r}" for name in names)]
    if design.absorb:  # such a column has no equation to search
        for x, title in zip(columns, titles):
            _left_of(fit_model(model.fit.sample, [CONSTANT]), x, title, "explained by the absorbed effects")
    common = _common_fit(model, columns)
    left = np.array([_left_of(common, x, title, "explained by the covariates") for x, title in zip(columns, titles)])
    gram = left[1:] @ left[1:].T
    whitener = whitener_of(gram, 1e-9 * gram.diagonal())
    instruments, outcome = whitener[whitener.diagonal() > 0] @ left[1:], common.residual * common.sample.unit
    if common.df - len(instruments) < MIN_SPARE_ROWS:
        raise ValueError(
            f"Too many instruments: {len(instruments):,}, where the covariates leave {common.df:.0f} rows."
        )
    found = Instrumented(variable.labels[0], common, outcome, left[0], instruments, common.sample.within(treatment))
    if np.square(found.instruments @ found.treatment).sum() < 1e-20 * (found.treatment @ found.treatment):
        raise ValueError(f"The instruments do not move the treatment {variable.name!r} at all.")
    structural = replace(design, offset=found.slope * treatment + (0 if design.offset is None else design.offset))
    verdict = discover(structural, options, model.basis, model.verdict.relations)
    return identify(verdict, model.source), found
