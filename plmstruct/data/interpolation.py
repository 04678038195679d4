"""A smooth curve through the observed pairs of two columns."""

import numpy as np

from plmstruct.arrays import Floats

_KNOTS = 1_000


class Interpolant:
    """``y`` as a function of ``x``: a cubic Hermite spline, continued as a straight line beyond the data.

    Slopes come from the parabola through each knot and its neighbours, so a square is exact and a kink stays local.
    """

    def __init__(self, x: Floats, y: Floats) -> None:
        x, first = np.unique(x, return_index=True)
        y = y[first]
        if len(x) > _KNOTS:  # spread by rank and by value: between close knots, rounding would swamp the slope
            position = np.linspace(0, 1, len(x)) + (x - x[0]) / (x[-1] - x[0])
            chosen = np.unique(np.searchsorted(position, np.linspace(0, 2, _KNOTS)))
            x, y = x[chosen], y[chosen]
        secants = np.diff(y) / np.diff(x)
        slopes = np.gradient(y, x, edge_order=2 if len(x) > 2 else 1)
        if secants.min() >= 0 or secants.max() <= 0:  # Hyman's limit keeps a monotone curve monotone
            sign, sides = np.sign(secants.sum()), np.pad(np.abs(secants), 1, mode="edge")
            slopes = sign * np.clip(sign * slopes, 0, 3 * np.minimum(sides[:-1], sides[1:]))
        self._x, self._y, self._slopes, self._secants = x, y, slopes, secants

    def __call__(self, new: Floats) -> Floats:
        x, inside = self._x, np.clip(new, self._x[0], self._x[-1])
        j = np.minimum(np.searchsorted(x, inside, side="right") - 1, len(x) - 2)
        step, left, right, secant = inside - x[j], self._slopes[j], self._slopes[j + 1], self._secants[j]
        t = step / (x[j + 1] - x[j])
        curve = self._y[j] + step * (secant + (1 - t) * ((1 - t) * (left - secant) - t * (right - secant)))
        return curve + (new - inside) * np.where(new < inside, self._slopes[0], self._slopes[-1])
