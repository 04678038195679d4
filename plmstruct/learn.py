"""The estimator alone."""

from functools import partial
from typing import Any

import numpy as np

from plmstruct.data.reading import read_design
from plmstruct.data.relations import Relations
from plmstruct.data.rows import RowOptions
from plmstruct.data.tables import as_frame
from plmstruct.discovery.options import Options
from plmstruct.discovery.stage import discover
from plmstruct.errors import check_choice, check_count, check_number, warn
from plmstruct.hessian.features import KERNELS
from plmstruct.hessian.problem import Tuning, check_size
from plmstruct.hessian.selection import select
from plmstruct.inference.identification import identify
from plmstruct.likelihoods.least_squares import LEAST_SQUARES
from plmstruct.results.derivatives import ModelDerivatives
from plmstruct.results.hessian import Derivatives, HessianResults, SolvedDerivatives
from plmstruct.results.notes import warnings_of
from plmstruct.runtime import progress_bar, serial_blas

# Each anchor's own noise then stays in the loss, and only more anchors average it out.
_ANCHORS_WITHOUT_INTERCEPT = 2_000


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
    refit: bool | None = None,
    weights: Any = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> HessianResults:
    """Learn the gradient and Hessian of the regression of ``y`` on ``X`` from the pairwise loss of He and Wang (2020).

    Tuning values refer to standardised ``X`` and ``y``. The metric is learned unless a width, ``lambda0``, the kernel,
    ``local_intercept`` or ``detrend`` is set. ``rank="full", local_intercept=False, detrend=False`` is the exact
    problem.

    Parameters
    ----------
    lambda0 : ridge penalty on the gradient. Default: 0.001 times the mean pair weight.
    lambda1 : group penalty on the Hessian's entries. Default: the noise level, or else chosen by selection stability.
    bandwidth : ``s`` in the pair weights ``exp(-|d|^2 / s^2)``. Default: half the median distance, less with many rows,
        and along a discrete column at least its step.
    kernel, kernel_width : ``"gaussian"`` or ``"linear"``, and its width. Default: that median distance.
    rank : rank of the kernel's factor, or ``"full"``. Default: 50.
    anchors : rows at which the local model is fitted, at least ``rank``. Default: 150, or 2,000 with no intercept.
    local_intercept : fit a level at each anchor in place of its own response.
    detrend : take the least-squares plane out of ``y`` first, and add it back to the gradient.
    gamma : exponent of the adaptive penalty weights; 0 switches them off.
    tol, max_iter : optimality violation, relative to that at zero, at which to stop; and the most iterations.
    refit : take the values from the penalised spline model on the selected entries, which is far more accurate.
        Default: unless a penalty, a width, the kernel, ``local_intercept`` or ``detrend`` is set.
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
    feature_count: Any = Tuning.rank if rank is None else rank
    if rank == "full":
        feature_count = max(rows, 1)
    for name, value in {"rank": feature_count, "anchors": anchors, "max_iter": max_iter}.items():
        if value is not None:
            check_count(value, name)
    check_count(seed, "seed", 0)
    check_choice(refit, (None, True, False), "refit")
    default_anchors = Tuning.anchors if local_intercept else _ANCHORS_WITHOUT_INTERCEPT
    tuning = Tuning(
        lambda0=lambda0,
        bandwidth=bandwidth,
        kernel=kernel,
        kernel_width=kernel_width,
        rank=feature_count,
        anchors=anchors or max(feature_count, default_anchors),
        local_intercept=local_intercept,
        detrend=detrend,
        gamma=gamma,
        tol=tol,
        max_iter=max_iter,
    )
    check_size(rows, width, tuning)
    if refit is None:  # whoever states the objective wants its solution
        refit = tuning.learns_metric and lambda1 is None

    design, source = read_design(X, y, RowOptions(weights=weights, time=False), missing=missing)
    varying = np.flatnonzero(np.ptp(design.values, axis=1)).tolist()
    if not varying:
        raise ValueError("Every column of X is constant.")
    with progress_bar(progress, "plmstruct: learning the Hessian"):
        bulk = LEAST_SQUARES.rows_to_search(design) if refit else design
        rng = np.random.default_rng(seed)
        selection = select(*bulk.linear_columns(varying), bulk.y, bulk.weights, None, tuning, lambda1, rng)
        derivatives: Derivatives = SolvedDerivatives(design, selection)
        if refit:
            discovery = discover(design, Options(method="direct", selection=selection), relations=Relations())
            model = identify(discovery, source)
            for note in warnings_of(model):
                warn(note)
            derivatives = ModelDerivatives.of(model)
        return HessianResults(source, design, derivatives, partial(getattr, selection, "path"))
