"""Effects of nonlinear variables, as combinations of the model's coefficients.

Every column is linear in each variable's slots. So a derivative, a contrast or a partial dependence in one variable is
the same product with that variable's slots replaced.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import ProductPart
from plmstruct.inference.model import IdentifiedModel
from plmstruct.sieve.basis import NumericBasis
from plmstruct.sieve.blocks import Block, split_rows, sum_over
from plmstruct.sieve.curves import UNEXPLAINED, curve_through
from plmstruct.sieve.dictionary import multiply_slots

_STEP = 1e-4  # in standard deviations


def _always(value: Floats) -> Callable[[Floats], Floats]:
    return lambda _: value


class _Carrier(NamedTuple):
    """A regressor with a slope of its own that moves with the variable: ``factor(x) * rest``."""

    slope: Floats  # as a functional
    rest: Floats
    factor: Callable[[Floats], Floats]


class Dependence:
    """How the fitted function depends on one variable: its slots, each times functions of the others."""

    def __init__(self, model: IdentifiedModel, variable: int, products: Sequence[ProductPart]) -> None:
        self.model, self.variable = model, variable
        dictionary = model.sample.dictionary
        self.basis = dictionary.bases[variable]
        factors = dictionary.factors[model.fit.columns]
        own = dictionary.slot_owner[factors] == variable
        self.columns = np.flatnonzero(own.any(axis=1))
        self.slot_of: Ints = factors[own] - dictionary.linear_start[variable]
        self.others = np.where(own, 0, factors)[self.columns].astype(np.int32)
        self.others = np.ascontiguousarray(np.sort(self.others)[:, ::-1])
        self.levels = model.sample.design.variables[variable].levels
        self.carriers = list(self._carriers(products))

    def _carriers(self, products: Sequence[ProductPart]) -> Iterator[_Carrier]:
        model, design = self.model, self.model.sample.design
        slopes = {slope.label: row for slope, row in zip(model.slopes, model.slope_functionals)}
        derived = [v for v, parent in model.verdict.determined_by.items() if parent == self.variable]
        copies = [
            ProductPart(design.names[v], design.names[v], None, design.values[v], np.ones(design.n)) for v in derived
        ]
        for part in (*products, *copies):
            if part.product in slopes and (factor := self._factor_in(part)):
                yield _Carrier(slopes[part.product], part.rest, factor)

    def _factor_in(self, part: ProductPart) -> Callable[[Floats], Floats] | None:
        """The part as a function of the variable, if it is one. A dummy cut from it has an effect of its own."""
        sample, levels = self.model.sample, self.levels
        if part.parent == sample.design.names[self.variable]:
            return np.asarray if levels is None else lambda x: 1.0 * np.array([levels[int(c)] == part.level for c in x])
        if (
            levels
            or not self.basis.depth
            or (self.basis.depth > 1 and np.isin(part.own, (part.own.min(), part.own.max())).all())
        ):
            return None
        (coefficients,), left = curve_through(
            sample.dictionary, self.variable, sample.design.values[self.variable], part.own[None]
        )

        def curve(x: Floats) -> Floats:
            ladder = np.empty((self.basis.depth, len(x)))
            self.basis.fill_ladder(x, ladder)
            return coefficients[0] + coefficients[1:] @ ladder

        return curve if left < UNEXPLAINED else None

    def _on_rows(self, function: Callable[[Floats], Floats]) -> Floats:
        x = self.model.sample.design.values[self.variable]
        return np.concatenate([function(x[block.rows]) for block in split_rows(len(x))])

    def slots_at(self, x: Floats) -> Floats:
        """For each of the columns, the variable's own factor at these values."""
        x = np.array(x, dtype=float)
        slots = np.empty((max(self.slot_of.max() + 1, self.basis.width), len(x)))
        self.basis.fill_linear(x, slots[: self.basis.width])
        if len(slots) > self.basis.width:
            self.basis.fill_ladder(x, slots[self.basis.width :])
        return slots[self.slot_of]

    def _derivative(self, function: Callable[[Floats], Floats], x: Floats) -> Floats:
        """For a variable with few values, the slope between the neighbouring values."""
        basis = self.basis
        assert isinstance(basis, NumericBasis)
        x = x.clip(*basis.span)
        if basis.support is None:
            low, high = (x - _STEP * basis.scale).clip(*basis.span), (x + _STEP * basis.scale).clip(*basis.span)
        else:
            at = np.searchsorted(basis.support, x)
            low, high = basis.support.take(at - 1, mode="clip"), basis.support.take(at + 1, mode="clip")
        return (function(high) - function(low)) / (high - low)

    def average(self, own: Callable[[Floats], Floats], sampling: Floats | None = None) -> Floats:
        """The mean over rows of each column with the variable's factor replaced by ``own(x)``, in units of y.

        ``sampling`` receives each row's influence on that mean at the fitted coefficients.
        """
        sample = self.model.sample
        design, slots_of = sample.design, sample.slot_reader(self.others)
        coefficients = self.model.fit.coefficients[self.columns]

        def total(block: Block) -> Floats:
            columns = multiply_slots(slots_of(block), self.others) * own(design.values[self.variable, block.rows])
            if sampling is not None:
                sampling[block.rows] = coefficients @ columns
            return columns.sum(axis=1) if design.weights is None else columns @ design.weights[block.rows]

        means = sum_over(sample.blocks, total) / sample.n
        if sampling is not None:
            sampling -= coefficients @ means
            sampling *= (1.0 if design.weights is None else design.weights) * sample.y_scale / sample.n
        return means * sample.y_scale

    def spread(self, own: Floats) -> Floats:
        """From values for these columns to functionals on all the fit's columns."""
        functionals = np.zeros((len(own), len(self.model.fit.columns)))
        functionals[:, self.columns] = own
        return functionals

    def average_effects(self, sampling: Floats) -> Floats:
        """The average derivative, or each level's average contrast with the reference."""
        codes = np.arange(self.basis.width + 1.0)
        if isinstance(self.basis, NumericBasis):
            functionals = self.spread(self.average(partial(self._derivative, self.slots_at), sampling[0])[None])
        else:
            levels = self.slots_at(codes)
            contrasts = (levels[:, 1:] - levels[:, :1]).T[:, :, None]
            functionals = self.spread(np.array([self.average(_always(c), row) for c, row in zip(contrasts, sampling)]))
        weights = self.model.sample.design.weights
        for slope, rest, factor in self.carriers:
            if self.levels is None:
                changes = self._on_rows(partial(self._derivative, factor))[None] * rest
            else:
                changes = np.outer(factor(codes[1:]) - factor(codes[:1]), rest)
            means = np.average(changes, axis=1, weights=weights)
            functionals += np.outer(means, slope)
            deviations = (changes - means[:, None]) * (1.0 if weights is None else weights) / len(rest)
            sampling[: len(means)] += (slope @ self.model.fit.coefficients) * deviations
        return functionals

    def profile(self, grid: Floats) -> tuple[Floats, Floats]:
        """The partial dependence on ``grid`` as ``loadings @ functionals``, with as few functionals as slots.

        It is zero on average for a numeric variable, and at the reference for a factor.
        """
        design = self.model.sample.design
        if isinstance(self.basis, NumericBasis):
            x, weights = design.values[self.variable], design.weights

            def total(block: Block) -> Floats:
                slots = self.slots_at(x[block.rows])
                return slots.sum(axis=1) if weights is None else slots @ weights[block.rows]

            origin = sum_over(self.model.sample.blocks, total) / design.n
        else:
            origin = self.slots_at(np.zeros(1))[:, 0]
        slots, first = np.unique(self.slot_of, return_index=True)
        functionals = self.spread((self.slot_of == slots[:, None]) * self.average(_always(np.ones(1))))
        loadings = (self.slots_at(grid) - origin[:, None])[first]
        for slope, rest, factor in self.carriers:
            centre = factor(np.zeros(1)) if self.levels else np.average(self._on_rows(factor), weights=design.weights)
            loadings = np.vstack([loadings, factor(grid) - centre])
            functionals = np.vstack([functionals, np.average(rest, weights=design.weights) * slope])
        return loadings.T, functionals
