from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plmstruct
from benchmarks.scenarios import draw
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.loss import MatrixFreeLoss, MomentLoss, Pairs
from plmstruct.kernels import pairs


def small_pairs(seed, n=14, p=3, local_intercept=False):
    rng = np.random.default_rng(seed)
    points, y = rng.standard_normal((p, n)), rng.standard_normal(n)
    data = Pairs(
        points, y, points, y, None, np.linspace(1.7, 2.5, p), *map(np.array, np.triu_indices(p)), local_intercept
    )
    return data, rng.standard_normal((n, data.size))


def double_loop(data, parameters):
    (p, n), loss, gradient = data.points.shape, 0.0, np.zeros_like(parameters)
    for i in range(n):
        H = np.zeros((p, p))
        H[data.first, data.second] = H[data.second, data.first] = parameters[i, p:]
        for j in range(n):
            d = data.points[:, i] - data.points[:, j]
            weight = np.exp(-np.sum((d / data.bandwidths) ** 2)) / (n * (n - 1))
            residual = data.y[i] - data.y[j] - parameters[i, :p] @ d + d @ H @ d / 2
            loss += weight * residual**2
            on_entries = (np.outer(d, d) * (1 - np.eye(p) / 2))[data.first, data.second]
            gradient[i] += 2 * weight * residual * np.concatenate([-d, on_entries])
    return loss, gradient


@pytest.mark.parametrize("form", [MomentLoss, MatrixFreeLoss])
@given(seed=st.integers(0, 999), p=st.integers(1, 4))
def test_loss_and_gradient_match_the_formula(form, seed, p):
    data, parameters = small_pairs(seed, p=p)
    for ours, plain in zip(form(data)(parameters), double_loop(data, parameters)):
        np.testing.assert_allclose(ours, plain, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("form", [MomentLoss, MatrixFreeLoss])
@pytest.mark.parametrize("local_intercept", [False, True])
def test_gradient_matches_finite_differences(form, local_intercept):
    data, parameters = small_pairs(0, local_intercept=local_intercept)
    loss, step = form(data), 1e-5 * np.random.default_rng(1).standard_normal(parameters.shape)
    difference = (loss(parameters + step)[0] - loss(parameters - step)[0]) / 2
    assert difference == pytest.approx(np.vdot(loss(parameters)[1], step), rel=1e-7)


def test_both_forms_agree_with_weights_and_an_intercept_across_tiles():
    data, parameters = small_pairs(2, n=600, local_intercept=True)
    data = replace(data, row_weights=np.random.default_rng(0).uniform(0.2, 2, 600))
    for moment, free in zip(MomentLoss(data)(parameters), MatrixFreeLoss(data)(parameters)):
        np.testing.assert_allclose(moment, free, rtol=1e-9, atol=1e-13)


def test_parallel_and_serial_builds_agree():
    data, _ = small_pairs(3, n=200)
    serial, parallel = np.empty((2, 200, 200))
    pairs.gaussian.serial(data.anchors, data.points, 0.4, serial)
    pairs.gaussian.parallel(data.anchors, data.points, 0.4, parallel)
    np.testing.assert_allclose(serial, parallel, rtol=1e-13)


def test_full_rank_features_reproduce_the_kernel():
    points = np.random.default_rng(0).standard_normal((3, 40))
    features = FeatureMap.fit("gaussian", 1.2, points, 40)(points)
    squared = np.square(points[:, :, None] - points[:, None]).sum(axis=0)
    np.testing.assert_allclose(features @ features.T, np.exp(-squared / (2 * 1.2**2)), atol=1e-9)


@pytest.mark.parametrize("lambda1", [0.004, 0.012])
def test_solver_reaches_the_optimum_of_cvxpy_with_the_same_zeros(lambda1):
    rng, n, p = np.random.default_rng(4), 20, 3
    X = rng.standard_normal((n, p))
    y = X[:, 0] + X[:, 1] ** 2 + 0.1 * rng.standard_normal(n)
    exact = {"rank": "full", "local_intercept": False, "detrend": False, "gamma": 0, "tol": 1e-9, "max_iter": 50_000}
    ours = plmstruct.learn_hessian(X, y, lambda0=0.002, lambda1=lambda1, bandwidth=1.5, kernel_width=1.3, **exact)

    Z, target = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
    gaps = Z[:, None] - Z[None]
    squared = np.square(gaps).sum(axis=2)
    root = np.linalg.cholesky(np.exp(-squared / (2 * 1.3**2)))
    gradient = [cp.Variable(n) for _ in range(p)]
    hessian = {(a, b): cp.Variable(n) for a in range(p) for b in range(a, p)}
    residual = target[:, None] - target[None]
    for a in range(p):
        residual = residual - cp.diag(root @ gradient[a]) @ gaps[:, :, a]
    for (a, b), entry in hessian.items():
        residual = residual + cp.diag(root @ entry) @ (gaps[:, :, a] * gaps[:, :, b] / (1 + (a == b)))
    loss = cp.sum_squares(cp.multiply(np.exp(-squared / 1.5**2 / 2), residual)) / (n * (n - 1))
    penalty = 0.002 * sum(map(cp.sum_squares, gradient)) + lambda1 * sum(map(cp.norm, hessian.values()))
    optimum = cp.Problem(cp.Minimize(loss + penalty)).solve(solver=cp.CLARABEL)

    zeros = {entry for entry, variable in hessian.items() if np.linalg.norm(variable.value) < 1e-5}
    assert ours.converged and 0 < len(zeros) < len(hessian)
    assert ours.objective == pytest.approx(optimum, rel=1e-6)
    assert {entry for entry in hessian if ours.norms.iloc[entry] == 0} == zeros


@pytest.mark.parametrize("seed", range(3))
def test_default_tuning_recovers_a_quadratic_in_the_users_units(seed):
    rng, units = np.random.default_rng(seed), np.array([1e-3, 1.0, 1e4])
    Z = rng.standard_normal((600, 3))
    y = 50 * (Z[:, 0] ** 2 + Z[:, 0] * Z[:, 1] - 0.7 * Z[:, 1] ** 2 + 2 * Z[:, 2] + 0.3 * rng.standard_normal(600))
    result = plmstruct.learn_hessian(Z * units + 7, y)
    hessian = result.hessian(Z * units + 7)
    truth = 50 * np.array([[2, 1], [1, -1.4]]) / np.outer(units[:2], units[:2])
    np.testing.assert_allclose(hessian.mean(axis=0)[:2, :2], truth, rtol=0.2)
    assert not hessian[:, 2].any() and result.linear == ["x3"]
    assert result.gradient(Z * units + 7)[:, 2].mean() == pytest.approx(100 / 1e4, rel=0.05)


def test_working_sets_on_the_matrix_free_loss_reach_the_same_optimum(curved, monkeypatch):
    options = {"bandwidth": 1.1, "lambda1": 0.002, "gamma": 0, "tol": 1e-7, "anchors": 60}
    dense = plmstruct.learn_hessian(*curved, **options)
    monkeypatch.setattr("plmstruct.hessian.problem.cheaper_loss", MatrixFreeLoss)
    working = plmstruct.learn_hessian(*curved, **options)
    assert working.converged and working.objective == pytest.approx(dense.objective, rel=1e-8)
    assert (working.norms > 0).equals(dense.norms > 0) and not dense.norms.all(axis=None)


def test_a_dummy_has_no_diagonal_entry():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal(300), rng.random(300) < 0.3])
    result = plmstruct.learn_hessian(X, 2 * X[:, 0] * X[:, 1] + 0.2 * rng.standard_normal(300), lambda1=0)
    assert result.norms.loc["x2", "x2"] == 0 < result.norms.loc["x1", "x2"]


