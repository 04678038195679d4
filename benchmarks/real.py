"""Cross-validated error and speed on real tables, against mgcv in the same run.

python -m benchmarks.real [more | populations | drawn]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np

import plmstruct
from benchmarks.common import HERE, print_table
from benchmarks.populations import POPULATIONS
from benchmarks.real_data import FURTHER, REGRESSIONS, drawn_tables, folds, table


def peer(X, y, mode):
    """mgcv's squared error over the folds, and its mean seconds for a fit."""
    predicted, seconds = predicted_in_r("mgcv_predict.R", [mode], X, {"y": y})
    return np.mean((predicted - y) ** 2), seconds


def predicted_in_r(script, options, X, outcome, **environment):
    """Each fold's predictions from the others, and the mean seconds for a fit."""
    fold = np.empty(len(X), dtype=int)
    for k, (_, test) in enumerate(folds(len(X))):
        fold[test] = k
    with tempfile.TemporaryDirectory() as folder:
        X.add_prefix("x").assign(**outcome, fold=fold).to_csv(file := f"{folder}/table.csv", index=False)
        command = ["Rscript", HERE / script, *options, file]
        done = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | environment)
        return np.loadtxt(f"{file}.out"), json.loads(done.stdout)["seconds"]


def estimated(X, y, **options):
    res = plmstruct.fit(X, y, **options)
    return res, res.effects.bse


def predicted_by_us(X, y, family="gaussian", **by_row):
    """Likewise."""
    predicted, times = np.empty(len(y)), []
    for train, test in folds(len(y)):
        options = {option: values.iloc[train] for option, values in by_row.items()}
        start = time.perf_counter()
        res, _ = estimated(X.iloc[train], y.iloc[train], family=family, **options)
        times.append(time.perf_counter() - start)
        predicted[test] = res.predict(X.iloc[test])
    return predicted, np.mean(times)


def ours(X, y):
    predicted, seconds = predicted_by_us(X, y)
    return np.mean((predicted - y) ** 2), seconds


def largest_move(X, y):
    """Of any estimate, in standard errors, under other seeds and with the rows shuffled."""
    base = plmstruct.fit(X, y).effects
    order = np.random.default_rng(0).permutation(len(y))
    others = [plmstruct.fit(X, y, seed=seed) for seed in (1, 2)], [plmstruct.fit(X.iloc[order], y.iloc[order])]
    return [max(((res.effects.params - base.params) / base.bse).abs().max() for res in fits) for fits in others]


def compare(X, y):
    """Our error over that of mgcv's better fit, our seconds, and those of its fit with pairs."""
    error, seconds = ours(X, y)
    paired, peer_seconds = peer(X, y, "pairs")
    return error / min(peer(X, y, "additive")[0], paired), seconds, peer_seconds


def named(sources):
    rows, ratios = [], []
    for name, source in sources.items():
        X, y = table(*source)
        error, seconds, peer_seconds = compare(X, y)
        ratios.append((error, peer_seconds / seconds))
        times = f"{1000 * seconds:.0f}", f"{1000 * peer_seconds:.0f}", f"{peer_seconds / seconds:.2f}x"
        rows.append([f"`{name}`", f"{len(y):,}", f"{error:.2f}", *times, *(f"{x:.2f}" for x in largest_move(X, y))])
    error, speed = np.exp(np.log(ratios).mean(axis=0))
    rows.append(["Geometric mean", "", f"**{error:.2f}**", "", "", f"**{speed:.2f}x**", "", ""])
    print_table(["Table", "Rows", "Error", "ms", "mgcv ms", "Speed", "Seed", "Shuffle"], rows)


def drawn():
    speeds = {name: peer(X, y, "pairs")[1] / ours(X, y)[1] for name, X, y in drawn_tables()}
    values = list(speeds.values())
    cells = [f"{x:.2f}x" for x in (np.exp(np.log(values).mean()), min(values), max(values))]
    print_table(["Tables", "Speed", "Worst", "Best", "Slowest"], [[len(values), *cells, min(speeds, key=speeds.get)]])


def main(which="first"):
    warnings.simplefilter("ignore")
    for name in ("ames", "computers"):  # loads the kernels
        estimated(*table(*REGRESSIONS[name]))
    drawn() if which == "drawn" else named({"first": REGRESSIONS, "more": FURTHER, "populations": POPULATIONS}[which])


if __name__ == "__main__":
    main(*sys.argv[1:])
