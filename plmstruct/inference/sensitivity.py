"""How strong an omitted confounder must be to explain a slope away (Cinelli and Hazlett 2020).

A confounder's strength is its partial R^2 with the treatment and with the outcome. One with the strengths r_d and r_y
biases the slope by s sqrt(df r_y r_d / (1 - r_d)), where s is the slope's classical standard error.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from plmstruct.errors import check_number, position_of
from plmstruct.inference.analysis import Analysis, Joint
from plmstruct.inference.cov_types import covariance_of


def robustness_value(f: float, critical_f: float = 0.0) -> float:
    """The least strength, the same with both, that brings Cohen's f = t / sqrt(df) down to the critical one."""
    if f <= critical_f:
        return 0.0
    if f * critical_f > 1:  # then a confounder that is weaker with the outcome does it first
        return (f**2 - critical_f**2) / (1 + f**2)
    excess = f - critical_f
    return (math.sqrt(excess**4 + 4 * excess**2) - excess**2) / 2


def _bounds(slopes: Joint, at: int, own: list[int], df: float, k: float) -> tuple[float, float]:
    """r_d and r_y of a confounder k times as strong as the covariate whose slopes are ``own``."""
    inverse = np.linalg.pinv(slopes.covariance[np.ix_(own, own)])
    wald = slopes.values[own] @ inverse @ slopes.values[own]
    with_treatment = slopes.covariance[at, own] @ inverse @ slopes.covariance[own, at] / slopes.covariance[at, at]
    r_d = k * with_treatment / (1 - with_treatment)
    if r_d >= 1:
        raise ValueError(f"No confounder can be {k:g} times as strong as that benchmark. Give a smaller k.")
    with_benchmark = r_d * with_treatment / (1 - k * with_treatment)
    r_y = (math.sqrt(k) + math.sqrt(with_benchmark)) ** 2 / (1 - with_benchmark) * wald / df
    return r_d, min(r_y, 1.0)


def sensitivity(analysis: Analysis, q: float, alpha: float, benchmark: Any, k: float) -> pd.Series:
    check_number(q, "q")
    check_number(alpha, "alpha", 0, 1)
    check_number(k, "k")
    model = analysis.model
    labels = [slope.label for slope in model.slopes if slope.variable == model.treatment]
    if len(labels) != 1 or not model.likelihood.has_identity_link or analysis.study.has_own_slope:
        raise ValueError(
            "sensitivity needs least squares, and a treatment= with one slope that no instrument or threshold gives."
        )
    slopes = Analysis(analysis.study, covariance_of(model, "nonrobust", None)).all_slopes
    at = slopes.labels.index(labels[0])
    value = slopes.values[at]
    error = slopes.errors[at]
    own_error = analysis.slopes.errors[analysis.slopes.labels.index(labels[0])]
    df = model.fit.df
    f = abs(value) / error / math.sqrt(df)
    critical_f = special.stdtrit(df - 1, 1 - alpha / 2) / math.sqrt(df - 1)
    found = {
        "estimate": value,
        "partial_r2": f**2 / (1 + f**2),
        "robustness_value": robustness_value(q * f),
        "robustness_value_alpha": robustness_value(q * f, critical_f),
        "robustness_value_sandwich": robustness_value(q * f, critical_f * own_error / error),
    }
    if benchmark is not None:
        variable = model.design.variables[position_of(benchmark, model.design.names, "benchmark")]
        own = [j for j, label in enumerate(slopes.labels) if label in variable.labels and j != at]
        if not own:
            raise ValueError(f"benchmark must be a control that has a slope; got {benchmark!r}.")
        r_d, r_y = _bounds(slopes, at, own, df, k)
        bias = error * math.sqrt(df * r_y * r_d / (1 - r_d))
        found |= {"r2_treatment": r_d, "r2_outcome": r_y, "adjusted_estimate": value - math.copysign(bias, value)}
    return pd.Series(found, name=labels[0])
