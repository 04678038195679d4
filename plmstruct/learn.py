"""The estimator alone."""

from typing import Any

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.data.design import Design, read_design
from plmstruct.data.tables import as_frame
from plmstruct.discovery.candidates import model_of
from plmstruct.discovery.curvature import groups_of
from plmstruct.discovery.hazards import without_wild_rows
from plmstruct.errors import check_choice, check_count, check_number, warn
from plmstruct.hessian.features import KERNELS
from plmstruct.hessian.problem import Entry, Tuning, check_size
from plmstruct.hessian.results import HessianResults
from plmstruct.hessian.selection import select
from plmstruct.hessian.surface import Surface
from plmstruct.runtime import progress_bar, serial_blas
from plmstruct.sieve.dictionary import CONSTANT, Dictionary
from plmstruct.sieve.growth import refine, room_for
from plmstruct.sieve.regression import Regression
from plmstruct.sieve.sample import Sample

# Each anchor's own noise then stays in the loss, and only more anchors average it out.
_ANCHORS_WITHOUT_INTERCEPT = 2_000


def _refitted(design: Design, support: set[Entry], seed: int) -> tuple[list[Surface], Floats]:
    """The surfaces on this support, and the slopes of the columns outside them."""
    dictionary = Dictionary(design)
    lines = dictionary.linear(range(len(design.variables)))
    fit, model = Regression.on(Sample(design, dictionary), np.append(CONSTANT, lines)), model_of(support, dictionary)
    for v in np.unique(dictionary.slot_owner[fit.columns[~fit.kept]]):
        if np.ptp(design.values[v]):
            warn(f"{design.names[v]} is collinear with earlier columns, so their derivatives are not identified.")
    if len(curves := dictionary.columns(model)) <= room_for(fit):
        fit, _ = refine(fit.extend(curves), model)
    scales = np.concatenate([basis.scales for basis in dictionary.bases])
    slopes = fit.coefficients[1 : 1 + len(lines)] * fit.sample.y_scale / scales
    return [group.refit(support) for group in groups_of(fit, support, seed)], slopes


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

    Tuning values refer to standardised ``X`` and ``y``. ``rank="full", local_intercept=False, detrend=False`` is the
    exact problem.

    Parameters
    ----------
    lambda0 : ridge penalty on the gradient. Default: 0.001 times the mean pair weight.
    lambda1 : group penalty on the Hessian's entries. Default: chosen by selection stability.
    bandwidth : ``s`` in the pair weights ``exp(-|d|^2 / s^2)``. Default: half the median distance, less with many rows,
        and along a discrete column at least its step.
    kernel, kernel_width : ``"gaussian"`` or ``"linear"``, and its width. Default: that median distance.
    rank : rank of the kernel's factor, or ``"full"``. Default: 50.
    anchors : rows at which the local model is fitted, at least ``rank``. Default: 150, or 2,000 with no intercept.
    local_intercept : fit a level at each anchor in place of its own response.
    detrend : take the least-squares plane out of ``y`` first, and add it back to the gradient.
    gamma : exponent of the adaptive penalty weights; 0 makes them equal.
    tol, max_iter : optimality violation, relative to that at zero, at which to stop; and the most iterations.
    refit : take the values from a second solve, on the selected entries alone and with widths fitted to the data.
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
    features: Any = max(rows, 1) if rank == "full" else Tuning.rank if rank is None else rank
    for name, value in {"rank": features, "anchors": anchors, "max_iter": max_iter}.items():
        if value is not None:
            check_count(value, name)
    check_count(seed, "seed", 0)
    check_choice(refit, (None, True, False), "refit")
    anchors = anchors or max(features, Tuning.anchors if local_intercept else _ANCHORS_WITHOUT_INTERCEPT)
    tuning = Tuning(
        lambda0, bandwidth, kernel, kernel_width, features, anchors, local_intercept, detrend, gamma, tol, max_iter
    )
    check_size(rows, width, tuning)
    if refit is None:  # whoever states the objective wants its solution
        refit = tuning.learns_metric and lambda1 is None

    design, source = read_design(X, y, weights=weights, missing=missing)
    if refit:
        design, notes = without_wild_rows(design)
        for note in notes:
            warn(f"{note} Such rows are left out.")
    varying = np.flatnonzero(np.ptp(design.values, axis=1)).tolist()
    if not varying:
        raise ValueError("Every column of X is constant.")
    rng = np.random.default_rng(seed)
    with progress_bar(progress, "plmstruct: learning the Hessian"):
        selection = select(*design.linear_columns(varying), design.y, design.weights, None, tuning, lambda1, rng)
        if refit:
            return HessianResults(source, design, [selection.path], *_refitted(design, selection.support, seed))
        return HessianResults(source, design, [selection.path], [selection])
