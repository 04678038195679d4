"""Putting rows in an order of their own, and drawing some of them without losing the rare kinds."""

from collections.abc import Sequence

import numpy as np

from plmstruct.arrays import Floats, Ints

_LEAST_ANCHOR_SHARE = 0.3  # for a rare value or level: nothing is learned where there is no anchor


def canonical_order(keys: Sequence[Floats]) -> Ints:
    """An order of the rows that depends only on their values, so that random draws do not depend on the user's."""
    for key in keys:
        if np.diff(key[order := np.argsort(key)]).all():  # no ties, so the other keys need no sorting
            return order
    return np.lexsort(keys[::-1])


def _kinds(columns: Floats) -> Ints:
    """Of one variable: a factor's level; else whether a row is off a value that most rows share."""
    if len(columns) > 1:
        return (np.arange(1, len(columns) + 1) @ (columns > 0)).astype(np.int64)
    off = columns[0] != np.median(columns[0])
    return off * np.int64(off.mean() < 0.5)


def rarity(columns: Floats, owners: Ints, least_share: float) -> Floats:
    """How much likelier each row must be drawn for its kind to make up ``least_share``, or an equal part if less."""
    boosts = np.ones(columns.shape[1])
    for variable in np.unique(owners):
        shares = np.bincount(kinds := _kinds(columns[owners == variable])) / len(boosts)
        boosts = np.maximum(boosts, min(least_share, 1 / len(shares)) / shares[kinds])
    return boosts


def anchor_chances(columns: Floats, owners: Ints, weights: Floats | None) -> Floats:
    """Relative chances of being an anchor: the row's weight, raised for a rare value or level."""
    return rarity(columns, owners, _LEAST_ANCHOR_SHARE) * (1.0 if weights is None else weights)


def draw_rows(chances: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Without replacement, in order."""
    return np.sort(rng.choice(len(chances), min(count, len(chances)), replace=False, p=chances / chances.sum()))
