"""The dependence that a design implies."""

from collections.abc import Callable, Sequence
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


def dependence_of(design: Design, scores: Callable[[], Floats]) -> Dependence:
    """That of the default covariance. ``scores`` gives the slopes' influence values, and is called only if needed.

    Of several ways, the user's groups come first. Otherwise the one that raises the slopes' variances most does.
    """
    stated = sorted((_clusters(design, codes) for codes in design.groups), key=lambda way: way.count)
    if design.strata:
        return Survey(stated[0].codes, stated[0].count, strata=design.strata)
    ways = stated or [_clusters(design, codes) for codes in default_clusters(design)]
    has_time = design.time is not None and design.time.max() + 1 >= FEW_CLUSTERS
    if not has_time and (stated or len(ways) <= 1):
        return _jackknifed(ways) if ways else Independent(design.n)

    influence = scores()
    influence /= np.linalg.norm(influence, axis=1, keepdims=True) + TINY
    if has_time and design.time is not None:  # it covers any factor whose levels are its periods
        ways = stated or [way for way in ways if not way.is_same_as(design.time)]
        ways = [*ways, Serial.of(design.time, andrews_lags(design.time, influence))]
    if not stated:
        ways.sort(key=lambda way: -round(way.covariance(lambda rows: influence[:, rows], len(influence)).trace(), 9))
    return _jackknifed(ways)
