"""Random regressions: margins, correlations, ties, units, noise and shapes are all drawn."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from benchmarks.scenarios import Sample

MARGINS = [
    lambda z: z,
    ndtr,
    lambda z: np.exp(0.7 * z),
    lambda z: -np.log1p(-ndtr(z)),
    lambda z: np.sinh(0.7 * z),
    lambda z: np.round(3 * z),
    lambda z: z + 1.5 * np.tanh(4 * z),
    lambda z: np.maximum(z + 0.6, 0),
]
DISCRETE_MARGINS = [lambda z: 1.0 * (z > 0.4), lambda z: np.floor(4 * ndtr(z))]

CURVES = [
    lambda t, rng: (t - rng.uniform(-0.5, 0.5)) ** 2,
    lambda t, rng: np.sin(rng.uniform(1.5, 3.5) * t + rng.uniform(0, 6.3)),
    lambda t, rng: np.abs(t - rng.uniform(-0.6, 0.6)),
    lambda t, rng: np.tanh(4 * (t - rng.uniform(-0.6, 0.6))),
    lambda t, rng: np.exp(0.8 * t),
    lambda t, rng: np.exp(-2 * (t - rng.uniform(-0.6, 0.6)) ** 2),
]


def _index(T, rng):
    index = T @ (rng.choice([-1, 1], T.shape[1]) * rng.uniform(0.8, 1.2, T.shape[1]))
    return index / index.std()


SURFACES = [
    lambda T, rng: T.prod(axis=1),
    lambda T, rng: np.sin(1.5 * _index(T, rng) + rng.uniform(0, 6.3)),
    lambda T, rng: np.exp(-(_index(T, rng) ** 2)),
    lambda T, rng: np.abs(_index(T, rng)),
    lambda T, rng: np.exp(-1.5 * ((T - rng.uniform(-0.8, 0.8, T.shape[1])) ** 2).mean(axis=1)),
    lambda T, rng: np.sin(1.3 * T + rng.uniform(0, 6.3, T.shape[1])).prod(axis=1),
    lambda T, rng: np.tanh(T[:, 0]) * np.cos(1.3 * _index(T[:, 1:], rng) + rng.uniform(0, 6.3)),
]


def _noise(rng, X):
    n = len(X)
    laws = [
        lambda: rng.standard_normal(n),
        lambda: rng.standard_t(4, n) / np.sqrt(2),
        lambda: rng.exponential(size=n) - 1,
        lambda: rng.laplace(size=n) / np.sqrt(2),
    ]
    noise = laws[rng.integers(len(laws))]()
    if rng.random() < 0.4:
        spread = 0.4 + np.abs(X[:, rng.integers(X.shape[1])]).clip(max=3)
        noise *= spread / np.sqrt(np.mean(spread**2))
    return noise


def beyond(values, terms):
    """The standard deviation of what least squares on ``terms`` leaves."""
    design = np.column_stack([np.ones(len(values)), terms])
    return (values - design @ np.linalg.lstsq(design, values)[0]).std()


def draw_problem(seed, n=None, block_size=None):
    """Up to three blocks of one to five variables; with ``block_size``, the first block has that size."""
    rng = np.random.default_rng([seed, 2020])
    n, p = n or int(rng.integers(400, 1001)), int(rng.integers(8, 15))
    sizes = list(rng.choice([1, 2, 3, 4, 5], rng.choice(4, p=[0.1, 0.3, 0.4, 0.2]), p=[0.45, 0.25, 0.15, 0.09, 0.06]))
    sizes = [block_size, *sizes[1:]] if block_size else sizes
    order = rng.permutation(p)
    blocks = [np.sort(order[end - size : end]) for size, end in zip(sizes, np.cumsum(sizes)) if end <= p - 2]
    nonlinear = {int(j) for block in blocks for j in block}

    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    correlation = rng.uniform(0, 0.65) ** lags if rng.random() < 0.7 else rng.uniform(0, 0.4) ** (lags > 0)
    Z = rng.standard_normal((n, p)) @ np.linalg.cholesky(correlation).T
    X = np.empty((n, p))
    for j in range(p):
        margins = MARGINS if j in nonlinear else MARGINS + DISCRETE_MARGINS
        X[:, j] = margins[rng.integers(len(margins))](Z[:, j])
    X = (X - X.mean(axis=0)) / X.std(axis=0)

    slopes = rng.normal(0, 0.7, p) * (rng.random(p) < 0.5)
    mean = X @ slopes
    for block in blocks:
        T = 2.5 * np.tanh(X[:, block] / 2.5)
        if len(block) == 1:
            shape = CURVES[rng.integers(len(CURVES))](T[:, 0], rng)
            mean += rng.uniform(0.35, 0.9) * shape / beyond(shape, X)
        else:
            shape = SURFACES[rng.integers(len(SURFACES))](T, rng)
            additive = np.hstack([X, T**2, T**3, T**4])
            mean += rng.uniform(0.25, 0.45) * (1 + len(block) / 2) * shape / beyond(shape, additive)

    units = 10.0 ** rng.uniform(-3, 3, p)
    names = [f"x{j + 1}" for j in range(p)]
    return Sample(
        X=pd.DataFrame((X + rng.normal(0, 3, p)) * units, columns=names),
        y=pd.Series(mean + _noise(rng, X), name="y"),
        mean=mean,
        nonlinear=frozenset(names[j] for j in nonlinear),
        coef={names[j]: float(slopes[j] / units[j]) for j in range(p) if j not in nonlinear},
        interactions=frozenset(
            frozenset((names[a], names[b])) for block in blocks for a in block for b in block if a < b
        ),
    )
