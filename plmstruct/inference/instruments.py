"""The partially linear IV model: two-stage least squares on what the covariates leave of each equation."""

from dataclasses import dataclass, replace

import numpy as np

from plmstruct.arrays import TINY, Floats, standardised
from plmstruct.basis.functions import CONSTANT
from plmstruct.discovery.options import fixed_columns
from plmstruct.discovery.stage import discover
from plmstruct.errors import listing
from plmstruct.fitting.reml import Fit, fit_model
from plmstruct.inference.covariance import Covariance
from plmstruct.inference.discontinuity import Discontinuity, Threshold, threshold_of
from plmstruct.inference.equations import Equations, equation_for, equations_of, orthonormalising, residuals_on
from plmstruct.inference.identification import identify
from plmstruct.inference.model import Model
from plmstruct.inference.reduced_form import ReducedForm
from plmstruct.inference.targets import Estimates
from plmstruct.limits import MIN_SPARE_ROWS

_HIGHEST_POWER = 4
_EXPLAINED = 1e-4  # share of a variable's variance below which the covariates leave nothing of it


@dataclass(frozen=True, kw_only=True)
class Instrumented:
    """Arrays are weighted residuals on the columns of ``fit``. The instruments are orthonormal."""

    label: str
    fit: Fit
    outcome: Floats
    treatment: Floats
    instruments: Floats
    whitener: Floats  # from the user's instruments to those
    whole_treatment: Floats  # with nothing but the absorbed effects taken out
    equations: Equations
    plain_slope: float = np.nan  # with the controls' columns as the user gave them
    discontinuity: Discontinuity | None = None

    @property
    def weights(self) -> Floats:
        """P d / d'P d, where P projects on the instruments."""
        fitted = (self.instruments @ self.treatment) @ self.instruments
        return fitted / (fitted @ self.treatment)

    @property
    def explained(self) -> float:
        """The first stage's partial R^2."""
        return float(np.square(self.instruments @ self.treatment).sum() / (self.treatment @ self.treatment + TINY))

    @property
    def slope(self) -> float:
        return float(self.weights @ self.outcome)

    def estimates(self) -> Estimates:
        unit = self.fit.sample.unit
        return Estimates(
            labels=[self.label],
            values=np.array([self.slope]),
            fit=self.fit,
            residual=(self.outcome - self.slope * self.treatment) / unit,
            direct=unit * self.weights[None],
        )

    def allowing_for_slope(self, found: Estimates) -> Estimates:
        """Another estimate moves with the instrumented slope as far as its weights follow the treatment."""
        moved = np.outer(found.applied_to(self.whole_treatment), self.weights)
        return replace(found, direct=-moved if found.direct is None else found.direct - moved)

    def reduced_form(self, covariance: Covariance) -> ReducedForm:
        count = len(self.instruments)
        responses = np.array([self.outcome, self.treatment])
        coefficients = responses @ self.instruments.T
        residuals = responses - coefficients @ self.instruments
        df = self.fit.df - count

        def sandwich(*errors: Floats) -> Floats:
            parts = [
                Estimates(
                    labels=[""] * count, values=np.zeros(count), fit=self.fit, residual=e, direct=self.instruments
                )
                for e in errors
            ]
            return covariance.matrix(parts)

        # The covariance allows for one coefficient outside the fit, and the first stage has ``count``.
        sandwiches = [sandwich(e * np.sqrt((self.fit.df - 1) / df)) for e in residuals]
        sandwiches.append(sandwich(self.outcome - self.slope * self.treatment))
        if covariance.is_classical:
            matrix = np.kron(residuals @ residuals.T / df, np.eye(count))
        else:
            # The sandwich takes the residuals under the null: the reduced form's reject too often with many instruments
            # or few clusters. The statistic is then bounded by the number of clusters, and needs no lower df.
            matrix = sandwich(*responses)
            df = df if covariance.cov_type == "cluster" else covariance.df
        return ReducedForm(
            coefficients=coefficients,
            covariance=matrix.reshape(2, count, 2, count),
            sandwiches=np.array(sandwiches),
            df=df,
            effective_f=float(coefficients[1] @ coefficients[1] / (sandwiches[1].trace() + TINY)),
        )


def _check_left(model: Model, fit: Fit, columns: Floats, by: str) -> None:
    """``columns`` are the treatment and the instruments."""
    assert model.treatment is not None
    titles = [f"The treatment {model.design.names[model.treatment]!r}"]
    titles += [f"The instrument {name!r}" for name in model.source.instrument_names]
    for title, x, residual in zip(titles, columns, residuals_on(fit, columns)):
        if residual @ residual < _EXPLAINED * len(x) * x.var():
            raise ValueError(f"{title} is explained by {by}")


def _check_roles(model: Model, v: int, instruments: Floats) -> None:
    design = model.design
    for built in sorted(model.built_from(v) - model.verdict.options.omitted):
        raise ValueError(
            f"Too few instruments: {design.names[built]!r} is built from the treatment {design.names[v]!r}, so it is "
            "endogenous too, and only one column can be instrumented. Drop it."
        )
    for name, z in zip(model.source.instrument_names, instruments):
        if np.array_equal(z, design.y):
            raise ValueError(f"The instrument {name!r} is the response.")
    if not model.basis.varies(v):
        raise ValueError(f"The treatment {design.names[v]!r} is constant.")


