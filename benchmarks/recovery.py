"""Recovery of the structure by the default, its ablations and mgcv: python -m benchmarks.recovery [seeds]"""

import sys
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pandas as pd
from plmstruct.discovery.candidates import best_on_path, complete_graph
from plmstruct.discovery.metric import add_relevant_block, relevant_blocks
from plmstruct.sieve.growth import refine

import plmstruct
from benchmarks.common import mgcv, print_table, run_all, seeds
from benchmarks.designs import draw_any
from benchmarks.scenarios import SCENARIOS
from plmstruct.discovery import adaptive


def no_screen(search, model, refuted):
    return *refine(search.fit(model), model), {}


def path_in_the_metric(search, fit, model):
    blocks = relevant_blocks(search, fit)
    return best_on_path(search, fit, model, blocks[-1]) if blocks else model


# Every variant ends with the confirming tests.
ABLATIONS = {
    "default": {},
    "screen alone": {"PROPOSERS": ()},
    "no metric": {"PROPOSERS": (complete_graph,)},
    "no path": {"PROPOSERS": (add_relevant_block,)},
    "path alone": {"PROPOSERS": (path_in_the_metric,) * 2, "screen": no_screen},
}


def score(sample, nonlinear, interactions=None):
    exact = set(nonlinear) == sample.nonlinear
    graph = np.nan if interactions is None else exact and set(map(frozenset, interactions)) == sample.interactions
    return {"set": float(exact), "graph": float(graph)}


def run_chunk(name, chunk):
    samples, records = [draw_any(name, seed)[0] for seed in chunk], []
    for sample, peer in zip(samples, mgcv(samples)):
        records.append({"method": "mgcv", **score(sample, peer["nonlinear"])})
        for method, patches in ABLATIONS.items():
            with mock.patch.multiple(adaptive, **patches) if patches else nullcontext():
                res = plmstruct.fit(sample.X, sample.y)
            records.append({"method": method, **score(sample, res.nonlinear, res.interactions)})
    return pd.DataFrame(records).assign(name=name)


def percent(value):
    return "-" if np.isnan(value) else f"{value:.1%}"


def main(count=40):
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
    rows = [[f"`{name}`", *map(percent, exact.loc[name, methods])] for name in listed]
    print_table(["Exact set", *methods], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
