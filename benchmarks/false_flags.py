"""How often any linear variable is called nonlinear: python -m benchmarks.false_flags [draws]"""

import sys

import numpy as np

import plmstruct
from benchmarks.common import print_table, run_all, seeds
from benchmarks.designs import draw_any

ALPHAS = (0.01, 0.05, 0.10)
CASES = [*((name, n) for name in ("linear", "linear_fan") for n in (80, 500, 3000)), ("hidden", 2000)]


def flagged(name, n, seed):
    sample, _ = draw_any(name, seed, n)
    tables = [plmstruct.fit(sample.X, sample.y, alpha=alpha).structure for alpha in ALPHAS]
    false = [table[table.role == "nonlinear"].drop(list(sample.nonlinear), errors="ignore") for table in tables]
    # A variable in a group with a curved one is undecided, not flagged.
    return [(rows.reason != "group").any() if sample.nonlinear else len(rows) > 0 for rows in false]


def main(draws=400):
    rows = []
    for name, n in CASES:
        rates = np.mean(run_all(flagged, [(name, n, seed) for seed in seeds(int(draws))]), axis=0)
        rows.append([f"`{name}`", f"{n:,}", *(f"{rate:.1%}" for rate in rates)])
    print_table(["Scenario", "n", *(f"alpha = {alpha}" for alpha in ALPHAS)], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
