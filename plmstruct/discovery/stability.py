"""How often each variable is nonlinear over subsamples."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd

from plmstruct import limits
from plmstruct.arrays import Mask
from plmstruct.data.design import Design
from plmstruct.data.sampling import shuffled
from plmstruct.discovery.many import without_omitted
from plmstruct.discovery.roles import Options
from plmstruct.discovery.stage import discover
from plmstruct.errors import check_count, warn
from plmstruct.runtime import advance, progress_bar, serial_blas, start_method_left_open

_BATCH = 8  # subsamples for each worker between updates of the bar; not every backend can stream its results


@serial_blas()
def _on_half(design: Design, options: Options, draw: int) -> tuple[Mask, Mask] | None:
    """Which variables are nonlinear, and which vary, in one half of the clusters; ``None`` if it cannot be fitted."""
    rng = np.random.default_rng([options.seed, draw])
    units = design.clusters[0] if design.clusters else np.arange(design.n)
    half = design.take(np.flatnonzero(np.isin(units, rng.permutation(shuffled(design, units))[: units.max() // 2 + 1])))
    if half.n < limits.MIN_ROWS or np.ptp(half.y) == 0 or any(codes.max() == 0 for codes in half.clusters):
        return None
    try:
        verdict = discover(half, replace(options, seed=int(rng.integers(2**31))))
    except ValueError:  # too few rows, or nothing left of y
        return None
    return np.isin(np.arange(len(design.variables)), list(verdict.nonlinear)), np.ptp(half.values, axis=1) > 0


def stability(
    design: Design, options: Options, n_resamples: int, n_jobs: int | None, progress: bool | None
) -> pd.DataFrame:
    from joblib import Parallel, delayed, effective_n_jobs

    check_count(n_resamples, "n_resamples")
    design, options, _ = without_omitted(design, options)
    outcomes = []
    with progress_bar(progress, "plmstruct: subsamples", n_resamples, ""):
        tasks = (delayed(_quietly)(design, options, draw) for draw in range(n_resamples))
        # No backend is named, so that the one the user has configured takes the work.
        with start_method_left_open(), Parallel(n_jobs) as parallel:
            while batch := list(itertools.islice(tasks, _BATCH * effective_n_jobs(n_jobs))):
                for outcome in parallel(batch):
                    outcomes += [] if outcome is None else [outcome]
                    advance()
    if not outcomes:
        raise ValueError("No subsample could be fitted: half of the rows or clusters is too few.")
    nonlinear, varies = np.array(outcomes).sum(axis=0)
    if (degenerate := n_resamples - len(outcomes)) > 0:
        warn(f"{degenerate} of {n_resamples} subsamples were degenerate and are left out.")
    columns = {"frequency": nonlinear / np.maximum(varies, 1), "n_used": varies, "n_degenerate": n_resamples - varies}
    return pd.DataFrame(columns, pd.Index(design.names, name="variable"))


def _quietly(design: Design, options: Options, draw: int) -> tuple[Mask, Mask] | None:
    with progress_bar(False, ""):
        return _on_half(design, options, draw)
