"""Which of a variable's distinct values are far from the others, as a code for "missing" would be."""

import itertools

import numpy as np

from plmstruct.arrays import Floats, Ints

FEW_ROWS = 0.125  # the share of the rows below which far values may be codes or errors, and not an arm of the study
MIN_REPEATS = 5  # rows that make a value common
_FAR_GAP = 2.5  # in spans of the values on the near side
_MAX_FAR_VALUES = 10  # at each end; more are a second population, which a curve can follow
_MAX_CODES = 3


def _possible_cuts(values: Floats, counts: Ints, max_rows: float) -> list[int]:
    """How many of these values, ordered from one end inwards, could be far: few rows hold them, and a gap follows."""
    middle = values[len(values) // 2]
    outer = values[: min(_MAX_FAR_VALUES, len(values) // 2) + 1]
    has_gap = np.abs(np.diff(outer)) > _FAR_GAP * np.abs(outer[1:] - middle)
    has_few_rows = counts[: len(has_gap)].cumsum() < max_rows
    return [0, *(np.flatnonzero(has_gap & has_few_rows) + 1).tolist()]


def bulk_of(values: Floats, counts: Ints, share: float = FEW_ROWS) -> slice:
    """Of these sorted distinct values, those that are not far from the others.

    That is the fewest values, at least half of them, with a gap of 2.5 of their spans on each side that is cut. Less
    than ``share`` of the rows are cut on a side.
    """
    max_rows = share * counts.sum()
    cuts = [_possible_cuts(values[::way], counts[::way], max_rows) for way in (1, -1)]
    for below, above in sorted(itertools.product(*cuts), key=sum, reverse=True):
        stop = len(values) - above
        kept = stop - below
        span = (values[stop - 1] - values[below]) * kept / max(kept - 1, 1)
        gaps = [values[j] - values[j - 1] for j in (below, stop) if 0 < j < len(values)]
        if kept >= max(len(values) / 2, 2) and all(gap > _FAR_GAP * span for gap in gaps):
            return slice(below, stop)
    return slice(0, len(values))


def _full_scale(values: Floats, counts: Ints, share: float) -> slice:
    """The longest run of evenly spaced values, such as 1 to 5, if it is full to its ends and a few codes follow."""
    everything = slice(0, len(values))
    gaps = np.diff(values)
    skips = np.flatnonzero(gaps > 1.5 * gaps.min(initial=np.inf)) + 1
    if not 0 < len(skips) <= _MAX_CODES:
        return everything
    first, stop = max(itertools.pairwise([0, *skips.tolist(), len(values)]), key=lambda run: run[1] - run[0])
    codes = np.delete(counts, slice(first, stop))
    inner_ends = [j for j in (first, stop - 1) if 0 < j < len(values) - 1]
    is_full = stop - first > 2 and counts[inner_ends].min() >= 2 * MIN_REPEATS
    are_codes = len(codes) <= _MAX_CODES and codes.min() >= MIN_REPEATS and codes.sum() < share * counts.sum()
    return slice(first, stop) if is_full and are_codes else everything


def near_values(values: Floats, counts: Ints, share: float = FEW_ROWS) -> slice:
    """Those that are left without the far values and the codes, if these have less than ``share`` of the rows."""
    bulk = bulk_of(values, counts, share)
    scale = _full_scale(values[bulk], counts[bulk], share)
    return slice(bulk.start + scale.start, bulk.start + scale.stop)
