"""Structure planted in real covariates, hard designs and bands: python -m benchmarks.real_structure [draws]"""

import sys

import numpy as np
import pandas as pd

import plmstruct
from benchmarks.common import print_table, run_all, seeds
from benchmarks.coverage import averages_covered, covered
from benchmarks.hard_designs import DESIGNS
from benchmarks.planted import plant
from benchmarks.real_data import REGRESSIONS, load

CURVES = {
    "3 abs(x - 0.4)": lambda x: 3 * np.abs(x - 0.4),
    "sin(2 pi x)": lambda x: np.sin(2 * np.pi * x),
    "2 exp(-80 (x - 0.4)^2)": lambda x: 2 * np.exp(-80 * (x - 0.4) ** 2),
    "exp(3 x) / 4": lambda x: np.exp(3 * x) / 4,
    "log(x + 0.05)": lambda x: np.log(x + 0.05),
}


def planted(name, chunk):
    (X, y), counts = load(name), []
    for seed in chunk:
        sample, null = plant(X, y, seed), plant(X, y, seed, terms=0)
        res = plmstruct.fit(sample.X, sample.y)
        false, grouped = set(res.nonlinear) - sample.nonlinear, set(res.structure.query("reason == 'group'").index)
        hits = covered(res, {name: b for name, b in sample.coef.items() if name not in res.plm.unidentified})
        missed, null_flags = sample.nonlinear - set(res.nonlinear), plmstruct.fit(null.X, null.y).nonlinear
        numerators = len(missed), bool(false - grouped), len(false & grouped), bool(null_flags), sum(hits)
        counts.append([numerators, (len(sample.nonlinear), 1, len(sample.coef), 1, len(hits))])
    return np.sum(counts, axis=0)


def hard(name, seed):
    case = DESIGNS[name](np.random.default_rng(seed))
    res = plmstruct.fit(case.X, case.y, **case.options)
    judge = averages_covered if case.target in res.nonlinear else covered
    return *judge(res, {case.target: case.truth}), bool(set(res.nonlinear) & set(case.linear))


def bands(name, seed, n=1000):
    rng, curve, found = np.random.default_rng(seed), CURVES[name], []
    X = pd.DataFrame(rng.uniform(size=(n, 3)), columns=["x", "z", "w"])
    res = plmstruct.fit(X, curve(X.x) + X.z + 0.5 * rng.standard_normal(n))
    for derivative, uniform in ((False, False), (False, True), (True, True)):
        x = (band := res.partial_effect("x", derivative=derivative, uniform=uniform)).index
        truth = (curve(x + 1e-6) - curve(x - 1e-6)) / 2e-6 if derivative else curve(x) - curve(X.x).mean()
        inside = (band.ci_lower <= truth) & (truth <= band.ci_upper)
        found.append(inside.all() if uniform else inside.mean())
    return found


def main(draws=200):
    count = int(draws)
    totals = np.sum(run_all(planted, [(name, seeds(count // 5)) for name in REGRESSIONS]), axis=0)
    header = ["Called linear", "False flag outside a group", "Swept into groups", "Any flag under the null", "Coverage"]
    print_table(header, [[f"{rate:.1%}" for rate in totals[0] / totals[1]]])
    for header, work, names in (
        (["Design", "Coverage", "False flags"], hard, DESIGNS),
        (["Curve", "Pointwise", "Uniform", "Uniform, derivative"], bands, CURVES),
    ):
        means = {name: np.mean(run_all(work, [(name, seed) for seed in seeds(count)]), axis=0) for name in names}
        print_table(header, [[f"`{name}`", *(f"{rate:.1%}" for rate in row)] for name, row in means.items()])


if __name__ == "__main__":
    main(*sys.argv[1:])
