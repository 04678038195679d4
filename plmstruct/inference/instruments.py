"""The partially linear IV model: two-stage least squares on what the covariates leave of each equation."""

from dataclasses import dataclass, replace

import numpy as np

from plmstruct.arrays import TINY, Floats, centre_and_scale
from plmstruct.basis.functions import CONSTANT
from plmstruct.discovery.stage import discover
from plmstruct.fitting.reml import Fit, fit_model
from plmstruct.inference.covariance import Correction, Covariance
from plmstruct.inference.equations import common_fit
from plmstruct.inference.identification import identify
from plmstruct.inference.model import Model
from plmstruct.inference.reduced_form import ReducedForm
from plmstruct.inference.targets import Estimates
from plmstruct.kernels.gram import whitener_of
from plmstruct.limits import MIN_SPARE_ROWS

_EXPLAINED = 1e-4  # share of a variable's variance below which the covariates leave nothing of it


@dataclass(frozen=True, kw_only=True)
class Instrumented:
    """Arrays are weighted residuals on the columns of ``fit``. The instruments are orthonormal."""

    label: str
    fit: Fit
    outcome: Floats
    treatment: Floats
    instruments: Floats
    whole_treatment: Floats  # with nothing but the absorbed effects taken out

    @property
    def weights(self) -> Floats:
        """P d / d'P d, where P projects on the instruments."""
        fitted = (self.instruments @ self.treatment) @ self.instruments
        return fitted / (fitted @ self.treatment)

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
        noise = sandwich(residuals[1] * np.sqrt((self.fit.df - 1) / df)).trace()
        if covariance.correction is Correction.CLASSICAL:
            matrix = np.kron(residuals @ residuals.T / df, np.eye(count))
        else:
            # The sandwich takes the residuals under the null: the reduced form's reject too often with many instruments
            # or few clusters. The statistic is then bounded by the number of clusters, and needs no lower df.
            matrix = sandwich(*responses)
            df = df if covariance.cov_type == "cluster" else covariance.df
        return ReducedForm(
            coefficients=coefficients,
            covariance=matrix.reshape(2, count, 2, count),
            df=df,
            effective_f=float(coefficients[1] @ coefficients[1] / (noise + TINY)),
        )


def _residual_on(fit: Fit, x: Floats, what: str, by: str) -> Floats:
    """The weighted residual of ``x`` on this fit's columns. It is an error if there is none."""
    centre, scale = centre_and_scale(x)
    residual = fit.on(fit.sample.with_response((x - centre) / scale)).residual
    if residual @ residual < _EXPLAINED * len(x):
        raise ValueError(f"{what} is explained by {by}, so nothing is left of it to identify the effect.")
    return residual * scale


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


def instrument(model: Model) -> tuple[Model, Instrumented]:
    """From the outcome's model without the treatment, to the structural model and the treatment's slope."""
    design = model.design
    v = model.treatment
    assert design.instruments is not None and v is not None
    _check_roles(model, v, design.instruments)
    variable = design.variables[v]
    treatment = variable.linear_columns(design.values[v])[0]
    columns = [treatment, *design.instruments]
    titles = [f"The treatment {variable.name!r}"]
    titles += [f"The instrument {name!r}" for name in model.source.instrument_names]
    if design.absorb:  # such a column has no equation to search
        for x, title in zip(columns, titles):
            _residual_on(fit_model(model.fit.sample, [CONSTANT]), x, title, "the absorbed effects")

    common = common_fit(model, columns)
    residuals = np.array([_residual_on(common, x, title, "the covariates") for x, title in zip(columns, titles)])
    gram = residuals[1:] @ residuals[1:].T
    whitener = whitener_of(gram, 1e-9 * gram.diagonal())
    found = Instrumented(
        label=variable.labels[0],
        fit=common,
        outcome=common.residual * common.sample.unit,
        treatment=residuals[0],
        instruments=whitener[whitener.diagonal() > 0] @ residuals[1:],
        whole_treatment=common.sample.within(treatment),
    )
    count = len(found.instruments)
    if common.df - count < MIN_SPARE_ROWS:
        raise ValueError(f"Too many instruments: {count:,}, where the covariates leave {common.df:.0f} rows.")
    if np.square(found.instruments @ found.treatment).sum() < 1e-20 * (found.treatment @ found.treatment):
        raise ValueError(f"The instruments do not move the treatment {variable.name!r} at all.")

    structural = replace(design, offset=design.offsets + found.slope * treatment)
    verdict = discover(structural, model.verdict.options, model.basis, model.verdict.relations)
    return identify(verdict, model.source), found
