"""What each family asks of the response."""

from collections.abc import Sequence

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.errors import TooLittleInformation

RANGES = {"gaussian": (-np.inf, np.inf), "logit": (0.0, 1.0), "probit": (0.0, 1.0), "poisson": (0.0, np.inf)}
_MIN_GROUP_ROWS = 30  # the bias of a logit slope with a parameter for each group is of order 1 / rows


def check_values(y: Floats, family: str, label: str) -> None:
    (low, high), least, most = RANGES[family], y.min(), y.max()
    if least < low or most > high:
        needs = "between 0 and 1, booleans or two labels" if high == 1 else "that are not negative"
        value = float(least if least < low else most)
        raise ValueError(f"{label} holds {value:.15g}, but family={family!r} needs values {needs}.")
    if least == most:
        raise TooLittleInformation(f"{label} is constant: there is nothing to explain.")


def informative_rows(y: Floats, absorb: Sequence[Floats], kept: Mask, family: str) -> tuple[Mask, tuple[int, int]]:
    """``kept`` less the absorbed groups whose responses all lie at one end of the family's range.

    Such a group's effect is infinite, and its rows say nothing of the slopes. ``absorb`` holds codes for all rows.
    Also returns the numbers of groups and of rows dropped.
    """
    bounds = [bound for bound in RANGES[family] if np.isfinite(bound)]
    if not bounds or not absorb:
        return kept, (0, 0)
    rows, groups = np.flatnonzero(kept), 0
    if family != "poisson":
        _check_group_sizes([codes[rows] for codes in absorb], family)
    while True:  # dropping one factor's groups can leave another's at a bound
        before = len(rows)
        for labels in absorb:
            codes = labels[rows].astype(np.int64)
            sizes = np.bincount(codes)
            stuck = (sizes > 0) & np.any([np.bincount(codes, y[rows] == bound) == sizes for bound in bounds], axis=0)
            rows, groups = rows[~stuck[codes]], groups + int(stuck.sum())
            if not len(rows):
                raise ValueError("The response does not vary within the groups of absorb: there is nothing to explain.")
        if len(rows) == before:
            break
    informative = np.zeros_like(kept)
    informative[rows] = True
    return informative, (groups, int(kept.sum()) - len(rows))


def _check_group_sizes(absorb: Sequence[Floats], family: str) -> None:
    mean = min(len(codes) / np.count_nonzero(np.bincount(codes.astype(np.int64))) for codes in absorb)
    if mean < _MIN_GROUP_ROWS:
        raise ValueError(
            f"absorb has groups of {mean:.3g} rows on average, and family={family!r} needs {_MIN_GROUP_ROWS}: with "
            "short groups its slopes are biased (the incidental parameters problem). Use family='gaussian' for a "
            "linear probability model, or pass the labels as groups= to cluster without absorbing."
        )
