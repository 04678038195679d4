"""The Hessian behind a verdict of the adaptive method."""

import numpy as np

from plmstruct.arrays import Mask
from plmstruct.discovery.candidates import partial_response
from plmstruct.hessian.problem import Problem, Tuning
from plmstruct.hessian.results import Piece
from plmstruct.hessian.tuning import GRID_STEPS
from plmstruct.sieve.dictionary import Model, Term, connected_groups, edges
from plmstruct.sieve.regression import Regression

_ROWS = 30_000
_FURTHER_DECADES = 30


def _confirmed_entries(problem: Problem, model: Model, fit: Regression) -> tuple[Mask, set[Term]]:
    """The entries that may be non-zero, and the pairs of variables that must have one."""
    bases = fit.sample.dictionary.bases
    # A plain product has no diagonal; higher levels, and the warp of a heavy-tailed variable, do.
    curved = {(v, v) for term, level in model.items() for v in term if len(term) == 1 or level > 1 or bases[v].line}
    owners = problem.space.owners
    entries = list(zip(owners[problem.space.first].tolist(), owners[problem.space.second].tolist()))
    pairs = edges(model) & set(entries)
    return np.array([entry in pairs or entry in curved for entry in entries]), pairs or set(entries)


def hessian_pieces(fit: Regression, model: Model, seed: int) -> list[Piece]:
    """For each connected group: the unrestricted path, and a lightly penalised solution on the confirmed support."""
    design, rng, pieces = fit.sample.design, np.random.default_rng(seed), []
    rows = np.sort(rng.permutation(design.n)[:_ROWS])
    part = design.take(rows)
    for group in connected_groups(model):
        response = partial_response(fit, group)[rows] * fit.sample.y_scale
        problem = Problem.of(*part.linear_columns(group), response, part.weights, Tuning(), rng)
        allowed, required = _confirmed_entries(problem, model, fit)
        grid = problem.grid(GRID_STEPS)
        path = list(problem.path(grid))
        solution, lambda1 = path[-1], grid[-1]
        for lambda1 in grid[-1] / 10.0 ** np.arange(_FURTHER_DECADES):
            solution = problem.solve(lambda1, solution, allowed)
            if required <= problem.support(solution):
                break
        pieces.append(Piece.of(problem, lambda1, solution, grid, path))
    return pieces
