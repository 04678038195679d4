"""Simulated studies of one treatment. Each design is a function of a seed and returns a ``Case``."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

POPULATION = 100_000  # rows on which the true effects are computed
SHAPES = (
    lambda x: x,
    lambda x: (x**2 - 1) / 1.4,
    lambda x: 1.5 * np.sin(1.5 * x),
    lambda x: 1.6 * np.tanh(x),
    lambda x: (np.abs(x) - 0.8) / 0.6,
    lambda x: (np.maximum(x, 0) - 0.4) / 0.6,
    lambda x: (np.exp(x / 2) - 1.13) / 0.6,
)


@dataclass
class Case:
    X: pd.DataFrame  # the treatment is d
    y: np.ndarray
    truth: dict
    options: dict = field(default_factory=dict)


def _normal(rng, n, p, correlation):
    z = rng.standard_normal((n, p))
    for j in range(1, p):
        z[:, j] = correlation * z[:, j - 1] + np.sqrt(1 - correlation**2) * z[:, j]
    return z


def _frame(x, d):
    return pd.DataFrame(np.column_stack([d, x]), columns=["d", *(f"x{j + 1}" for j in range(x.shape[1]))])


def _binary(rng, x, n, odds, base, effect, noise=1.0, family="gaussian"):
    """The first n rows of a population with these log odds of treatment, baselines and effects."""
    mean = {"gaussian": lambda u: u, "logit": expit, "poisson": np.exp}[family]
    e, gain = expit(odds), mean(base + effect) - mean(base)
    truth = {"ATE": gain.mean(), "ATT": np.average(gain, weights=e), "ATO": np.average(gain, weights=e * (1 - e))}
    d = rng.random(len(e)) < e
    mu = mean(base + d * effect)
    draws = {"logit": lambda: rng.random(len(e)) < mu, "poisson": lambda: rng.poisson(mu)}
    y = draws[family]() if family in draws else mu + noise * rng.standard_normal(len(e))
    return Case(_frame(x[:n], d[:n]), 1.0 * y[:n], truth, {"family": family})


def fixed(seed, odds, effect, n=1000):
    rng = np.random.default_rng(seed)
    x = _normal(rng, POPULATION, 5, 0.3)
    a, b, c = x.T[:3]
    return _binary(rng, x, n, odds(a, b, c), a + np.sin(1.5 * b) + 0.4 * c**2, effect(a, b, c))


def drawn(seed, strength, family="gaussian"):
    """A new problem for each seed: its size, covariates, curves, interactions, heterogeneity and noise."""
    rng = np.random.default_rng(seed)
    n, p = rng.choice([400, 1000, 2500]), rng.integers(4, 13)
    z = _normal(rng, POPULATION, p, rng.uniform(0, 0.6))
    x = z.copy()
    for j, kind in enumerate(rng.integers(6, size=p)):
        if kind == 0:
            x[:, j] = z[:, j] > rng.uniform(-0.8, 0.8)
            z[:, j] = (x[:, j] - x[:, j].mean()) / x[:, j].std()
        elif kind == 1:
            x[:, j] = np.exp(0.7 * z[:, j])
        elif kind == 2:
            x[:, j] = ndtr(z[:, j])
            z[:, j] = (x[:, j] - 0.5) * 12**0.5

    def function(count):
        total = sum(rng.normal() * SHAPES[rng.integers(len(SHAPES))](z[:, j]) for j in rng.permutation(4)[:count])
        a, b = rng.permutation(4)[:2]
        total = total + rng.choice([0, 0.5]) * z[:, a] * z[:, b] + z @ rng.normal(0, 0.3 / np.sqrt(p), p)
        return (total - total.mean()) / (total.std() + 1e-9)

    odds = rng.uniform(-1.5, 0.5) + strength * function(3).clip(-4, 4)
    base, effect = rng.uniform(0.5, 2) * function(4), 1 + rng.choice([0, 0.2, 0.4, 1]) * function(2)
    if family != "gaussian":
        base, effect = (base / 2).clip(-2, 2), (effect / 2).clip(-1, 1.5)
    return _binary(rng, x, n, odds, base, effect, np.exp(rng.choice([0, 0.3]) * z[:, 0]), family)


BINARY = {
    "faint, poor overlap": partial(fixed, odds=lambda a, b, c: 1.2 * a - 2, effect=lambda a, b, c: 1 + 0.3 * a),
    "faint, good overlap": partial(fixed, odds=lambda a, b, c: 0.5 * (a - b), effect=lambda a, b, c: 1 + 0.15 * a),
    "strong, curved propensity": partial(
        fixed, odds=lambda a, b, c: np.sin(1.5 * b) + 0.4 * c**2 + 0.4 * a - 1, effect=lambda a, b, c: 1 + a + c**2 / 2
    ),
    "strong, poor overlap": partial(
        fixed, odds=lambda a, b, c: 1.4 * a + 0.5 * b * c - 0.5, effect=lambda a, b, c: 1 + np.abs(a) + 0.5 * b
    ),
    "random, good overlap": partial(drawn, strength=0.6),
    "random, fair overlap": partial(drawn, strength=1.1),
    "random, poor overlap": partial(drawn, strength=1.8),
    "random, logit": partial(drawn, strength=1.1, family="logit"),
    "random, Poisson": partial(drawn, strength=1.1, family="poisson"),
}


def instrumented(seed, concentration, count=1, n=1000, clusters=0, by_cluster=False):
    """Each instrument follows a curve of the controls that moves y too. ``concentration`` sets the F."""
    rng = np.random.default_rng(seed)
    x = _normal(rng, n, 5, 0.3)
    groups = np.arange(n) % (clusters or n)

    def noise(*shape):
        return (rng.standard_normal((*shape, n)) + rng.standard_normal((*shape, clusters or n))[..., groups]) / 2**0.5

    if by_cluster:  # the instrument and the controls that it follows belong to the cluster
        x[:, :3] = x[groups, :3]
    curve = SHAPES[rng.choice([1, 2, 4, 6])](x[:, 0]) + rng.choice([0, 0.5]) * x[:, 1] * x[:, 2]
    shocks, u = noise(count), noise()
    z = rng.uniform(0.3, 1.5, (count, 1)) * curve + (shocks[:, groups] if by_cluster else shocks)
    d = np.sqrt(concentration / (2 * clusters or n)) * z.sum(axis=0) + 0.5 * x[:, 1] + rng.choice([0, 1]) * curve + u
    error = (0.8 * u + 0.6 * noise()) * np.exp(0.2 * x[:, 3])
    y = d + rng.choice([0.1, 0.3, 1]) * curve + x[:, 2] + error
    return Case(_frame(x, d), y, {"slope": 1.0}, {"instruments": z.T, "groups": groups if clusters else None})


INSTRUMENTED = {
    "strong": partial(instrumented, concentration=150),
    "strong, 200 rows": partial(instrumented, concentration=60, n=200),
    "three strong": partial(instrumented, concentration=60, count=3),
    "strong, 50 clusters": partial(instrumented, concentration=60, clusters=50),
    "strong, set in 50 clusters": partial(instrumented, concentration=100, clusters=50, by_cluster=True),
    "borderline": partial(instrumented, concentration=15),
    "weak": partial(instrumented, concentration=3),
    "five weak": partial(instrumented, concentration=2, count=5),
    "five weak, 50 clusters": partial(instrumented, concentration=2, count=5, clusters=50),
    "twenty weak, 300 rows": partial(instrumented, concentration=2, count=20, n=300),
}


def many(seed, outcome, treatment, n=200, p=300, correlation=0.5, binary=False, curved=False):
    """``outcome`` and ``treatment`` are the leading controls' coefficients."""
    rng = np.random.default_rng(seed)
    x = _normal(rng, n, p, correlation)
    bend = 0.5 * curved * (x[:, 0] ** 2 - 1)
    d = x[:, : len(treatment)] @ treatment + bend + rng.standard_normal(n)
    d = 1.0 * (d > 0) if binary else d
    y = 0.5 * d + x[:, : len(outcome)] @ outcome + bend + rng.standard_normal(n)
    return Case(_frame(x, d), y, {"slope": 0.5})


