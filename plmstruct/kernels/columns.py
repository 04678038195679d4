"""Model columns from data. A column is a product of up to five basis functions, each of one variable.

The kernels share these arguments:

- ``values``: variables by rows.
- ``shapes``: a row for each variable and then each index, laid out by the constants below.
- ``loadings``: indices by variables.
- ``functions``: a row (form, variable, a, b, shift, scale) for each basis function, which is (raw - shift) * scale.
  Function 0 is the constant.
- ``tables``: functions of the warped value, on an even grid over [0, 1].
- ``columns``: columns by five function numbers, padded with zeros.
"""

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.kernels.calendar import LENGTHS, fill_levels
from plmstruct.kernels.jit import inner_kernel, kernel

LINE, SQUARE, TABLE, WAVE, LOG, BUMP, CYCLE, VALUE, INTERVAL = range(9)  # those before VALUE are zero at far values
CENTRE, UNIT, FAR = range(3)  # a value is standardised as (x - CENTRE) * UNIT; FAR starts two intervals of far values
STRAIGHT, OFFSET, GAIN, ORIGIN, KNOTS = range(6, 11)  # of the warp
KNOT_COUNT = 8
WIDTHS = KNOTS + KNOT_COUNT
SHAPE_SIZE = WIDTHS + KNOT_COUNT
_TAYLOR_DEGREE = 21
_TILE = 504  # rows at a time; with a power of two, the functions would compete for the same places in the cache


@kernel
def warp(z: Floats, shape: Floats, out: Floats) -> None:
    """Standardised values onto [0, 1]: a straight line plus a sigmoid at each knot, which is a smooth rank.

    With an ORIGIN, the line is a logarithm from there.
    """
    for i in range(len(z)):
        out[i] = shape[STRAIGHT] * z[i]
    for i in range(len(z) if shape[ORIGIN] else 0):
        out[i] = np.log(max(1 - z[i] / shape[ORIGIN], 1e-12))
    for j in range(KNOT_COUNT):
        knot, width = shape[KNOTS + j], shape[WIDTHS + j]
        for i in range(len(z)):
            gap = z[i] - knot
            out[i] += gap / np.sqrt(gap * gap + width * width)
    for i in range(len(z)):
        out[i] = (out[i] - shape[OFFSET]) * shape[GAIN]


@inner_kernel
def _in_use(functions: Floats, columns: Ints) -> tuple[Ints, Ints]:
    """The functions that these columns use, grouped by variable, and each function's place among them."""
    place = np.empty(len(functions), np.int64)
    last_variable = 0
    for f in range(len(functions)):  # NumPy's own full and max would take half a second to compile
        place[f] = -1
        last_variable = max(last_variable, int(functions[f, 1]))
    starts = np.zeros(last_variable + 2, np.int64)
    for c in range(len(columns)):
        for j in range(columns.shape[1]):
            f = columns[c, j]
            if f and place[f] < 0:
                place[f] = 0
                starts[int(functions[f, 1]) + 1] += 1
    for v in range(1, len(starts)):
        starts[v] += starts[v - 1]
    used = np.empty(starts[-1], np.int64)
    for f in range(len(functions)):
        if place[f] == 0:
            v = int(functions[f, 1])
            place[f], used[starts[v]] = starts[v], f
            starts[v] += 1
    place[0] = len(used)
    return used, place


@inner_kernel
def _fill_variable(values: Floats, loadings: Floats, v: int, start: int, x: Floats) -> None:
    """``x`` receives the variable, or the index, of this number from the row ``start`` on."""
    for i in range(len(x)):
        x[i] = 0.0
    for j in range(len(values)) if v >= len(values) else range(v, v + 1):
        weight = loadings[v - len(values), j] if v >= len(values) else 1.0
        source = values[j, start:]
        if weight != 0.0:
            for i in range(len(x)):
                x[i] += weight * source[i]


@inner_kernel
def _cosine(angle: float) -> float:
    """1 - 2 sin^2(angle / 2), with Taylor's series for the sine. Unlike np.cos, this vectorises."""
    half = angle / 2 - np.pi * np.rint(angle / (2 * np.pi))
    ratio = 1.0
    for degree in range(_TAYLOR_DEGREE, 1, -2):
        ratio = 1 - ratio * half * half * (1 / (degree * (degree - 1)))
    return 1 - 2 * (half * ratio) ** 2


@inner_kernel
def _harmonic(length: int, signed: float) -> Floats:
    """At each level of a cycle: the cosine of this harmonic or, if it is negative, the sine."""
    out = np.empty(length)
    for level in range(length):
        angle = 2 * np.pi * signed * level / length
        out[level] = np.cos(angle) if signed > 0 else np.sin(angle)
    return out


