"""Recovery of the structure by the default, its ablations and mgcv: python -m benchmarks.recovery [seeds]"""

import sys
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pandas as pd

import plmstruct
from benchmarks.common import mgcv, print_table, run_all, seeds
from benchmarks.designs import draw_any
from benchmarks.scenarios import SCENARIOS

ABLATIONS = {
    "default": {},
    "no pairwise loss": {"plmstruct.discovery.stage.add_indices": lambda search, seed: search},
}


def fit_with(patches, sample):
    with ExitStack() as stack:
        for target, replacement in patches.items():
            stack.enter_context(mock.patch(target, replacement))
        return plmstruct.fit(sample.X, sample.y)


def score(sample, nonlinear, interactions=None):
    exact = set(nonlinear) == sample.nonlinear
    graph = np.nan if interactions is None else exact and set(map(frozenset, interactions)) == sample.interactions
    return {"set": float(exact), "graph": float(graph)}


def run_chunk(name, chunk):
    samples, records = [draw_any(name, seed)[0] for seed in chunk], []
    for sample, peer in zip(samples, mgcv(samples)):
        records.append({"method": "mgcv", **score(sample, peer["nonlinear"])})
        for method, patches in ABLATIONS.items():
            res = fit_with(patches, sample)
            records.append({"method": method, **score(sample, res.nonlinear, res.interactions)})
    return pd.DataFrame(records).assign(name=name)


def percent(value):
    return "-" if np.isnan(value) else f"{value:.1%}"


def main(count=20):
    draws = dict.fromkeys(SCENARIOS, int(count)) | dict.fromkeys(["random", "random blocks"], 3 * int(count))
    chunks = [(name, seeds(total)[at : at + 20]) for name, total in draws.items() for at in range(0, total, 20)]
    rates = pd.concat(run_all(run_chunk, chunks)).groupby(["name", "method"]).mean()
    exact, graph = rates["set"].unstack(), rates["graph"].unstack()
    methods, listed = ["default", "mgcv", *list(ABLATIONS)[1:]], list(SCENARIOS)
    measures = {
        "Scenarios: exact set": exact.loc[listed].mean(),
        "Scenarios: exact set and interactions": graph.loc[listed].mean(),
        "Worst scenario: exact set": exact.loc[listed].min(),
        "Random problems: exact set": exact.loc["random"],
        "Random problems: exact set and interactions": graph.loc["random"],
        "With a block of 3 to 5: exact set": exact.loc["random blocks"],
        "With a block of 3 to 5: exact set and interactions": graph.loc["random blocks"],
    }
    print_table(["Measure", *methods], [[label, *map(percent, row[methods])] for label, row in measures.items()])


if __name__ == "__main__":
    main(*sys.argv[1:])
