"""Clustered, panel and weighted designs. In each, x2 is curved and the other four variables are linear."""

import numpy as np
import pandas as pd

from benchmarks.random_problems import draw_problem
from benchmarks.scenarios import Sample, draw

SLOPES = {"x1": 1.0, "x3": -0.5, "x4": 0.5, "x5": 0.0}


def _sample(X, noise):
    frame = pd.DataFrame(X, columns=[f"x{j + 1}" for j in range(5)])
    mean = (frame[list(SLOPES)] @ pd.Series(SLOPES) + 0.6 * frame["x2"] ** 2).to_numpy()
    return Sample(frame, pd.Series(mean + noise, name="y"), mean, frozenset({"x2"}), SLOPES, frozenset())


def clustered(rng, count):
    """Lognormal sizes; errors and covariates share a cluster part, x4 is constant in clusters, x1 has random slopes."""
    sizes = np.maximum(np.round(1500 / count * rng.lognormal(-0.25, 0.7, count)), 3).astype(int)
    groups = np.repeat(np.arange(count), sizes)
    shared = np.sqrt([0.3, 0.3, 0.5, 1.0, 0.1])
    X = rng.standard_normal((count, 5))[groups] * shared + rng.standard_normal((len(groups), 5)) * np.sqrt(
        1 - shared**2
    )
    noise = 0.6 * rng.standard_normal(count)[groups] + 0.2 * rng.standard_normal(count)[groups] * X[:, 0]
    return _sample(X, noise + 0.8 * rng.standard_normal(len(groups))), {"groups": groups}


def panel(rng, people=200, years=6):
    """Person and year effects that correlate with the covariates, and autoregressive errors and covariates."""
    person, year = np.repeat(np.arange(people), years), np.tile(np.arange(years), people)
    shocks = rng.standard_normal((people, years, 6))
    for t in range(1, years):
        shocks[:, t] = 0.6 * shocks[:, t - 1] + 0.8 * shocks[:, t]
    shocks = shocks.reshape(-1, 6)
    effects = rng.standard_normal(people)[person] + np.linspace(-0.8, 0.8, years)[year]
    X = 0.85 * shocks[:, :5] + 0.5 * effects[:, None]
    return _sample(X, 2 * effects + shocks[:, 5]), {"absorb": np.column_stack([person, year])}


def weighted(rng, population=4000):
    """The chance of being sampled depends on the error times x1, so that unweighted fits are biased."""
    X, noise = rng.standard_normal((population, 5)), rng.standard_normal(population)
    chance = 0.06 + 0.34 / (1 + np.exp(-noise * (X[:, 0] + 0.5 * X[:, 2] ** 2)))
    kept = rng.random(population) < chance
    return _sample(X[kept], noise[kept]), {"weights": 1 / chance[kept]}


DESIGNS = {
    "20 clusters": lambda rng: clustered(rng, 20),
    "100 clusters": lambda rng: clustered(rng, 100),
    "panel": panel,
    "weighted": weighted,
}


def draw_any(name, seed, n=None):
    """A sample of any scenario, random problem or design, and the arguments that ``fit`` needs for it."""
    if name in DESIGNS:
        return DESIGNS[name](np.random.default_rng([seed, len(name)]))
    if name.startswith("random"):
        return draw_problem(seed, n, 3 + seed % 3 if name == "random blocks" else None), {}
    return draw(name, seed, n), {}
