"""Survival, binary and count outcomes, against mgcv: python -m benchmarks.outcomes PART [draws]

The parts are cox (simulated), cohorts and tables (both real, and cross-validated).
"""

import sys
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import optimize

import plmstruct
from benchmarks.common import print_table, run_all, run_r, seeds
from benchmarks.families import SIMULATED
from benchmarks.real import estimated, predicted_by_us, predicted_in_r
from benchmarks.real_data import folds, table
from benchmarks.real_outcomes import BINARY, COUNTS, SURVIVAL, survival
from benchmarks.scenarios import draw

ROWS = 1_000
PEER_DRAWS = 1  # of each scenario: mgcv's Cox model takes seconds


def durations(sample, censored, seed):
    """Weibull durations whose log hazard is the sample's mean, rescaled; the events; and the factor on its slopes."""
    rng = np.random.default_rng([seed, sample.X.shape[1], int(1e6 * sample.mean.std())])
    factor = 1 / sample.mean.std()
    death = rng.exponential(np.exp(-factor * (sample.mean - sample.mean.mean()))) ** 0.7
    lost = rng.exponential(size=len(death))
    lost *= np.exp(optimize.brentq(lambda log: np.mean(death > lost * np.exp(log)) - censored, -20, 20, xtol=1e-3))
    return np.minimum(death, lost), death <= lost, factor


def _judge(name, censored, seed, with_peer):
    sample = draw(name, seed, ROWS)
    duration, event, factor = durations(sample, censored, seed)
    res = plmstruct.fit(sample.X, duration, family="cox", event=event)
    limits = res.conf_int()
    hits = [limits[0][v] <= factor * b <= limits[1][v] for v, b in sample.coef.items() if v in limits.index]
    ungrouped = set(res.structure.query("role == 'nonlinear' and reason != 'group'").index)
    wrong = [0, 0]
    if with_peer:
        frame = sample.X.assign(y=duration, event=1 * event)
        (theirs,) = run_r("mgcv_peer.R", ["pairs", "gam"], [frame], FAMILY="cox", OPENBLAS_NUM_THREADS="1")
        wrong = [len(sample.nonlinear ^ set(found)) for found in (res.nonlinear, theirs["nonlinear"])]
    fails = res.proportional_hazards.adjusted_p.min() <= 0.05
    return 1, bool(ungrouped - sample.nonlinear), sum(hits), len(hits), fails, *wrong


def cox(draws=20, peer_draws=PEER_DRAWS):
    rows = []
    for censored in (0.3, 0.8):
        runs = [(name, censored, seed, j < peer_draws) for name in SIMULATED for j, seed in enumerate(seeds(draws))]
        count, flags, hits, slopes, fails, ours, theirs = np.sum(run_all(_judge, runs), axis=0)
        rates = (f"{x:.1%}" for x in (flags / count, hits / slopes, fails / count))
        rows.append([f"{censored:.0%}", count, *rates, f"{ours} / {theirs}"])
    print_table(["Censored", "Draws", "False flags", "Coverage", "PH alarms", "Wrong verdicts, ours / mgcv's"], rows)


def concordance(risk, duration, event):
    """Harrell's C, over the pairs within each fold."""
    agreeing = pairs = 0
    for _, test in folds(len(risk)):
        own, time = risk[test], duration.to_numpy()[test]
        is_earlier = (time[:, None] < time) & (event.to_numpy()[test, None] > 0)
        agreeing += np.sum(is_earlier * (1 + np.sign(own[:, None] - own))) / 2
        pairs += is_earlier.sum()
    return agreeing / pairs


def cohorts():
    rows = []
    X, duration, event = survival(*SURVIVAL["gbsg"])
    estimated(X, duration, family="cox", event=event)  # loads the kernels
    for name, source in SURVIVAL.items():
        X, duration, event = survival(*source)
        ours, seconds = predicted_by_us(X, duration, "cox", event=event)
        theirs, their_seconds = predicted_in_r("mgcv_cox.R", [], X, {"y": duration, "event": event})
        nonlinear = ", ".join(plmstruct.fit(X, duration, family="cox", event=event).nonlinear)
        scores = (f"{concordance(risk, duration, event):.3f}" for risk in (ours, theirs))
        rows.append([f"`{name}`", f"{len(X):,}", nonlinear, *scores, f"{their_seconds / seconds:.1f}x"])
    print_table(["Cohort", "Rows", "Nonlinear", "Concordance", "mgcv's", "Speed"], rows)


def _predicted_by_glm(X, y, family):
    columns = sm.add_constant(pd.get_dummies(X, drop_first=True, dtype=float))
    predicted = np.empty(len(y))
    for train, test in folds(len(y)):
        predicted[test] = sm.GLM(y.iloc[train], columns.iloc[train], family).fit().predict(columns.iloc[test])
    return predicted


def tables():
    rows, ratios = [], []
    estimated(*table(*BINARY["wells"]), family="logit")
    for name, source in (BINARY | COUNTS).items():
        X, y = table(*source)
        names = ("logit", "binomial") if name in BINARY else ("poisson", "quasipoisson")
        family = sm.families.Binomial() if name in BINARY else sm.families.Poisson()
        ours, seconds = predicted_by_us(X, y, names[0])
        theirs, their_seconds = predicted_in_r("mgcv_predict.R", ["pairs"], X, {"y": y}, FAMILY=names[1])
        own, *others = (family.deviance(y, mean) for mean in (ours, theirs, _predicted_by_glm(X, y, family)))
        ratios.append([*(own / np.array(others)), their_seconds / seconds])
        rows.append([f"`{name}`", f"{len(y):,}"])
    rows.append(["Geometric mean", ""])
    ratios.append(np.exp(np.log(ratios).mean(axis=0)))
    rows = [[*row, f"{a:.3f}", f"{b:.3f}", f"{speed:.1f}x"] for row, (a, b, speed) in zip(rows, ratios)]
    print_table(["Table", "Rows", "Deviance over mgcv's", "Over a GLM's", "Speed"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"cox": cox, "cohorts": cohorts, "tables": tables}[sys.argv[1]](*map(int, sys.argv[2:]))
