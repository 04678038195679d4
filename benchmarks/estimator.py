"""The paper's two theorems, and the accuracy of the derivatives: python -m benchmarks.estimator"""

import numpy as np
from matplotlib import pyplot

import plmstruct
from benchmarks.common import HERE, print_table, run_all, seeds
from benchmarks.scenarios import SCENARIOS, draw

SIZES = (60, 125, 250, 500, 1000, 2000, 4000, 8000)
MODELS, COLUMNS = ("additive", "bump"), 4
MEASURES = {"error of the Hessian": "{:.2f}", "error with `refit=False`": "{:.2f}", "exact set": "{:.0%}"}
SMOOTH = ("product", "chain", "survey", "friedman", "collinear", "additive", "bump", "index", "ridge", "skewed")


def derivative(function, step=1e-3):
    """By central differences, on a new last axis."""
    return lambda X: np.stack([function(X + a) - function(X - a) for a in step * np.eye(X.shape[1])], -1) / (2 * step)


def errors(learned, name, seed):
    """Of the gradient and the Hessian on fresh rows, relative to the truth, with each column in its own spread."""
    scenario, X = SCENARIOS[name], draw(name, seed + 50_000, 500, len(learned.names)).X.to_numpy()
    slopes, spread = np.array([scenario.slopes.get(j + 1, 0) for j in range(X.shape[1])]), X.std(axis=0)
    gradient = derivative(lambda Z: scenario.curve(Z * spread) + Z * spread @ slopes)
    found = learned.gradient(X) * spread, learned.hessian(X) * np.outer(spread, spread)
    truths = gradient(X / spread), derivative(gradient)(X / spread)
    return [np.linalg.norm(values - truth) / np.linalg.norm(truth) for values, truth in zip(found, truths)]


def estimator_alone(name, n, seed):
    sample = draw(name, seed, n, COLUMNS)
    refitted, penalised = (plmstruct.learn_hessian(sample.X, sample.y, refit=refit) for refit in (True, False))
    return (
        errors(refitted, name, seed)[1],
        errors(penalised, name, seed)[1],
        set(refitted.nonlinear) == sample.nonlinear,
    )


def after_fit(name, n, seed):
    sample = draw(name, seed, n)
    return errors(plmstruct.fit(sample.X, sample.y).hessian, name, seed)


def theorems():
    figure, (on_error, on_set) = pyplot.subplots(1, 2, figsize=(7.5, 2.9), layout="constrained")
    rows = []
    for name, colour in zip(MODELS, ("C0", "C1")):
        means = np.transpose([np.mean(run_all(estimator_alone, [(name, n, s) for s in seeds(40)]), 0) for n in SIZES])
        rows += [[f"`{name}`: {label}", *map(form.format, row)] for (label, form), row in zip(MEASURES.items(), means)]
        on_error.semilogx(SIZES, means[0], "o-", SIZES, means[1], ":", color=colour)
        on_set.semilogx(SIZES, means[2], "o-", color=colour, label=name)
    on_error.set(xlabel="n", ylabel="Relative error of the Hessian", ylim=(0, None))
    on_error.legend(["default", "refit=False"], frameon=False)
    on_set.set(xlabel="n", ylabel="Exact set", ylim=(0, 1.05))
    on_set.legend(frameon=False)
    figure.savefig(HERE.parent / "docs" / "theorems.png", dpi=110)
    print_table(["n", *SIZES], rows)


def main():
    theorems()
    sizes, rows = (500, 5_000, 30_000), []
    for name in SMOOTH:
        means = [np.mean(run_all(after_fit, [(name, n, seed) for seed in seeds(10)]), axis=0) for n in sizes]
        rows.append([f"`{name}`", *(f"{gradient:.2f} / {hessian:.2f}" for gradient, hessian in means)])
    print_table(["Gradient / Hessian", *(f"n = {n:,}" for n in sizes)], rows)


if __name__ == "__main__":
    main()