def test_it_warns_when_it_does_not_converge(curved):
    with pytest.warns(plmstruct.ConvergenceWarning, match="max_iter"):
        assert not plmstruct.learn_hessian(*curved, lambda1=1e-4, max_iter=2).converged


@pytest.mark.parametrize("name, p", [("product", 6), ("additive", 4), ("friedman", 5), ("bump", 6)])
def test_direct_method_finds_the_set(name, p):
    sample = draw(name, 1, 500, p)
    res = plmstruct.fit(sample.X, sample.y, method="direct")
    assert set(res.nonlinear) == sample.nonlinear == set(res.hessian.nonlinear)
    assert set(res.structure.reason) == {"path"}


def test_direct_method_seldom_flags_a_linear_truth():
    samples = [draw("linear", seed, 500, 5) for seed in range(40)]
    assert sum(bool(plmstruct.fit(sample.X, sample.y, method="direct").nonlinear) for sample in samples) <= 2


@pytest.mark.parametrize("slope, nonlinear", [(0, ["x1"]), (1.2, ["x1", "x2", "x4"])])
def test_direct_method_sees_across_dummies(slope, nonlinear):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((500, 3)), rng.random((500, 2)) < [0.3, 0.15]])
    y = np.sin(1.5 * X[:, 0]) + slope * X[:, 1] * X[:, 3] + X[:, 4] + 0.5 * rng.standard_normal(500)
    assert plmstruct.fit(X, y, method="direct").nonlinear == nonlinear


def test_direct_method_can_call_everything_nonlinear():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 2))
    assert plmstruct.fit(X, X.prod(axis=1) + 0.3 * rng.standard_normal(300), method="direct").linear == []


@pytest.mark.parametrize("option", [{"kernel": "cubic"}, {"lambda1": -1}, {"bandwidth": 0}, {"rank": 0}])
def test_bad_tuning_is_named(curved, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        plmstruct.learn_hessian(*curved, **option)
