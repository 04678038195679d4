"""What a likelihood asks of the response."""

from collections.abc import Sequence

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.errors import TooLittleInformation
from plmstruct.likelihoods.base import Likelihood


def check_values(y: Floats, likelihood: Likelihood, label: str) -> None:
    low, high = likelihood.bounds
    if y.min() < low or y.max() > high:
        value = y.min() if y.min() < low else y.max()
        raise ValueError(
            f"{label} holds {value:.15g}, but family={likelihood.name!r} needs values {likelihood.allowed_values}."
        )
    if y.min() == y.max():
        raise TooLittleInformation(f"{label} is constant: there is nothing to explain.")


def _check_group_sizes(absorb: Sequence[Floats], likelihood: Likelihood) -> None:
    mean = min(len(codes) / len(np.unique(codes)) for codes in absorb)
    if mean < likelihood.min_group_rows:
        raise ValueError(
            f"absorb has groups of {mean:.3g} rows on average, and family={likelihood.name!r} needs "
            f"{likelihood.min_group_rows}: with short groups its slopes are biased (the incidental parameters "
            "problem). Use family='gaussian' for a linear probability model, or pass the labels as groups= to cluster "
            "without absorbing."
        )


def informative_rows(
    y: Floats, absorb: Sequence[Floats], kept: Mask, likelihood: Likelihood
) -> tuple[Mask, tuple[int, int]]:
    """``kept`` less the absorbed groups whose responses all lie at one of the likelihood's bounds.

    Such a group's effect is infinite, and its rows say nothing of the slopes. ``absorb`` holds codes for all rows.
    Also returns the numbers of groups and of rows dropped.
    """
    bounds = list(filter(np.isfinite, likelihood.bounds))
    if not bounds or not absorb:
        return kept, (0, 0)
    _check_group_sizes([codes[kept] for codes in absorb], likelihood)
    informative = kept.copy()
    groups = 0
    while True:  # dropping one factor's groups can leave another's at a bound
        before = groups
        for labels in absorb:
            codes = labels[informative].astype(np.int64)
            sizes = np.bincount(codes)
            at_a_bound = np.any([np.bincount(codes, y[informative] == bound) == sizes for bound in bounds], axis=0)
            groups += int(np.count_nonzero(sizes[at_a_bound]))
            informative[informative] = ~at_a_bound[codes]
            if not informative.any():
                raise ValueError("The response does not vary within the groups of absorb: there is nothing to explain.")
        if groups == before:
            return informative, (groups, int(kept.sum() - informative.sum()))
