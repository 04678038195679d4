"""Effects of nonlinear variables, as combinations of the model's coefficients.

Every column is linear in each variable's slots. So a derivative, a contrast or a partial dependence in one variable is
the same product with that variable's slots replaced.
"""

from collections.abc import Callable

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.inference.model import IdentifiedModel
from plmstruct.sieve.basis import NumericBasis
from plmstruct.sieve.blocks import Block, sum_over
from plmstruct.sieve.dictionary import multiply_slots

_STEP = 1e-4  # in standard deviations


class Dependence:
    """How the fitted function depends on one variable: its slots, each with a multiplier made of the other variables."""

    def __init__(self, model: IdentifiedModel, variable: int) -> None:
        self.model, self.variable = model, variable
        dictionary = model.sample.dictionary
        self.basis = dictionary.bases[variable]
        factors = dictionary.factors[model.fit.columns]
        own = dictionary.slot_owner[factors] == variable
        self.columns = np.flatnonzero(own.any(axis=1))
        self.slot_of: Ints = factors[own] - dictionary.linear_start[variable]
        self.others = np.where(own, 0, factors)[self.columns].astype(np.int32)
        self.others = np.ascontiguousarray(np.sort(self.others)[:, ::-1])

    def slots_at(self, x: Floats) -> Floats:
        """For each of the columns, the variable's own factor at these values."""
        x = np.array(x, dtype=float)
        slots = np.empty((max(self.slot_of.max() + 1, self.basis.width), len(x)))
        self.basis.fill_linear(x, slots[: self.basis.width])
        if len(slots) > self.basis.width:
            self.basis.fill_ladder(x, slots[self.basis.width :])
        return slots[self.slot_of]

    def _slopes_at(self, x: Floats) -> Floats:
        """Derivatives; for a variable with few values, slopes between the neighbouring values."""
        basis = self.basis
        assert isinstance(basis, NumericBasis)
        x = x.clip(*basis.span)
        if basis.support is None:
            low, high = (x - _STEP * basis.scale).clip(*basis.span), (x + _STEP * basis.scale).clip(*basis.span)
        else:
            at = np.searchsorted(basis.support, x)
            low, high = basis.support.take(at - 1, mode="clip"), basis.support.take(at + 1, mode="clip")
        return (self.slots_at(high) - self.slots_at(low)) / (high - low)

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
        if isinstance(self.basis, NumericBasis):
            return self.spread(self.average(self._slopes_at, sampling[0])[None])
        levels = self.slots_at(np.arange(self.basis.width + 1))
        contrasts = (levels[:, 1:] - levels[:, :1]).T[:, :, None]
        return self.spread(np.array([self.average(lambda _, c=c: c, row) for c, row in zip(contrasts, sampling)]))  # type: ignore[misc]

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
        functionals = self.spread((self.slot_of == slots[:, None]) * self.average(lambda _: np.ones(1)))
        return (self.slots_at(grid) - origin[:, None])[first].T, functionals
