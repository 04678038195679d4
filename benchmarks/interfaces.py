"""The time of every interface, on a small and a large table: python -m benchmarks.interfaces"""

import io
import warnings

import matplotlib
import numpy as np
import polars as pl
from matplotlib import pyplot

import plmstruct
from benchmarks.common import FIRST_SEED, print_table, seconds
from benchmarks.scenarios import draw
from plmstruct.sklearn import PLMRegressor

SIZES = (1_000, 200_000)


def rendered(figure):
    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


def timings(n):
    sample, rng = draw("bump", FIRST_SEED, n), np.random.default_rng(0)
    X, y, firm, year = sample.X, sample.y, rng.integers(n // 10, size=n), rng.integers(12, size=n)
    table, array, frame = X.assign(y=y), X.to_numpy(), pl.from_pandas(X)
    with_factors = X.assign(region=rng.choice(list("abcde"), n), state=rng.choice([f"s{j}" for j in range(50)], n))
    counts, instrument = rng.poisson(np.exp(y / 3)), rng.standard_normal(n)
    treated = X.assign(d=1 * (X.x2 + instrument + rng.standard_normal(n) > 0.5))
    duration, event = np.exp(-y / 3) * rng.exponential(size=n), rng.random(n) < 0.7
    above = X.assign(d=1 * (X.x1 > X.x1.median()))
    started = X.assign(d=1 * (year >= 3 + firm % 14))
    fit, res = plmstruct.fit, plmstruct.fit(X, y)
    of_treatment = fit(treated, y, treatment="d").plm
    work = {
        "`fit`, pandas": lambda: fit(X, y).bse,
        "`fit`, array": lambda: fit(array, y).bse,
        "`fit`, polars": lambda: fit(frame, y).bse,
        "`fit_formula`": lambda: plmstruct.fit_formula("y ~ .", table).bse,
        "with factors of 5 and 50 levels": lambda: fit(with_factors, y).bse,
        "with `weights`": lambda: fit(X, y, weights=year + 1).bse,
        "with `groups`": lambda: fit(X, y, groups=firm).bse,
        "with `absorb`, two factors": lambda: fit(X, y, absorb=[firm, year]).bse,
        "with `strata`": lambda: fit(X, y, groups=firm, strata=firm % 20).bse,
        "with `time`": lambda: fit(X, y, time=np.arange(n)).bse,
        '`family="logit"`': lambda: fit(X, y > y.median(), family="logit").bse,
        '`family="poisson"`': lambda: fit(X, counts, family="poisson").bse,
        "with `trials`": lambda: fit(X, counts.clip(max=5), family="logit", trials=np.full(n, 5)).bse,
        '`family="cox"`': lambda: fit(X, duration, family="cox", event=event).bse,
        "`treatment`, with its effects": lambda: fit(treated, y, treatment="d").treatment_effects(),
        "set by a threshold": lambda: fit(above, y, treatment="d").conf_int(),
        "with a staggered start": lambda: fit(started, y, treatment="d", absorb=[firm, year]).treatment_effects(),
        "`instruments`": lambda: fit(treated, y, treatment="d", instruments=instrument).conf_int(),
        "`check_formula`": lambda: plmstruct.check_formula("y ~ .", table).pvalue,
        "`PLMRegressor`, with `predict`": lambda: PLMRegressor().fit(X, y).predict(X),
        '`method="direct"`': lambda: fit(X, y, method="direct").bse,
        "`learn_hessian`": lambda: plmstruct.learn_hessian(X, y),
        "`fit_plm`, nonrobust": lambda: res.fit_plm("nonrobust"),
        "`fit_plm`, HC3": lambda: res.fit_plm("HC3"),
        "`fit_plm`, cluster": lambda: res.fit_plm("cluster", {"groups": firm}),
        "`fit_plm`, two-way cluster": lambda: res.fit_plm("cluster", {"groups": [firm, year]}),
        "`fit_plm`, HAC": lambda: res.fit_plm("HAC", {"maxlags": 5}),
        "`average_effects`": lambda: res.average_effects(),
        "`summary`, after that": lambda: str(res.summary()),
        "`sensitivity`": lambda: of_treatment.sensitivity(benchmark="x3"),
        "`partial_effect`, uniform": lambda: res.partial_effect("x2", uniform=True),
        "`effects`": lambda: res.effects,
        "`to_statsmodels`": lambda: res.to_statsmodels(),
        "`predict`": lambda: res.predict(X),
        "`hessian`": lambda: res.hessian,
        "`plot`": lambda: rendered(res.plot()),
        "`plot_structure`": lambda: rendered(res.plot_structure()),
        "`plot_path`": lambda: rendered(res.plot_path()),
        "`stability(10)`": lambda: res.stability(10),
    }
    return {label: seconds(call) for label, call in work.items()}


def main():
    matplotlib.use("Agg")
    warnings.simplefilter("ignore")
    timings(600)  # compiles
    columns = [timings(n) for n in SIZES]
    rows = [[label, *(f"{column[label]:.3f}" for column in columns)] for label in columns[0]]
    print_table(["Seconds", *(f"n = {n:,}" for n in SIZES)], rows)


if __name__ == "__main__":
    main()
