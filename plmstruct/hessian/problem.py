"""The penalised problem: a sum of windows' pairwise losses under one group penalty.

    sum_windows loss(g, H) + lambda0 sum_a |g_a|^2 + lambda1 sum_e pi_e |H_e|

Each entry of the Hessian belongs to exactly one window, so the windows are solved one at a time. The paper's problem
(``paper.py``) has one window. Under a learned metric (``grouped.py``) there are several.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct import limits
from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.solver import Minimum, Solver
from plmstruct.hessian.table import Entry
from plmstruct.hessian.window import TINY

__all__ = ["Entry", "Part", "Problem", "Solution", "Tuning", "check_size"]

_GRID_STEPS = 16
_GRID_START = 1.001  # times lambda_max, so that rounding lets no entry in


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """See ``learn_hessian``."""

    lambda0: float | None = None
    bandwidth: float | None = None
    kernel: str = "gaussian"
    kernel_width: float | None = None
    rank: int = 50
    anchors: int = 150
    local_intercept: bool = True
    detrend: bool = True
    gamma: float = 2.0
    tol: float = 1e-3
    max_iter: int = 5_000

    @property
    def learns_metric(self) -> bool:
        """Whether the loss and its kernel are left open. Stating any part of them asks for the paper's problem."""
        is_open = self.lambda0 is None and self.bandwidth is None and self.kernel_width is None
        return is_open and self.kernel == "gaussian" and self.local_intercept and self.detrend


def check_size(rows: int, columns: int, tuning: Tuning) -> None:
    """Refuse a problem that is past the limits, before any work."""
    if columns > limits.MAX_HESSIAN_COLUMNS:
        raise ValueError(
            f"The Hessian of {columns} columns is past the limit of {limits.MAX_HESSIAN_COLUMNS}. "
            "Pool the levels of large factors. fit(method='adaptive') needs no Hessian that wide for its estimates."
        )
    anchors = min(tuning.anchors, rows)
    # The kernel matrix and its factors, and each anchor's planes in two losses.
    needed = 8 * anchors * (5 * anchors + columns**3)
    if needed > limits.MAX_HESSIAN_BYTES:
        gibibyte = 2**30
        raise ValueError(
            f"{anchors:,} anchors need about {needed / gibibyte:,.1f} GiB; the limit is "
            f"{limits.MAX_HESSIAN_BYTES / gibibyte:.0f} GiB. Lower rank= and anchors=: a few hundred are enough."
        )


@dataclass(frozen=True, kw_only=True)
class Part:
    """One window's share of the problem. Its functions are the gradient in ``columns``, if any, then ``entries``."""

    solver: Solver
    feature_map: FeatureMap
    columns: Ints
    entries: Ints
    penalty_weights: Floats  # pi, for each entry
    lambda0: float = 0.0

    @property
    def is_entry(self) -> Mask:
        """For each function, whether it belongs to the Hessian."""
        return self.solver.loss.terms.first > 0

    def solve(self, lambda1: float, start: Floats | None = None) -> Minimum:
        ridge = np.where(self.is_entry, 0.0, self.lambda0)
        lasso = np.zeros_like(ridge)
        lasso[self.is_entry] = lambda1 * self.penalty_weights
        return self.solver.solve(ridge, lasso, start)

    @cached_property
    def without_hessian(self) -> Minimum:
        return self.solve(np.inf)

    def lambda_max(self) -> float:
        _, gradient = self.solver.evaluate(self.without_hessian.coefficients)
        return float(np.max(np.linalg.norm(gradient[self.is_entry], axis=1) / self.penalty_weights, initial=0))


@dataclass(frozen=True)
class Solution:
    minima: list[Minimum]  # one for each part
    norms: Floats  # each entry's kernel norm

    @property
    def objective(self) -> float:
        return sum(minimum.objective for minimum in self.minima)

    @property
    def converged(self) -> bool:
        return all(minimum.converged for minimum in self.minima)


@dataclass(frozen=True)
class Problem:
    entries: list[Entry]
    parts: list[Part]

    @cached_property
    def lambda_max(self) -> float:
        """The least penalty at which the Hessian is zero."""
        return max([TINY, *(part.lambda_max() for part in self.parts)])

    def grid(self, last: float) -> Floats:
        """Falling penalties, from one that leaves no Hessian to ``last``."""
        return np.geomspace(_GRID_START * self.lambda_max, last, _GRID_STEPS)

    def path(self, penalties: Floats) -> Iterator[Solution]:
        """The solution at each penalty, started from the one before."""
        minima = [part.without_hessian for part in self.parts]
        for lambda1 in penalties:
            minima = [part.solve(lambda1, start.coefficients) for part, start in zip(self.parts, minima)]
            norms = np.zeros(len(self.entries))
            for part, minimum in zip(self.parts, minima):
                norms[part.entries] = np.linalg.norm(minimum.coefficients[part.is_entry], axis=1)
            yield Solution(minima, norms)

    def support(self, solution: Solution) -> set[Entry]:
        return {entry for entry, norm in zip(self.entries, solution.norms) if norm > 0}
