"""How often the learned directions land near the true indices: python -m benchmarks.directions [seeds]"""

import sys

import numpy as np

from benchmarks.common import print_table, seconds, seeds
from benchmarks.random_problems import DISCRETE_MARGINS, MARGINS, _noise, beyond, draw_problem
from plmstruct.hessian.directions import learn_directions
from plmstruct.runtime import serial_blas

SHAPES = {
    "sine": lambda t, rng: np.sin(rng.uniform(1.5, 2.5) * t + rng.uniform(0, 6.3)),
    "bump": lambda t, rng: np.exp(-((t - rng.uniform(-0.6, 0.6)) ** 2)),
    "abs": lambda t, rng: np.abs(t - rng.uniform(-0.6, 0.6)),
    "square": lambda t, rng: t**2,
    "tanh": lambda t, rng: np.tanh(2 * (t - rng.uniform(-0.3, 0.3))),
    "exp": lambda t, rng: np.exp(0.8 * t),
    "cubic": lambda t, rng: t**3,
}


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def without_plane(X, y):
    plane = np.column_stack([np.ones(len(y)), X])
    return y - plane @ np.linalg.lstsq(plane, y)[0]


def draw_indices(seed, shapes, n=1000, p=None):
    """Points, residual and true indices. Each shape is a curve of 6 to 10 variables, with half the noise's variance."""
    rng = np.random.default_rng([seed, *map(list(SHAPES).index, shapes)])
    p, margins = p or rng.integers(14, 21), MARGINS + DISCRETE_MARGINS
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    root = np.linalg.cholesky(rng.uniform(0, 0.65) ** lags if rng.random() < 0.7 else rng.uniform(0, 0.4) ** (lags > 0))
    X = standardised(np.transpose([margins[rng.integers(len(margins))](z) for z in root @ rng.normal(size=(p, n))]))
    y, indices = _noise(rng, X), []
    for shape in shapes:
        size = rng.integers(6, 11)
        indices.append(
            standardised(X[:, rng.permutation(p)[:size]] @ (rng.choice([-1, 1], size) * rng.uniform(0.6, 1.4, size)))
        )
        curve = SHAPES[shape](indices[-1], rng)
        y += 0.5**0.5 * curve / beyond(curve, X)
    return np.ascontiguousarray(X.T), without_plane(X, y), np.array(indices)


def learn(points, y):
    return learn_directions(points, y, None, np.random.default_rng(0))


def least_correlation(points, y, indices):
    """The least canonical correlation between the true indices and as many learned ones."""
    if (found := learn(points, y)) is None:
        return 0.0
    truth, learned = (np.linalg.qr(rows.T)[0] for rows in (indices, found.vectors[: len(indices)] @ points))
    return np.linalg.svd(truth.T @ learned)[1].min()


def members_lead(sample):
    X, members = standardised(sample.X.to_numpy()), sample.X.columns.isin(sample.nonlinear)
    found = learn(X.T, without_plane(X, sample.y.to_numpy()))
    return found is not None and found.relevance[members].min() > found.relevance[~members].max()


@serial_blas()
def main(count=100):
    draws, names = seeds(int(count)), list(SHAPES)
    hits = {name: [least_correlation(*draw_indices(seed, [name])) > 0.8 for seed in draws] for name in names}
    hits["All"] = list(hits.values())
    pairs = {seed: np.random.default_rng(seed).choice(names, 2) for seed in draws}
    hits["Two indices"] = [least_correlation(*draw_indices(seed, pair)) > 0.8 for seed, pair in pairs.items()]
    blocks = ((draw_problem(seed, None, 3 + seed % 3), 3 + seed % 3) for seed in seeds(3 * int(count)))
    hits["A block leads"] = [members_lead(sample) for sample, size in blocks if len(sample.nonlinear) == size]
    hits["Noise passes"] = [learn(*draw_indices(seed, [], 500, 10)[:2]) is not None for seed in seeds(3 * int(count))]
    print_table(hits, [[f"{np.mean(found):.0%}" for found in hits.values()]])

    cases = [([], 500, 10), (["bump"], 500, 10), (["bump"], 1000, 20), (["bump"], 4000, 60)]
    samples = [[draw_indices(seed, *case)[:2] for seed in seeds(5)] for case in cases]
    times = [np.median([seconds(lambda one=one: learn(*one), 3) for one in five]) for five in samples]
    header = [f"{'Index' if shapes else 'Noise'}, {n:,} by {p}" for shapes, n, p in cases]
    print_table(header, [[f"{time * 1e3:.1f} ms" for time in times]])


if __name__ == "__main__":
    main(*sys.argv[1:])
