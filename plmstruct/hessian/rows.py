"""Drawing some of the rows without losing the rare kinds."""

import numpy as np

from plmstruct.arrays import Floats, Ints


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


def draw_rows(chances: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Without replacement, in order."""
    return np.sort(rng.choice(len(chances), min(count, len(chances)), replace=False, p=chances / chances.sum()))
