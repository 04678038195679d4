"""Logit and overdispersed Poisson versions of the scenarios and of planted structure, against mgcv.

python -m benchmarks.families [draws at n = 2,000]
"""

import sys
import warnings

import numpy as np
from scipy import optimize
from scipy.special import expit

import plmstruct
from benchmarks.common import FIRST_SEED, print_table, run_all, run_r, seconds, seeds
from benchmarks.planted import plant
from benchmarks.real_data import REGRESSIONS, load
from benchmarks.scenarios import SCENARIOS, draw

# The family, mgcv's name for it, the linear predictor's standard deviation, and the mean response.
OUTCOMES = {
    "logit": ("logit", "binomial", 1.5, 0.4),
    "logit, 2% events": ("logit", "binomial", 1.5, 0.02),
    "overdispersed counts": ("poisson", "quasipoisson", 0.6, 2.0),
}
SIMULATED = [*(name for name in SCENARIOS if name != "wide"), "hidden"]  # mgcv takes minutes on `wide`


def respond(sample, outcome, seed):
    """A response whose linear predictor is the sample's mean, rescaled, and the factor on its slopes."""
    (family, _, spread, level), rng = OUTCOMES[outcome], np.random.default_rng([seed, 12])
    factor, inverse = spread / sample.mean.std(), expit if family == "logit" else np.exp
    predictor = factor * (sample.mean - sample.mean.mean())
    mean = inverse(predictor + optimize.brentq(lambda a: inverse(predictor + a).mean() - level, -60, 20))
    return 1 * (rng.random(len(mean)) < mean) if family == "logit" else rng.poisson(
        mean * rng.gamma(2, 0.5, len(mean))
    ), factor


def peer(outcome, tables):
    return run_r("mgcv_peer.R", ["pairs", "bam"], tables, FAMILY=OUTCOMES[outcome][1])


def run(outcome, name, n, chunk):
    real = load(name) if name in REGRESSIONS else None
    samples = [plant(*real, seed, rows=n) if real else draw(name, seed, n) for seed in chunk]
    responses, records = [respond(sample, outcome, seed) for sample, seed in zip(samples, chunk)], []
    theirs = peer(outcome, [sample.X.assign(y=y) for sample, (y, _) in list(zip(samples, responses))[:2]])
    for j, (sample, (y, factor)) in enumerate(zip(samples, responses)):
        res = plmstruct.fit(sample.X, y, family=OUTCOMES[outcome][0])
        limits, ungrouped = res.conf_int(), set(res.structure.query("role == 'nonlinear' and reason != 'group'").index)
        hits = [limits[0][v] <= factor * b <= limits[1][v] for v, b in sample.coef.items() if v in limits.index]
        errors = (
            [len(sample.nonlinear ^ set(found)) for found in (res.nonlinear, theirs[j]["nonlinear"])]
            if j < 2
            else [0, 0]
        )
        records.append([bool(ungrouped - sample.nonlinear), 1, sum(hits), len(hits), *errors])
    return np.sum(records, axis=0)


def speed():
    rows = []
    for n in (1_000, 10_000, 100_000):
        sample, ratios = draw("friedman", FIRST_SEED, n), []
        for outcome in ("logit", "overdispersed counts"):
            y, family = respond(sample, outcome, FIRST_SEED)[0], OUTCOMES[outcome][0]
            time = seconds(
                lambda X=sample.X, y=y, family=family: plmstruct.fit(X, y, family=family).bse, 1 + (n < 50_000)
            )
            ratios.append(f"{time:.2f} s, {peer(outcome, [sample.X.assign(y=y)])[0]['seconds'] / time:.1f}x")
        rows.append([f"{n:,}", *ratios])
    print_table(["Rows", "logit", "poisson"], rows)


def main(draws=6):
    warnings.simplefilter("ignore")
    rows, large = [], ["ames", "wage", "computers", "cps1988"]
    for outcome in OUTCOMES:
        for label, names, n in (
            ("scenarios", SIMULATED, 2_000),
            ("scenarios", SIMULATED, 20_000),
            ("planted", large, 2_000),
            ("planted", ["cps1988", "diamonds"], 20_000),
        ):
            count = int(draws) * (1 if label == "scenarios" else 4) // (1 if n == 2_000 else 2)
            false, total, hits, slopes, errors, theirs = np.sum(
                run_all(run, [(outcome, name, n, seeds(count)) for name in names]), axis=0
            )
            rows.append(
                [
                    outcome,
                    label,
                    f"{n:,}",
                    total,
                    f"{false / total:.1%}",
                    f"{hits / slopes:.1%}",
                    f"{errors} / {theirs}",
                ]
            )
            print(rows[-1], file=sys.stderr)
    print_table(["Outcome", "Problems", "Rows", "Draws", "False flags", "Coverage", "Errors, ours / mgcv's"], rows)
    speed()


if __name__ == "__main__":
    main(*sys.argv[1:])
