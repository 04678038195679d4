"""Columns that are the product of two others, up to linear terms."""

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask

_TOLERANCE = 1e-3  # of the product's nonlinear part: what rounding to six digits can do when a factor is a year
_SAMPLE_TOLERANCE = 5e-3
_DRAWS = 3  # each lets through about one false pair in 250
_MIN_SPARE_ROWS = 10
_MIN_SHARED_ROWS = 5  # on fewer, any sparse column can match a product by accident
_NEGLIGIBLE = 1e-12  # a share of a sum of squares that is floating-point error


def _unit_rows(values: Floats) -> Floats:
    """Each row with mean zero and length one, or all zeros."""
    span = np.ptp(values, axis=1, keepdims=True)  # dividing by it first keeps the squares from overflowing
    centred = (values - values.mean(axis=1, keepdims=True)) / np.where(span > 0, span, np.inf)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(_NEGLIGIBLE)


def _suspects(Z: Floats, varies: Mask) -> Ints:
    """Pairs ``a < b`` whose product may lie in the span of the rows of ``Z``, but not in that of ``a`` and ``b``.

    For a random ``w`` orthogonal to that span, ``w'(a * b)`` is then near zero. ``Z diag(w) Z'`` gives it for every
    pair at once.
    """
    p, n = Z.shape
    gram = Z @ Z.T
    squares = Z * Z
    total = squares @ squares.T  # the sum of squares of each product

    # The share of it that 1, a and b explain. Nested dummies multiply to one of themselves, and can be very many.
    on_a = squares @ Z.T
    explained = gram**2 / n + on_a**2 + (on_a.T - gram * on_a) ** 2 / np.maximum(1 - gram**2, _NEGLIGIBLE)
    shared_rows = np.matmul(varies, varies.T, dtype=np.float32)
    suspect = np.triu((shared_rows >= _MIN_SHARED_ROWS) & (total - explained > _NEGLIGIBLE * total), 1)

    noise = np.random.default_rng(0).standard_normal((_DRAWS, n))
    noise -= noise.mean(axis=1, keepdims=True)
    noise -= np.linalg.solve(gram + _NEGLIGIBLE * np.eye(p), Z @ noise.T).T @ Z
    for w in noise:
        if suspect.any():
            suspect &= ((Z * w) @ Z.T) ** 2 <= _SAMPLE_TOLERANCE**2 * total
    return np.argwhere(suspect)


def _is_product(pair: Floats, others: Floats, tolerance: float) -> Mask:
    """Which of ``others`` have a partial correlation of 1 or -1 with the product of ``pair``, given the pair.

    Both are ``_unit_rows``. ``tolerance`` is the sine of the largest angle allowed between the residuals.
    """
    residuals = np.vstack([_unit_rows(pair[:1] * pair[1:]), others])
    residuals -= residuals @ pair.T @ np.linalg.pinv(pair @ pair.T, hermitian=True) @ pair
    rss = np.sum(residuals**2, axis=1)
    is_parallel = (residuals @ residuals[0]) ** 2 >= (1 - tolerance**2) * rss * rss[0]
    return (is_parallel & (np.minimum(rss, rss[0]) > _NEGLIGIBLE))[1:]


def find_products(values: Floats, sample: Floats, varies: Mask, numeric: Ints) -> tuple[tuple[int, int, int], ...]:
    """Triples ``(a, b, c)`` of ``numeric`` variables with ``a * b`` a linear function of ``a``, ``b`` and ``c``.

    ``values`` is variables by rows. ``sample`` holds some of those rows, and ``varies`` marks where they differ from
    their variable's median.
    """
    # Without more rows than columns, every product is a linear function of the columns.
    if len(numeric) <= 2 or sample.shape[1] < len(numeric) + _MIN_SPARE_ROWS:
        return ()
    Z = _unit_rows(sample[numeric])
    found = []
    for pair in _suspects(Z, varies[numeric]):
        for c in numeric[_is_product(Z[pair], Z, _SAMPLE_TOLERANCE)]:
            triple = np.append(numeric[pair], c)
            whole = _unit_rows(values[triple])
            if _is_product(whole[:2], whole[2:], _TOLERANCE)[0]:
                found.append(tuple(triple.tolist()))
    return tuple(found)
