"""The penalty path of one problem, and the solution chosen on it."""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.errors import ConvergenceWarning, warn
from plmstruct.hessian.grouped import GroupedProblem
from plmstruct.hessian.problem import Entry, Problem
from plmstruct.hessian.solver import Solution

_STEPS_PAST_CHOICE = 3  # they show what would have entered next


@dataclass(frozen=True)
class Path:
    entries: list[Entry]
    shares: Floats  # the penalties, over the least that gives no Hessian
    norms: Floats  # penalties by entries
    lambda0: float
    lambda1: float
    chosen_share: float
    solution: Solution

    @classmethod
    def down_to(cls, problem: Problem | GroupedProblem, lambda1: float) -> "Path":
        grid = problem.grid()
        grid = np.unique(np.append(grid[: (grid > lambda1).sum() + _STEPS_PAST_CHOICE], lambda1))[::-1]
        solutions = list(problem.path(grid))
        chosen = solutions[int((grid > lambda1).sum())]
        if not chosen.converged:
            warn(
                f"The Hessian did not converge in {chosen.iterations} iterations; raise max_iter=.", ConvergenceWarning
            )
        norms, top = np.array([problem.entry_norms(solution) for solution in solutions]), problem.lambda_max
        return cls(problem.space.entries, grid / top, norms, problem.lambda0, lambda1, lambda1 / top, chosen)
