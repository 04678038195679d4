"""How often each variable is nonlinear over subsamples."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd

from plmstruct import limits
from plmstruct.arrays import Ints, Mask
from plmstruct.data.design import Design
from plmstruct.data.sampling import shuffled
from plmstruct.discovery.many import without_omitted
from plmstruct.discovery.options import Options
from plmstruct.discovery.stage import discover
from plmstruct.errors import check_count, warn
from plmstruct.runtime import advance, progress_bar, serial_blas, start_method_left_open

_BATCH = 8  # subsamples for each worker between updates of the bar; not every backend can stream its results


@serial_blas()
def _on_half(design: Design, units: Ints, options: Options, draw: int) -> tuple[Mask, Mask] | None:
    """Which variables are nonlinear, and which vary, in one half of the units; ``None`` if it cannot be fitted."""
    rng = np.random.default_rng([options.seed, draw])
    drawn = rng.permutation(shuffled(design, units))[: units.max() // 2 + 1]
    half = design.take(np.flatnonzero(np.isin(units, drawn)))
    if half.n < limits.MIN_ROWS or not (half.follow_up or np.ptp(half.y)) or len(drawn) == 1:
        return None
    try:
        with progress_bar(False, ""):
            verdict = discover(half, replace(options, seed=int(rng.integers(2**31))))
    except ValueError:  # too few rows, or nothing left of y
        return None
    return np.isin(np.arange(len(design.variables)), list(verdict.nonlinear)), np.ptp(half.values, axis=1) > 0


def stability(
    design: Design, units: Ints, options: Options, n_resamples: int, n_jobs: int | None, progress: bool | None
) -> pd.DataFrame:
    """``units`` gives each row's independent unit."""
    from joblib import Parallel, delayed, effective_n_jobs

    check_count(n_resamples, "n_resamples")
    design, options, _ = without_omitted(design, options)
    tasks = (delayed(_on_half)(design, units, options, draw) for draw in range(n_resamples))
    batch = _BATCH * effective_n_jobs(n_jobs)
    outcomes = []
    # No backend is named, so that the one the user has configured takes the work.
    bar = progress_bar(progress, "plmstruct: subsamples", n_resamples, "")
    with bar, start_method_left_open(), Parallel(n_jobs) as parallel:
        for _ in range(0, n_resamples, batch):
            for outcome in parallel(list(itertools.islice(tasks, batch))):
                outcomes.append(outcome)
                advance()

    fitted = list(filter(None, outcomes))
    if not fitted:
        raise ValueError("No subsample could be fitted: half of the rows or clusters is too few.")
    if len(fitted) < n_resamples:
        warn(f"{n_resamples - len(fitted)} of {n_resamples} subsamples were degenerate and are left out.")
    nonlinear, varies = np.array(fitted).sum(axis=0)
    columns = {"frequency": nonlinear / np.maximum(varies, 1), "n_used": varies, "n_degenerate": n_resamples - varies}
    return pd.DataFrame(columns, pd.Index(design.names, name="variable"))