def _in_equations(model: Model, v: int, equations: Equations, columns: Floats) -> Instrumented:
    fit = equations.fit
    treatment, *_ = residuals = residuals_on(fit, columns)
    whitener = orthonormalising(residuals[1:])
    return Instrumented(
        label=model.design.variables[v].labels[0],
        fit=fit,
        outcome=fit.residual * fit.sample.unit,
        treatment=treatment,
        instruments=whitener @ residuals[1:],
        whitener=whitener,
        whole_treatment=fit.sample.within(columns[0]),
        equations=equations,
    )


def _two_stage(model: Model, v: int, columns: Floats) -> Instrumented:
    controls = [w for w in range(len(model.design.variables)) if w not in model.verdict.options.omitted]
    lines = fit_model(model.fit.sample, fixed_columns(model.basis, controls, whole=controls))
    nothing_left = "so nothing is left of it to identify the effect."
    if model.design.absorb:
        _check_left(model, fit_model(lines.sample, [CONSTANT]), columns, f"the absorbed effects, {nothing_left}")
    _check_left(model, lines, columns, f"the covariates, {nothing_left}")
    plain = _in_equations(model, v, Equations(lines), columns)
    name = model.design.names[v]
    if lines.df - len(plain.instruments) < MIN_SPARE_ROWS:
        raise ValueError(f"Too many instruments: {len(columns) - 1:,}, where the covariates leave {lines.df:.0f} rows.")
    if plain.explained > 1 - 1e-9:
        raise ValueError(
            f"The instruments ({listing(list(model.source.instrument_names))}) give the treatment {name!r} exactly, as "
            "it would in other units, so the estimate would be least squares. Drop instruments=, or choose others."
        )

    equations = equations_of(model, columns)
    way_out = "If only its shape in them identifies the effect, hold those covariates linear with linear=."
    _check_left(model, equations.fit, columns, f"the covariates, {nothing_left} {way_out}")
    found = _in_equations(model, v, equations, columns)
    if found.fit.df - len(found.instruments) < MIN_SPARE_ROWS:
        raise ValueError(
            f"Too many instruments: {len(columns) - 1:,}, where the controls leave {found.fit.df:.0f} rows."
        )
    return replace(found, plain_slope=plain.slope if plain.explained else np.nan)


def _threshold_among(model: Model, columns: Floats) -> tuple[int, Threshold] | None:
    """The instrument that is a threshold in a covariate, if any others are only polynomials on its two sides."""
    treatment, instruments = columns[0], columns[1:]
    for j, z in enumerate(instruments):
        is_dummy = np.isin(z, (z.min(), z.max())).all() and abs(np.corrcoef(treatment, z)[0, 1]) < 1 - 1e-9
        threshold = threshold_of(model, z == z.max()) if is_dummy else None
        if threshold:
            powers = np.vander(standardised(model.design.values[threshold.score]), _HIGHEST_POWER + 1)
            by_side = np.hstack([powers, powers * threshold.above[:, None]])
            misses = instruments.T - by_side @ np.linalg.lstsq(by_side, instruments.T)[0]
            return (j, threshold) if (misses.var(axis=0) < 1e-9 * instruments.var(axis=1)).all() else None
    return None


def _fuzzy(model: Model, v: int, columns: Floats) -> Instrumented | None:
    """If the instrument is a threshold: the outcome's jump there, over the treatment's."""
    found = _threshold_among(model, columns)
    if found is None:
        return None
    j, threshold = found
    treatment = columns[0]
    discontinuity = Discontinuity.of(model, threshold)
    in_outcome = discontinuity.jump(model.fit)
    length = np.linalg.norm(in_outcome.weights)
    return Instrumented(
        label=model.design.variables[v].labels[0],
        fit=model.fit,
        outcome=in_outcome.as_response,
        treatment=discontinuity.jump(equation_for(model, treatment)).as_response,
        instruments=in_outcome.weights[None] / length,
        whitener=np.eye(len(columns) - 1)[[j]] * length / np.ptp(columns[1 + j]),
        whole_treatment=model.fit.sample.within(treatment),
        equations=Equations(model.fit),
        discontinuity=discontinuity,
    )


def instrument(model: Model) -> tuple[Model, Instrumented]:
    """From the outcome's model without the treatment, to the structural model and the treatment's slope."""
    design = model.design
    v = model.treatment
    assert design.instruments is not None and v is not None
    _check_roles(model, v, design.instruments)
    columns = np.vstack([design.variables[v].linear_columns(design.values[v]), design.instruments])
    found = _fuzzy(model, v, columns) or _two_stage(model, v, columns)
    if found.explained < 1e-20:
        raise ValueError(f"The instruments do not move the treatment {design.names[v]!r} at all.")
    structural = replace(design, offset=design.offsets + found.slope * columns[0])
    verdict = discover(structural, model.verdict.options, model.basis, model.verdict.relations)
    return identify(verdict, model.source), found
