"""The estimator from end to end: from data to the Hessian entries that the group penalty leaves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import compact
from plmstruct.hessian.grouped import GroupedProblem
from plmstruct.hessian.path import Path
from plmstruct.hessian.problem import Entry, KernelDerivatives, Problem, Space, Tuning, check_size
from plmstruct.hessian.rows import anchor_chances, canonical_order, draw_rows
from plmstruct.hessian.table import Table
from plmstruct.hessian.tuning import stable_penalty
from plmstruct.hessian.window import LocalDerivatives

_LEARNING_ROWS = 10_000  # the windows keep several numbers for each entry and row
_BLOCK_ROWS = 4096  # evaluated at a time, which bounds the memory


@dataclass(frozen=True)
class Selection:
    """The penalised solution. Calling it evaluates its gradient and Hessian."""

    support: set[Entry]  # pairs of variables, in order, whose entry is not zero
    path: Path
    space: Space  # entry e is that of the columns space.first[e] and space.second[e]
    norms: Floats  # the entries' kernel norms, on standardised data
    y_scale: float
    trend: Floats  # slopes on the standardised columns, in the response's units
    pieces: Sequence[KernelDerivatives | LocalDerivatives]  # they add up to the rest, on standardised data

    def __call__(self, columns: Floats) -> tuple[Floats, Floats]:
        """At ``columns`` by rows, in the user's units: the gradient as rows by columns, and rows by Hessian entries."""
        space, points = self.space, self.space.standardise(columns)
        gradient, entries = np.zeros(points.shape), np.zeros((len(space.first), points.shape[1]))
        for start in range(0, points.shape[1], _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            for piece in self.pieces:
                piece.add_to(np.ascontiguousarray(points[:, rows]), gradient[:, rows], entries[:, rows])
        units = self.y_scale / space.scales[space.first] / space.scales[space.second]
        return (gradient.T * self.y_scale + self.trend) / space.scales, entries.T * units


def select(
    columns: Floats,
    owners: Ints,
    y: Floats,
    weights: Floats | None,
    clusters: Ints | None,
    tuning: Tuning,
    lambda1: float | None,
    rng: np.random.Generator,
) -> Selection:
    """Minimise the penalised pairwise loss, under a learned metric unless ``tuning`` states part of the objective.

    ``columns`` is columns by rows in the user's units, with a factor as its dummies, and ``owners`` is the variable
    behind each column, in rising order. With ``lambda1=None`` the penalty is the noise level under a learned metric,
    and otherwise the least at which the selection is stable. The order of the rows does not matter.
    """
    check_size(len(y), len(columns), tuning)
    rows = canonical_order([*columns, y] if weights is None else [*columns, y, weights])
    if tuning.learns_metric and len(y) > _LEARNING_ROWS:
        rows = rows[draw_rows(anchor_chances(columns, owners, None)[rows], _LEARNING_ROWS, rng)]
    columns, y = columns.take(rows, axis=1), y[rows]
    weights, clusters = (
        None if weights is None else weights[rows],
        None if clusters is None else compact(clusters[rows]),
    )

    problem: Problem | GroupedProblem
    if tuning.learns_metric:
        problem = GroupedProblem.learn(Table.of(columns, owners, y, weights, clusters, rng), tuning, rng)
        lambda1 = min(1.0, float(problem.grid()[0])) if lambda1 is None else lambda1
    else:
        problem = Problem.of(columns, owners, y, weights, tuning, rng)
        lambda1 = stable_penalty(problem, clusters, rng) if lambda1 is None else lambda1
    path = Path.down_to(problem, lambda1)
    norms, pieces = problem.entry_norms(path.solution), problem.derivatives(path.solution)
    return Selection(problem.space.nonzero(norms), path, problem.space, norms, problem.y_scale, problem.trend, pieces)
