"""Which variables share a window.

One metric cannot be narrow in many variables at once. So the nonlinear variables are parted into groups, each with a
metric of its own, by stepwise selection. A forward step joins a proposal to the groups that it meets, and prunes the
result. When no forward step is left, a backward step prunes a group given the others.
"""

from collections.abc import Iterator

import numpy as np

from plmstruct.hessian.components import Component, JointFit, reduced_components, residuals_of
from plmstruct.hessian.layout import GROUP_WIDTH, Layout
from plmstruct.hessian.proposals import proposals
from plmstruct.hessian.table import Group, Table, as_group


def _pruned(layout: Layout, group: Group, others: list[Component], min_size: int = 1) -> list[Component]:
    """The component that is left, if any, after dropping the weakest variable until every row has a ratio above one.

    A variable's row of the Hessian is scored on the residual of a fit whose component lacks the variable. That residual
    has the same row, and none of the group's other curvature to be taken for it. Nothing is left once there are fewer
    than ``min_size`` variables.
    """
    table = layout.table
    y = JointFit(table, others).residual
    component = Component.fit(table, group, y)
    while len(group) >= min_size:
        errors = JointFit(table, [*others, component]).errors
        if len(group) == 1:
            curves = group[0] in layout.curves and layout.best_curve(group[0], y, errors)[0] > 1
            return [component] if curves else []
        # Only an entry off the diagonal is a reason to share a window.
        links = np.intersect1d(table.space.entries_of(group), layout.off_diagonal)
        scores = layout.scores(group, component.root, GROUP_WIDTH, links)
        levels = scores.noise_levels(errors, layout.member_chance(group))
        reduced = reduced_components(table, group, y)
        ratios = scores.norms(residuals_of(table, [[*others, reduced[v]] for v in group])) / levels
        row_ratios = [own[table.space.in_row(v)[links]].max() for v, own in zip(group, ratios)]
        if min(row_ratios) > 1:
            return [component]
        component = reduced[group[np.argmin(row_ratios)]]
        group = component.group
    return []


def _refitted(table: Table, components: list[Component]) -> list[Component]:
    """With each metric learned again given the other components, and so free of any that have left."""
    refitted = list(components)
    for position, component in enumerate(components):
        if len(component.group) > 1:
            y = JointFit(table, refitted[:position] + refitted[position + 1 :]).residual
            refitted[position] = Component.fit(table, component.group, y)
    return refitted


def _steps(layout: Layout, components: list[Component], earlier: set[Group]) -> Iterator[list[Component]]:
    """The components after each forward step that gives a larger group, and then after each backward step.

    ``earlier`` are the groups before the last step.
    """
    tried = {component.group for component in components}
    for proposal in proposals(layout, JointFit(layout.table, components)):
        others = [one for one in components if set(one.group).isdisjoint(proposal)]
        met = [one.group for one in components if set(one.group).intersection(proposal)]
        group = as_group(set(proposal).union(*met))
        if group not in tried:
            tried.add(group)
            joined = _pruned(layout, group, others, min_size=max(map(len, met), default=0) + 1)
            if joined:
                yield others + joined
    if len(components) == 1 and components[0].group not in earlier:  # the last step has just pruned it
        return
    for component in components:
        others = _refitted(layout.table, [one for one in components if one is not component])
        yield others + _pruned(layout, component.group, others)


def learn_groups(layout: Layout) -> list[Component]:
    """A component for each group."""
    components: list[Component] = []
    visited: list[set[Group]] = [set()]  # going back to earlier groups could cycle
    for _ in range(2 * len(layout.variables)):
        for revised in _steps(layout, components, visited[-2] if components else set()):
            groups = {component.group for component in revised}
            if groups not in visited:
                visited.append(groups)
                components = revised
                break
        else:
            break
    return components
