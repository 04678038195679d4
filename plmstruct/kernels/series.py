"""Basis functions of one variable, and products of them. Arrays are functions by rows."""

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.kernels.jit import kernel

VALUE, BULK, SQUARE, WARPED, FIRST_WAVE = 1, 2, 3, 4, 5  # rows of `generators`; row 0 is the constant
_TILE = 256


@kernel
def generators(x: Floats, shape: Floats, centres: Floats, widths: Floats, out: Floats) -> None:
    """1 and the value; then, held to the bulk: the value, its square, a rank-like warp onto [-1, 1] and waves in it.

    ``shape`` is (low, high, centre, 1 / scale) for the value and again for the bulk, then the warp's straight part,
    offset and gain.
    """
    n = len(x)
    value, bulk, warped = out[VALUE], out[BULK], out[WARPED]
    for i in range(n):
        value[i] = (min(max(x[i], shape[0]), shape[1]) - shape[2]) * shape[3]
    for i in range(n):
        bulk[i] = (min(max(x[i], shape[4]), shape[5]) - shape[6]) * shape[7]
    for i in range(n):
        out[0, i] = 1.0
        out[SQUARE, i] = bulk[i] * bulk[i]
        warped[i] = shape[8] * bulk[i]
    for j in range(len(centres)):
        centre, width = centres[j], widths[j]
        for i in range(n):
            gap = bulk[i] - centre
            warped[i] += gap / np.sqrt(gap * gap + width * width)
    offset, gain, wave = shape[9], shape[10], out[FIRST_WAVE]
    for i in range(n):
        v = (warped[i] - offset) * gain
        warped[i] = v
        wave[i] = v * (1.45 - 0.45 * v * v)  # nearly a sine, so that Chebyshev polynomials of it are nearly cosines
    for k in range(FIRST_WAVE + 1, out.shape[0]):
        last, before, this = out[k - 1], out[k - 2 if k > FIRST_WAVE + 1 else 0], out[k]
        for i in range(n):
            this[i] = 2.0 * wave[i] * last[i] - before[i]


@kernel
def ladder(
    x: Floats, shape: Floats, centres: Floats, widths: Floats, transform: Floats, reach: int, out: Floats
) -> None:
    """The leading rows of ``transform`` applied to the first ``reach`` generators, a cache-sized tile at a time."""
    raw = np.empty((reach, _TILE))
    for start in range(0, len(x), _TILE):
        count = min(_TILE, len(x) - start)
        generators(x[start : start + count], shape, centres, widths, raw)
        for k in range(len(out)):
            target = out[k, start : start + count]
            for i in range(count):
                target[i] = transform[k, 0]
            for g in range(1, reach):
                weight = transform[k, g]
                if weight != 0.0:
                    for i in range(count):
                        target[i] += weight * raw[g, i]


@kernel
def numeric_slots(
    values: Floats,
    starts: Ints,
    needs: Ints,
    shapes: Floats,
    centres: Floats,
    widths: Floats,
    transforms: Floats,
    reaches: Ints,
    out: Floats,
) -> None:
    """For each variable, from row ``starts[v]``: the standardised value, then its ladder, ``needs[v]`` rows in all.

    One call for all variables, as threads that keep handing over the interpreter lock gain nothing.
    """
    for v in range(len(needs)):
        start, depth = starts[v], needs[v] - 1
        if depth >= 0:
            for i in range(values.shape[1]):
                out[start, i] = (values[v, i] - shapes[v, 2]) * shapes[v, 3]
        if depth > 0:
            own = out[start + 1 : start + 1 + depth]
            ladder(values[v], shapes[v], centres[v], widths[v], transforms[v], reaches[v, depth - 1], own)


@kernel
def products(slots: Floats, factors: Ints, out: Floats) -> None:
    """Row c of ``out`` is the product of the five rows ``factors[c]`` of ``slots``; row 0, all ones, pads."""
    for c in range(len(factors)):
        a, b = factors[c, 0], factors[c, 1]
        for i in range(out.shape[1]):
            out[c, i] = slots[a, i] * slots[b, i]
        for position in range(2, factors.shape[1]):
            a = factors[c, position]
            if a:
                for i in range(out.shape[1]):
                    out[c, i] *= slots[a, i]


@kernel
def product_scores(slots: Floats, factors: Ints, residual: Floats, out: Floats) -> None:
    """For each product, the sum and the sum of squares of product times residual, without storing the product."""
    n = len(residual)
    for c in range(len(factors)):
        a, b, d, e, f = factors[c, 0], factors[c, 1], factors[c, 2], factors[c, 3], factors[c, 4]
        total, squares = np.float32(0), np.float32(0)
        if a >= 0 and d == 0:
            for i in range(n):
                score = residual[i] * slots[a, i] * slots[b, i]
                total += score
                squares += score * score
        elif a >= 0:
            for i in range(n):
                score = residual[i] * slots[a, i] * slots[b, i] * slots[d, i] * slots[e, i] * slots[f, i]
                total += score
                squares += score * score
        out[0, c], out[1, c] = total, squares