@inner_kernel
def _fill_functions(
    values: Floats,
    start: int,
    count: int,
    shapes: Floats,
    loadings: Floats,
    functions: Floats,
    tables: Floats,
    used: Ints,
    out: Floats,
) -> None:
    """Row k of ``out`` receives the function ``used[k]`` on ``count`` rows. Those of one variable share its values."""
    x = np.empty(count)
    z = np.empty(count)  # standardised
    near = np.empty(count)  # 0 at a far value, and else 1
    cell = np.empty(count, np.uint32)  # of the tables' grid
    position = np.empty(count)  # within that cell
    levels = np.empty(count, np.int64)  # in the calendar's ``cycle``
    cycle = -1
    last = tables.shape[1] - 1.000001
    current = -1
    warped = False
    for k in range(len(used)):
        form, variable, a, b, shift, scale = functions[used[k]]
        v = int(variable)
        shape = shapes[v]
        row = out[k]
        if v != current:
            current = v
            warped = False
            cycle = -1
            _fill_variable(values, loadings, v, start, x)
            first, second, third, fourth = shape[FAR:STRAIGHT]
            centre, unit = shape[CENTRE:FAR]
            for i in range(count):
                z[i] = (x[i] - centre) * unit
                near[i] = 0.0 if ((x[i] >= first) & (x[i] <= second)) | ((x[i] >= third) & (x[i] <= fourth)) else 1.0
        if form == TABLE:
            if not warped:
                warp(z, shape, position)
                for i in range(count):
                    place = (min(position[i], 1.0) if position[i] > 0.0 else 0.0) * last  # never NaN: it is an index
                    cell[i] = np.uint32(place)
                    position[i] = place - cell[i]
                warped = True
            table = tables[int(a)]
            for i in range(count):
                left = table[cell[i]]
                row[i] = (left + position[i] * (table[cell[i] + np.uint32(1)] - left) - shift) * scale * near[i]
        elif form == INTERVAL:
            for i in range(count):
                row[i] = ((1.0 if (x[i] >= a) & (x[i] <= b) else 0.0) - shift) * scale
        elif form == LOG:
            for i in range(count):
                row[i] = np.log(max(1 - z[i] / a, b)) * near[i]
        elif form == BUMP:
            for i in range(count):
                # With the distance d in widths, (1 - d^2 / 32)^16 is nearly exp(-d^2 / 2), and much quicker.
                base = 1 - ((z[i] - a) / b) ** 2 / 32
                row[i] = (base if base > 0.01 else 0.0) ** 16 * scale * near[i]
        elif form == CYCLE:
            if cycle != int(a):
                cycle = int(a)
                fill_levels(x, cycle, levels)
            by_level = _harmonic(LENGTHS[cycle], b)
            for i in range(count):
                row[i] = by_level[levels[i]] * near[i]
        elif form == WAVE:
            for i in range(count):
                row[i] = _cosine((a * z[i] + b) * near[i]) * near[i]  # a far value would overflow the series
        else:
            for i in range(count):
                raw = z[i] * z[i] if form == SQUARE else z[i]
                row[i] = (raw - shift) * scale * (1.0 if form == VALUE else near[i])


@inner_kernel
def _multiply(evaluated: Floats, place: Ints, columns: Ints, c: int, weights: Floats, out: Floats) -> None:
    """The constant function is the last row of ``evaluated``, which is where ``place`` sends it."""
    first, second, third = place[columns[c, 0]], place[columns[c, 1]], place[columns[c, 2]]
    if columns[c, 2] == 0:
        for i in range(len(out)):
            out[i] = weights[i] * evaluated[first, i] * evaluated[second, i]
        return
    fourth, fifth = place[columns[c, 3]], place[columns[c, 4]]
    for i in range(len(out)):
        out[i] = weights[i] * evaluated[first, i] * evaluated[second, i] * evaluated[third, i]
    for i in range(len(out) if columns[c, 3] else 0):
        out[i] *= evaluated[fourth, i] * evaluated[fifth, i]


@kernel
def fill_columns(
    values: Floats,
    first_row: int,
    shapes: Floats,
    loadings: Floats,
    functions: Floats,
    tables: Floats,
    columns: Ints,
    weights: Floats,
    summed: bool,
    out: Floats,
) -> None:
    """``out``, columns by rows, receives the columns from ``first_row`` on, each row times its entry of ``weights``.

    If they are to be ``summed``, none is stored: each one's row of ``out`` gains its sum and its sum of squares.
    """
    used, place = _in_use(functions, columns)
    evaluated = np.empty((len(used) + 1, _TILE))
    unstored = np.empty(_TILE)
    for i in range(_TILE):
        evaluated[-1, i] = 1.0
    for start in range(0, len(weights), _TILE):
        part = weights[start : start + _TILE]
        count = len(part)
        _fill_functions(values, first_row + start, count, shapes, loadings, functions, tables, used, evaluated)
        for c in range(len(columns)):
            row = unstored[:count] if summed else out[c, start : start + count]
            _multiply(evaluated, place, columns, c, part, row)
            if summed:
                total = squares = 0.0
                for i in range(count):
                    total += row[i]
                    squares += row[i] * row[i]
                out[c, 0] += total
                out[c, 1] += squares


@kernel
def add_to_bins(x: Floats, low: float, width: float, responses: Floats, out: Floats) -> None:
    """Add each response to ``out``, responses by bins, in the bin centred nearest to x. Rows outside are left out."""
    for k in range(len(responses)):
        for i in range(len(x)):
            place = (x[i] - low) / width + 0.5
            if 0 <= place < out.shape[1]:
                out[k, int(place)] += responses[k, i]


@kernel
def add_to_values(x: Floats, values: Floats, responses: Floats, out: Floats) -> None:
    """Add each response to ``out``, responses by the sorted ``values``, where x is one of them."""
    for i in range(len(x)):
        place, size = 0, len(values)
        while size > 1:  # a binary search without branches
            half = size // 2
            place += half * (values[place + half] <= x[i])
            size -= half
        if values[place] == x[i]:
            for k in range(len(responses)):
                out[k, place] += responses[k, i]


@kernel
def accumulate(sums: Floats, peaks: Ints) -> None:
    """Turn each row into its running sum. ``peaks`` receives where that is farthest from zero, the end aside."""
    for k in range(len(sums)):
        row = sums[k]
        total = largest = 0.0
        peak = 0
        for j in range(len(row) - 1):
            total += row[j]
            row[j] = total
            if abs(total) > largest:
                largest = abs(total)
                peak = j
        row[-1] += total
        peaks[k] = peak
