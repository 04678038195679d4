"""Random regressions with index terms: margins, correlations, loadings and shapes are all drawn."""

import numpy as np
import pandas as pd

from benchmarks.random_problems import MARGINS, beyond
from benchmarks.scenarios import Sample

SHAPES = [
    lambda t, rng: np.sin(rng.uniform(1.2, 2) * t + rng.uniform(0, 6.3)),
    lambda t, rng: np.exp(-((t - rng.uniform(-0.5, 0.5)) ** 2)),
    lambda t, rng: np.abs(t - rng.uniform(-0.5, 0.5)),
    lambda t, rng: t.clip(-3, 3) ** 2,
    lambda t, rng: np.tanh(2.5 * (t - rng.uniform(-0.5, 0.5))),
    lambda t, rng: np.exp(0.8 * t.clip(-3, 3)),
]


def draw_index(seed, kind="one", n=1000):
    """The sample, and each index's loadings. ``kind`` is one, two, or beside (a curve and a pair too)."""
    rng = np.random.default_rng([seed, 11])
    p = int(rng.integers(14, 21))
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    Z = rng.standard_normal((n, p)) @ np.linalg.cholesky(rng.uniform(0, 0.5) ** lags).T
    X = np.column_stack([MARGINS[rng.integers(len(MARGINS))](z) for z in Z.T])
    X = pd.DataFrame((X - X.mean(axis=0)) / X.std(axis=0), columns=[f"x{j + 1}" for j in range(p)])
    free, parts, blocks, loadings = list(rng.permutation(X.columns)), [], [], []
    for size in rng.integers(4, 7, 2) if kind == "two" else [rng.integers(6, 11)]:
        blocks.append([free.pop() for _ in range(size)])
        weights = pd.Series(rng.choice([-1, 1], size) * rng.uniform(0.7, 1.3, size), blocks[-1])
        loadings.append(weights / np.linalg.norm(weights))
        index = (X[blocks[-1]] @ weights).to_numpy()
        parts.append(SHAPES[rng.integers(len(SHAPES))](index / index.std(), rng))
    if kind == "beside":
        blocks += [[free.pop()], [free.pop(), free.pop()]]
        parts += [np.sin(2 * X[blocks[-2][0]].to_numpy()), np.tanh(X[blocks[-1]]).prod(axis=1).to_numpy()]
    slopes = {name: rng.normal(0, 0.5) for name in free}
    mean = (X[free] @ pd.Series(slopes)).to_numpy() + sum(np.sqrt(0.5) * part / beyond(part, X) for part in parts)
    pairs = frozenset(frozenset((a, b)) for block in blocks for a in block for b in block if a < b)
    y = pd.Series(mean + rng.standard_normal(n), name="y")
    return Sample(X, y, mean, frozenset(X.columns) - set(free), slopes, pairs), loadings
