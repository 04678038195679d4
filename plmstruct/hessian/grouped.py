"""The problem under a learned metric: a window for each group of variables, and one for every entry that is left.

Each anchor has its own level and gradient, so there is no lambda0. An entry's penalty weight is twice the noise level
of its score, times an adaptive weight within a group. So the natural lambda1 is one.
"""

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.adaptive import final_window
from plmstruct.hessian.components import JointFit
from plmstruct.hessian.groups import learn_groups
from plmstruct.hessian.layout import Layout
from plmstruct.hessian.loss import free_plane_loss
from plmstruct.hessian.problem import Part, Problem, Tuning
from plmstruct.hessian.scores import Scores
from plmstruct.hessian.solver import Solver
from plmstruct.hessian.table import Table


def _part(scores: Scores, y: Floats, levels: Floats, tuning: Tuning) -> Part:
    loss = free_plane_loss(scores.window, scores.terms, y)
    return Part(
        solver=Solver(loss, scores.feature_map(scores.window.anchors), tuning.tol, tuning.max_iter),
        feature_map=scores.feature_map,
        columns=scores.columns,
        entries=scores.entries,
        penalty_weights=2 * levels,
    )


def grouped_problem(table: Table, tuning: Tuning) -> Problem:
    """Each window's response is the table's, less the plane and the components of the other groups."""
    layout = Layout(table, tuning)
    fit = JointFit(table, learn_groups(layout))
    parts = []
    is_left = np.ones(len(table.space.entries), dtype=bool)
    for component, values in zip(fit.components, fit.values()):
        scores, levels = final_window(layout, fit, component)
        parts.append(_part(scores, fit.residual + values, levels, tuning))
        is_left[scores.entries] = False

    for variable, windows in layout.curves.items():
        _, width = layout.best_curve(variable, fit.residual, fit.errors)
        scores = windows[width]
        if is_left[scores.entries].all():
            parts.append(_part(scores, fit.residual, scores.noise_levels(fit.errors, layout.curve_chance), tuning))
            is_left[scores.entries] = False

    if is_left.any():
        scores = layout.constant_scores(np.flatnonzero(is_left))
        parts.append(_part(scores, fit.residual, scores.noise_levels(fit.errors, layout.constant_chance), tuning))
    return Problem(table.space.entries, parts)
