"""The penalty of the paper's problem, chosen by how well random halves of the data agree on the nonlinear variables.

This is the kappa criterion of Sun, Wang and Fang (2013), "Consistent selection of tuning parameters via variable
selection stability".
"""

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.hessian.paper import GRID_END, PaperSetup
from plmstruct.hessian.problem import Problem
from plmstruct.hessian.window import TINY

_SPLITS = 3
_TUNING_ROWS = 8_000  # every split costs a pass over the pairs, so large data are tuned on about this many
_MIN_TUNING_CLUSTERS = 100
_NOISE_DRAWS = 2
_NOISE_MARGIN = 2.0
_MIN_KAPPA = 0.4
_NEARLY_BEST = 0.85  # of the largest kappa
_NEARLY_LONGEST = 0.6  # of the longest stretch of the path over which one set is selected


def _nonlinear_sets(problem: Problem, grid: Floats, variables: Ints) -> Mask:
    """Penalties by variables: whether each is nonlinear. Once all are, they are taken to stay so."""
    nonlinear = np.ones((len(grid), len(variables)), dtype=bool)
    for step, solution in enumerate(problem.path(grid)):
        nonlinear[step] = np.isin(variables, list(problem.support(solution)))
        if nonlinear[step].all():
            break
    return nonlinear


def _kappa(left: Mask, right: Mask, above_noise: Mask) -> Floats:
    """Cohen's kappa at each penalty. Two full sets agree only at a penalty where noise would have left them empty."""
    left_share = left.mean(axis=1)
    right_share = right.mean(axis=1)
    by_chance = left_share * right_share + (1 - left_share) * (1 - right_share)
    kappa = ((left == right).mean(axis=1) - by_chance) / (1 - by_chance + TINY)
    return np.where((left & right).all(axis=1), above_noise, kappa)


def stable_share(setup: PaperSetup, rng: np.random.Generator) -> float:
    """lambda1 / lambda_max: the least with nearly the best agreement. If none is stable, it leaves no Hessian."""
    y = setup.table.y
    clusters = setup.table.clusters
    variables = np.unique(setup.table.space.owners)

    def problem_on(chosen_clusters: Ints, response: Floats) -> Problem:
        is_chosen = np.isin(np.arange(clusters.count), chosen_clusters)
        return setup.problem(response, np.flatnonzero(clusters.at_rows(is_chosen)))

    used = rng.permutation(clusters.count)[: max(clusters.count * _TUNING_ROWS // len(y), _MIN_TUNING_CLUSTERS)]
    problem = problem_on(used, y)
    grid = problem.grid(GRID_END * problem.lambda_max)
    signs = rng.choice([-1, 1], (_NOISE_DRAWS, clusters.count))
    noise_level = _NOISE_MARGIN * max(problem_on(used, y * clusters.at_rows(draw)).lambda_max for draw in signs)
    no_hessian = float(grid[0] / problem.lambda_max)
    if problem.lambda_max <= noise_level:
        return no_hessian

    kappa = np.zeros(len(grid))
    votes = np.zeros((len(grid), len(variables)))
    for _ in range(_SPLITS):
        halves = np.array_split(rng.permutation(used), 2)
        left, right = (_nonlinear_sets(problem_on(half, y), grid, variables) for half in halves)
        kappa += _kappa(left, right, grid > noise_level) / _SPLITS
        votes += np.sum([left, right], axis=0)
    if kappa.max() < _MIN_KAPPA:
        return no_hessian

    # In large samples smoothing bias is stable too, but what it selects holds over only a short stretch of the path.
    stable = np.flatnonzero(kappa >= _NEARLY_BEST * kappa.max())
    majority_sets = votes[stable] > _SPLITS
    stretches = (majority_sets[:, None] == majority_sets).all(axis=2).sum(axis=1)
    lasting = stable[stretches >= _NEARLY_LONGEST * stretches.max()]
    return float(grid[lasting].min() / problem.lambda_max)
