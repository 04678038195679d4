"""A fit with controls added, from which each variable's own estimates leave some columns out.

With A = (G + 1/D)^-1 = R'R, leaving out the columns S gives the inverse R'(I - QQ')R, where Q is an orthonormal basis
of R[:, S]. So every estimate shares one Gram matrix and one factorisation.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import as_array
from plmstruct.basis.terms import Key, Term
from plmstruct.fitting.reml import Fit
from plmstruct.inference.model import Model
from plmstruct.inference.standing import Variances

_CONTROLS = Key("controls", ())


def with_controls(fit: Fit, *groups: Variances) -> Fit:
    """The fit with the columns of up to three groups after its own. A column in several gets the sum of its variances.

    They form one term, in which each group has a factor of its own, set for a row of average weight.
    """
    if not (columns := list(dict.fromkeys(column for group in groups for column in group))):
        return fit
    priors = np.zeros((3, len(columns)))
    priors[: len(groups)] = [[group.get(column, 0.0) for column in columns] for group in groups]
    term = Term(_CONTROLS, columns, priors, [len(columns)], [])
    variances = fit.variances | {_CONTROLS: np.full(3, 1 / fit.sample.mean_weight)}
    return fit.refit([*fit.terms.values(), term], 0, variances)


@dataclass(frozen=True)
class Controls:
    """The columns outside the model that estimates are adjusted for, with their prior variances."""

    standing: Variances = field(default_factory=dict)
    kinds: list[str] = field(default_factory=list)  # of standing control, as far as the rows allow them
    selected: Variances = field(default_factory=dict)
    terms: list[Key] = field(default_factory=list)  # that the selected columns belong to


@dataclass(frozen=True, eq=False)
class Adjustment:
    model: Model
    base: Fit  # the model's terms, with the variances that the weights should use
    fit: Fit  # that, with the controls

    @classmethod
    def of(cls, model: Model, base: Fit, controls: Controls) -> "Adjustment":
        return cls(model, base, with_controls(base, controls.standing, controls.selected))

    @cached_property
    def _columns(self) -> Ints:
        return as_array(self.fit.columns)

    def barred_controls(self, v: int) -> Ints:
        start = len(self.base.columns)
        return start + np.flatnonzero(self.model.basis.holds(self._columns[start:], sorted(self.model.barred(v))))

    def axes(self, v: int, straight: bool) -> Floats:
        """Q for the estimates of a variable. ``straight`` leaves out its curvature too.

        An index's loadings, for which ``v`` is -1, are the fit's own and have no controls.
        """
        left_out = self.barred_controls(v) if v >= 0 else np.arange(len(self.base.columns), len(self.fit.columns))
        if straight:
            left_out = np.append(self.model.curvature(v, self.base), left_out)
        identified = left_out[self.fit.root[left_out, left_out] > 0]
        return np.linalg.qr(self.fit.root[:, identified])[0]

    def solve(self, right: Floats, axes: list[tuple[Ints, Floats]]) -> Floats:
        """``right`` times the inverse. Each item of ``axes`` names some of its rows, and their Q."""
        half = right @ self.fit.root.T
        for rows, q in axes:
            half[rows] -= half[rows] @ q @ q.T
        return half @ self.fit.root

    def balance(self, functionals: Floats, axes: list[tuple[Ints, Floats]]) -> tuple[Floats, Floats]:
        """The loadings of the weights that reproduce these functionals, and by how much they miss each column.

        One solution misses a column by its penalty times its loading. What it misses of the controls is solved for once
        more (twicing), which squares the share that is left.
        """
        penalties = self.fit.penalties
        is_control = np.arange(len(penalties)) >= len(self.base.columns)
        loadings = self.solve(functionals, axes)
        missed = loadings * penalties * is_control
        loadings += self.solve(missed, axes)
        return loadings, loadings * penalties - missed
