"""A fit with controls added, from which each variable's own estimates leave some columns out.

With A = (G + 1/D)^-1 = R'R, leaving out the columns S gives the inverse R'(I - QQ')R, where Q is an orthonormal basis
of R[:, S]. So every estimate shares one Gram matrix and one factorisation.
"""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import Basis
from plmstruct.fitting.reml import Fit, inverse_factor
from plmstruct.inference.model import Model
from plmstruct.inference.standing import Variances
from plmstruct.terms.base import Band, Block, Term
from plmstruct.terms.multiplicity import Candidates

_LOOSE = 1e8  # a prior standard deviation that leaves a column free


@dataclass(frozen=True)
class _ControlColumns(Term):
    """Its columns and their priors are given, and no search proposes it."""

    start: int  # among the fit's columns

    def bands(self, basis: Basis) -> Iterator[Band]:
        return iter(())

    def multiplicity(self, candidates: Candidates) -> float:
        return 1.0

    def label(self, fit: Fit) -> str:
        return "controls"


def with_controls(fit: Fit, *groups: Variances) -> Fit:
    """The fit with the columns of up to three groups after its own. A repeated column gets the sum of its variances.

    They form one term, in which each group has a variance component, set for a row of average weight.
    """
    columns = list(dict.fromkeys(itertools.chain(*groups)))
    if not columns:
        return fit
    priors = np.zeros((3, len(columns)))
    priors[: len(groups)] = [[group.get(column, 0.0) for column in columns] for group in groups]
    block = Block(_ControlColumns((), len(fit.columns)), columns, priors, [len(columns)], [])
    return fit.with_block(block, np.full(3, 1 / fit.sample.mean_weight))


@dataclass(frozen=True)
class Controls:
    """The columns outside the model that estimates are adjusted for, with their prior variances."""

    standing: Variances = field(default_factory=dict)
    kinds: list[str] = field(default_factory=list)  # of standing control, as far as the rows allow them
    selected: Variances = field(default_factory=dict)
    terms: list[Term] = field(default_factory=list)  # that the selected columns belong to

    def without(self, basis: Basis, variables: Collection[int]) -> "Controls":
        """Less the columns that hold any of these."""

        def allowed(variances: Variances) -> Variances:
            return dict(itertools.compress(variances.items(), ~basis.holds(list(variances), variables)))

        return replace(self, standing=allowed(self.standing), selected=allowed(self.selected))


class LeftOut:
    """Some of a fit's columns, S. Q is R[:, S] W', where W whitens A[S, S]; it is quicker not to form it.

    That is by Cholesky, which is several times quicker than QR, and no less exact than the root itself.
    """

    def __init__(self, fit: Fit, positions: Ints) -> None:
        self._spanning = fit.root.take(positions[fit.root.diagonal()[positions] > 0], axis=1)
        self._whitener = gram = self._spanning.T @ self._spanning
        if len(gram):
            deviations = _LOOSE / np.sqrt(gram.diagonal())
            self._whitener = inverse_factor(gram, deviations) * deviations

    def coordinates(self, vectors: Floats) -> Floats:
        """``vectors`` Q."""
        return vectors @ self._spanning @ self._whitener.T

    def rest_of(self, vectors: Floats) -> Floats:
        """``vectors`` (I - QQ')."""
        return vectors - self.coordinates(vectors) @ self._whitener @ self._spanning.T


@dataclass(frozen=True, eq=False)
class Adjustment:
    model: Model
    base: Fit  # the model's terms, with the variances that the weights should use
    fit: Fit  # that, with the controls
    controls: Controls
    corrects_bias: bool  # of maximum likelihood
    _left_out: dict[tuple[int, bool], LeftOut] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, model: Model, base: Fit, controls: Controls, corrects_bias: bool = False) -> "Adjustment":
        return cls(model, base, with_controls(base, controls.standing, controls.selected), controls, corrects_bias)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_left_out": {}}

    def extended_to(self, controls: Controls) -> "Adjustment":
        """With these controls, which are the present ones and further selected columns."""
        if controls == self.controls:
            return self
        further = {column: x for column, x in controls.selected.items() if column not in self.controls.selected}
        return replace(self, fit=with_controls(self.fit, further), controls=controls)

    def left_out(self, v: int, straight: bool) -> LeftOut:
        """For the estimates of v: the controls that are barred and, if ``straight``, v's curvature."""
        if (v, straight) not in self._left_out:
            is_left_out = self.fit.columns_holding(self.model.barred(v))
            is_left_out[: len(self.base.columns)] = self.model.curvature(v, self.base) if straight else False
            self._left_out[v, straight] = LeftOut(self.fit, np.flatnonzero(is_left_out))
        return self._left_out[v, straight]

    def solve(self, right: Floats, left_out: list[tuple[Ints, LeftOut]]) -> Floats:
        """``right`` times the inverse. Each item of ``left_out`` names some of its rows, and what they leave out."""
        half = right @ self.fit.root.T
        for rows, own in left_out:
            half[rows] = own.rest_of(half[rows])
        return half @ self.fit.root

    def balance(self, functionals: Floats, left_out: list[tuple[Ints, LeftOut]]) -> tuple[Floats, Floats]:
        """The loadings of the weights that reproduce these functionals, and by how much they miss each column.

        One solution misses a column by its penalty times its loading. What it misses of the controls is solved for once
        more (twicing), which squares the share that is left.
        """
        penalties = self.fit.penalties
        is_control = np.arange(len(penalties)) >= len(self.base.columns)
        loadings = self.solve(functionals, left_out)
        missed = loadings * penalties * is_control
        loadings += self.solve(missed, left_out)
        return loadings, loadings * penalties - missed
