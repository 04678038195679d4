"""The estimator alone."""

from typing import Any

import numpy as np

from plmstruct.arrays import Ints
from plmstruct.data.design import read_design
from plmstruct.data.tables import as_frame
from plmstruct.errors import check_choice, check_count, check_number
from plmstruct.hessian.features import KERNELS
from plmstruct.hessian.problem import Problem, Tuning, check_size
from plmstruct.hessian.results import HessianResults, Piece
from plmstruct.hessian.tuning import GRID_STEPS, stable_penalty
from plmstruct.runtime import progress_bar, serial_blas

_ANCHORS_WITHOUT_INTERCEPT = (
    2_000  # each anchor's own noise then stays in the loss, and only more anchors average it out
)


def solve_along_path(problem: Problem, lambda1: float | None, clusters: Ints | None, rng: np.random.Generator) -> Piece:
    """Walk down from the penalty that gives no Hessian to ``lambda1``, which is tuned if left out."""
    if lambda1 is None:
        lambda1 = stable_penalty(problem, clusters, rng)
    grid = problem.grid(GRID_STEPS)
    # A few steps past the chosen penalty show what would have entered next.
    grid = np.unique(np.append(grid[: (grid > lambda1).sum() + 3], lambda1))[::-1]
    path = list(problem.path(grid))
    return Piece.of(problem, lambda1, path[int((grid > lambda1).sum())], grid, path)


@serial_blas()
def learn_hessian(
    X: Any,
    y: Any,
    *,
    lambda0: float | None = None,
    lambda1: float | None = None,
    bandwidth: float | None = None,
    kernel: str = Tuning.kernel,
    kernel_width: float | None = None,
    rank: int | str | None = None,
    anchors: int | None = None,
    local_intercept: bool = Tuning.local_intercept,
    detrend: bool = Tuning.detrend,
    gamma: float = Tuning.gamma,
    tol: float = Tuning.tol,
    max_iter: int = Tuning.max_iter,
    weights: Any = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> HessianResults:
    """Learn the gradient and Hessian of the regression of ``y`` on ``X`` from the pairwise loss of He and Wang (2020).

    Tuning values refer to standardised ``X`` and ``y``. ``rank="full", local_intercept=False, detrend=False`` is the
    exact problem.

    Parameters
    ----------
    lambda0 : ridge penalty on the gradient. Default: 0.001 times the mean pair weight.
    lambda1 : group penalty on the Hessian's entries. Default: chosen by selection stability.
    bandwidth : ``s`` in the pair weights ``exp(-|d|^2 / s^2)``. Default: half the median distance, less with many rows.
    kernel, kernel_width : ``"gaussian"`` or ``"linear"``, and its width. Default: twice the default ``s``.
    rank : rank of the kernel's factor, or ``"full"``. Default: 50.
    anchors : rows at which the local model is fitted, at least ``rank``. Default: 150, or 2,000 with no intercept.
    local_intercept : fit a level at each anchor in place of its own response.
    detrend : take the least-squares plane out of ``y`` first, and add it back to the gradient.
    gamma : exponent of the adaptive penalty weights; 0 makes them equal.
    tol, max_iter : optimality violation, relative to that at zero, at which to stop; and the most iterations.
    weights, missing, seed, progress : as in ``fit``.
    """
    check_choice(kernel, KERNELS, "kernel")
    for name, value in {"lambda0": lambda0, "lambda1": lambda1, "gamma": gamma}.items():
        if value is not None:
            check_number(value, name, closed=True)
    for name, value in {"bandwidth": bandwidth, "kernel_width": kernel_width, "tol": tol}.items():
        if value is not None:
            check_number(value, name)
    rows, width = as_frame(X, "X").shape
    features: Any = max(rows, 1) if rank == "full" else Tuning.rank if rank is None else rank
    for name, value in {"rank": features, "anchors": anchors, "max_iter": max_iter}.items():
        if value is not None:
            check_count(value, name)
    check_count(seed, "seed", 0)
    anchors = anchors or max(features, Tuning.anchors if local_intercept else _ANCHORS_WITHOUT_INTERCEPT)
    tuning = Tuning(
        lambda0, bandwidth, kernel, kernel_width, features, anchors, local_intercept, detrend, gamma, tol, max_iter
    )
    check_size(rows, width, tuning)

    design, source = read_design(X, y, weights=weights, missing=missing)
    varying = np.flatnonzero(np.ptp(design.values, axis=1)).tolist()
    if not varying:
        raise ValueError("Every column of X is constant.")
    rng = np.random.default_rng(seed)
    with progress_bar(progress, "plmstruct: learning the Hessian"):
        problem = Problem.of(*design.linear_columns(varying), design.y, design.weights, tuning, rng)
        return HessianResults(source, [solve_along_path(problem, lambda1, None, rng)])
