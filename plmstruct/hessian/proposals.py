"""Where the curvature in a fit's residual lies: the variables that should share a window next.

An entry's *ratio* is the norm of its score over its noise level. Above one, the penalty would not keep it at zero.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.components import Component, JointFit, group_metric
from plmstruct.hessian.directions import learn_directions
from plmstruct.hessian.layout import GROUP_WIDTH, Layout
from plmstruct.hessian.metric import learn_metric
from plmstruct.hessian.table import Group, Table, as_group

_BLOCK_ROUNDS = 8  # a product of four variables needs about this many to stand out
_LARGEST_BLOCK = 5  # larger groups grow from a block, or come from an index
_MIN_STRENGTH = 0.2  # the share of the gradient's spread that a direction needs to count as an index
_MIN_RELEVANCE = 0.15  # for a member of an index: a loading of 0.4 times the largest
_OUTSIDE_SCALE = 0.01  # of a column outside a group, against one inside: the window is as good as flat in it


def _by_relevance(table: Table, y: Floats, rounds: int, start: Floats | None = None) -> list[int]:
    """The variables, led by those whose slope varies most between the windows of a learned diagonal metric."""

    def squared_diagonal(spread: Floats) -> Floats:
        return np.diag(np.diag(spread) ** 2)

    spread, _ = learn_metric(
        table.points, y, table.weights, rng=table.new_rng(), rounds=rounds, start=start, constrain=squared_diagonal
    )
    return list(dict.fromkeys(table.space.owners[np.argsort(-np.diag(spread))].tolist()))


def _above_noise(ratios: list[tuple[float, Group]]) -> list[Group]:
    """The groups with a ratio above one, strongest first. Each comes once, though a factor has several entries."""
    return list(dict.fromkeys(group for ratio, group in sorted(ratios, reverse=True) if ratio > 1))


def _entries(layout: Layout, fit: JointFit) -> list[Group]:
    """Single variables that curve, and pairs with a constant entry."""
    ratios: list[tuple[float, Group]] = [
        (layout.best_curve(variable, fit.residual, fit.errors)[0], (variable,)) for variable in layout.curves
    ]
    if len(layout.off_diagonal):
        pairs = [layout.table.space.entries[entry] for entry in layout.off_diagonal]
        ratios += zip(layout.constants.ratios(fit.residual, fit.errors, layout.constant_chance), pairs)
    return _above_noise(ratios)


def _blocks(layout: Layout, y: Floats) -> list[Group]:
    """The two, three, ... most relevant variables: a block may show in no curve and in no constant entry."""
    leading = _by_relevance(layout.table, y, _BLOCK_ROUNDS)[:_LARGEST_BLOCK]
    ratios = []
    for size in range(2, len(leading) + 1):
        group = as_group(leading[:size])
        scores = layout.scores(group, group_metric(layout.table, group, y), GROUP_WIDTH)
        ratios.append((scores.ratios(y, y, layout.block_chance(group)).max(), group))
    return _above_noise(ratios)


def _index(table: Table, y: Floats) -> list[Group]:
    """The variables of the leading direction: an index of many spreads its curvature too thinly over entries."""
    directions = learn_directions(table.points, y, table.weights, table.new_rng())
    if directions is None or directions.strengths[0] < _MIN_STRENGTH:
        return []
    group = as_group(table.space.owners[directions.relevance > _MIN_RELEVANCE])
    return [group] if len(group) > _LARGEST_BLOCK else []


def _enlarged_groups(table: Table, components: Sequence[Component], y: Floats) -> Iterator[Group]:
    """Each group, with the outside variable whose slope varies most between windows that are narrow in it."""
    for component in components:
        scales = np.where(np.isin(table.space.owners, component.group), 1, _OUTSIDE_SCALE)
        outside = [v for v in _by_relevance(table, y, 1, np.diag(scales)) if v not in component.group]
        yield as_group([*component.group, *outside[:1]])


def proposals(layout: Layout, fit: JointFit) -> Iterator[Group]:
    """Sets of variables, from the cheapest kind to the costliest. A kind is worked out only when it is reached.

    The newest group is enlarged first: a partner is easiest to see before its own curve has been subtracted.
    """
    yield from _enlarged_groups(layout.table, fit.components[-1:], fit.residual)
    yield from _entries(layout, fit)
    yield from _blocks(layout, fit.residual)
    yield from _enlarged_groups(layout.table, fit.components[:-1], fit.residual)
    yield from _index(layout.table, fit.residual)
