"""The standing controls: a curve of every variable and the product of every pair, which no test decides.

Many confounders that are each too faint to select add up. So these columns are always adjusted for, under a fixed
prior. Variances are in units of the error's. Each kind of column shares one total, which bounds the rows that it uses.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

from plmstruct.basis.functions import Basis, Column, column_of
from plmstruct.data.design import Design
from plmstruct.fitting.reml import Fit
from plmstruct.terms.curve import curve_block

_CURVES_VARIANCE = 0.3  # of all the variables' first bends together
_PAIRS_VARIANCE = 0.4  # of all the pairs together
_SQUARE = 4.0  # times the variance of a first bend, since the square's column is half as large
_NEGLIGIBLE_VARIANCE = 4e-4
_NEGLIGIBLE_SIGNAL = 0.25  # a column's prior variance over the sampling variance of its coefficient
_CROWDING = 1.25  # controls for each row, at which a control's signal equals its noise
_CROWDING_POWER = 6

Variances = dict[Column, float]


def _shrunk(variance: float, units: float, rows: int, share: float = 1.0) -> float:
    """The prior variance less a negligible part, so that a column fades out of the adjustment and never drops out.

    ``share`` of the rows are not zero in the column. It takes ``units`` independent values, and gets the signal that
    so many rows would give.
    """
    negligible = (_NEGLIGIBLE_VARIANCE + _NEGLIGIBLE_SIGNAL / units) / share
    return (variance - negligible) * units / rows


def _curves(basis: Basis, units: Mapping[int, float], rows: int) -> Variances:
    """Of p variables, a column of degree d has the variance 0.3 (d / 2)^-2.5 / p."""
    variances = {}
    for v in filter(basis.can_curve, units):
        block = curve_block(basis, v)
        sizes = dict(zip(block.columns, block.priors[0].tolist()))
        sizes[column_of(basis.square(v))] = _SQUARE
        sizes |= {column_of(basis.indicator(v, x, x)): _SQUARE for x in basis.margins[v].mass_points}
        for column, size in sizes.items():
            variances[column] = _shrunk(size * _CURVES_VARIANCE / len(units), units[v], rows)
    return variances


def _factors_of_products(basis: Basis, v: int) -> list[tuple[int, float]]:
    """The variable's functions in a pair, each with its share of the rows."""
    if basis.has_levels(v):
        return list(zip(basis.of_degree(v, 1), basis.margins[v].shares.tolist()))
    return [(basis.damped_line(v) if basis.has_light_tails(v) else basis.of_degree(v, 1)[0], 1.0)]


def _pairs(basis: Basis, units: Mapping[int, float], rows: int) -> Variances:
    """Of p variables, each pair has the variance 0.4 / (p choose 2)."""
    variance = _PAIRS_VARIANCE / max(math.comb(len(units), 2), 1)
    factors = {}
    for v in sorted(units):
        # A function that is too rare to count beside any other is left out here, since there may be very many pairs.
        every = _factors_of_products(basis, v)
        factors[v] = [(function, share) for function, share in every if _shrunk(variance, rows, rows, share) > 0]
    variances = {}
    for a, b in itertools.combinations([v for v in factors if factors[v]], 2):
        for (first, share_a), (second, share_b) in itertools.product(factors[a], factors[b]):
            variances[column_of(first, second)] = _shrunk(variance, max(units[a], units[b]), rows, share_a * share_b)
    return variances


def _lines(design: Design, basis: Basis, omitted: Sequence[int]) -> Variances:
    """The lines of the controls that the model leaves out. Each has the signal (1.25 rows / columns)^6.

    That is nearly least squares up to half as many columns as rows. It fades to nothing at one and a half times as
    many, where selection alone remains.
    """
    rows = design.free_rows
    columns = sum(len(variable.labels) for variable in design.variables)
    signal = min((_CROWDING * rows / columns) ** _CROWDING_POWER, rows**2)
    variance = (signal - _NEGLIGIBLE_SIGNAL) / rows
    return {column: variance for v in omitted for column in basis.lines(v, whole=True)}


def standing_controls(fit: Fit, variables: Sequence[int], omitted: Sequence[int]) -> dict[str, Variances]:
    """The columns of each kind. The lines of ``variables`` are in the fit, and those of ``omitted`` ones are not."""
    design = fit.sample.design
    basis = fit.sample.basis
    omitted = list(filter(basis.varies, omitted))
    units = {v: design.n / fit.dependence.rows_per_value(design.values[v]) for v in (*variables, *omitted)}
    kinds = {
        "lines": _lines(design, basis, omitted) if omitted else {},
        "curves": _curves(basis, units, design.n),
        "pairs": _pairs(basis, units, design.n),
    }
    return {kind: {column: x for column, x in found.items() if x > 0} for kind, found in kinds.items()}
