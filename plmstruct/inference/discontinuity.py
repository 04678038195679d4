"""Regression discontinuity: the jump at a threshold, by Calonico, Cattaneo and Titiunik's (2014) robust estimator.

On each side, a local line gives the height at the threshold, and a local parabola over a wider band gives that line's
bias. The height less its bias is a weighted sum of the responses, so its sandwich variance allows for both.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plmstruct.arrays import TINY, Floats, Ints, Mask
from plmstruct.basis.functions import as_array
from plmstruct.data.design import value_name
from plmstruct.dependence.base import FITTED_EXACTLY
from plmstruct.fitting.reml import Fit
from plmstruct.inference.model import Model
from plmstruct.inference.targets import Estimates

_MIN_VALUES = 5  # on each side and within each bandwidth, as a quartic needs
_PILOT = 2.576  # the rule of thumb for a triangular kernel
_NARROWING = 0.8  # the bandwidths with the least squared error are too wide for an interval (Calonico et al. 2020)


class Threshold(NamedTuple):
    score: int  # the running variable
    at: float
    above: Mask
    sign: int  # 1 if the marked rows are those above


def _above(x: Floats, marked: Mask) -> Mask | None:
    """The rows above the threshold in x that decides which are marked, if there is one."""
    above = marked if marked[x.argmax()] else ~marked
    is_split = x[~above].max() < x[above].min()
    return above if is_split and min(len(np.unique(x[side])) for side in (above, ~above)) >= _MIN_VALUES else None


def threshold_of(model: Model, marked: Mask) -> Threshold | None:
    """The covariate that alone decides which rows are marked, unless it is held linear.

    The threshold is zero if it can be. On a lattice it is the nearest marked value, and else the middle of the gap.
    """
    for w in model.verdict.order:
        x = model.design.values[w]
        above = _above(x, marked) if model.basis.can_curve(w) and w not in model.verdict.options.held else None
        if above is not None:
            last, first = x[~above].max(), x[above].min()
            nearest_marked = first if above is marked else last
            at = nearest_marked if np.isclose(first - last, model.basis.margins[w].lattice) else (last + first) / 2
            return Threshold(w, 0.0 if last <= 0 <= first else at, above, 1 if above is marked else -1)
    return None


def held_score(model: Model) -> str | None:
    """The name of a column whose threshold sets the treatment, though the model holds it to a given form."""
    raw = model.source.raw()
    if model.treated is None or raw is None or threshold_of(model, model.treated):
        return None
    numbers = raw.select_dtypes("number").astype(float).dropna(axis=1)
    return next((str(name) for name, x in numbers.items() if _above(x.to_numpy(), model.treated) is not None), None)


class _Polynomial(NamedTuple):
    """A local fit. Its coefficients are ``smoother @ y``, on the first rows of its side."""

    smoother: Floats
    coefficients: Floats
    errors: Floats  # the leave-one-out residuals

    def variance(self, power: int) -> float:
        return float(np.sum((self.smoother[power] * self.errors) ** 2))


@dataclass(frozen=True)
class Side:
    """The rows on one side, nearest first."""

    rows: Ints
    distance: Floats
    y: Floats
    weights: Floats

    def fit(self, degree: int, bandwidth: float) -> _Polynomial:
        count = np.searchsorted(self.distance, bandwidth)
        u = self.distance[:count] / bandwidth
        roots = np.sqrt((1 - u) * self.weights[:count])
        powers = np.vander(u, degree + 1, increasing=True)
        smoother = np.linalg.pinv(powers * roots[:, None]) * roots
        leverage = np.sum(powers * smoother.T, axis=1)
        residual = self.y[:count] - powers @ (smoother @ self.y[:count])
        smoother /= bandwidth ** np.arange(degree + 1)[:, None]
        errors = np.where(1 - leverage > FITTED_EXACTLY, residual / (1 - leverage).clip(FITTED_EXACTLY), self.y.std())
        return _Polynomial(smoother, smoother @ self.y[:count], errors)

    def miss(self, local: _Polynomial, power: int) -> float:
        """The bias of one coefficient, for each unit of the first power that the polynomial lacks."""
        return float(local.smoother[power] @ self.distance[: len(local.errors)] ** len(local.smoother))


def _best_bandwidth(sides: list[Side], degree: int, power: int, pilot: float, wider: float, doubt: float) -> float:
    """For the jump in one coefficient, whose variance is V / h^(2 power + 1) and bias B h^(degree + 1 - power).

    B comes from a polynomial of the next degree at the ``wider`` bandwidth. ``doubt`` times its variance is added to
    its square, which keeps the bandwidth finite where the two sides bend alike.
    """
    order = degree + 1 - power
    variance = bias = bias_variance = 0.0
    for side, sign in zip(sides, ((-1) ** (power + 1), 1)):  # distances run backwards below the threshold
        local = side.fit(degree, pilot)
        bent = side.fit(degree + 1, wider)
        miss = side.miss(local, power) / pilot**order
        variance += local.variance(power) * pilot ** (2 * power + 1)
        bias += sign * miss * bent.coefficients[-1]
        bias_variance += miss**2 * bent.variance(-1)
    squared_bias = bias**2 + doubt * bias_variance + TINY
    return float(((2 * power + 1) * variance / (2 * order * squared_bias)) ** (1 / (2 * degree + 3)))


def _bandwidths(sides: list[Side], x: Floats) -> tuple[float, float]:
    """For the height and for its bias. Each comes from the one before, starting from a quartic on all the rows."""
    least = 1.05 * max(np.unique(side.distance)[_MIN_VALUES - 1] for side in sides)
    most = 1.05 * max(side.distance[-1] for side in sides)
    spread = min(x.std(), np.ptp(np.quantile(x, [0.25, 0.75])) / 1.349)
    pilot = np.clip(_PILOT * spread * len(np.unique(x)) ** -0.2, least, most)
    for_third = np.clip(_best_bandwidth(sides, 3, 3, pilot, most, doubt=0), least, most)
    for_bias = np.clip(_best_bandwidth(sides, 2, 2, pilot, for_third, doubt=3), least, most)
    for_height = _best_bandwidth(sides, 1, 0, pilot, for_bias, doubt=3)
    for_height, for_bias = np.clip(_NARROWING * np.array([for_height, for_bias]), least, most)
    return for_height, max(for_height, for_bias)


@dataclass(frozen=True)
class Jump:
    """In the response's units. The residual is times the root of the rows' weights, and the weights are over it."""

    value: float
    weights: Floats
    residual: Floats

    @property
    def as_response(self) -> Floats:
        """The residual, plus the multiple of the weights that makes them give the jump."""
        return self.residual + self.weights * (self.value - self.weights @ self.residual) / (
            self.weights @ self.weights
        )


def _adjusted_response(model: Model, fit: Fit, threshold: Threshold) -> Floats:
    """The response, less what the fit gives to absorbed effects and to covariates that do not move with the score."""
    assert model.treatment is not None
    moving = {threshold.score, model.treatment} | model.built_from(threshold.score) | model.built_from(model.treatment)
    sample = fit.sample
    own = fit.columns_holding(moving)
    fitted = model.basis.combine(sample.design.values, as_array(fit.columns)[own], fit.coefficients[own])
    adjusted = sample.unit * (fitted + fit.residual / sample.roots)
    level = np.average(fit.predictor - sample.design.offsets - sample.unit * fitted, weights=sample.roots**2)
    return adjusted + level


@dataclass(frozen=True, kw_only=True)
class Discontinuity:
    """Distances and bandwidths are in units of ``scale``, the score's standard deviation."""

    model: Model
    threshold: Threshold
    scale: float
    bandwidths: tuple[float, float]

    @classmethod
    def of(cls, model: Model, threshold: Threshold) -> "Discontinuity":
        """With the bandwidths that suit the outcome."""
        scale = model.basis.margins[threshold.score].scale
        sides = _sides(model, model.fit, threshold, scale)
        bandwidths = _bandwidths(sides, (model.design.values[threshold.score] - threshold.at) / scale)
        return cls(model=model, threshold=threshold, scale=scale, bandwidths=bandwidths)

    def sides(self, fit: Fit) -> list[Side]:
        return _sides(self.model, fit, self.threshold, self.scale)

    def jump(self, fit: Fit) -> Jump:
        """In this fit's response, from the other rows to the marked ones."""
        sample = fit.sample
        weights = np.zeros(sample.n)
        residual = fit.residual * sample.unit
        value = 0.0
        for side, sign in zip(self.sides(fit), (-self.threshold.sign, self.threshold.sign)):
            line = side.fit(1, self.bandwidths[0])
            parabola = side.fit(2, self.bandwidths[1])
            own = -side.miss(line, 0) * parabola.smoother[2]
            own[: len(line.errors)] += line.smoother[0]
            rows = side.rows[: len(own)]
            value += sign * float(own @ side.y[: len(own)])
            weights[rows] = sign * own / sample.roots[rows]
            residual[rows] = parabola.errors * sample.roots[rows]
        return Jump(value, weights, residual)

    def estimates(self) -> Estimates:
        """The treatment's slope, where the threshold sets it."""
        model = self.model
        assert model.treatment is not None
        jump = self.jump(model.fit)
        unit = model.fit.sample.unit
        step = np.ptp(model.design.values[model.treatment])
        return Estimates(
            labels=model.design.variables[model.treatment].labels,
            values=np.array([jump.value / step]),
            fit=model.fit,
            residual=jump.residual / unit,
            direct=jump.weights[None] * unit / step,
        ).on_own_residual()

    @property
    def description(self) -> str:
        variable = self.model.design.variables[self.threshold.score]
        below, above = (np.searchsorted(side.distance, self.bandwidths[0]) for side in self.sides(self.model.fit))
        return (
            f"the jump at {variable.name} = {value_name(variable, self.threshold.at)}, from local lines within "
            f"{self.bandwidths[0] * self.scale:.3g} of it ({below:,} rows below and {above:,} above), less their bias. "
            "It is the effect at the threshold, if nothing else jumps there and rows cannot choose their side"
        )


def _sides(model: Model, fit: Fit, threshold: Threshold, scale: float) -> list[Side]:
    """Below, and above."""
    y = _adjusted_response(model, fit, threshold)
    distance = np.abs(model.design.values[threshold.score] - threshold.at) / scale
    order = np.argsort(distance, kind="stable")
    by_side = order[~threshold.above[order]], order[threshold.above[order]]
    return [Side(rows, distance[rows], y[rows], fit.sample.roots[rows] ** 2) for rows in by_side]
