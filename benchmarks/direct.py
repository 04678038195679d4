"""How often method="direct" finds the structure: python -m benchmarks.direct [seeds]"""

import sys

import numpy as np

import plmstruct
from benchmarks.common import print_table, run_all, seconds, seeds
from benchmarks.designs import draw_any
from benchmarks.real_data import load
from benchmarks.recovery import percent, score
from benchmarks.scenarios import SCENARIOS, draw

FEW_COLUMNS = {"product": 6, "additive": 4, "friedman": 5, "bump": 6}
TIMED = ("linear", "additive", "ridge", "crowded", "wide")


def is_exact(sample):
    res = plmstruct.fit(sample.X, sample.y, method="direct")
    return list(score(sample, res.nonlinear, res.interactions).values())


def rate(samples):
    return np.mean(run_all(is_exact, [(sample,) for sample in samples]), axis=0)


def main(count=40):
    few = [rate(draw(name, seed, 500, p) for seed in seeds(20))[0] for name, p in FEW_COLUMNS.items()]
    print_table([f"`{name}`, p = {p}" for name, p in FEW_COLUMNS.items()], [map(percent, few)])
    rates = {f"`{name}`": rate(draw(name, seed) for seed in seeds(int(count))) for name in SCENARIOS}
    rates["All scenarios"] = np.mean(list(rates.values()), axis=0)
    for label, name in {"Random problems": "random", "With a block of 3 to 5": "random blocks"}.items():
        rates[label] = rate(draw_any(name, seed)[0] for seed in seeds(3 * int(count)))
    rows = [[label, *map(percent, row)] for label, row in rates.items()]
    print_table(["Problem", "Exact set", "And interactions"], rows)
    timed = {name: [draw(name, seed) for seed in seeds(5)] for name in TIMED}
    header = [f"`{name}`, {SCENARIOS[name].n:,} by {SCENARIOS[name].p}" for name in TIMED]
    times = [np.median([seconds(lambda one=one: is_exact(one)) for one in five]) for five in timed.values()]
    for name in ("computers", "diamonds"):
        X, y = load(name)
        header.append(f"`{name}`")
        times.append(seconds(lambda X=X, y=y: plmstruct.fit(X, y, method="direct").effects.bse))
    print_table(header, [[f"{time:.2f} s" for time in times]])


if __name__ == "__main__":
    main(*sys.argv[1:])
