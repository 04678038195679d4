"""A variable's curve with its band.

The band adds the prior's expectation of the smoothing bias to the sandwich variance (Nychka 1988), so that it covers on
average along the curve. A covariance is passed as a *factor*: a matrix whose product with its own transpose it is.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from plmstruct.arrays import Floats, Mask, covariance_factor, sums_of_squares
from plmstruct.basis.functions import as_array
from plmstruct.chunks import by_rows
from plmstruct.data.columns import encode
from plmstruct.errors import warn, warn_if_outside
from plmstruct.inference.adjustment import Adjustment, Controls
from plmstruct.inference.analysis import COLUMNS, Analysis, as_ratios, interval_table
from plmstruct.inference.curves import Heights, Profile
from plmstruct.inference.model import Model
from plmstruct.inference.prediction import HELD
from plmstruct.inference.targets import Targets, estimate, is_estimable, within_groups
from plmstruct.likelihoods.glm import DIVERGING

_GRID_POINTS = 100
_DRAWS = 5_000
# A curve may be rougher than REML found, so the prior for the bias is undersmoothed by these factors.
_POINTWISE = 1.6
_UNIFORM = 8.0  # this band must also hold where the curve bends most


def estimate_curve(
    analysis: Analysis, v: int, curve: Heights, uniform: bool = False, rows: Mask | None = None
) -> tuple[Floats, Floats]:
    """The values, adjusted for the controls, and the factor of their covariance."""
    study = analysis.study
    model = study.model
    fit = model.fit
    # A curve has few independent functionals, however many points it has.
    mixing, sizes, _ = np.linalg.svd(curve.functionals @ fit.root.T, full_matrices=False)
    mixing = mixing[:, sizes > 1e-7 * sizes[0]]
    if not mixing.size:
        return curve.values, np.zeros((len(curve.values), 1))
    reduced = curve.mixed(mixing.T)
    count = len(reduced.values)
    targets = Targets(
        labels=list(range(count)), owners=np.full(count, v), values=reduced.values, functionals=reduced.functionals
    )

    # A curve keeps REML's smoothing, and a line is estimated as a slope is.
    is_curved = v in model.verdict.nonlinear
    if rows is not None and model.pools(v, rows):
        targets = within_groups(targets, fit if is_curved else model.undersmoothed, [rows] * count)
    if is_curved:
        found = study.estimate(
            targets, fit, study.adjusting(fit), fit.undersmoothed(_UNIFORM if uniform else _POINTWISE)
        )
    else:
        found = study.estimate(targets)
    factor = mixing @ covariance_factor(analysis.joint([found]).covariance)
    if curve.sampling.any():
        factor = np.hstack([factor, covariance_factor(curve.sampling @ curve.sampling.T)])
    return curve.values + mixing @ (found.values - reduced.values), factor


def prediction_errors(analysis: Analysis, values: Floats) -> Floats:
    """The standard error of the linear predictor at ``values``, variables by rows; NaN where one is missing."""
    model = analysis.model
    fit = model.fit
    sample = fit.sample
    count = len(fit.columns)
    targets = Targets.linear(list(range(count)), [0] * count, sample.unit * np.eye(count), fit)
    found = estimate(fit, Adjustment.of(model, fit, Controls()), targets, fit.undersmoothed(_POINTWISE))
    factor = covariance_factor(analysis.joint([found]).covariance)

    # Absorbed effects leave only differences from the mean row. A mean response has the error of that mean too.
    columns = as_array(fit.columns)
    centre = np.zeros(count)
    of_mean = 0.0
    if sample.absorber:
        centre = model.basis.moments(model.design.values, columns, model.design.row_weights)[0] / sample.n
        if "response" in model.likelihood.scales:
            of_mean = sample.unit**2 * fit.scale / (sample.n * sample.mean_weight)

    is_complete = ~np.isnan(values).any(axis=0)
    at = values.compress(is_complete, axis=1)
    for v in model.verdict.nonlinear:
        at[v] = model.basis.margins[v].held(at[v])

    def variances(rows: slice) -> Floats:
        own = model.basis.evaluate(at, columns, rows).T - centre
        return np.where(np.abs(own @ model.divergence) > DIVERGING, np.nan, sums_of_squares(own @ factor))

    errors = np.full(values.shape[1], np.nan)
    errors[is_complete] = np.sqrt(by_rows((), at.shape[1], count, variances) + of_mean)
    if np.isnan(errors[is_complete]).any():
        warn("Some of these rows are predicted perfectly (separation), so they have no standard error or interval.")
    return errors


def _uniform_critical(analysis: Analysis, factor: Floats, alpha: float) -> float:
    """The quantile of the largest absolute t over the points, by simulation with fixed draws."""
    errors = np.linalg.norm(factor, axis=1)
    varies = errors > 1e-9 * errors.max()
    draws = factor[varies] @ np.random.default_rng(0).standard_normal((factor.shape[1], _DRAWS))
    largest = np.abs(draws / errors[varies, None]).max(axis=0, initial=0)
    pointwise_level = 2 * special.ndtr(-np.quantile(largest, 1 - alpha))
    return analysis.critical(min(pointwise_level, alpha))


def _read_points(model: Model, v: int, grid: Any) -> tuple[Floats, pd.Index]:
    """The values at which the curve is wanted, and their labels."""
    variable = model.design.variables[v]
    margin = model.basis.margins[v]
    if grid is None:
        points = np.linspace(margin.low, margin.high, _GRID_POINTS) if margin.support is None else margin.support
        return points, pd.Index(variable.levels or variable.decode(points), name=variable.name)
    given = pd.Series(grid if np.ndim(grid) == 1 else np.ravel(grid))
    points = encode(given, variable)
    if not np.isfinite(points).all():
        raise ValueError("grid and reference must hold finite numbers.")
    if v in model.verdict.nonlinear or model.mover.followers(v):
        warn_if_outside(points[~margin.is_far(points)], (margin.low, margin.high), variable.name, HELD)
    return points, pd.Index(points if given.dtype.kind in "iub" else given, name=variable.name)


@dataclass(frozen=True, kw_only=True)
class PartialEffect:
    """What the user asks of ``partial_effect``. Each private method gives values and their covariance's factor."""

    analysis: Analysis
    v: int
    reference: Any = None
    derivative: bool = False
    uniform: bool = False
    scale: str = "link"

    @property
    def on_response(self) -> bool:
        return self.scale == "response"

    def _origin(self) -> Floats:
        return _read_points(self.analysis.model, self.v, [self.reference])[0]

    def _of_number(self, points: Floats, rows: Mask) -> tuple[Floats, Floats]:
        model = self.analysis.model
        profile = Profile(model, self.v, rows)
        at = points if self.reference is None else np.append(points, self._origin())
        if self.v in model.verdict.nonlinear:
            at = profile.margin.held(at)
        if self.derivative:
            curve = profile.slopes(at, self.on_response)
        else:
            curve = profile.response_heights(at) if self.on_response else profile.heights(at)
        if self.reference is not None:
            curve = curve.mixed(np.column_stack([np.eye(len(points)), -np.ones(len(points))]))
        if not is_estimable(model.fit, curve.functionals[curve.functionals.any(axis=1)]).all():
            name = model.design.names[self.v]
            warn(f"The linear part of {name!r} is not identified: the curve is known only up to a straight line.")
        return estimate_curve(self.analysis, self.v, curve, self.uniform, rows)

    def _of_factor(self, points: Floats, rows: Mask) -> tuple[Floats, Floats]:
        """Each level against the first, or against the reference."""
        effects = self.analysis.study.average_effects([self.v], [(None, rows)], on_link=not self.on_response)
        joint = self.analysis.joint([effects.estimates])
        contrasts = np.eye(len(points))[:, 1:]
        if self.reference is not None:
            contrasts = contrasts - contrasts[int(self._origin()[0])]
        is_lost = np.abs(contrasts) @ ~effects.estimable > 0
        if is_lost.any():
            name = self.analysis.model.design.names[self.v]
            warn(f"Some levels of {name!r} have no effect of their own: see the attribute unidentified.")
        return np.where(is_lost, np.nan, contrasts @ joint.values), contrasts @ covariance_factor(joint.covariance)

    def _of_own_slope(self, points: Floats, alpha: float) -> Floats:
        """A line with the slope that the treatment's design gives, as points by the columns of a table."""
        analysis = self.analysis
        design = analysis.model.design
        variable = design.variables[self.v]
        if self.reference is not None:
            origin = self._origin()[0]
        else:
            origin = 0 if variable.levels else np.average(design.values[self.v], weights=design.row_weights)
        lever = np.full(len(points), float(self.reference is None)) if self.derivative else points - origin
        value, error, *limits, _ = analysis.with_tests(analysis.slopes, alpha).loc[variable.labels[0]]
        band = np.array([sorted(x * np.array(limits)) if x else [0, 0] for x in lever])
        return np.column_stack([lever * value, np.abs(lever) * error, band])

    def table(self, grid: Any, alpha: float, by: Any = None) -> pd.DataFrame:
        analysis = self.analysis
        model = analysis.model
        variable = model.design.variables[self.v]
        has_own_slope = analysis.study.has_own_slope and self.v == model.treatment
        if model.is_separated(self.v) or not (has_own_slope or len(model.own_columns(self.v))):
            raise ValueError(f"{variable.name!r} has no estimate; see the attribute unidentified.")
        if variable.levels and (grid is not None or self.derivative):
            raise ValueError(f"grid and derivative do not apply to the factor {variable.name!r}.")
        points, index = _read_points(model, self.v, grid)
        if has_own_slope:
            if by is not None or self.on_response:
                raise ValueError(
                    f"The instruments or the threshold give {variable.name!r} one slope, on the scale of the link. For "
                    "its effect by group, fit each group's rows apart."
                )
            table = pd.DataFrame(self._of_own_slope(points, alpha), index, COLUMNS)
            return as_ratios(table) if self.scale == "ratio" else table
        effect = self._of_factor if variable.levels else self._of_number

        def among(rows: Mask) -> pd.DataFrame:
            values, factor = effect(points, rows)
            errors = np.where(np.isnan(values), np.nan, np.linalg.norm(factor, axis=1))
            critical = _uniform_critical(analysis, factor, alpha) if self.uniform else analysis.critical(alpha)
            table = interval_table(values, errors, critical, index)
            return as_ratios(table) if self.scale == "ratio" else table

        if by is None:
            return among(np.ones(model.design.n, dtype=bool))
        groups, name = analysis.groups(by)
        return pd.concat({level: among(rows) for level, rows in groups}, names=[name, variable.name])
