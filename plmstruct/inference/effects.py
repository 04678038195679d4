"""Effects of nonlinear variables, as combinations of the model's coefficients.

Every column is linear in each variable's slots. So a derivative, a contrast or a partial dependence in one variable is
the same product with that variable's slots replaced.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import ProductPart
from plmstruct.inference.carriers import Function, carriers_of
from plmstruct.inference.model import IdentifiedModel
from plmstruct.sieve.basis import NumericBasis
from plmstruct.sieve.blocks import Block, split_rows, sum_over
from plmstruct.sieve.dictionary import multiply_slots

_MASS_POINT, _MASS_POINT_ROWS = 0.04, 10
_STEP = 1e-4  # in standard deviations


def _always(value: Floats) -> Function:
    return lambda _: value


class Dependence:
    """How the fitted function depends on one variable: its slots, each times functions of the others."""

    def __init__(self, model: IdentifiedModel, variable: int, products: Mapping[str, Sequence[ProductPart]]) -> None:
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
        self.carriers = list(carriers_of(model, variable, products))

    def _on_rows(self, function: Function) -> Floats:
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

    def _derivative(self, function: Function, x: Floats) -> Floats:
        """For a variable with few values, the slope between the neighbouring values."""
        basis = self.basis
        assert isinstance(basis, NumericBasis)
        x = x.clip(*basis.bulk)
        if basis.support is None:
            low, high = x - (step := _STEP * min(basis.scale, np.ptp(basis.bulk))), x + step
        else:
            at = np.searchsorted(basis.support, x)
            low, high = basis.support.take(at - 1, mode="clip"), basis.support.take(at + 1, mode="clip")
        low, high = low.clip(*basis.bulk), high.clip(*basis.bulk)
        return (function(high) - function(low)) / np.where(high > low, high - low, 1.0)

    def _effect_weights(self) -> Floats | None:
        """A far mass point has no derivative, so its rows are left out of the average."""
        design = self.model.sample.design
        if not isinstance(self.basis, NumericBasis) or self.basis.bulk == self.basis.span:
            return design.weights
        x = design.values[self.variable]
        weights = (x == x.clip(*self.basis.bulk)) * (1.0 if design.weights is None else design.weights)
        return weights / weights.mean()

    def mass_point_note(self) -> str | None:
        """For many rows at an end of a continuous variable, where a curve's slope is least sure."""
        basis, design = self.basis, self.model.sample.design
        if not isinstance(basis, NumericBasis) or basis.support is not None or not basis.depth:
            return None
        x, weights = design.values[self.variable], self._effect_weights()
        share, end = max((np.average(x == end, weights=weights), end) for end in basis.span)
        if share < _MASS_POINT or share * design.n < _MASS_POINT_ROWS:
            return None
        name = design.names[self.variable]
        return (
            f"{share:.0%} of the rows have {name} = {end:g}, so its average effect leans on the slope at that one "
            f"point, and has no meaning if y jumps there. Compare values with partial_effect({name!r}) instead."
        )

    def average(self, own: Function, weights: Floats | None, sampling: Floats | None = None) -> Floats:
        """The mean over rows of each column with the variable's factor replaced by ``own(x)``, in units of y.

        ``sampling`` receives each row's influence on that mean at the fitted coefficients.
        """
        sample = self.model.sample
        x, slots_of = sample.design.values[self.variable], sample.slot_reader(self.others)
        coefficients = self.model.fit.coefficients[self.columns]

        def total(block: Block) -> Floats:
            columns = multiply_slots(slots_of(block), self.others) * own(x[block.rows])
            if sampling is not None:
                sampling[block.rows] = coefficients @ columns
            return columns.sum(axis=1) if weights is None else columns @ weights[block.rows]

        means = sum_over(sample.blocks, total) / sample.n
        if sampling is not None:
            sampling -= coefficients @ means
            sampling *= (1.0 if weights is None else weights) * sample.y_scale / sample.n
        return means * sample.y_scale

    def spread(self, own: Floats) -> Floats:
        """From values for these columns to functionals on all the fit's columns."""
        functionals = np.zeros((len(own), len(self.model.fit.columns)))
        functionals[:, self.columns] = own
        return functionals

    def average_effects(self, sampling: Floats) -> Floats:
        """The average derivative, or each level's average contrast with the reference."""
        codes, weights = np.arange(self.basis.width + 1.0), self._effect_weights()
        if isinstance(self.basis, NumericBasis):
            functionals = self.spread(
                self.average(partial(self._derivative, self.slots_at), weights, sampling[0])[None]
            )
        else:
            levels = self.slots_at(codes)
            contrasts = (levels[:, 1:] - levels[:, :1]).T[:, :, None]
            functionals = self.spread(
                np.array([self.average(_always(c), weights, row) for c, row in zip(contrasts, sampling)])
            )
        for carrier in self.carriers:
            slope, rest = carrier.slope, carrier.rest
            if self.levels is None:
                changes = self._on_rows(partial(self._derivative, carrier))[None] * rest
            else:
                changes = np.outer(carrier(codes[1:]) - carrier(codes[:1]), rest)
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
        functionals = self.spread((self.slot_of == slots[:, None]) * self.average(_always(np.ones(1)), design.weights))
        loadings = (self.slots_at(grid) - origin[:, None])[first]
        for carrier in self.carriers:
            centre = carrier(np.zeros(1)) if self.levels else np.average(self._on_rows(carrier), weights=design.weights)
            loadings = np.vstack([loadings, carrier(grid) - centre])
            functionals = np.vstack([functionals, np.average(carrier.rest, weights=design.weights) * carrier.slope])
        return loadings.T, functionals
