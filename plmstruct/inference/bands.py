"""A variable's curve with its band.

The band adds the prior's expectation of the smoothing bias to the sandwich variance (Nychka 1988), so that it covers on
average along the curve.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from plmstruct.arrays import Floats, Mask, covariance_factor
from plmstruct.data.columns import encode
from plmstruct.errors import warn, warn_if_outside
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.curves import Curve, Profile
from plmstruct.inference.prediction import HELD
from plmstruct.inference.targets import Targets, is_estimable, within_groups

_GRID_POINTS = 100
_DRAWS = 5_000
# A curve may be rougher than REML found. For the bias: a factor on the variances, and the least t1, times the rows.
_ROUGHER = (1.3, 4.0), (3.0, 20.0)  # pointwise; uniform, which must also hold where the curve bends most


def estimate_curve(
    analysis: Analysis, v: int, curve: Curve, uniform: bool, rows: Mask | None = None
) -> tuple[Floats, Floats]:
    """The values, and a matrix whose product with its own transpose is their covariance."""
    model, fit = analysis.model, analysis.model.fit
    # A curve has few independent functionals, however many points it has.
    mixing, sizes, _ = np.linalg.svd(curve.functionals @ fit.root.T, full_matrices=False)
    mixing = mixing[:, sizes > 1e-7 * sizes[0]]
    if not mixing.size:
        return curve.values, np.zeros((len(curve.values), 1))
    reduced, count = curve.mixed(mixing.T), mixing.shape[1]
    is_curved = v in model.verdict.nonlinear
    factor, roughness = _ROUGHER[uniform]
    prior = fit.undersmoothed(factor, {key: (roughness, 0.0, 0.0) for key in fit.terms if key.kind == "curve"})
    targets = Targets(list(range(count)), np.full(count, v), reduced.values, reduced.functionals)
    if rows is not None and model.pools(v, rows):
        targets = within_groups(targets, fit if is_curved else model.loose, [rows] * count)
    found = analysis.study.estimate(targets, fit, *((fit, prior) if is_curved else ()))
    covariance, shift = analysis.joint([found]).covariance, found.values - reduced.values
    sampling = covariance_factor(curve.sampling @ curve.sampling.T) if curve.sampling.any() else mixing[:, :0]
    return curve.values + mixing @ shift, np.hstack([mixing @ covariance_factor(covariance), sampling])


def _uniform_critical(analysis: Analysis, factor: Floats, alpha: float) -> float:
    """The quantile of the largest absolute t over the points, by simulation with fixed draws."""
    lengths = np.linalg.norm(factor, axis=1)
    units = factor[lengths > 1e-9 * lengths.max()] / lengths[lengths > 1e-9 * lengths.max(), None]
    largest = np.abs(units @ np.random.default_rng(0).standard_normal((factor.shape[1], _DRAWS))).max(axis=0, initial=0)
    level = 2 * special.ndtr(-np.quantile(largest, 1 - alpha))
    return analysis.critical(min(level, alpha))


def _numeric_curve(
    analysis: Analysis, v: int, rows: Mask, points: Floats, reference: Floats | None, derivative: bool, response: bool
) -> Curve:
    profile = Profile(analysis.model, v, rows)
    both = points if reference is None else np.append(points, reference)
    if v in analysis.model.verdict.nonlinear:
        both = profile.margin.held(both)
    curve = (
        profile.on_response(both, derivative) if response else (profile.slopes if derivative else profile.heights)(both)
    )
    return curve if reference is None else curve.mixed(np.hstack([np.eye(len(points)), -np.ones((len(points), 1))]))


def _points(analysis: Analysis, v: int, grid: Any) -> tuple[Floats, pd.Index]:
    model, variable = analysis.model, analysis.model.design.variables[v]
    margin = model.basis.margins[v]
    if grid is None:
        points = np.linspace(margin.low, margin.high, _GRID_POINTS) if margin.support is None else margin.support
        return points, pd.Index(variable.decode(points), name=variable.name)
    given = pd.Series(grid if np.ndim(grid) == 1 else np.ravel(grid))
    if not np.isfinite(points := encode(given, variable)).all():
        raise ValueError("grid and reference must hold finite numbers.")
    if v in model.verdict.nonlinear or model.mover.followers(v):
        warn_if_outside(points[~margin.is_far(points)], (margin.low, margin.high), variable.name, HELD)
    return points, pd.Index(points if given.dtype.kind in "iub" else given, name=variable.name)


def _level_effects(analysis: Analysis, v: int, rows: Mask, reference: Any, response: bool) -> tuple[Floats, Floats]:
    """Each level of a factor against the first, or against ``reference``."""
    effects = analysis.study.average_effects([v], [(None, rows)], on_link=not response)
    joint, count = analysis.joint([effects.estimates]), len(effects.estimable) + 1
    against = np.eye(count)[:, 1:]
    if reference is not None:
        against = against - against[int(encode(pd.Series([reference]), analysis.model.design.variables[v])[0])]
    values = np.where(np.abs(against) @ ~effects.estimable > 0, np.nan, against @ joint.values)
    return values, against @ covariance_factor(joint.covariance)


def partial_effect(
    analysis: Analysis,
    v: int,
    grid: Any,
    alpha: float,
    by: Any,
    derivative: bool,
    uniform: bool,
    reference: Any,
    response: bool,
) -> pd.DataFrame:
    model, variable = analysis.model, analysis.model.design.variables[v]
    instrumented = analysis.study.instrumented if v == model.verdict.options.treatment else None
    if not instrumented and not len(model.own_columns(v)):
        raise ValueError(f"{variable.name!r} has no estimate; see the attribute unidentified.")
    if variable.levels and (grid is not None or derivative):
        raise ValueError(f"grid and derivative do not apply to the factor {variable.name!r}.")
    points, index = _points(analysis, v, grid)
    index = pd.Index(variable.levels, name=variable.name) if variable.levels else index
    origin = None if reference is None or variable.levels else _points(analysis, v, [reference])[0]
    groups, name = ([(None, np.ones(model.design.n, dtype=bool))], "") if by is None else analysis.groups(by)
    response, tables = response and not model.family.is_linear, {}
    for level, rows in groups:
        if instrumented:
            at, x = analysis.slopes.labels.index(instrumented.label), model.design.values[v]
            zero = (
                origin
                if origin is not None
                else 0
                if variable.levels
                else np.average(x[rows], weights=_weights(analysis, rows))
            )
            lever = np.ones(len(points)) if derivative else points - zero
            values, factor = lever * analysis.slopes.values[at], lever[:, None] * analysis.slopes.errors[at]
        elif variable.levels:
            values, factor = _level_effects(analysis, v, rows, reference, response)
        else:
            curve = _numeric_curve(analysis, v, rows, points, origin, derivative, response)
            if not is_estimable(model.fit, curve.functionals[curve.functionals.any(axis=1)]).all():
                warn(
                    f"The linear part of {variable.name!r} is not identified: "
                    "the curve is known only up to a straight line."
                )
            values, factor = estimate_curve(analysis, v, curve, uniform, rows)
        critical = _uniform_critical(analysis, factor, alpha) if uniform else None
        tables[level] = analysis.table(
            values, np.where(np.isnan(values), np.nan, np.linalg.norm(factor, axis=1)), index, alpha, critical
        )
    return tables[None] if by is None else pd.concat(tables, names=[name, variable.name])


def _weights(analysis: Analysis, rows: Mask) -> Floats | None:
    return None if (weights := analysis.model.design.weights) is None else weights[rows]
