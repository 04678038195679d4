"""The size of check_formula, and its power beside RESET: python -m benchmarks.check_formula [draws]"""

import sys

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from statsmodels.stats.diagnostic import linear_reset

import plmstruct
from benchmarks.common import print_table, run_all, seeds
from benchmarks.scenarios import SCENARIOS, draw

FORMULA = "y ~ log(a) + poly(b, 2) + c * d + g"
FOR_PATSY = "y ~ np.log(a) + b + I(b**2) + c * d + g"
ROWS, UNITS = 600, 40
ERRORS = {
    "normal": {},
    "unequal variance": {},
    "skewed, unequal variance": {},
    "40 clusters": {"groups": "unit"},
    "absorbed effects": {"absorb": "unit"},
    "serial correlation": {"time": "t"},
    "weights": {"weights": "w"},
    "logit": {"family": "logit"},
    "overdispersed counts": {"family": "poisson"},
}


def true_formula(errors, seed):
    """Data on which FORMULA is right."""
    rng, unit = np.random.default_rng(seed), np.arange(ROWS) * UNITS // ROWS
    b, c, d, e = rng.standard_normal((4, ROWS))
    data = pd.DataFrame({"a": rng.lognormal(0, 0.6, ROWS), "g": rng.choice(list("pqr"), ROWS), "unit": unit})
    if errors in ("40 clusters", "absorbed effects"):
        b, c, e = (x * 0.7 + 0.7 * rng.standard_normal(UNITS)[unit] for x in (b, c, e))
    if errors == "serial correlation":
        b, e = (pd.Series(x).ewm(alpha=0.3).mean().to_numpy() * 2.4 for x in (b, e))
    if errors.startswith("skewed"):
        e = rng.exponential(size=ROWS) - 1
    e = e * np.sqrt(0.25 + 0.75 * b**2) if errors.endswith("variance") else e
    mean = np.log(data.a) + 0.5 * b - 0.3 * b**2 + 0.4 * c * d + 0.5 * (data.g == "q")
    y = mean + e
    if errors == "logit":
        y = 1 * (mean + rng.logistic(size=ROWS) > 0)
    if errors == "overdispersed counts":
        y = rng.poisson(np.exp(mean) * rng.gamma(2, 0.5, ROWS))
    return data.assign(b=b, c=c, d=d, y=y, t=np.arange(ROWS), w=rng.lognormal(0, 0.6, ROWS))


def reset(formula, data):
    """The p-values of RESET with squares and cubes of the fitted values: classical, and HC3."""
    fitted = smf.ols(formula, data).fit()
    return [linear_reset(fitted, use_f=True, cov_type=kind).pvalue for kind in ("nonrobust", "HC3")]


def size(errors, seed):
    data = true_formula(errors, seed)
    theirs = [np.nan] * 2 if ERRORS[errors] else reset(FOR_PATSY, data)
    return plmstruct.check_formula(FORMULA, data, **ERRORS[errors]).pvalue, *theirs


def power(name, seed):
    sample = draw(name, seed)
    formula, data = "y ~ " + " + ".join(sample.X), sample.X.assign(y=sample.y)
    return plmstruct.check_formula(formula, data).pvalue, *reset(formula, data)


def rejections(trial, case, draws):
    p_values = np.array(run_all(trial, [(case, seed) for seed in seeds(draws)]), dtype=float)
    return [case, *("" if np.isnan(p).all() else f"{np.mean(p <= 0.05):.1%}" for p in p_values.T)]


if __name__ == "__main__":
    draws, tests = int(sys.argv[1]) if sys.argv[1:] else 200, ["check_formula", "RESET", "RESET, HC3"]
    print_table(["True formula, errors", *tests], [rejections(size, errors, draws) for errors in ERRORS])
    print_table(["Linear formula, scenario", *tests], [rejections(power, name, draws // 4) for name in SCENARIOS])
