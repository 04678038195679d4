"""The fitted function alone, without the rows that it was fitted on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from plmstruct.arrays import TINY, Floats, Ints, Mask, sums_of_squares
from plmstruct.basis.functions import CONSTANT, Basis, as_array, column_of
from plmstruct.chunks import by_rows
from plmstruct.discovery.shared_values import shared_part
from plmstruct.errors import ExtrapolationWarning, warn, warn_if_outside
from plmstruct.fitting.reml import Fit
from plmstruct.inference.model import Model
from plmstruct.kernels.gram import whitener_of
from plmstruct.likelihoods.base import Likelihood

HELD = "its curve is held at the nearest end"
_UNUSUAL = 0.99  # quantile of the distance in the data, beyond which h is held near its fitted range
_OVERSHOOT = 0.1  # of that range
_FAR = 2.0  # times the greatest distance in the data, beyond which a row gets a warning


@dataclass(frozen=True)
class Distance:
    """A row's distance from the data: its leverage in a regression on each variable's smoothest functions."""

    basis: Basis
    columns: Ints
    whitener: Floats

    @classmethod
    def of(cls, model: Model) -> "Distance":
        basis = model.basis
        columns = [CONSTANT]
        for v in filter(basis.can_curve, model.verdict.order):
            columns += basis.lines(v)
            if v in model.verdict.nonlinear:
                columns += [column_of(bend) for degree in (2, 3) for bend in basis.of_degree(v, degree)]
        columns += [block.columns[0] for block in model.fit.blocks if len(block.term.curved_variables) > 1]
        gram = basis.gram(model.design.values, columns)
        return cls(basis, as_array(columns), whitener_of(gram, 1e-9 * gram.diagonal()))

    def __call__(self, values: Floats) -> Floats:
        def leverage(rows: slice) -> Floats:
            return sums_of_squares((self.whitener @ self.basis.evaluate(values, self.columns, rows)).T)

        return by_rows((), values.shape[1], len(self.columns), leverage)


def _group_levels(fit: Fit, v: int) -> pd.Series:
    """By the values of a variable that marks groups, the best linear predictor of their shared error.

    That is a group's mean residual times m / (m + (1 - r) / r), for m rows with the correlation r (Henderson 1975).
    """
    sample = fit.sample
    values, groups = np.unique(sample.design.values[v], return_inverse=True)
    correlation = np.clip(shared_part(fit, groups)[0], TINY, 1)
    prior_weight = sample.mean_weight * (1 - correlation) / correlation
    sums = np.bincount(groups, fit.residual * sample.roots)
    return pd.Series(sample.unit * sums / (np.bincount(groups, sample.roots**2) + prior_weight), values)


@dataclass(frozen=True, kw_only=True)
class Predictor:
    basis: Basis
    likelihood: Likelihood
    names: list[str]
    nonlinear: list[int]
    columns: Ints
    coefficients: Floats  # on the scale of the link
    in_h: Mask  # of the columns
    level: float
    group_levels: dict[int, pd.Series]  # of any variable whose values mark groups
    h_range: tuple[float, float]
    distance: Distance
    unusual: float  # the distance beyond which h is held in its range
    far: float  # and that beyond which the user is warned

    @classmethod
    def of(cls, model: Model, instrumented_slope: float | None = None) -> "Predictor":
        fit = model.fit
        design = model.design
        basis = model.basis
        nonlinear = sorted(model.verdict.nonlinear)
        columns = as_array(fit.columns)
        coefficients = fit.sample.unit * fit.coefficients
        level = fit.sample.centre
        if fit.sample.absorber:
            effects = fit.predictor - design.offsets - basis.combine(design.values, columns, coefficients)
            level = model.likelihood.common_level(fit, effects)
        if instrumented_slope is not None and model.treatment is not None:  # its line is outside the fit
            v = model.treatment
            margin = basis.margins[v]
            centre, scale = (0, 1) if basis.is_factor[v] else (margin.centre, margin.scale)
            columns = np.vstack([columns, as_array(basis.lines(v, whole=True))])
            coefficients = np.append(coefficients, instrumented_slope * scale)
            level += instrumented_slope * centre

        in_h = basis.holds(columns, nonlinear)
        h = basis.combine(design.values, columns[in_h], coefficients[in_h])
        overshoot = _OVERSHOOT * np.ptp(h)
        distance = Distance.of(model)
        unusual, farthest = np.quantile(distance(design.values), [_UNUSUAL, 1])
        marker = model.verdict.marker
        return cls(
            basis=basis,
            likelihood=model.likelihood,
            names=design.names,
            nonlinear=nonlinear,
            columns=columns,
            coefficients=coefficients,
            in_h=in_h,
            level=level,
            group_levels={} if marker is None else {marker: _group_levels(fit, marker)},
            h_range=(h.min() - overshoot, h.max() + overshoot),
            distance=distance,
            unusual=unusual,
            far=_FAR * farthest,
        )

    def _at_complete(self, values: Floats, quiet: bool) -> Floats:
        margins = self.basis.margins
        held = np.array([margin.held(x) for margin, x in zip(margins, values)])
        h = self.basis.combine(held, self.columns[self.in_h], self.coefficients[self.in_h])
        distances = self.distance(held)
        bounded = np.where(distances > self.unusual, h.clip(*self.h_range), h)
        if not quiet:
            is_outside = held != values
            for v in self.nonlinear:
                warn_if_outside(values[v][is_outside[v]], (margins[v].low, margins[v].high), self.names[v], HELD)
            is_far = ((distances > self.far) | (bounded != h)) & ~is_outside[self.nonlinear].any(axis=0)
            if is_far.any():
                warn(
                    f"Extrapolation: {is_far.sum():,} row(s) combine values that are far from the joint data; "
                    "the model says little there.",
                    ExtrapolationWarning,
                )
        linear = self.basis.combine(values, self.columns[~self.in_h], self.coefficients[~self.in_h])
        for v, levels in self.group_levels.items():
            linear += levels.reindex(values[v], fill_value=0).to_numpy()
        return self.level + bounded + linear

    def link(self, values: Floats, quiet: bool = False) -> Floats:
        """At ``values``, variables by rows, with no offset and no absorbed effects; NaN where a value is missing."""
        complete = ~np.isnan(values).any(axis=0)
        link = np.full(values.shape[1], np.nan)
        link[complete] = self._at_complete(values if complete.all() else values.compress(complete, axis=1), quiet)
        return link

    def __call__(self, values: Floats) -> Floats:
        """The mean response."""
        return self.likelihood.mean(self.link(values))
