"""Terms: sets of columns, smooth ones first, with the shape of their prior variance.

A term comes in nested sizes, its *resolutions*. A column of degrees d has the prior variance t1 r^-1.25 + t2 r^-3,
where r is the mean of d^2, and REML sets t1 and t2 for each term. A square, a logarithm or a plain product has t3
besides, so that it can be large without letting the rest of its term wiggle.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import END_BENDS, MAX_DEGREE, Basis, Column, column_of
from plmstruct.kernels.columns import WAVE

_DECAYS = np.array([[1.25], [3.0]])
_CURVE_DEGREES = (2, 3, 5, 10, 20, 44, MAX_DEGREE)  # the highest at each resolution
_PRODUCT_RADII = (0, 6, 16, 39, 88, 200, 400)  # likewise, of the sum of d^2 - 1
BAND_DEGREES = _CURVE_DEGREES[3:]  # of fast waves that have variances of their own
_HARMONICS = (1, 3, 6, 12, 24, 48)
_DRIFTS = 11  # modes
MOST_COLUMNS = 400  # in one term
JUMPS = ("step", "point", "heaps", "far")  # kinds of term that have no derivative

Band = list[tuple[Column, float]]  # the columns that one resolution adds, each with its r


class Key(NamedTuple):
    """``kind`` is curve, product, step, point, heaps, season, band, far or index; ``at`` says which one."""

    kind: str
    variables: tuple[int, ...]
    at: float = 0.0


@dataclass(frozen=True, eq=False)
class Term:
    key: Key
    columns: list[Column]
    priors: Floats  # 3 by columns
    ends: list[int]  # the number of columns at each resolution up to this one
    free: list[Column]  # unpenalised columns that come with it

    @property
    def variables(self) -> tuple[int, ...]:
        return self.key.variables

    @property
    def resolution(self) -> int:
        return len(self.ends) - 1


def _curve(basis: Basis, v: int) -> Iterator[Band]:
    # Modes are smooth in the rank, so the square is offered too. They are not orthogonal on few values, hence spares.
    margin = basis.margins[v]
    highest, reached = margin.distinct + 1, 1
    for resolution, degree in enumerate(_CURVE_DEGREES):
        band = [(column_of(basis.mode(v, d)), d * d / 4) for d in range(reached + 1, min(degree, highest) + 1)]
        if resolution in (1, 2):
            band.append((column_of(basis.mode(v, 1) if resolution == 1 else basis.square(v)), 1.0))
        if resolution == 2:
            band += [(column_of(f), 1.0) for f in basis.logarithm(v)]
        if resolution == 3 and band:
            # Beside a mass point, or between few values, a sharp bend would only mimic a jump.
            ends = (1.0, 1.0) if margin.mass_points or margin.support is not None else (1.0, 1.0, 1.5, 1.5)
            band += [(column_of(basis.mode(v, row)), r) for row, r in zip(END_BENDS, ends)]
        yield band
        reached = degree


@functools.cache
def _degrees(order: int, resolution: int) -> list[tuple[int, ...]]:
    inner, outer = _PRODUCT_RADII[resolution - 1 : resolution + 1]
    every = itertools.product(range(1, math.isqrt(outer + 1) + 1), repeat=order)
    radii = ((sum(d * d - 1 for d in degrees), degrees) for degrees in every)
    return [degrees for radius, degrees in sorted(radii) if inner < radius <= outer]


def _product(basis: Basis, variables: tuple[int, ...]) -> Iterator[Band]:
    variables = tuple(sorted(variables, key=basis.order.index))
    curved = [v for v in variables if basis.can_curve(v)]
    others = [basis.of_degree(v, 1) for v in variables if v not in curved]
    if math.prod(map(len, others)) > MOST_COLUMNS:
        return

    def band(own: list[list[int]], r: float) -> Band:
        return [(column_of(*functions), r) for functions in itertools.product(*own, *others)]

    # The product of the values themselves is the commonest interaction, unless a long tail would then carry it.
    is_light = all(map(basis.has_light_tails, curved))
    ranks = band([basis.of_degree(v, 1) for v in curved], 3.0 if is_light and curved else 1.0)
    lines = band([[basis.tame_line(v)] for v in curved], 1.0)
    # Ranks make the more robust test, but a factor's many levels cannot afford both.
    first, second = (lines, ranks) if is_light and len(lines) > 1 else (ranks, lines)
    yield first
    for resolution in range(1, len(_PRODUCT_RADII) if curved else 0):
        found = second if resolution == 1 else []
        for degrees in _degrees(len(curved), resolution):
            r = (sum(d * d for d in degrees) + len(others)) / len(variables)
            found = found + band([basis.of_degree(v, d) for v, d in zip(curved, degrees)], r)
        yield found


def _season(basis: Basis, v: int, period: float) -> Iterator[Band]:
    """Harmonics, and the first of them times slow modes: a season may drift, and its period is only estimated."""
    margin, reached, size = basis.margins[v], 0, 0

    def waves(harmonic: int) -> list[int]:
        if harmonic * 2 * margin.lattice > period * (1 + 1e-9):  # it would repeat a lower one
            return []
        return [
            basis.function(WAVE, v, 2 * np.pi * harmonic * margin.scale / period, phase) for phase in (0, np.pi / 2)
        ]

    for top in _HARMONICS:
        steps = range(reached + 1, top + 1)
        band = [(column_of(wave), float(h)) for h in steps for wave in waves(h)]
        drifts = [h for h in steps if 1 < h <= 1 + _DRIFTS]
        band += [(column_of(wave, basis.mode(v, h - 1)), float(h * h)) for h in drifts for wave in waves(1)]
        if (size := size + len(band)) > margin.distinct / 2:  # it could then follow any pattern
            return
        yield band
        reached = top


def _bands(basis: Basis, key: Key) -> Iterator[Band]:
    v, margin = key.variables[0], basis.margins[key.variables[0]]
    if key.kind in ("curve", "index"):
        return _curve(basis, v if key.kind == "curve" else int(key.at))
    if key.kind == "product":
        return _product(basis, key.variables)
    if key.kind == "season":
        return _season(basis, v, key.at)
    if key.kind == "band":
        bands = (range(low + 1, high + 1) for low, high in itertools.pairwise(BAND_DEGREES))
        return ([(column_of(basis.mode(v, d)), d / BAND_DEGREES[0]) for d in band] for band in bands)
    if key.kind == "far":
        return iter([[(column, 1.0) for column in basis.far_levels(v)]])
    spans = {"step": [(key.at, margin.high)], "point": [(key.at, key.at)]}
    spans["heaps"] = [(x, x) for x in margin.repeated.tolist()]
    return iter([[(column_of(basis.indicator(v, *span)), 1.0) for span in spans[key.kind]]])


def term_of(basis: Basis, key: Key, resolution: int) -> Term:
    """At this resolution, or at the finest that it has. It has no columns if even the coarsest is too large."""
    if (term := basis.terms.get((key, resolution))) is None:
        found: Band = []
        ends: list[int] = []
        for band in itertools.islice(_bands(basis, key), resolution + 1):
            if not band or len(found) + len(band) > MOST_COLUMNS:
                break
            found += band
            ends.append(len(found))
        rough, smooth = np.array([r for _, r in found]) ** -_DECAYS
        priors = np.array([rough, smooth, [basis.is_plain(column) for column, _ in found]])
        free = basis.turns[int(key.at)] if key.kind == "index" else []
        term = basis.terms[key, resolution] = Term(key, [column for column, _ in found], priors, ends, free)
    return term


def curve(v: int) -> Key:
    return Key("curve", (v,))


def product(*variables: int) -> Key:
    return Key("product", tuple(sorted(variables))) if len(variables) > 1 else curve(variables[0])


def members(keys: Iterable[Key]) -> set[int]:
    return {v for key in keys for v in key.variables}


def edges(keys: Iterable[Key]) -> set[tuple[int, int]]:
    return {pair for key in keys for pair in itertools.combinations(key.variables, 2)}


def connected_groups(keys: Iterable[Key]) -> list[set[int]]:
    groups: list[set[int]] = []
    for key in keys:
        linked = set(key.variables).union(*(group for group in groups if not group.isdisjoint(key.variables)))
        groups = [group for group in groups if not group <= linked] + [linked]
    return groups
