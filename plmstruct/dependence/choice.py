"""The dependence that a design implies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plmstruct.arrays import TINY, Floats, Ints
from plmstruct.data.design import Design
from plmstruct.dependence.base import Dependence, Independent
from plmstruct.dependence.clusters import FEW_CLUSTERS, Clusters
from plmstruct.dependence.serial import Serial, andrews_lags
from plmstruct.dependence.several import SeveralWays
from plmstruct.dependence.survey import Survey

_MIN_LEVELS = 6  # of an absorbed factor, for its levels to be clusters by default


def _clusters(design: Design, codes: Ints, power: int = 0) -> Clusters:
    count = np.count_nonzero(np.bincount(codes, design.informative))
    return Clusters(codes, max(int(count), 2), power)


def default_clusters(design: Design) -> Sequence[Ints]:
    """The user's groups, or else every absorbed factor that has enough levels."""
    return design.groups or [codes for codes in design.absorb if _clusters(design, codes).count >= _MIN_LEVELS]


def in_ways(ways: Sequence[Clusters]) -> Dependence:
    return SeveralWays(tuple(ways)) if len(ways) > 1 else ways[0]


def _jackknifed(ways: Sequence[Clusters]) -> Dependence:
    """The residuals will leave out the first way's units, so only the others need the usual correction."""
    first, *others = ways
    return in_ways([replace(first, power=-1), *(replace(way, power=1) for way in others)])


def clustered(design: Design, groupings: Sequence[Ints], power: int) -> Dependence:
    """On these groupings, with the degrees of freedom of the one that has the fewest clusters."""
    ways = sorted((_clusters(design, codes, power) for codes in groupings), key=lambda way: way.count)
    if power < 0:
        return _jackknifed(ways)
    return SeveralWays(tuple(ways), as_in_statsmodels=True) if len(ways) > 1 else ways[0]


def _default_ways(design: Design) -> list[Clusters]:
    ways = [_clusters(design, codes) for codes in default_clusters(design)]
    return sorted(ways, key=lambda way: way.count) if design.groups else ways


def _periods(design: Design) -> Ints | None:
    """Each row's, if there are enough to allow for serial correlation."""
    return design.time if design.time is not None and design.time.max() + 1 >= FEW_CLUSTERS else None


def dependence_set_by(design: Design) -> Dependence | None:
    """That of the default covariance, if the design leaves no choice of lags, or of the first of several ways."""
    if _periods(design) is not None or (not design.groups and len(default_clusters(design)) > 1):
        return None
    ways = _default_ways(design)
    if design.strata:
        return Survey(ways[0].codes, ways[0].count, strata=design.strata)
    return _jackknifed(ways) if ways else Independent(design.n)


def dependence_from_scores(design: Design, influence: Floats) -> Dependence:
    """That of any other design, from the slopes' influence values.

    Of several ways, the user's groups come first. Otherwise the one that raises the slopes' variances most does.
    """
    influence = influence / (np.linalg.norm(influence, axis=1, keepdims=True) + TINY)
    ways = _default_ways(design)
    periods = _periods(design)
    if periods is not None:  # it covers any absorbed factor whose levels are its periods
        ways = [way for way in ways if design.groups or not way.is_same_as(periods)]
        ways.append(Serial.of(periods, andrews_lags(periods, influence)))
    if not design.groups:
        ways.sort(key=lambda way: -round(way.covariance(lambda rows: influence[:, rows], len(influence)).trace(), 9))
    return _jackknifed(ways)
