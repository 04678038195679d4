"""Model columns from data. A column is a product of up to five basis functions, each of one variable.

The kernels share these arguments:

- ``values``: variables by rows.
- ``shapes``: a row for each variable and then each index, laid out by the constants below.
- ``loadings``: indices by variables.
- ``functions``: a row (kind, variable, a, b, shift, scale) for each basis function, which is (raw - shift) * scale.
  Function 0 is the constant.
- ``tables``: functions of the warped value, on an even grid over [0, 1].
- ``columns``: columns by five function numbers, padded with zeros.
"""

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.kernels.jit import kernel

LINE, SQUARE, TABLE, WAVE, LOG, VALUE, INTERVAL = range(7)  # the kinds before VALUE are zero at far values
CENTRE, UNIT, FAR, STRAIGHT, OFFSET, GAIN, ORIGIN, KNOTS = 2, 3, 4, 8, 9, 10, 11, 12
KNOT_COUNT = 8
SHAPE_SIZE = KNOTS + 2 * KNOT_COUNT
_TILE = 512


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
        knot, width = shape[KNOTS + j], shape[KNOTS + KNOT_COUNT + j]
        for i in range(len(z)):
            gap = z[i] - knot
            out[i] += gap / np.sqrt(gap * gap + width * width)
    for i in range(len(z)):
        out[i] = (out[i] - shape[OFFSET]) * shape[GAIN]


@kernel
def _in_use(functions: Floats, columns: Ints) -> tuple[Ints, Ints]:
    """The functions that these columns use, grouped by variable, and each function's place among them."""
    place = np.full(len(functions), -1)
    starts = np.zeros(int(functions[:, 1].max()) + 2, np.int64)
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


@kernel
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
    x, z, near, position = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    cell = np.empty(count, np.uint32)
    current, warped, last = -1, False, tables.shape[1] - 1.000001
    for k in range(len(used)):
        function, row = functions[used[k]], out[k]
        kind, v, a, b, shift, scale = function[0], int(function[1]), function[2], function[3], function[4], function[5]
        shape = shapes[v]
        if v != current:
            current, warped = v, False
            for i in range(count):
                x[i] = 0.0
            for j in range(0 if v >= len(values) else v, len(values) if v >= len(values) else v + 1):
                weight, source = loadings[v - len(values), j] if v >= len(values) else 1.0, values[j, start:]
                if weight != 0.0:
                    for i in range(count):
                        x[i] += weight * source[i]
            first, second, third, fourth = shape[FAR], shape[FAR + 1], shape[FAR + 2], shape[FAR + 3]
            centre, unit = shape[CENTRE], shape[UNIT]
            for i in range(count):
                z[i] = (x[i] - centre) * unit
                near[i] = 0.0 if ((x[i] >= first) & (x[i] <= second)) | ((x[i] >= third) & (x[i] <= fourth)) else 1.0
        if kind == TABLE:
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
        elif kind == INTERVAL:
            for i in range(count):
                row[i] = ((1.0 if (x[i] >= a) & (x[i] <= b) else 0.0) - shift) * scale
        elif kind == LOG:
            for i in range(count):
                row[i] = np.log(max(1 - z[i] / a, b)) * near[i]
        elif kind == WAVE:
            for i in range(count):
                row[i] = np.cos(a * z[i] + b) * near[i]
        else:
            for i in range(count):
                raw = z[i] * z[i] if kind == SQUARE else z[i]
                row[i] = (raw - shift) * scale * (1.0 if kind == VALUE else near[i])


@kernel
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
    out: Floats,
) -> None:
    """``out``, columns by rows, receives the columns from ``first_row`` on, each row times its entry of ``weights``."""
    used, place = _in_use(functions, columns)
    evaluated = np.empty((len(used) + 1, _TILE))
    evaluated[-1] = 1.0
    for start in range(0, len(weights), _TILE):
        count = min(_TILE, len(weights) - start)
        _fill_functions(values, first_row + start, count, shapes, loadings, functions, tables, used, evaluated)
        part = weights[start : start + count]
        for c in range(len(columns)):
            _multiply(evaluated, place, columns, c, part, out[c, start : start + count])


@kernel
def column_scores(
    values: Floats,
    first_row: int,
    shapes: Floats,
    loadings: Floats,
    functions: Floats,
    tables: Floats,
    columns: Ints,
    weights: Floats,
    out: Floats,
) -> None:
    """Add the sum of each weighted column to ``out[0]``, and its sum of squares to ``out[1]``, storing no column."""
    used, place = _in_use(functions, columns)
    evaluated, product = np.empty((len(used) + 1, _TILE)), np.empty(_TILE)
    evaluated[-1] = 1.0
    for start in range(0, len(weights), _TILE):
        count = min(_TILE, len(weights) - start)
        _fill_functions(values, first_row + start, count, shapes, loadings, functions, tables, used, evaluated)
        part, row = weights[start : start + count], product[:count]
        for c in range(len(columns)):
            _multiply(evaluated, place, columns, c, part, row)
            total, squares = 0.0, 0.0
            for i in range(count):
                total += row[i]
                squares += row[i] * row[i]
            out[0, c] += total
            out[1, c] += squares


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
