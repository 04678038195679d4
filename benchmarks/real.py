"""Cross-validated error and speed on real tables, against mgcv in the same run: python -m benchmarks.real [more]"""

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
from benchmarks.real_data import FURTHER, REGRESSIONS, folds, table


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


def main(which=""):
    warnings.simplefilter("ignore")
    rows, ratios = [], []
    estimated(*table(*REGRESSIONS["ames"]))  # loads the kernels
    for name, source in (FURTHER if which == "more" else REGRESSIONS).items():
        X, y = table(*source)
        (error, seconds), additive, (paired, peer_time) = ours(X, y), peer(X, y, "additive")[0], peer(X, y, "pairs")
        ratios.append((error / min(additive, paired), peer_time / seconds))
        moves = [f"{move:.2f}" for move in largest_move(X, y)]
        times = f"{1000 * seconds:.0f}", f"{1000 * peer_time:.0f}", f"{ratios[-1][1]:.2f}x"
        rows.append(
            [f"`{name}`", f"{len(y):,}", f"{ratios[-1][0]:.2f}", *times, len(plmstruct.fit(X, y).indices), *moves]
        )
    error, speed = np.exp(np.log(ratios).mean(axis=0))
    rows.append(["Geometric mean", "", f"**{error:.2f}**", "", "", f"**{speed:.2f}x**", "", "", ""])
    print_table(["Table", "Rows", "Error", "ms", "mgcv ms", "Speed", "Indices", "Seed", "Shuffle"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
