"""Numbers as a summary prints them."""

import math

import numpy as np

from plmstruct.arrays import Floats

_WIDEST = 11  # characters in a number
_NARROWEST = 6


def in_one_format(values: Floats, errors: Floats) -> list[list[str]]:
    """Each row of ``values`` as text, all in one format that gives the least error two digits."""
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    least_error = max(errors[errors > 0].min(initial=1e9), 1e-8 * largest)
    before_decimals = len(f"-{largest:.0f}.")
    decimals = max(1 - math.floor(math.log10(least_error)), _NARROWEST - before_decimals, 0)
    form = f".{decimals}f" if before_decimals + decimals <= _WIDEST else ".3e"
    return [["-" if np.isnan(x) else format(x, form) for x in row] for row in values]


def ratio_texts(ratios: Floats) -> list[str]:
    """A ratio and its limits, with four digits, or as many as tell the limits apart."""
    with np.errstate(all="ignore"):
        digits = np.nan_to_num(2 - np.log10(np.ptp(ratios) / ratios[0]), nan=0).clip(4, 8)
    return ["-" if np.isnan(x) else f"{x:#.{int(digits)}g}".removesuffix(".") for x in ratios]


def t_text(t: float) -> str:
    return "-" if np.isnan(t) else format(t, ".2f" if abs(t) < 1e4 else ".0e")


def p_text(p: float, alpha: float = 0.05) -> str:
    """With enough digits that rounding never carries it across alpha."""
    if np.isnan(p):
        return "-"
    if p < min(0.001, alpha):
        return "<0.001" if alpha >= 0.001 else f"{p:.0e}"
    for digits in range(3, 12):
        if (round(p, digits) <= alpha) == (p <= alpha):
            return f"{p:.{digits}f}"
    return f"{p:.1e}"
