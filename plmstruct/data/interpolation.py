"""A smooth curve through the observed pairs of two columns."""

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from plmstruct.arrays import Floats

_MAX_KNOTS = 1_000


class Interpolant:
    """``y`` as a function of ``x``: a cubic Hermite spline, continued as a straight line beyond the data.

    The slope at a knot is that of the parabola through it and its two neighbours, so a square is exact and the
    error at a kink stays local. For monotone data the slopes are limited as in Hyman (1983), "Accurate monotonicity
    preserving cubic interpolation", so that the curve is monotone too.
    """

    def __init__(self, x: Floats, y: Floats) -> None:
        x, rows = np.unique(x, return_index=True)
        if len(x) > _MAX_KNOTS:
            # Between close knots, rounding would swamp the slope. Spread the knots both by rank and by value.
            position = np.linspace(0, 1, len(x)) + (x - x[0]) / np.ptp(x)
            chosen = np.unique(np.searchsorted(position, np.linspace(0, 2, _MAX_KNOTS)))
            x = x[chosen]
            rows = rows[chosen]
        y = y[rows]

        slopes = np.gradient(y, x, edge_order=2 if len(x) > 2 else 1)
        secants = np.diff(y) / np.diff(x)
        if secants.min() >= 0 or secants.max() <= 0:
            sign = np.sign(secants.sum())
            steepness = np.pad(np.abs(secants), 1, mode="edge")
            slopes = sign * np.clip(sign * slopes, 0, 3 * np.minimum(steepness[:-1], steepness[1:]))
        self._spline = CubicHermiteSpline(x, y, slopes)

    def __call__(self, new: Floats) -> Floats:
        inside = np.clip(new, self._spline.x[0], self._spline.x[-1])
        return self._spline(inside) + (new - inside) * self._spline(inside, nu=1)
