"""Each shortcut that saves time, against the plain computation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plmstruct
from plmstruct.basis.functions import CONSTANT, Basis, as_array, column_of
from plmstruct.chunks import lower_times, times_lower
from plmstruct.data.reading import read_design
from plmstruct.data.rows import RowOptions
from plmstruct.fitting.reml import fit_model
from plmstruct.fitting.tabulated import tabulated_owners
from plmstruct.kernels.columns import WAVE
from plmstruct.likelihoods.least_squares import LEAST_SQUARES
from plmstruct.terms.levels import Heaps
from plmstruct.terms.product import product

ROWS = 3000


def heaped(seed, **options):
    """A sample, its lines with a factor's 69 dummies, and the blocks of a pair and of two variables' heaps."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=ROWS), "a": rng.integers(60, size=ROWS), "b": rng.integers(90, size=ROWS)})
    X["g"] = pd.Categorical(rng.integers(70, size=ROWS))
    y = X.x * X.a / 30 + np.sin(X.b) + rng.normal(size=ROWS) * (1 + X.x**2)
    design, _ = read_design(X, y, RowOptions(weights=rng.uniform(0.5, 2, ROWS), **options))
    basis = Basis(design)
    fixed = [CONSTANT, *(column for v in range(4) for column in basis.lines(v))]
    blocks = [product([0, 1]).block(basis, 2), Heaps((1,)).block(basis), Heaps((2,)).block(basis)]
    return LEAST_SQUARES.sample(design, basis), fixed, blocks


def dense(sample, columns):
    return sample.basis.evaluate(sample.design.values, columns) * sample.roots


@given(size=st.integers(1, 300), count=st.integers(1, 200))
def test_triangular_products(size, count):
    rng = np.random.default_rng([size, count])
    lower, matrix = np.tril(rng.normal(size=(size, size))), rng.normal(size=(size, count))
    np.testing.assert_allclose(lower_times(lower, matrix), lower @ matrix, atol=1e-10)
    np.testing.assert_allclose(times_lower(matrix.T, lower), matrix.T @ lower, atol=1e-10)


@given(rate=st.floats(-3000, 3000), phase=st.floats(0, 2))
def test_a_wave_is_a_cosine(rate, phase):
    x = np.linspace(-2, 2, 50)
    with_far_value = np.append(x, 1e60)
    basis = Basis(read_design(with_far_value, np.arange(51))[0])
    (wave,) = basis.evaluate(with_far_value[None], [column_of(basis.function(WAVE, 0, rate, phase))])
    np.testing.assert_allclose(wave, np.append(np.cos(rate * x / x.std() + phase), 0), atol=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_sums_by_value_give_the_products_over_the_rows(seed):
    sample, fixed, blocks = heaped(seed)
    rng = np.random.default_rng(seed)
    every = fixed + [column for block in blocks for column in block.columns]
    every = [every[j] for j in rng.permutation(len(every))]
    assert set(tabulated_owners(sample.design, sample.basis, as_array(every))) == {-1, 1, 2, 3}
    for count in (*np.sort(rng.integers(1, len(every), size=seed)), len(every) - 2, len(every)):  # some are known
        matrix = np.vstack([sample.target, dense(sample, every[:count])])
        np.testing.assert_allclose(sample.gram(every[:count]), matrix @ matrix.T, atol=1e-8)

    root = np.tril(rng.normal(size=(len(every),) * 2))
    np.testing.assert_allclose(sample.combine(every, root[-3:]), root[-3:] @ matrix[1:], atol=1e-9)
    np.testing.assert_allclose(sample.squared_lengths(every, root), np.square(root @ matrix[1:]).sum(axis=0))


def test_a_fit_that_is_extended_solves_the_whole_ridge_problem():
    sample, fixed, blocks = heaped(0)
    fit = fit_model(sample, fixed, blocks[:1]).with_block(blocks[1], np.full(3, 0.01)).with_block(blocks[2], np.ones(3))
    X = dense(sample, fit.columns)
    inverse = np.linalg.inv(X @ X.T + np.diag(fit.penalties))
    np.testing.assert_allclose(fit.coefficients, inverse @ X @ sample.target, atol=1e-8)
    np.testing.assert_allclose(fit.edf, np.diag(inverse @ X @ X.T), atol=1e-8)


@pytest.mark.parametrize("clusters", [None, np.arange(ROWS) % 150])
def test_the_leverage_and_the_design_effect_share_a_pass(clusters):
    sample, fixed, blocks = heaped(0, groups=clusters)
    fit = fit_model(sample, fixed, blocks)
    orthonormal = fit.root @ dense(sample, fit.columns)
    scores = pd.DataFrame((orthonormal[len(fixed) :] * fit.errors).T)
    by_unit = scores if clusters is None else scores.groupby(clusters).sum()
    assert fit.dependence.penalised_variance(fit) == pytest.approx(np.square(by_unit).to_numpy().sum())
    np.testing.assert_allclose(fit.leverage, np.square(orthonormal).sum(axis=0))


def test_many_slopes_and_a_curved_one_have_the_covariance_of_their_influence_values(rng, monkeypatch):
    X = pd.DataFrame({"x": rng.normal(size=ROWS), "g": pd.Categorical(rng.integers(60, size=ROWS))})
    y = X.x**2 + X.g.cat.codes % 3 + rng.normal(size=ROWS) * (1 + X.x.abs())
    by_columns = plmstruct.fit(X, y).effects.cov_params()
    monkeypatch.setattr("plmstruct.inference.covariance._MANY_ESTIMATES", np.inf)
    np.testing.assert_allclose(by_columns, plmstruct.fit(X, y).effects.cov_params(), rtol=1e-7, atol=1e-12)