def proxied(seed, factors=3, n=200, p=300):
    """Every control measures a few hidden confounders with noise, so no few controls are enough."""
    rng = np.random.default_rng(seed)
    hidden = rng.standard_normal((n, factors))
    x = hidden @ rng.standard_normal((factors, p)) / np.sqrt(factors) + 0.7 * rng.standard_normal((n, p))
    d = 0.7 * hidden[:, 0] + rng.standard_normal(n)
    return Case(_frame(x, d), 0.5 * d + 0.7 * hidden[:, 0] + rng.standard_normal(n), {"slope": 0.5})


_DECAYING = 1 / np.arange(1, 101) ** 2
MANY = {
    "five matter": partial(many, outcome=[1, 0.8, 0.6, 0.4, 0.2], treatment=[0.2, 0.4, 0.6, 0.5, 0.4]),
    "decaying": partial(many, outcome=0.8 * _DECAYING, treatment=0.8 * _DECAYING),
    "faint in y": partial(many, outcome=[0.15] * 4, treatment=[0.7] * 4),
    "independent controls": partial(many, outcome=[0.5] * 5, treatment=[0.4] * 5, correlation=0),
    "close controls": partial(many, outcome=[0.5, 0, 0, 0.5, 0, 0.3], treatment=[0, 0.5, 0, 0.3, 0.3], correlation=0.9),
    "binary treatment": partial(many, outcome=[0.8, 0.5, 0.3], treatment=[0.4, 0.4, 0.4], binary=True),
    "curved confounder": partial(many, outcome=[0.5] * 3, treatment=[0.5] * 3, curved=True),
    "twenty matter a little": partial(many, outcome=[0.15] * 20, treatment=[0.15] * 20, correlation=0),
    "noisy proxies": proxied,
    "90 rows, 79 controls": partial(many, outcome=[0.8, 0.5, 0.3], treatment=[0.5] * 3, n=90, p=79),
}
