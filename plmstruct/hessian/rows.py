"""The rows: an order that depends only on their values, random draws that keep the rare kinds, and their clusters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Ints, cluster_sums

_MIN_SHARE = 0.3  # of the anchors, for a rare value or level: nothing is learned where there is no anchor


def canonical_order(keys: Sequence[Floats]) -> Ints:
    """Sort the rows by the first key that has no ties, or else by all the keys in turn."""
    for key in keys:
        order = np.argsort(key)
        if np.diff(key[order]).all():
            return order
    return np.lexsort(keys[::-1])


def _kinds(columns: Floats) -> Ints:
    """For the columns of one variable: each row's level of a factor, or whether it is off a value that most share."""
    if len(columns) > 1:
        return np.arange(1, len(columns) + 1) @ (columns > 0)
    off_median = columns[0] != np.median(columns[0])
    return (off_median & (off_median.mean() < 0.5)).astype(np.int64)


def oversampling(columns: Floats, owners: Ints) -> Floats:
    """How much likelier each row must be drawn for its kind to make up ``_MIN_SHARE``, or an equal part if less."""
    factors = np.ones(columns.shape[1])
    for variable in np.unique(owners):
        kinds = _kinds(columns[owners == variable])
        shares = np.bincount(kinds) / len(kinds)
        wanted_share = min(_MIN_SHARE, 1 / len(shares))
        factors = np.maximum(factors, wanted_share / shares[kinds])
    return factors


def draw_rows(chances: Floats, count: int, rng: np.random.Generator) -> Ints:
    """At most ``count`` rows in rising order, drawn without replacement in proportion to ``chances``."""
    return np.sort(rng.choice(len(chances), min(count, len(chances)), replace=False, p=chances / chances.sum()))


@dataclass(frozen=True)
class Clusters:
    """All that the estimator knows of the dependence between rows. An independent row is a cluster of its own."""

    labels: Ints  # each row's cluster, numbered 0, 1, ... by first appearance

    @cached_property
    def count(self) -> int:
        return int(self.labels.max()) + 1

    def sums(self, values: Floats) -> Floats:
        """Anything by clusters, from a matrix of anything by rows."""
        return values if self.count == len(self.labels) else cluster_sums(values, self.labels)

    def at_rows(self, values: np.ndarray) -> np.ndarray:
        """Each row's element of ``values``, which has one for each cluster."""
        return values[self.labels]
