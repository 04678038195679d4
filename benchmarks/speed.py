"""A fit with its errors and effects against mgcv's bam, in one run: python -m benchmarks.speed"""

import warnings

import numpy as np

import plmstruct
from benchmarks.common import FIRST_SEED, mgcv, print_table, seconds, seeds
from benchmarks.random_problems import draw_problem
from benchmarks.scenarios import SCENARIOS, draw


def several(n, names=("additive", "friedman", "index")):
    return [draw(name, FIRST_SEED, n) for name in names]


PROBLEMS = {
    "Scenarios, n <= 1,000": lambda: [draw(name, seed) for name in SCENARIOS if name != "wide" for seed in seeds(2)],
    "Random problems, n <= 1,000": lambda: [draw_problem(seed) for seed in seeds(30)],
    "n = 1,000, p = 50": lambda: [draw("wide", seed) for seed in seeds(2)],
    "n = 10,000, p = 10": lambda: several(10_000),
    "n = 100,000, p = 10": lambda: several(100_000),
    "n = 1,000,000, p = 10": lambda: several(1_000_000),
}


def our_seconds(sample):
    return seconds(lambda: plmstruct.fit(sample.X, sample.y).effects.bse)


def main():
    warnings.simplefilter("ignore")
    for sample in (draw("chain", 0), draw("chain", 0, 20_000)):
        our_seconds(sample)
    rows = []
    for label, make in PROBLEMS.items():
        samples = make()
        ours, peer = (
            np.array([our_seconds(sample) for sample in samples]),
            np.array([run["seconds"] for run in mgcv(samples)]),
        )
        typical_ours, typical_peer = (np.exp(np.log(times).mean()) for times in (ours, peer))
        ratios = f"**{typical_peer / typical_ours:.1f}x**", f"{(peer / ours).min():.1f}x"
        rows.append([label, f"{typical_ours:.3f} s", f"{typical_peer:.2f} s", *ratios])
    print_table(["Problem", "plmstruct", "mgcv", "Ratio", "Worst draw"], rows)


if __name__ == "__main__":
    main()
