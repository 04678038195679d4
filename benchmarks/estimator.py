"""The He-Wang estimator alone: its two theorems and the direct method. python -m benchmarks.estimator"""

import numpy as np
from matplotlib import pyplot

import plmstruct
from benchmarks.common import HERE, print_table, run_all, seeds
from benchmarks.scenarios import SCENARIOS, draw

SIZES = (60, 125, 250, 500, 1000, 2000, 4000)
MODELS = {"additive": 4, "bump": 4}
DIRECT = {"product": 6, "additive": 4, "friedman": 5, "bump": 6}


def true_hessian(name, X, step=1e-3):
    curve, steps = SCENARIOS[name].curve, step * np.eye(X.shape[1])
    rows = [[curve(X + a + b) - curve(X + a - b) - curve(X - a + b) + curve(X - a - b) for a in steps] for b in steps]
    return np.transpose(rows) / (4 * step**2)


def error_and_recovery(name, n, seed):
    sample = draw(name, seed, n, MODELS[name])
    learned, fresh = plmstruct.learn_hessian(sample.X, sample.y), draw(name, seed + 1, 500, MODELS[name]).X.to_numpy()
    truth = true_hessian(name, fresh)
    error = np.linalg.norm(learned.hessian(fresh) - truth) / np.linalg.norm(truth)
    return error, set(learned.nonlinear) == sample.nonlinear


def direct_is_exact(name, seed):
    sample = draw(name, seed, 500, DIRECT[name]) if name in DIRECT else draw(name, seed)
    return set(plmstruct.fit(sample.X, sample.y, method="direct").nonlinear) == sample.nonlinear


def main():
    figure, axes = pyplot.subplots(1, 2, figsize=(7.5, 2.9), layout="constrained")
    rows = []
    for name in MODELS:
        means = np.array([np.mean(run_all(error_and_recovery, [(name, n, s) for s in seeds(40)]), 0) for n in SIZES])
        for panel, values, label, form in zip(
            axes, means.T, ("Relative error of the Hessian", "Exact set"), ("{:.2f}", "{:.0%}")
        ):
            panel.semilogx(SIZES, values, "o-", label=name)
            panel.set(xlabel="n", ylabel=label, ylim=(0, 1.05))
            rows.append([f"`{name}`: {label[0].lower()}{label[1:]}", *map(form.format, values)])
    axes[0].legend(frameon=False)
    figure.savefig(HERE.parent / "docs" / "theorems.png", dpi=110)
    print_table(["n", *SIZES], rows)
    draws = dict.fromkeys(DIRECT, 20) | {"crowded": 4, "wide": 4}
    exact = [sum(run_all(direct_is_exact, [(name, seed) for seed in seeds(count)])) for name, count in draws.items()]
    header = [f"`{name}`, p = {DIRECT.get(name, SCENARIOS[name].p)}" for name in draws]
    print_table(header, [[f"{hits} of {count}" for hits, count in zip(exact, draws.values())]])


if __name__ == "__main__":
    main()
