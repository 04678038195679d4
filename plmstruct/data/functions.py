"""Columns that are a function of one numeric column: a smooth curve, or a few steps."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import gammaln

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.kernels.turns import count_turns

MAX_INTERVALS = 25
_MAX_TURNS = 2  # a cubic
_MAX_BANDS = 100
_MAX_POINTS = 1_000
_TOLERANCE = 1e-4  # of a column's spread: what rounding its parent to six digits can do to it
_ROUNDING = 3e-6  # the typical relative error of six digits
_LOG_CHANCE = math.log(1e-6)  # a pattern that shuffled rows would show more often than this is a coincidence


def _scales(values: Floats) -> tuple[Floats, Floats, Ints]:
    """For each variable the median, half the interquartile range, and the number, of its distinct values.

    Neither a mass point nor a code such as 999 moves the first two. They are returned as columns.
    """
    ordered = np.sort(values, axis=1)
    is_new = np.diff(ordered, prepend=-np.inf) > 0
    counts = is_new.sum(axis=1)
    ranks = np.rint(np.outer([0.25, 0.5, 0.75], counts - 1)).astype(int)
    lower, median, upper = ordered[is_new][np.cumsum(counts) - counts + ranks, None]
    return median, np.where(upper > lower, (upper - lower) / 2, 1), counts


def _run_starts(y: Floats) -> Ints:
    """Where each run of equal values starts."""
    return np.flatnonzero(np.append(True, y[1:] != y[:-1]))


def _log_chance(heights: Floats, sizes: Ints, turns: float = math.inf) -> float:
    """A bound on the log probability that shuffled rows form as few runs as ``heights``, of ``sizes`` rows each, do.

    Let level l have n_l of the n rows, in r_l of the r runs. The rows have n! / prod(n_l!) orders. The levels can be
    split into runs in prod(C(n_l - 1, r_l - 1)) ways, and the runs have at most r! / prod(r_l!) orders. If they may
    change direction only ``turns`` times, they have at most 2 (turns + 1)^r: a first direction, and a monotone
    stretch for each run.
    """
    starts = _run_starts(heights)
    level = pd.factorize(heights[starts])[0]
    n = np.bincount(level, np.add.reduceat(sizes, starts))
    r = np.bincount(level)
    row_orders = gammaln(n.sum() + 1) - gammaln(n + 1).sum()
    splits = np.sum(gammaln(n) - gammaln(r) - gammaln(n - r + 1))
    run_orders = gammaln(r.sum() + 1) - gammaln(r + 1).sum()
    return splits + min(run_orders, math.log(2) + r.sum() * math.log(turns + 1)) - row_orders


def _is_smooth(x: Floats, y: Floats, sizes: Ints) -> bool:
    """Whether neighbours predict each point far better than a line does. ``x`` is increasing, with ``sizes`` rows each.

    A noisy copy or a trending series can be monotone too, but is as rough close up as it is from afar: between m
    points the error of a curve falls as 1 / m**2, and that of a random walk only as 1 / sqrt(m).
    """
    spaced = slice(None, None, max(len(x) // _MAX_POINTS, 1))
    x = x[spaced] / np.ptp(x)
    y = y[spaced]
    share = (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
    local_errors = np.abs(y[:-2] + share * (y[2:] - y[:-2]) - y[1:-1])
    local_errors[sizes[spaced][1:-1] > 1] = 0  # a row at a repeated x is predicted exactly by the others there

    centred_x = x - x.mean()
    centred_y = y - y.mean()
    slope = centred_x @ centred_y / (centred_x @ centred_x)
    line_error = np.median(np.abs(centred_y - slope * centred_x))
    # A straight copy errs only by rounding. Six digits of a time stamp would excuse anything, hence the cap.
    rounding = min(_ROUNDING * np.median(np.abs(y) + np.abs(slope * x)), _TOLERANCE * np.median(np.abs(centred_y)))
    return np.median(local_errors) <= max(rounding, 2 / len(x) * line_error)


def find_functions(
    values: Floats, sample: Floats, varies: Mask, is_factor: Mask, order: Iterable[int]
) -> tuple[dict[int, int], dict[int, int]]:
    """``parent`` and ``cut_from`` of ``Relations``.

    ``values`` is variables by rows. ``sample`` holds some of those rows, and ``varies`` marks where they differ from
    their variable's median. Of two variables that determine each other, the later in ``order`` is the child.
    """
    centre, spread, levels = _scales(sample)
    for v in np.flatnonzero(levels == 2):  # the sample may have missed a third value
        levels[v] += not np.isin(values[v], [sample[v].min(), sample[v].max()]).all()
    is_step = is_factor | (levels <= 2)
    # A dummy for rows that each lie alone in an interval is a function of every variable, and not worth checking.
    most_steps = np.minimum(2 * np.minimum(levels, varies.sum(axis=1) - 1), MAX_INTERVALS - 1)
    most = np.where(is_step, most_steps, _MAX_TURNS)
    # On this scale a difference is relative to the spread or, far out, to the distance from the centre.
    scaled_sample = np.arcsinh((sample - centre) / spread)

    parent: dict[int, int] = {}
    cut_from: dict[int, int] = {}

    def root(v: int) -> int:
        return root(parent[v]) if v in parent else v

    for a in (v for v in order if not is_step[v]):
        # The sample gets twice the tolerance, so that it rejects nothing that all the rows would pass.
        passed = count_turns(sample[a], np.argsort(sample[a]), scaled_sample, 2 * _TOLERANCE, is_step, most) <= most
        suspects = set(np.flatnonzero(passed).tolist()) - {a, root(a), *parent, *cut_from}
        if not suspects:
            continue
        rows = np.argsort(values[a])
        starts = _run_starts(values[a, rows])
        knots = rows[starts]  # a row for each distinct value of a, in increasing order
        sizes = np.diff(starts, append=len(rows))
        for b in suspects:
            scaled = np.arcsinh((values[[b]] - centre[b]) / spread[b])
            turns = count_turns(values[a], rows, scaled, _TOLERANCE, is_step[[b]], most[[b]])[0]
            if turns > most[b]:
                continue
            heights = values[b, knots]
            if is_step[b]:
                # Any label of a few clusters is a function of their other columns. So where the intervals are
                # scattered, each distinct value of a counts as one row.
                if _log_chance(heights, sizes if turns <= levels[b] else np.ones_like(sizes)) < _LOG_CHANCE:
                    cut_from[b] = a
            elif _log_chance(heights, sizes, turns) < _LOG_CHANCE and _is_smooth(values[a, knots], heights, sizes):
                widths = np.diff(_run_starts(heights), append=len(heights))
                is_staircase = len(widths) <= _MAX_BANDS and np.median(widths) > 2  # as the year is of a date
                (cut_from if is_staircase else parent)[b] = a
    return {b: root(b) for b in sorted(parent)}, {b: root(cut_from[b]) for b in sorted(cut_from)}
