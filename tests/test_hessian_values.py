import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plmstruct

ENTRY_POINTS = {
    "default": lambda X, y, **options: plmstruct.fit(X, y, **options).hessian,
    "direct": lambda X, y, **options: plmstruct.fit(X, y, method="direct", **options).hessian,
    "alone": plmstruct.learn_hessian,
}


def relative_error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


def wave(n, seed=0, noise=0.5):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 3))
    return X, np.sin(2.5 * X[:, 0]) + 2 * X[:, 1] + noise * rng.standard_normal(n)


def wave_errors(learned):
    X = wave(300, seed=99)[0]
    on_slope = relative_error(learned.gradient(X)[:, 0], 2.5 * np.cos(2.5 * X[:, 0]))
    return on_slope, relative_error(learned.hessian(X)[:, 0, 0], -6.25 * np.sin(2.5 * X[:, 0]))


@pytest.mark.parametrize("learn", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_derivatives_of_a_wave_are_close_and_a_slope_is_constant(learn):
    X, y = wave(1500)
    learned = learn(X, y)
    on_slope, on_curvature = wave_errors(learned)
    assert on_slope < 0.15 and on_curvature < 0.3
    assert np.ptp(learned.gradient(X)[:, 1]) == 0 and learned.gradient(X)[0, 1] == pytest.approx(2, abs=0.05)


def test_the_error_falls_with_more_rows():
    errors = [np.mean([wave_errors(plmstruct.fit(*wave(n, s)).hessian)[1] for s in range(3)]) for n in (200, 8000)]
    assert errors[1] < 0.6 * errors[0]


@pytest.mark.parametrize("learn", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_a_dummys_entry_is_the_difference_of_slopes(learn):
    rng = np.random.default_rng(1)
    x, dummy = rng.uniform(-2, 2, 4000), rng.random(4000) < 0.2
    X = np.column_stack([x, dummy, rng.standard_normal(4000)])
    learned = learn(X, np.sin(2.5 * x) + 1.5 * x * dummy + 0.3 * rng.standard_normal(4000))
    assert relative_error(learned.hessian(X)[:, 0, 1], np.full(4000, 1.5)) < 0.25


def test_a_factors_entries_and_a_counts_curvature():
    rng = np.random.default_rng(2)
    X = pd.DataFrame({"x": rng.normal(size=3000), "g": rng.choice(list("abc"), 3000), "k": rng.integers(0, 4, 3000)})
    y = X.x * X.g.map({"a": 0, "b": 1, "c": -2}) + 0.5 * X.k**2 + 0.3 * rng.standard_normal(3000)
    mean = plmstruct.fit(X, y).hessian.hessian(X).mean(axis=0)
    np.testing.assert_allclose([mean[0, 1], mean[0, 2], mean[3, 3]], [1, -2, 1], rtol=0.1)


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(-6, 6), st.integers(-6, 6))
def test_a_noiseless_quadratic_is_recovered_in_any_units(seed, x_power, y_power):
    rng, x_unit, y_unit = np.random.default_rng(seed), 10.0**x_power, 10.0**y_power
    Z, (a, b, c) = rng.standard_normal((300, 2)), rng.uniform(0.5, 2, 3) * rng.choice([-1, 1], 3)
    truth = np.array([[a, b], [b, c]])
    learned = plmstruct.fit(Z * x_unit, y_unit * np.einsum("ia,ab,ib->i", Z, truth, Z) / 2).hessian
    assert relative_error(learned.hessian(Z * x_unit) * x_unit**2 / y_unit, np.tile(truth, (300, 1, 1))) < 0.03


def test_norms_after_a_refit_are_root_mean_squares_in_standard_units():
    rng = np.random.default_rng(3)
    X = rng.standard_normal((2000, 3)) * [1, 10, 100]
    y = X[:, 0] ** 2 + 0.002 * X[:, 1] * X[:, 2] + 0.3 * rng.standard_normal(2000)
    norms = plmstruct.fit(X, y).hessian.norms
    np.testing.assert_allclose([norms.x1.x1, norms.x2.x3], 2 / y.std(), rtol=0.1)


def test_a_refit_keeps_the_zeros_and_the_path_and_a_stated_objective_is_not_refitted():
    X, y = wave(400)
    default, plain = plmstruct.learn_hessian(X, y), plmstruct.learn_hessian(X, y, refit=False)
    assert (default.norms > 0).equals(plain.norms > 0) and default.path.equals(plain.path)
    assert wave_errors(default)[1] < 0.6 * wave_errors(plain)[1]
    for refit, same in ((None, plain), (True, default)):
        stated = plmstruct.learn_hessian(X, y, lambda1=default.lambda1, refit=refit)
        np.testing.assert_allclose(stated.hessian(X), same.hessian(X))


def test_entries_between_two_factors_are_differences_of_cell_means():
    rng = np.random.default_rng(0)
    (f, g), means = rng.integers(0, 5, (2, 3000)), rng.standard_normal((5, 5))
    X = pd.DataFrame({"f": f, "g": g}).astype("category")
    learned = plmstruct.fit(X, means[f, g] + 0.1 * rng.standard_normal(3000)).hessian
    truth = means[1:, 1:] - means[:1, 1:] - means[1:, :1] + means[0, 0]
    assert relative_error(learned.hessian(X)[:, :4, 4:].mean(axis=0), truth) < 0.1


@pytest.mark.parametrize("n, share", [(5_000, 0.01), (100_000, 0.0005)])
def test_rows_with_a_rare_dummy_get_their_own_slope(n, share):
    rng = np.random.default_rng(0)
    x, dummy = rng.standard_normal(n), rng.random(n) < share
    X = np.column_stack([x, dummy])
    learned = plmstruct.fit(X, x + 2 * x * dummy + 0.3 * rng.standard_normal(n)).hessian
    assert learned.gradient(X[dummy])[:, 0] == pytest.approx(3, rel=0.1)


def test_derivatives_in_a_skewed_column_follow_the_chain_rule():
    rng = np.random.default_rng(0)
    x, z = np.exp(1.2 * rng.standard_normal(3000)), rng.uniform(1, 3, 3000)
    learned = plmstruct.fit(np.column_stack([x, z]), z * np.log(x) + 0.1 * rng.standard_normal(3000)).hessian
    x = np.quantile(x, [0.1, 0.3, 0.5, 0.7, 0.9])
    X = np.column_stack([x, np.full(5, 2.0)])
    np.testing.assert_allclose(learned.gradient(X)[:, 0], 2 / x, rtol=0.15)
    np.testing.assert_allclose(learned.hessian(X)[:, 0].T, [-2 / x**2, 1 / x], rtol=0.2)


@pytest.mark.parametrize("errors", ["weighted", "unequal", "clustered"])
def test_errors_that_carry_less_information_do_not_turn_into_curvature(errors):
    rng = np.random.default_rng(7)
    (x, u, e), clusters = rng.standard_normal((3, 2000)), rng.integers(0, 50, 2000)
    x, e, options = {
        "weighted": (x, e, {"weights": np.where(u > 1.645, 100, 1)}),
        "unequal": (x, e * np.exp(x), {}),
        "clustered": (x[clusters], e + u[clusters], {"groups": clusters}),
    }[errors]
    learned = plmstruct.fit(x, x**2 + 0.3 * e, **options).hessian
    assert relative_error(learned.hessian(x[:, None]).ravel(), np.full(2000, 2)) < 0.25


def test_the_estimator_alone_withstands_an_outlier_tiny_weights_and_few_absorbed_levels():
    X, y = wave(1000)
    with pytest.warns(plmstruct.PLMWarning, match="Outlier: y"):
        assert plmstruct.learn_hessian(X, np.append(999, y[1:])).nonlinear == ["x1"]
    odd = np.arange(1000) % 2
    assert plmstruct.learn_hessian(X, np.where(odd, y, 9 * X[:, 1] ** 2), weights=odd + 1e-6).nonlinear == ["x1"]
    assert plmstruct.fit(X, y, method="direct", absorb=np.arange(1000) % 3).nonlinear == ["x1"]


def test_collinear_columns_and_extrapolation_are_named():
    X, y = wave(300)
    with pytest.warns(plmstruct.PLMWarning, match="x4: it is collinear"):
        learned = plmstruct.learn_hessian(np.column_stack([X, X[:, 1]]), y)
    with pytest.warns(plmstruct.ExtrapolationWarning, match="'x1'"):
        learned.gradient([[5, 0, 0, 0]])
