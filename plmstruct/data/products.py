"""Columns that are the product of two others, up to linear terms."""

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask

_TOLERANCE = 1e-3  # of the product's nonlinear part: what rounding to six digits can do when a factor is a year
_SCREEN = 5 * _TOLERANCE
_DRAWS = 3  # each lets through about one false pair in 250
_MIN_SPARE_ROWS = 10
_MIN_SHARED_ROWS = 5  # on fewer, any sparse column can match a product by accident
_NOTHING = 1e-10  # a share of a sum of squares that is floating-point error


def _standardised(columns: Floats) -> Floats:
    """Each row with mean zero and length one, or all zeros."""
    centred = columns - columns.mean(axis=1, keepdims=True)
    centred /= np.where((span := np.ptp(columns, axis=1)) > 0, span, np.inf)[:, None]
    centred /= np.maximum(np.sqrt(np.einsum("vi,vi->v", centred, centred)), 1e-300)[:, None]
    return centred


def _suspects(Z: Floats, varies: Mask) -> tuple[Ints, Ints]:
    """Pairs ``a < b`` whose product may lie in the span of the rows of ``Z``, but not in that of ``a`` and ``b``.

    For ``w`` orthogonal to that span, ``w'(a * b)`` is then zero, and one matrix product gives it for every pair.
    """
    p, n = Z.shape
    gram, squares = Z @ Z.T, Z * Z
    noise = np.random.default_rng(0).standard_normal((_DRAWS, n))
    noise -= noise.mean(axis=1, keepdims=True)
    noise -= np.linalg.solve(gram + 1e-12 * np.eye(p), Z @ noise.T).T @ Z
    sizes = squares @ squares.T
    shared = varies.astype(np.float32)
    suspect = np.triu(shared @ shared.T >= _MIN_SHARED_ROWS, 1)
    for w in noise:
        if suspect.any():
            suspect &= np.square((Z * w) @ Z.T) <= _SCREEN**2 * sizes
    a, b = np.nonzero(suspect)
    if not len(a):
        return a, b
    # Nested dummies multiply to one of themselves, and there may be very many such pairs.
    third, r = squares @ Z.T, gram[a, b]
    on_a, on_b = third[a, b], third[b, a]
    linear = r**2 / n + on_a**2 + (on_b - r * on_a) ** 2 / np.maximum(1 - r**2, _NOTHING)
    nonlinear = sizes[a, b] - linear > _NOTHING * sizes[a, b]
    return a[nonlinear], b[nonlinear]


def _matches(pair: Floats, others: Floats, tolerance: float) -> Ints:
    """The rows of ``others`` that are proportional to the pair's product, once all are net of 1 and the pair."""
    product = pair[0] * pair[1]
    net = np.vstack([product - product.mean(), others])
    before = np.einsum("vi,vi->v", net, net)
    net -= (net @ pair.T) @ np.linalg.pinv(pair @ pair.T, hermitian=True) @ pair
    after = np.einsum("vi,vi->v", net, net)
    left = after > _NOTHING * before
    return np.flatnonzero(left[0] & left[1:] & ((net[1:] @ net[0]) ** 2 >= (1 - tolerance**2) * after[0] * after[1:]))


def find_products(values: Floats, some: Floats, varies: Mask, numeric: Ints) -> tuple[tuple[int, int, int], ...]:
    """Triples ``(a, b, c)`` of ``numeric`` variables with ``a * b`` a linear function of ``a``, ``b`` and ``c``.

    ``values`` is variables by rows, and ``some`` a sample of its rows, which ``varies`` marks where they are off
    their median. Without more rows than columns every product is a linear function of the columns, and none
    is sought.
    """
    if len(numeric) < 3 or some.shape[1] < len(numeric) + _MIN_SPARE_ROWS:
        return ()
    Z, found = _standardised(some[numeric]), []
    for a, b in zip(*_suspects(Z, varies[numeric])):
        for c in _matches(Z[[a, b]], Z, _SCREEN):
            triple = numeric[[a, b, c]]
            full = _standardised(values[triple])
            if len(_matches(full[:2], full[2:], _TOLERANCE)):
                found.append(tuple(triple.tolist()))
    return tuple(found)
