"""The identified model, y = x_L'b + h(x_N) + e."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.basis.functions import Basis, Column
from plmstruct.data.design import Design, Source
from plmstruct.data.moving import Mover
from plmstruct.data.sampling import shuffled
from plmstruct.discovery.stage import Verdict
from plmstruct.fitting.reml import Fit
from plmstruct.likelihoods.base import Likelihood
from plmstruct.terms.base import members

_FEW_ROWS = 30


class Slope(NamedTuple):
    label: str
    variable: int
    column: Column
    scale: float  # from the coefficient to the user's units


class Unidentified(NamedTuple):
    """Why a column has no estimate."""

    reason: str  # short, for the structure table
    explanation: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    verdict: Verdict
    source: Source
    fit: Fit
    slopes: list[Slope]
    unidentified: dict[str, Unidentified]
    collinear: dict[int, set[int]]  # each variable that has no slope for that reason, and the others that make it up
    separated: list[Slope]  # those that are infinite
    divergence: Floats  # the direction in which the coefficients run off

    @property
    def design(self) -> Design:
        return self.fit.sample.design

    @property
    def basis(self) -> Basis:
        return self.fit.sample.basis

    @property
    def likelihood(self) -> Likelihood:
        return self.verdict.options.likelihood

    @property
    def treatment(self) -> int | None:
        return self.verdict.options.treatment

    @property
    def is_plain(self) -> bool:
        """Whether there was nothing to select, so that the estimates are those of an ordinary regression."""
        return not self.verdict.p_values and not self.fit.terms

    @property
    def is_grouped(self) -> bool:
        """Whether each row counts the events in a group."""
        return "trials" in self.source.given or ("exposure" in self.source.given and not (self.design.y % 1).any())

    @property
    def model_scale(self) -> float | None:
        """The variance of the error if events are independent, where the likelihood tells it."""
        if not self.is_grouped or "weights" in self.source.given:
            return None if self.likelihood.has_identity_link else self.fit.sample.known_scale
        return 1 / self.source.mean_weight

    @property
    def is_short_table(self) -> bool:
        """Of counts, with too few rows to spare for a sandwich."""
        return self.is_grouped and self.model_scale is not None and self.fit.df < _FEW_ROWS

    def is_separated(self, v: int) -> bool:
        """Whether it is a number with an infinite slope. A factor may have other levels with finite ones."""
        return not self.basis.is_factor[v] and any(slope.variable == v for slope in self.separated)

    def has_two_values(self, v: int) -> bool:
        margin = self.basis.margins[v]
        return margin.distinct + len(margin.far) == 2

    @cached_property
    def treated(self) -> Mask | None:
        """The treated rows, if the treatment has two values and a slope."""
        v = self.treatment
        if v is None or not self.has_two_values(v) or all(slope.variable != v for slope in self.slopes):
            return None
        return self.design.values[v] == self.design.values[v].max()

    @cached_property
    def mover(self) -> Mover:
        return Mover(self.design, self.source, self.verdict.relations)

    @cached_property
    def undersmoothed(self) -> Fit:
        """The fit behind an estimate's weights, since smoothing bias goes straight into the estimate."""
        return self.fit.undersmoothed()

    @cached_property
    def shuffled_rows(self) -> Ints:
        return shuffled(self.design)

    def own_columns(self, v: int) -> Ints:
        """The positions of the columns that change when the variable is set."""
        return np.flatnonzero(self.fit.columns_holding([v, *self.mover.followers(v)]))

    def moved_by(self, v: int) -> list[int]:
        """The variables that cannot be held fixed when v changes."""
        return [*self.mover.followers(v), *(w for w, partners in self.collinear.items() if v in partners)]

    def built_from(self, v: int) -> set[int]:
        """The variables that are computed from v, in the formula or before it."""
        relations = self.verdict.relations
        functions = {child for child, parent in (relations.parent | relations.cut_from).items() if parent == v}
        products = {product for first, second, product in relations.products if v in (first, second)}
        return functions | products | set(self.mover.followers(v))

    def curvature(self, v: int, fit: Fit) -> Mask:
        """Those of a fit's columns that would not be there if v were a line and no more.

        They are its terms and, if it is nonlinear, the lines that move with it, such as a product in a formula.
        """
        moved = self.moved_by(v)
        is_curved = fit.columns_holding([v, *moved])
        lines = slice(len(fit.fixed))
        is_curved[lines] = fit.columns_holding(moved)[lines] if moved and v in self.verdict.nonlinear else False
        return is_curved

    def straightened(self, v: int) -> Fit:
        """The fit without those columns."""
        fit = self.fit
        return fit.without(fit.holding([v, *self.moved_by(v)]), set(compress(fit.columns, self.curvature(v, fit))))

    @cached_property
    def control_sources(self) -> list[int]:
        """The variables whose curves and products may serve as controls."""
        verdict = self.verdict
        redundant = (verdict.derived.keys() - verdict.nonlinear) | self.collinear.keys()
        return [v for v in verdict.order if v not in redundant and self.basis.varies(v)]

    @property
    def omitted_controls(self) -> list[int]:
        """Those that the model leaves out, since there were too many."""
        return sorted(self.verdict.options.omitted - {self.treatment})

    def barred(self, v: int) -> set[int]:
        """The variables that supply no controls for v: they would rebuild it, or the user holds both linear."""
        relations = self.verdict.relations
        held = self.verdict.options.held
        barred = {v, *self.moved_by(v), *relations.relatives(v)}
        if v == self.treatment:  # the other factor of its product is a confounder like any other
            barred -= {w for *factors, _ in relations.products if v in factors for w in factors if w != v}
        if v in held:
            inputs = [set(self.source.inputs[name]) for name in self.design.names]
            barred |= held | {w for w, own in enumerate(inputs) if own & inputs[v]}
        return barred

    def pools(self, v: int, rows: Mask) -> bool:
        """Whether these rows share their effect of v with others: no variable that it interacts with marks them."""
        partners = members(self.fit.holding([v])) - {v}
        return not rows.all() and all(np.ptp(self.design.values[w][rows]) > 0 for w in partners)
