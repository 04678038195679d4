"""Learning the metric by groups: which variables share a window.

One metric cannot be narrow in many variables at once. So the variables are parted into groups, each with a metric of
its own, and the groups are revised until the solution agrees with them. An entry leaves zero when its score passes its
penalty, which is the level that noise reaches; a *ratio* is the one over the other.
"""

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.hessian.components import Component, JointFit, reduced_components
from plmstruct.hessian.layout import Layout
from plmstruct.hessian.proposals import Proposals, as_group
from plmstruct.hessian.table import Group
from plmstruct.hessian.window import Window

_SWEEPS = 3  # groups that still change after these are on the edge of the noise


def learn_groups(layout: Layout, rng: np.random.Generator) -> list[Component]:
    """A component for each group. Proposals are taken in, strongest first; then each group is revised; and so on."""
    grouping = _Grouping(layout, rng)
    for _ in range(_SWEEPS):
        grouping.take_in()
        before = grouping.groups
        for component in grouping.components[:-1]:  # the last one has just been revised
            if component.group in grouping.groups:
                grouping.revise(component.group)
        if grouping.groups == before:
            break
    return grouping.components


class _Grouping:
    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        self._layout, self._table, self._rng = layout, layout.table, rng
        self._proposals = Proposals(layout, self._untried, rng)
        self._tried: set[tuple[Group, frozenset[Group]]] = set()
        self.components: list[Component] = []

    @property
    def groups(self) -> frozenset[Group]:
        return frozenset(component.group for component in self.components)

    def _untried(self, group: Group) -> bool:
        """Whether it neither lies within a group nor was tried beside the same groups, which could cycle."""
        return (group, self.groups) not in self._tried and not any(set(group) <= set(one) for one in self.groups)

    def _fit(self, group: Group, y: Floats) -> Component:
        return Component.fit(self._table, group, y, self._table.metric(group, y, self._rng))

    def _links(self, group: Group) -> Ints:
        """The group's entries off the diagonal: only those are a reason to share a window."""
        return np.intersect1d(self._table.entries_of(group), self._layout.between)

    def _row_ratios(
        self, whole: Component, reduced: dict[int, Component], others: list[Component], window: Window
    ) -> Floats:
        """The best ratio in the row of each variable of ``reduced``.

        A row is scored on the residual of a fit whose component, ``reduced[variable]``, lacks the variable. That has
        the same row of the Hessian, and none of the group's other curvature to be taken for it.
        """
        errors = JointFit(self._table, [*others, whole]).errors()
        levels = window.noise_levels(errors, self._layout.member_chance(whole.group))
        scores = {v: window.scores(JointFit(self._table, [*others, one]).residual) for v, one in reduced.items()}
        return np.array([(scores[v] / levels)[window.in_row(v)].max() for v in reduced])

    def _pruned(self, component: Component, others: list[Component], y: Floats) -> Component | None:
        """Drop the variable with the weakest row, until every row has an entry past its penalty."""
        while len(group := component.group) > 1:
            window = self._layout.around(group, component.root, self._links(group))
            reduced = reduced_components(self._table, group, y, self._rng)
            ratios = self._row_ratios(component, reduced, others, window)
            if ratios.min() > 1:
                return component
            component = reduced[group[ratios.argmin()]]
        if group[0] not in self._layout.curves:
            return None
        errors = JointFit(self._table, [*others, component]).errors()
        return component if self._layout.best_curve(group[0], y, errors)[0] > 1 else None

    def _grown(self, component: Component, others: list[Component], y: Floats) -> Component | None:
        """With the most relevant variable from outside, if its row has an entry past its penalty."""
        if len(group := component.group) == len(self._layout.variables):
            return None
        newcomer = self._proposals.newcomer(JointFit(self._table, [*others, component]), group)
        larger = self._fit(as_group([*group, newcomer]), y)
        row = np.setdiff1d(self._links(larger.group), self._links(group))
        window = self._layout.around(larger.group, larger.root, row)
        return larger if self._row_ratios(larger, {newcomer: component}, others, window)[0] > 1 else None

    def revise(self, seed: Group) -> None:
        """Join ``seed`` with the groups that it meets, prune the result, and grow it while it will."""
        self._tried.add((seed, self.groups))
        group = as_group(set(seed).union(*(one for one in self.groups if set(one) & set(seed))))
        others = [component for component in self.components if not set(component.group) & set(group)]
        y = JointFit(self._table, others).residual
        component = pruned = self._pruned(self._fit(group, y), others, y)
        while component and (larger := self._grown(component, others, y)):
            if any(set(one.group) & set(larger.group) for one in others):
                if self._untried(larger.group):
                    return self.revise(larger.group)
                break
            component = larger
        if component and component is not pruned:  # a newcomer may make an earlier member needless
            component = self._pruned(component, others, y)
        self.components = [*others, component] if component else others

    def take_in(self) -> None:
        """Revise on each proposal until there is none."""
        proposals, indexed = self._proposals, set()
        for _ in range(2 * len(self._layout.variables)):
            fit = JointFit(self._table, self.components)
            seed = proposals.entry(fit) or proposals.block(fit)
            if seed is None and self.groups not in indexed:  # once: its members vary by chance, and each try is costly
                indexed.add(self.groups)
                seed = proposals.index(fit)
            if seed is None:
                return
            self.revise(seed)
