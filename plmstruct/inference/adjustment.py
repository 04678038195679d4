"""A fit with controls added, from which each variable's own estimates leave some columns out.

With A = (G + 1/D)^-1 = R'R, leaving out the columns S gives the inverse R'(I - QQ')R, where Q is an orthonormal basis
of R[:, S]. So every estimate shares one Gram matrix and one factorisation.
"""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import Basis, as_array
from plmstruct.fitting.reml import Fit, inverse_factor
from plmstruct.inference.model import Model
from plmstruct.inference.standing import Variances
from plmstruct.terms.base import Band, Block, Term
from plmstruct.terms.multiplicity import Candidates

_LOOSE = 1e8  # a prior standard deviation that leaves a column free


@dataclass(frozen=True)
class _ControlColumns(Term):
    """Its columns and their priors are given, and no search proposes it."""

    def bands(self, basis: Basis) -> Iterator[Band]:
        return iter(())

    def multiplicity(self, candidates: Candidates) -> float:
        return 1.0

    def label(self, fit: Fit) -> str:
        return "controls"


def with_controls(fit: Fit, *groups: Variances) -> Fit:
    """The fit with the columns of up to three groups after its own. A column in several gets the sum of its variances.

    They form one term, in which each group has a variance component, set for a row of average weight.
    """
    columns = list(dict.fromkeys(column for group in groups for column in group))
    if not columns:
        return fit
    priors = np.zeros((3, len(columns)))
    priors[: len(groups)] = [[group.get(column, 0.0) for column in columns] for group in groups]
    block = Block(_ControlColumns(()), columns, priors, [len(columns)], [])
    return fit.refit([*fit.blocks, block], 0, {block.term: np.full(3, 1 / fit.sample.mean_weight)})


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


@dataclass(frozen=True, eq=False)
class Adjustment:
    model: Model
    base: Fit  # the model's terms, with the variances that the weights should use
    fit: Fit  # that, with the controls
    corrects_bias: bool  # of maximum likelihood

    @classmethod
    def of(cls, model: Model, base: Fit, controls: Controls, corrects_bias: bool = False) -> "Adjustment":
        return cls(model, base, with_controls(base, controls.standing, controls.selected), corrects_bias)

    @cached_property
    def _controls(self) -> Ints:
        return as_array(self.fit.columns[len(self.base.columns) :])

    def left_out(self, v: int, straight: bool) -> Floats:
        """Q for the estimates of v: it spans the controls that are barred and, if ``straight``, v's curvature."""
        is_barred = self.model.basis.holds(self._controls, self.model.barred(v))
        positions = len(self.base.columns) + np.flatnonzero(is_barred)
        if straight:
            positions = np.append(self.model.curvature(v, self.base), positions)
        identified = positions[self.fit.root[positions, positions] > 0]
        # By Cholesky, which is several times quicker than QR, and no less exact than the root itself.
        spanning = self.fit.root[:, identified]
        gram = spanning.T @ spanning
        deviations = _LOOSE / np.sqrt(gram.diagonal())
        return spanning @ (inverse_factor(gram, deviations) * deviations).T if len(gram) else spanning

    def solve(self, right: Floats, left_out: list[tuple[Ints, Floats]]) -> Floats:
        """``right`` times the inverse. Each item of ``left_out`` names some of its rows, and their Q."""
        half = right @ self.fit.root.T
        for rows, q in left_out:
            half[rows] -= half[rows] @ q @ q.T
        return half @ self.fit.root

    def balance(self, functionals: Floats, left_out: list[tuple[Ints, Floats]]) -> tuple[Floats, Floats]:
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
