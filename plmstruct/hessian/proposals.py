"""Where the curvature in a residual lies: the variables that should share a window next."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.components import Component, JointFit
from plmstruct.hessian.directions import learn_directions
from plmstruct.hessian.layout import Layout
from plmstruct.hessian.metric import learned_spread
from plmstruct.hessian.table import Group
from plmstruct.hessian.window import Window

_BLOCK_ROUNDS = 8  # a product of four variables needs about this many to stand out
_LARGEST_BLOCK = 5  # larger groups grow from a block, or come from an index
_HOPELESS = 0.6  # a block with a smaller ratio is not worth a component
_OUTSIDE = 1e-3  # the metric's share for all the variables outside a group: as good as flat
_LEADING = 0.2  # the share of the spread that a direction needs to count as an index
_MEMBER = 0.15  # of the largest relevance: a loading of 0.4 times the largest
_COLLINEAR = 1e-3  # a ridge, which keeps the variance of a collinear column's slope finite


def as_group(variables: Iterable[int]) -> Group:
    return tuple(sorted({int(v) for v in variables}))


def _strongest(ratios: dict[Group, float]) -> Group | None:
    return max((group for group in ratios if ratios[group] > 1), key=ratios.__getitem__, default=None)


class Proposals:
    """Each method reads the residual of a ``fit``, and passes over groups that are not ``wanted``."""

    def __init__(self, layout: Layout, wanted: Callable[[Group], bool], rng: np.random.Generator) -> None:
        self._layout, self._table, self._wanted, self._rng = layout, layout.table, wanted, rng

    @cached_property
    def _flat(self) -> Window:
        return self._layout.flat(self._layout.between)

    @cached_property
    def _slope_variances(self) -> Floats:
        moments = self._table.regressors @ self._table.regressors.T / len(self._table.y)
        return np.diag(np.linalg.inv(moments + _COLLINEAR * np.eye(len(moments))))[1:]

    def _by_relevance(self, fit: JointFit, rounds: int, root: Floats | None = None) -> list[int]:
        """The variables, led by those whose slope varies most against its noise, under a learned diagonal metric."""
        table, y = self._table, fit.residual / self._table.roots

        def diagonal(spread: Floats) -> Floats:
            return np.diag(np.square(np.diag(spread) / self._slope_variances))

        spread = learned_spread(table.points, y, table.weights, self._rng, rounds, root, diagonal)
        return list(dict.fromkeys(table.space.owners[np.argsort(-np.diag(spread))].tolist()))

    def entry(self, fit: JointFit) -> Group | None:
        """The variables of the curve or constant entry that is furthest past its penalty."""
        layout, errors, ratios = self._layout, fit.errors(), dict[Group, float]()
        for variable in layout.curves:
            if self._wanted((variable,)):
                ratios[variable,] = layout.best_curve(variable, fit.residual, errors)[0]
        if len(layout.between):
            flat = self._flat.ratios(fit.residual, errors, layout.flat_chance)
            for ratio, entry in zip(flat[flat > 1], layout.between[flat > 1]):
                if self._wanted(pair := as_group([layout.first[entry], layout.second[entry]])):
                    ratios[pair] = max(ratio, ratios.get(pair, 0))  # a factor has an entry for each dummy
        return _strongest(ratios)

    def block(self, fit: JointFit) -> Group | None:
        """The two, three, ... most relevant variables: a block may show in no curve and in no constant entry."""
        layout, table, y, ratios = self._layout, self._table, fit.residual, {}
        order = self._by_relevance(fit, _BLOCK_ROUNDS)
        groups = (as_group(order[:size]) for size in range(2, min(len(order), _LARGEST_BLOCK) + 1))
        for group in filter(self._wanted, groups):
            window = layout.around(group, root := table.metric(group, y, self._rng))
            ratios[group] = window.ratios(y, y, layout.block_chance(group)).max()
            if _HOPELESS < ratios[group] <= 1:  # a strong block swells the residual, and the noise level taken from it
                errors = JointFit(table, [*fit.components, Component.fit(table, group, y, root)]).errors()
                ratios[group] = window.ratios(y, errors, layout.block_chance(group)).max()
        return _strongest(ratios)

    def index(self, fit: JointFit) -> Group | None:
        """The variables of the leading direction: an index of many spreads its curvature too thinly over entries."""
        table = self._table
        found = learn_directions(table.points, fit.residual / table.roots, table.weights, self._rng)
        if found is None or found.strengths[0] < _LEADING:
            return None
        group = as_group(table.space.owners[found.relevance > _MEMBER])
        return group if len(group) > _LARGEST_BLOCK and self._wanted(group) else None

    def newcomer(self, fit: JointFit, group: Group) -> int:
        """The outside variable whose slope varies most between windows that are narrow in ``group``."""
        shares = np.where(np.isin(self._table.space.owners, group), 1, _OUTSIDE / len(self._table.points))
        return next(v for v in self._by_relevance(fit, 1, np.diag(np.sqrt(shares))) if v not in group)
