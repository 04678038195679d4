"""The test of a term, against a slow and plain version with every matrix written out."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import plmstruct
from benchmarks.designs import draw_any
from plmstruct.basis.functions import CONSTANT, Basis
from plmstruct.data.reading import read_design
from plmstruct.data.rows import RowOptions
from plmstruct.discovery.scores import Remainder
from plmstruct.discovery.testing import weigh_evidence
from plmstruct.fitting.reml import fit_model
from plmstruct.likelihoods.least_squares import LEAST_SQUARES
from plmstruct.terms.multiplicity import RESOLUTION_SHARES
from plmstruct.terms.product import product


def plain_p_value(X, Z, y, units):
    """Of the columns Z beside the columns X, by the steps in docs/method.md."""
    both = np.column_stack([X, Z])
    directions = np.linalg.qr(both).Q[:, X.shape[1] :]
    hat = both @ np.linalg.pinv(both)
    residual = y - hat @ y
    df = len(y) - both.shape[1]
    scores = directions.T @ y
    k = len(scores)
    classical = stats.f.sf(scores @ scores / k / (residual @ residual / df), k, df)

    leverage = hat.diagonal()
    plane = np.column_stack([np.ones(len(y)), np.sqrt(leverage) / np.sqrt(leverage).mean()])
    squares = residual**2 / (1 - leverage)
    profile = 1 + plane @ optimize.nnls(plane, squares / squares.mean())[0]

    sums = []
    parts = []
    for unit in np.unique(units):
        own = units == unit
        spare = np.eye(own.sum()) - hat[np.ix_(own, own)]
        if own.sum() == 1:
            errors = residual[own] / np.sqrt(spare[0])
        else:
            errors = (residual[own] + np.linalg.solve(spare, residual[own])) / 2
        sums.append(errors @ directions[own])
        parts.append(profile[own] @ directions[own] ** 2)
    covariance = np.transpose(sums) @ sums
    deviations = np.sqrt(covariance.diagonal())
    effective_units = np.sum(parts, axis=0) ** 2 / np.sum(np.square(parts), axis=0)
    z = stats.norm.isf(stats.t.sf(np.abs(scores) / deviations, np.minimum(effective_units - 1, df)))
    c = np.sum((covariance / np.outer(deviations, deviations)) ** 2) / k
    return max(classical, stats.chi2.sf(z @ z / c, k / c))


@given(seed=st.integers(0, 999), clustered=st.booleans())
def test_it_equals_the_plain_version(seed, clustered):
    rng = np.random.default_rng(seed)
    X = rng.lognormal(0, 0.5, (150, 2))
    y = np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 0] * rng.normal(size=150)
    units = np.arange(150) // 5 if clustered else np.arange(150)
    design, _ = read_design(X, y, RowOptions(groups=units if clustered else None))
    basis = Basis(design)
    sample = LEAST_SQUARES.sample(design, basis)
    fixed = [CONSTANT, *basis.lines(0), *basis.lines(1)]
    block = product([0, 1]).block(basis, 2)
    block = replace(block, ends=block.ends[-1:])  # all its columns as one resolution
    scores = Remainder.of(fit_model(sample, fixed), [block]).alone(block)
    (ours,) = weigh_evidence(fit_model(sample, fixed + block.columns), [scores])

    lines, columns = (basis.evaluate(design.values, own).T for own in (fixed, block.columns))
    plain = plain_p_value(lines, columns, sample.target, units)
    assert ours.p_value * RESOLUTION_SHARES[0] == pytest.approx(plain, rel=1e-4)


def test_false_flags_stay_within_alpha():
    """A true rate of 10% would pass less than one time in a hundred."""
    flags = 0
    for seed in range(200):
        sample, _ = draw_any("linear_fan", seed, 200)
        flags += bool(plmstruct.fit(sample.X, sample.y).nonlinear)
    assert flags <= 10
