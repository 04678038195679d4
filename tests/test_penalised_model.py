"""The basis, REML and the tests of terms, against plain implementations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import plmstruct
from benchmarks.real_data import load
from plmstruct.basis.functions import CONSTANT, Basis, as_array
from plmstruct.basis.outliers import bulk_of
from plmstruct.data.reading import read_design
from plmstruct.data.rows import RowOptions
from plmstruct.discovery.scores import Remainder
from plmstruct.fitting.reml import fit_model
from plmstruct.kernels.gram import forward_select, log_p_value
from plmstruct.likelihoods.least_squares import LEAST_SQUARES
from plmstruct.terms.multiplicity import RESOLUTION_SHARES
from plmstruct.terms.product import product


def problem(seed, n=200, **options):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 2))
    design, _ = read_design(X, np.sin(2 * X[:, 0]) + X[:, 0] * X[:, 1] + rng.standard_normal(n), RowOptions(**options))
    basis = Basis(design)
    return LEAST_SQUARES.sample(design, basis), [CONSTANT, *basis.lines(0), *basis.lines(1)]


def dense(sample, columns):
    return sample.basis.evaluate(sample.design.values, as_array(columns)).T


@pytest.mark.parametrize("seed", range(3))
def test_reml_reaches_the_maximum_of_the_restricted_likelihood(seed):
    sample, fixed = problem(seed, 70)
    terms = [product([0]).block(sample.basis, 3), product([0, 1]).block(sample.basis, 1)]
    X, y = dense(sample, fixed), sample.target
    parts = [(Z := dense(sample, term.columns)) * prior @ Z.T for term in terms for prior in term.priors]

    def criterion(t):
        V = np.eye(len(y)) + np.tensordot(t, parts, 1)
        inverse = np.linalg.inv(V)
        P = inverse - inverse @ X @ np.linalg.solve(X.T @ inverse @ X, X.T @ inverse)
        return (len(y) - 3) * np.log(y @ P @ y) + np.linalg.slogdet(V)[1] + np.linalg.slogdet(X.T @ inverse @ X)[
            1
        ], P @ y

    fit = fit_model(sample, fixed, terms, steps=300)
    ours = np.concatenate(list(fit.components.values()))
    best = optimize.minimize(lambda logs: criterion(np.exp(logs))[0], np.full(6, -2.0), bounds=[(-15, 3)] * 6)
    assert criterion(ours)[0] < best.fun + 0.1
    np.testing.assert_allclose(fit.residual, criterion(ours)[1], atol=1e-8)


@given(seed=st.integers(0, 999), weighted=st.booleans(), absorbed=st.booleans())
def test_blocks_and_cached_products_give_the_plain_gram_matrix(seed, weighted, absorbed):
    rng, n = np.random.default_rng(seed), 2500
    weights, labels = rng.uniform(0.5, 2, n) if weighted else np.ones(n), rng.integers(7, size=n)
    sample, fixed = problem(seed, n, weights=weights, absorb=labels if absorbed else None)
    columns = fixed + product([0, 1]).block(sample.basis, 2).columns
    sample.gram(columns[::2])
    roots = np.sqrt(weights / weights.mean())[:, None]
    plain = np.column_stack([sample.response, dense(sample, columns)]) * roots
    if absorbed:
        dummies = np.eye(7)[labels] * roots
        plain -= dummies @ np.linalg.lstsq(dummies, plain)[0]
    np.testing.assert_allclose(sample.gram(columns), plain.T @ plain, atol=1e-8)


def test_sums_by_level_give_what_a_large_factors_dummies_would():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=3000), "g": pd.Categorical(rng.integers(60, size=3000))})
    y, weights = X.x + X.g.cat.codes % 3 + rng.normal(size=3000), rng.uniform(0.5, 2, 3000)
    res = plmstruct.fit(X, y, weights=weights, linear=["x", "g"])
    wls = sm.WLS(y, sm.add_constant(pd.get_dummies(X, drop_first=True, dtype=float)), weights).fit(cov_type="HC3")
    np.testing.assert_allclose([res.params, res.bse], [wls.params[1:], wls.bse[1:]], rtol=1e-8)


def test_the_classical_test_of_a_term_is_the_f_test():
    sample, fixed = problem(0)
    term = product([1]).block(sample.basis, 2)
    score = Remainder.of(fit_model(sample, fixed), [term]).alone(term)
    small, large = (sm.OLS(sample.target, dense(sample, columns)).fit() for columns in (fixed, fixed + term.columns))
    ours = score.classical(large.scale, large.df_resid)[2] * RESOLUTION_SHARES[2]
    assert ours == pytest.approx(large.compare_f_test(small)[1], rel=1e-6)


@given(df=st.integers(1, 300), excess=st.floats(2, 100))
def test_the_saddlepoint_gives_the_log_of_a_chi_squared_p_value(df, excess):
    statistic = df + excess * np.sqrt(df)
    assert log_p_value(statistic, float(df)) == pytest.approx(stats.chi2.logsf(statistic, df), rel=0.03)


@given(seed=st.integers(0, 999))
def test_forward_selection_takes_columns_as_repeated_least_squares_would(seed):
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((100, 8)) + rng.standard_normal((100, 1))
    y, chosen = Z[:, :3] @ [1, -1, 0.7] + 0.5 * rng.standard_normal(100), []
    arguments = np.full(8, 1e-9), np.arange(9), np.full(8, -1e-9), 3, np.zeros(8, dtype=np.int64)
    for _ in range(3):
        left = [j for j in range(8) if j not in chosen]
        chosen.append(min(left, key=lambda j: np.linalg.lstsq(Z[:, [*chosen, j]], y)[1][0]))
    assert forward_select(Z.T @ Z, Z.T @ y, y @ y, 100.0, *arguments)[0].tolist() == chosen


@pytest.mark.parametrize(
    "values, bulk",
    [
        ([1, 2, 3, 4, 5, 99], (0, 5)),
        ([-999, 1, 2, 3, 4, 5, 6, 7, 997, 998, 999], (1, 8)),
        ([0, 1, 99], (0, 2)),
        ([1, 3, 7, 14, 28, 56, 90, 91, 100, 120, 180, 270, 360, 365], (0, 14)),
        ([0, 1, 5], (0, 3)),
    ],
)
def test_far_values(values, bulk):
    counts = np.ones(len(values))
    counts[slice(*bulk)] = 20
    assert bulk_of(np.array(values, dtype=float), counts) == slice(*bulk)
    assert bulk_of(np.array(values, dtype=float), np.where(counts == 1, 100, 20)) == slice(0, len(values))


def test_resolution_grows_with_what_the_data_show():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 2))
    mean = 3 * np.exp(-25 * (X**2).sum(axis=1))
    assert np.mean((plmstruct.fit(X, mean + 0.1 * rng.standard_normal(3000)).predict() - mean) ** 2) < 0.002


@pytest.mark.parametrize("noise", ["tail", "clusters"])
def test_smoothing_does_not_follow_noisy_rows_or_clusters(noise):
    edf = []
    for seed in range(8):
        rng, groups = np.random.default_rng(seed), np.arange(2000) // 40
        x, error = rng.lognormal(0, 0.7, 2000), rng.standard_normal(2000)
        x, error = (x, error * x**2) if noise == "tail" else (x[groups], error + rng.standard_normal(50)[groups])
        res = plmstruct.fit(x, x + error, nonlinear="x1", groups=groups if noise == "clusters" else None)
        edf.append(res.structure.edf.x1)
    assert np.median(edf) < 4


def test_predictions_are_tame_and_flagged_far_from_the_joint_data():
    rng = np.random.default_rng(0)
    a = rng.standard_normal(2000)
    X = pd.DataFrame({"a": a, "b": a + 0.02 * rng.standard_normal(2000)})
    res = plmstruct.fit(X, X.a**2 + 50 * (X.a - X.b) + 0.3 * rng.standard_normal(2000), nonlinear=["a", "b"])
    with pytest.warns(plmstruct.ExtrapolationWarning, match="1 row.* far from the joint data"):
        corner, usual = res.predict(pd.DataFrame({"a": [2, 1], "b": [-2, 1]}))
    assert corner < 1.2 * res.predict().max() and usual == pytest.approx(1, abs=0.2)


def test_terms_cannot_cancel_each_other_at_huge_amplitudes(rng):
    x = rng.normal(size=500)
    X = np.column_stack([x, x + 1e-3 * rng.normal(size=500)])
    design, _ = read_design(X, 1e3 * (np.sin(2 * X[:, 0]) - np.sin(2 * X[:, 1])) + rng.normal(size=500))
    basis = Basis(design)
    blocks = [product([v]).block(basis, 3) for v in (0, 1)]
    start = {block.term: np.full(3, 1e3) for block in blocks}
    fit = fit_model(LEAST_SQUARES.sample(design, basis), [CONSTANT], blocks, start, steps=100)
    assert np.std(dense(fit.sample, blocks[0].columns) @ fit.coefficients[fit.spans[blocks[0].term]]) < 50


def test_a_column_costs_more_in_a_large_model():
    X, y = load("computers")
    fit = plmstruct.fit(X, y)._study.model.fit
    assert len(fit.columns) < 400
