"""Learning the metric by groups: which variables share a window.

One metric cannot be narrow in many variables at once. So the variables are parted into groups, each with a metric of
its own, and the groups are revised until the solution agrees with them. An entry leaves zero when its score passes its
penalty, which is the level that noise reaches; a *ratio* here is the one over the other.
"""

from functools import cached_property
from itertools import combinations

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.hessian.components import Component, JointFit
from plmstruct.hessian.layout import Layout
from plmstruct.hessian.metric import learned_spread
from plmstruct.hessian.table import Group
from plmstruct.hessian.window import Window

_BLOCK_ROUNDS = 8
_LARGEST_BLOCK = 5  # of the groups that are picked whole; they grow from there one variable at a time
_OUTSIDE = 1e-3  # the metric's share for all the variables outside a group
_HOPELESS = 0.6  # a block this far short of its penalty is not worth a component
_SWEEPS = 3


def _joined(*groups: Group) -> Group:
    return tuple(sorted(set().union(*groups)))


def _without(group: Group, variable: int) -> Group:
    return tuple(v for v in group if v != variable)


class Grouping:
    """The groups so far, as ``components``; ``learn`` revises them."""

    def __init__(self, layout: Layout, rng: np.random.Generator) -> None:
        self._layout, self._table, self._rng = layout, layout.table, rng
        self.components: list[Component] = []
        self._tried: set[tuple[Group, frozenset[Group]]] = set()

    @property
    def _groups(self) -> frozenset[Group]:
        return frozenset(component.group for component in self.components)

    def _untried(self, group: Group) -> bool:
        """Whether it neither lies within a group nor was tried beside the same groups, which could cycle."""
        return (group, self._groups) not in self._tried and not any(set(group) <= set(one) for one in self._groups)

    def _fit(self, group: Group, y: Floats) -> Component:
        return Component.fit(self._table, group, y, self._table.metric(group, y, self._rng))

    @cached_property
    def _flat(self) -> Window:
        return self._layout.flat(self._layout.between)

    @cached_property
    def _own_variances(self) -> Floats:
        """What the other columns leave of each. Its inverse is the noise in the column's slope."""
        regressors = self._table.regressors
        return (
            1
            / np.diag(np.linalg.inv(regressors @ regressors.T / len(self._table.y) + 1e-3 * np.eye(len(regressors))))[
                1:
            ]
        )

    def _by_relevance(self, residual: Floats, rounds: int, root: Floats | None = None) -> list[int]:
        """The variables, led by those whose slope varies most, under a learned diagonal metric."""
        table = self._table

        def diagonal(spread: Floats) -> Floats:
            return np.diag(np.square(np.diag(spread) * self._own_variances))

        spread = learned_spread(table.points, residual / table.roots, table.weights, self._rng, rounds, root, diagonal)
        return list(dict.fromkeys(table.space.owners[np.argsort(-np.diag(spread))].tolist()))

    def _entering(self) -> Group | None:
        """The variables of the entry that is furthest past its penalty in the residual, if any is."""
        layout, fit = self._layout, JointFit(self._table, self.components)
        errors, ratios = fit.errors(), dict[Group, float]()
        for variable in layout.curves:
            if self._untried((variable,)):
                ratios[variable,] = layout.best_curve(variable, fit.residual, errors)[0]
        if len(layout.between):
            flat = self._flat.ratios(fit.residual, errors, layout.flat_chance)
            for at in np.argsort(flat)[np.sort(flat) > 1]:
                if self._untried(
                    pair := (int(layout.first[layout.between[at]]), int(layout.second[layout.between[at]]))
                ):
                    ratios[pair] = flat[at]
        if max(ratios.values(), default=0) <= 1:
            ratios = self._block_ratios(fit.residual)
        return max(ratios, key=ratios.__getitem__) if max(ratios.values(), default=0) > 1 else None

    def _block_ratios(self, residual: Floats) -> dict[Group, float]:
        """For the two, three, ... most relevant variables: a block may show in no curve and no constant entry."""
        layout, table, ratios = self._layout, self._table, {}
        order = self._by_relevance(residual, _BLOCK_ROUNDS)
        for size in range(2, min(len(order), _LARGEST_BLOCK) + 1):
            if not self._untried(group := _joined(tuple(order[:size]))):
                continue
            window = layout.around(group, root := table.metric(group, residual, self._rng))
            ratio = window.ratios(residual, residual, layout.block_chance(group)).max()
            if _HOPELESS < ratio <= 1:  # a strong block swells the residual, and so the noise level taken from it
                errors = JointFit(table, [*self.components, Component.fit(table, group, residual, root)]).errors()
                ratio = window.ratios(residual, errors, layout.block_chance(group)).max()
            ratios[group] = ratio
        return ratios

    def _row_ratios(
        self, component: Component, others: list[Component], window: Window, reduced: dict[int, Component]
    ) -> Floats:
        """Variables of ``reduced`` by entries of ``window``: the ratios in each variable's row, and zero outside it.

        A row is scored on the residual of a fit whose component, ``reduced[variable]``, lacks the variable. That has
        the same row of the Hessian, and none of the group's other curvature to be taken for it.
        """
        layout, errors = self._layout, JointFit(self._table, [*others, component]).errors()
        levels = window.noise_levels(errors, layout.member_chance(component.group))
        first, second = layout.first[window.entries], layout.second[window.entries]
        scores = {v: window.scores(JointFit(self._table, [*others, one]).residual) for v, one in reduced.items()}
        return np.array([((first == v) | (second == v)) * scores[v] / levels for v in reduced])

    def entry_ratios(self, component: Component, others: list[Component], window: Window, y: Floats) -> Floats:
        """The ratio of each entry in a group's window, free of the group's other entries.

        Entry (a, b) is scored beside one component without a and one without b, whose sum has no such entry.
        """
        layout, group, reduced = self._layout, component.group, self._reduced(component.group, y)
        levels = window.noise_levels(JointFit(self._table, [*others, component]).errors(), layout.link_chance(group))
        rows = self._row_ratios(component, others, window, reduced)
        ratios, first, second = rows.max(axis=0), layout.first[window.entries], layout.second[window.entries]
        for a, b in combinations(group, 2):
            residual = JointFit(self._table, [*others, reduced[a], reduced[b]]).residual
            ratios = np.where((first == a) & (second == b), window.scores(residual) / levels, ratios)
        for row in rows:  # a row may be clear of noise though no one entry is; its best then stands for it
            if ratios[row > 0].max(initial=0) <= 1:
                ratios[row.argmax()] = row.max()
        return ratios

    def _reduced(self, group: Group, y: Floats) -> dict[int, Component]:
        """For each variable, the group's component without it."""
        return {v: self._fit(_without(group, v), y) for v in group}

    def _links(self, group: Group) -> Ints:
        """The group's entries off the diagonal: only those are a reason to share a window."""
        return np.intersect1d(self._table.entries_of(group), self._layout.between)

    def _pruned(self, component: Component, others: list[Component], y: Floats) -> Component | None:
        """Drop the variable with the weakest row, until every row has an entry past its penalty."""
        while len(group := component.group) > 1:
            window, reduced = self._layout.around(group, component.root, self._links(group)), self._reduced(group, y)
            ratios = self._row_ratios(component, others, window, reduced).max(axis=1)
            if ratios.min() > 1:
                return component
            component = reduced[group[ratios.argmin()]]
        if group[0] not in self._layout.curves:
            return None
        errors = JointFit(self._table, [*others, component]).errors()
        return component if self._layout.best_curve(group[0], y, errors)[0] > 1 else None

    def _grown(self, component: Component, others: list[Component], y: Floats) -> Component | None:
        """With the most relevant variable from outside, if its row has an entry past its penalty."""
        layout, table, group = self._layout, self._table, component.group
        if len(group) == len(layout.variables):
            return None
        shares = np.where(np.isin(table.space.owners, group), 1, _OUTSIDE / len(table.points))
        order = self._by_relevance(JointFit(table, [*others, component]).residual, 1, np.diag(np.sqrt(shares)))
        newcomer = next(v for v in order if v not in group)
        larger = self._fit(_joined(group, (newcomer,)), y)
        window = layout.around(larger.group, larger.root, np.setdiff1d(self._links(larger.group), self._links(group)))
        return larger if self._row_ratios(larger, others, window, {newcomer: component}).max() > 1 else None

    def _revise(self, seed: Group) -> None:
        """Join ``seed`` with the groups that it meets, prune the result, and grow it while it will."""
        self._tried.add((seed, self._groups))
        group = _joined(seed, *(one for one in self._groups if set(one) & set(seed)))
        others = [component for component in self.components if not set(component.group) & set(group)]
        y = JointFit(self._table, others).residual
        component = pruned = self._pruned(self._fit(group, y), others, y)
        while component and (larger := self._grown(component, others, y)):
            if any(set(one.group) & set(larger.group) for one in others):
                if self._untried(larger.group):
                    return self._revise(larger.group)
                break
            component = larger
        if component and component is not pruned:  # a newcomer may make an earlier member needless
            component = self._pruned(component, others, y)
        self.components = [*others, component] if component else others

    def learn(self) -> None:
        """Take in entries, strongest first; then revise each group given the others, and repeat until none changes."""
        for _ in range(_SWEEPS):
            for _ in range(2 * len(self._layout.variables)):
                if (seed := self._entering()) is None:
                    break
                self._revise(seed)
            before = self._groups
            for component in self.components[:-1]:  # the last one has just been revised
                if component.group in self._groups:
                    self._revise(component.group)
            if self._groups == before:
                return
