"""The penalty path of a problem, and the solution chosen on it."""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.problem import Problem, Solution
from plmstruct.hessian.table import Entry

_STEPS_PAST_CHOICE = 3  # they show what would have entered next


@dataclass(frozen=True)
class Path:
    entries: list[Entry]
    shares: Floats  # the penalties, over the least that gives no Hessian
    norms: Floats  # penalties by entries
    lambda0: float
    lambda1: float
    chosen_share: float
    solution: Solution  # at lambda1

    @classmethod
    def down_to(cls, problem: Problem, grid: Floats, lambda1: float) -> "Path":
        """Solve at the penalties of the falling ``grid`` that are above ``lambda1``, at it, and at a few below."""
        above = grid[grid > lambda1]
        below = grid[grid < lambda1][:_STEPS_PAST_CHOICE]
        penalties = np.concatenate([above, [lambda1], below])
        solutions = list(problem.path(penalties))
        return cls(
            entries=problem.entries,
            shares=penalties / problem.lambda_max,
            norms=np.array([solution.norms for solution in solutions]),
            lambda0=max((part.lambda0 for part in problem.parts), default=0.0),
            lambda1=lambda1,
            chosen_share=lambda1 / problem.lambda_max,
            solution=solutions[len(above)],
        )
