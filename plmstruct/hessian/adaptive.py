"""The final window of a group, and the adaptive weights of its entries."""

from itertools import combinations

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.components import Component, JointFit, reduced_components, residuals_of
from plmstruct.hessian.layout import GROUP_WIDTH, Layout
from plmstruct.hessian.scores import Scores
from plmstruct.hessian.table import Group, Table

_NARROWING = 0.7
_MIN_WIDTH = 0.25  # of the width of the component's kernel: the function has no finer detail to show
_RATIO_TO_NARROW = 3.0  # below it, a narrower window adds more variance than it removes bias
_MIN_RATIO = 1e-3  # keeps an adaptive weight finite


def _partial_residuals(table: Table, group: Group, others: list[Component]) -> dict[Group, Floats]:
    """For each variable and each pair of a group, the residual of a fit that lacks only its row or its entry.

    For a pair (a, b) the fit has one component without a and one without b, whose sum has no entry (a, b).
    """
    y = JointFit(table, others).residual
    if len(group) == 1:
        return {group: y}
    reduced = reduced_components(table, group, y)
    subsets = [*combinations(group, 1), *combinations(group, 2)]
    return dict(zip(subsets, residuals_of(table, [[*others, *(reduced[v] for v in subset)] for subset in subsets])))


def final_window(layout: Layout, fit: JointFit, component: Component) -> tuple[Scores, Floats]:
    """The scores of the component's group in its final window, and each entry's noise level times ratio^-gamma.

    The window that selects best smooths the values, so it narrows while the data allow: the bias then falls with n.
    """
    space = layout.table.space
    group = component.group
    entries = space.entries_of(group)
    residuals = _partial_residuals(layout.table, group, [one for one in fit.components if one is not component])

    def row_ratios(scores: Scores) -> Floats:
        """Variables by entries: the ratios in each variable's row, and zeros elsewhere."""
        norms = scores.norms(np.array([residuals[v,] for v in group])) * [space.in_row(v)[entries] for v in group]
        return norms / scores.noise_levels(fit.errors, layout.member_chance(group))

    width = GROUP_WIDTH if len(group) > 1 else layout.best_curve(group[0], residuals[group], fit.errors)[1]
    scores = layout.scores(group, component.root, width)
    while _NARROWING * width > _MIN_WIDTH * component.width:
        width *= _NARROWING
        narrower = layout.scores(group, component.root, width)
        if row_ratios(narrower).max(axis=1).min() < _RATIO_TO_NARROW:
            break
        scores = narrower

    ratios = row_ratios(scores).max(axis=0)
    link_levels = scores.noise_levels(fit.errors, layout.link_chance(group))
    pairs = list(combinations(group, 2))
    for (a, b), norms in zip(pairs, scores.norms(np.array([residuals[pair] for pair in pairs])) if pairs else ()):
        of_pair = (space.in_row(a) & space.in_row(b))[entries]
        ratios[of_pair] = (norms / link_levels)[of_pair]
    levels = scores.noise_levels(fit.errors, layout.member_chance(group))
    return scores, levels * np.maximum(ratios, _MIN_RATIO) ** -layout.tuning.gamma
