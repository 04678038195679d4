"""The final window of a group, and the adaptive weights of its entries."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.components import Component, JointFit, reduced_components
from plmstruct.hessian.layout import Layout
from plmstruct.hessian.table import Group, Table
from plmstruct.hessian.window import Window

_NARROWING = 0.7
_FINEST = 0.25  # of the width of the component's kernel: the function has no finer detail to show
_AMPLE = 3.0  # the ratio below which a narrower window adds more variance than it removes bias
_LEAST_RATIO = 1e-3  # keeps an adaptive weight finite


def _residuals(table: Table, group: Group, others: list[Component], rng: np.random.Generator) -> dict[Group, Floats]:
    """For each variable and each pair of a group, the residual of a fit that lacks only its row or its entry.

    For a pair (a, b) the fit has one component without a and one without b, whose sum has no entry (a, b).
    """
    y = JointFit(table, others).residual
    if len(group) == 1:
        return {group: y}
    reduced, keys = reduced_components(table, group, y, rng), [*combinations(group, 1), *combinations(group, 2)]
    return {key: JointFit(table, [*others, *(reduced[v] for v in key)]).residual for key in keys}


@dataclass(frozen=True)
class Pilot:
    """How far each entry of a window is past the noise, free of the group's other entries."""

    window: Window
    levels: Floats  # each entry's noise level
    ratios: Floats  # each entry's score over a noise level
    weakest: float  # the least, over the variables, of the best ratio in the variable's row

    @classmethod
    def of(
        cls, layout: Layout, window: Window, group: Group, residuals: dict[Group, Floats], errors: Floats
    ) -> "Pilot":
        levels = window.noise_levels(errors, layout.member_chance(group))
        link_levels = window.noise_levels(errors, layout.link_chance(group)) if len(group) > 1 else levels
        rows = np.array([window.in_row(v) * window.scores(residuals[v,]) / levels for v in group])
        ratios = rows.max(axis=0)
        for a, b in combinations(group, 2):
            ratios = np.where(window.in_row(a) & window.in_row(b), window.scores(residuals[a, b]) / link_levels, ratios)
        for v, row in zip(group, rows):  # a row may be past the noise though no one entry is; its best stands for it
            if ratios[window.in_row(v)].max() <= 1:
                ratios[row.argmax()] = row.max()
        return cls(window, levels, ratios, rows.max(axis=1).min())

    def penalties(self, gamma: float) -> Floats:
        """The noise levels times the adaptive weights, ratio^-gamma."""
        return self.levels * np.maximum(self.ratios, _LEAST_RATIO) ** -gamma


def narrowest_pilot(layout: Layout, fit: JointFit, component: Component, rng: np.random.Generator) -> Pilot:
    """The window that selects best smooths the values, so it narrows while the data allow: the bias falls with n."""
    group, errors = component.group, fit.errors()
    residuals = _residuals(layout.table, group, [one for one in fit.components if one is not component], rng)
    if len(group) == 1:
        window = layout.best_curve(group[0], residuals[group], errors)[1]
    else:
        window = layout.around(group, component.root)
    pilot = Pilot.of(layout, window, group, residuals, errors)
    while pilot.weakest > _AMPLE and _NARROWING * pilot.window.width > _FINEST * component.width:
        narrower = Pilot.of(layout, pilot.window.narrowed(_NARROWING), group, residuals, errors)
        if narrower.weakest < _AMPLE:
            break
        pilot = narrower
    return pilot
