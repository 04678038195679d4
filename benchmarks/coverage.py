"""Coverage of 95% intervals: python -m benchmarks.coverage [draws] [mgcv draws] [design ...]"""

import sys

import numpy as np
import pandas as pd

import plmstruct
from benchmarks.common import print_table, run_all, run_r, seeds
from benchmarks.designs import DESIGNS, draw_any
from benchmarks.scenarios import COVERAGE_ONLY, SCENARIOS

NAMES = ["hidden", "confounded", "linear_fan", "collinear", "skewed", "friedman", "random", *DESIGNS]


def average_derivatives(name):
    """Of the truly nonlinear variables, over the population."""
    if name in DESIGNS:
        return {"x2": 0.0}
    if name == "random":
        return {}
    scenario = (SCENARIOS | COVERAGE_ONLY)[name]
    X = scenario.design(np.random.default_rng(0), 2_000_000, scenario.p)
    steps = {j: 1e-5 * np.eye(scenario.p)[j - 1] for block in scenario.blocks for j in block}
    return {f"x{j}": np.mean(scenario.curve(X + step) - scenario.curve(X - step)) / 2e-5 for j, step in steps.items()}


def covered(plm, truth):
    limits = plm.effects.conf_int()
    return [bool(limits.loc[name, 0] <= value <= limits.loc[name, 1]) for name, value in truth.items()]


def averages_covered(res, truth):
    table = res.average_effects(variables=list(truth))
    return [bool(table.ci_lower[name] <= value <= table.ci_upper[name]) for name, value in truth.items()]


def one_draw(name, seed, derivatives):
    sample, options = draw_any(name, seed)
    res = plmstruct.fit(sample.X, sample.y, **options)
    oracle = plmstruct.fit(sample.X, sample.y, linear=list(sample.coef), nonlinear=list(sample.nonlinear), **options)
    return {
        "default": covered(res.plm, sample.coef),
        "plain": covered(res.fit_plm(double_selection=False), sample.coef),
        "effects": averages_covered(res, derivatives),
        "width": (res.effects.bse / oracle.fit_plm(double_selection=False).bse).dropna().tolist(),
        "false flag": [bool(set(res.nonlinear) - sample.nonlinear)],
    }


def mgcv_draws(name, chunk):
    drawn = [draw_any(name, seed) for seed in chunk]
    frames = []
    for sample, options in drawn:
        labels = pd.DataFrame(options.get("groups", options.get("absorb"))).add_prefix("g")
        frames.append(pd.concat([sample.X, labels], axis=1).assign(y=sample.y, w=options.get("weights", 1)))
    return [
        [
            abs(found[name][0] - value) <= 1.96 * found[name][1] if name in found else np.nan
            for name, value in sample.coef.items()
        ]
        for (sample, _), found in zip(drawn, run_r("mgcv_slopes.R", [], frames))
    ]


def mean_and_worst(draws, by_slope):
    if not any(draws):
        return "-"
    worst = f" ({pd.DataFrame(draws, dtype=float).mean().min():.1%})" if by_slope else ""
    return f"{np.nanmean(np.concatenate(draws).astype(float)):.1%}{worst}"


def main(draws=400, mgcv_count=20, *names):
    rows = []
    for name in names or NAMES:
        derivatives = average_derivatives(name)
        runs = run_all(one_draw, [(name, seed, derivatives) for seed in seeds(int(draws))])
        peer = run_all(mgcv_draws, [(name, chunk) for j in range(2) if (chunk := seeds(int(mgcv_count))[j::2])])
        found = {key: [run[key] for run in runs] for key in runs[0]} | {
            "mgcv": [draw for part in peer for draw in part]
        }
        rows.append(
            [f"`{name}`" if name not in (*DESIGNS, "random") else name]
            + [mean_and_worst(found[key], name != "random") for key in ("default", "plain", "mgcv", "effects")]
            + [f"{np.concatenate(found['width']).mean():.2f}", f"{np.mean(found['false flag']):.1%}"]
        )
        print(rows[-1], file=sys.stderr)
    print_table(["Design", "Default", "Plain refit", "mgcv", "Average effects", "Width", "False flags"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
