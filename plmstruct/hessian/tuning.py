"""Choosing the penalty of a stated problem by how well the halves of random splits agree on the nonlinear set."""

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import compact
from plmstruct.hessian.problem import Problem

_SPLITS = 3
_TUNING_ROWS = 8_000
_TUNING_UNITS = 100
_NOISE_DRAWS = 2
_NOISE_MARGIN = 2.0
_LEAST_AGREEMENT = 0.4
_NEARLY_BEST = 0.85
_LASTING = 0.6


def _nonlinear_sets(problem: Problem, grid: Floats, variables: Ints) -> Floats:
    """Penalties by variables: whether each is nonlinear."""
    selected = np.ones((len(grid), len(variables)), dtype=bool)
    for row, solution in zip(selected, problem.path(grid)):
        row[:] = np.isin(variables, list(problem.support(solution)))
        if row.all():
            break
    return selected


def _kappa(left: Floats, right: Floats, above_noise: Floats) -> Floats:
    """Cohen's kappa at each penalty. Two full sets agree only where noise alone would have left them empty."""
    a, b = left.mean(axis=1), right.mean(axis=1)
    chance = a * b + (1 - a) * (1 - b)
    beyond = ((left == right).mean(axis=1) - chance) / np.maximum(1 - chance, 1e-12)
    return np.where((a == 1) & (b == 1), above_noise, beyond)


def stable_penalty(problem: Problem, clusters: Ints | None, rng: np.random.Generator) -> float:
    """The least penalty with nearly the best agreement, or one that leaves no Hessian if nothing is stable."""
    units = np.arange(len(problem.data.y)) if clusters is None else clusters
    count = units.max() + 1
    # Every split costs a pass over the pairs, so large data are tuned on some of their rows or clusters.
    if (kept := max(count * _TUNING_ROWS // len(units), _TUNING_UNITS)) < count // 2:
        rows = np.flatnonzero((rng.permutation(count) < kept)[units])
        part = problem.on_rows(rows)
        return stable_penalty(part, compact(units[rows]), rng) / part.lambda_max * problem.lambda_max
    grid, variables = problem.grid(), np.unique(problem.space.owners)
    flips = (rng.choice([-1.0, 1.0], count)[units] for _ in range(_NOISE_DRAWS))
    noise = _NOISE_MARGIN * max(problem.on_noise(signs).lambda_max for signs in flips)
    if problem.lambda_max <= noise:
        return float(grid[0])
    agreement, votes = np.zeros(len(grid)), np.zeros((len(grid), len(variables)))
    for _ in range(_SPLITS):
        in_first = (rng.permutation(count) < count // 2)[units]
        left, right = (
            _nonlinear_sets(problem.on_rows(np.flatnonzero(half)), grid, variables) for half in (in_first, ~in_first)
        )
        agreement += _kappa(left, right, grid > noise) / _SPLITS
        votes += left * 1 + right
    if agreement.max() < _LEAST_AGREEMENT:
        return float(grid[0])
    stable = np.flatnonzero(agreement >= _NEARLY_BEST * agreement.max())
    # In large samples smoothing bias is stable too, but what it selects holds over only a short stretch of the path.
    _, which, lengths = np.unique(votes[stable] > _SPLITS, axis=0, return_inverse=True, return_counts=True)
    return float(grid[stable[lengths[which.ravel()] >= _LASTING * lengths.max()]].min())
