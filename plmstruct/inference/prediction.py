"""The fitted function alone, without the rows that it was fitted on."""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.basis.functions import CONSTANT, Basis, as_array, column_of
from plmstruct.errors import ExtrapolationWarning, warn, warn_if_outside
from plmstruct.fitting.families import Family
from plmstruct.fitting.sample import by_rows, predict, sum_over_rows
from plmstruct.inference.model import Model
from plmstruct.kernels.gram import whitener_of

HELD = "its curve is held at the nearest end"
_MOST_COLUMNS = 100  # in the distance from the data
_UNUSUAL = 0.99  # quantile of that distance in the data, beyond which h is held near its fitted range
_SLACK = 0.1  # of that range
_FAR = 2.0  # times the greatest distance in the data, beyond which a row gets a warning


@dataclass(frozen=True)
class Support:
    """A row's distance from the data: its leverage in a regression on each variable's smoothest functions."""

    columns: Ints
    whitener: Floats

    @classmethod
    def of(cls, model: Model) -> "Support":
        basis, nonlinear, columns = model.basis, model.verdict.nonlinear, [CONSTANT]
        for v in (v for v in model.verdict.order if basis.can_curve(v)):
            columns += basis.lines(v)
            columns += [column_of(f) for degree in (2, 3) for f in basis.of_degree(v, degree) if v in nonlinear]
        columns += [c for key, term in model.fit.terms.items() if key.kind == "product" for c in term.columns[:1]]
        numbers, values = as_array(columns[:_MOST_COLUMNS]), model.design.values

        def products(rows: slice) -> Floats:
            matrix = basis.evaluate(values, numbers, rows)
            return matrix @ matrix.T

        gram = sum_over_rows(model.design.n, len(numbers), products)
        return cls(numbers, whitener_of(gram, 1e-9 * gram.diagonal()))

    def distances(self, basis: Basis, values: Floats) -> Floats:
        def squares(rows: slice) -> Floats:
            return np.square(self.whitener @ basis.evaluate(values, self.columns, rows)).sum(axis=0)

        return by_rows((), values.shape[1], len(self.columns), squares)


@dataclass(frozen=True)
class Predictor:
    basis: Basis
    family: Family
    names: list[str]
    nonlinear: list[int]
    columns: Ints
    coefficients: Floats  # on the scale of the link
    in_h: Mask
    level: float
    h_range: tuple[float, float]
    support: Support
    unusual: float
    far: float

    @classmethod
    def of(cls, model: Model, instrumented: float | None = None) -> "Predictor":
        """``instrumented`` is the slope of a treatment that is outside the fit."""
        fit, design, basis, nonlinear = model.fit, model.design, model.basis, sorted(model.verdict.nonlinear)
        columns, coefficients = as_array(fit.columns), fit.sample.unit * fit.coefficients
        in_h = basis.holds(columns, nonlinear)
        h = predict(basis, design.values, columns[in_h], coefficients[in_h])
        level = fit.sample.centre
        if design.absorb:  # they are left out, as deviations around a weighted mean of zero
            rest = model.predictor - h - predict(basis, design.values, columns[~in_h], coefficients[~in_h])
            level = _mean_level(model, rest - (0 if design.offset is None else design.offset))
        if instrumented is not None and (v := model.verdict.options.treatment) is not None:
            centre, scale = (0, 1) if basis.is_factor[v] else (basis.margins[v].centre, basis.margins[v].scale)
            columns, in_h = np.vstack([columns, as_array(basis.lines(v, whole=True))]), np.append(in_h, False)
            coefficients, level = np.append(coefficients, instrumented * scale), level + instrumented * centre
        support, slack = Support.of(model), _SLACK * np.ptp(h)
        unusual, farthest = np.quantile(support.distances(basis, design.values), [_UNUSUAL, 1])
        h_range = h.min() - slack, h.max() + slack
        parts = columns, coefficients, in_h, level, h_range, support, unusual, _FAR * farthest
        return cls(basis, model.family, design.names, nonlinear, *parts)

    def link(self, values: Floats, quiet: bool = False) -> Floats:
        """At complete ``values``, variables by rows, with no offset and no absorbed effects."""
        held = values.copy()
        for v, margin in enumerate(self.basis.margins[: len(values)]):
            held[v] = margin.held(values[v])
            if v in self.nonlinear and not quiet:
                warn_if_outside(values[v][held[v] != values[v]], (margin.low, margin.high), self.names[v], HELD)
        h = predict(self.basis, held, self.columns[self.in_h], self.coefficients[self.in_h])
        distances = self.support.distances(self.basis, held)
        tame = np.where(distances > self.unusual, h.clip(*self.h_range), h)
        inside = (held == values)[self.nonlinear].all(axis=0)  # the others have had their warning
        if not quiet and (count := np.count_nonzero(((distances > self.far) | (tame != h)) & inside)):
            warn(
                f"Extrapolation: {count:,} row(s) combine values that are far from the joint data; "
                "the model says little there.",
                ExtrapolationWarning,
            )
        return self.level + tame + predict(self.basis, values, self.columns[~self.in_h], self.coefficients[~self.in_h])

    def __call__(self, values: Floats, offset: Floats | float = 0.0, quiet: bool = False) -> Floats:
        """The mean response; NaN where a value is missing."""
        complete, out = ~np.isnan(values).any(axis=0), np.full(values.shape[1], np.nan)
        out[complete] = self.link(values if complete.all() else values.compress(complete, axis=1), quiet)
        return self.family.mean(out + offset)


def _mean_level(model: Model, effects: Floats) -> float:
    """The constant that, in place of the absorbed effects, leaves the mean response as it is under a log link."""
    if model.family.name != "poisson":
        return float(np.average(effects, weights=model.design.weights))
    means = [np.average(np.exp(x), weights=model.design.weights) for x in (model.predictor, model.predictor - effects)]
    return float(np.log(means[0] / means[1]))
