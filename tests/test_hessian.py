"""The pairwise loss and the paper's problem, against plain versions and a general solver."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plmstruct
from benchmarks.scenarios import draw
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.loss import Terms, taylor_loss
from plmstruct.hessian.paper import PaperSetup
from plmstruct.hessian.problem import Tuning
from plmstruct.hessian.rows import Clusters
from plmstruct.hessian.table import Table
from plmstruct.hessian.window import Window
from plmstruct.kernels import pairs

STORED_OR_NOT = pytest.mark.parametrize("moment_cells", [2**24, 0])


def small_loss(seed, n=14, p=3, local_intercept=False, row_weights=None):
    """The paper's loss with every row as an anchor, and some parameters: the gradient's, then the Hessian's."""
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((p, n))
    y = rng.standard_normal(n)
    window = Window(
        anchors=points,
        regressors=np.vstack([np.ones(n), points]),
        row_weights=np.ones(n) if row_weights is None else row_weights,
        root=np.diag(1 / np.linspace(1.7, 2.5, p)),
    )
    first, second = np.triu_indices(p + 1)
    loss = taylor_loss(window, Terms(first[1:], second[1:]), y, None if local_intercept else y)
    return loss, rng.standard_normal((n, len(first) - 1))


def evaluate(loss, parameters, moment_cells):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("plmstruct.hessian.loss._MAX_MOMENT_CELLS", moment_cells)
        return replace(loss)(parameters)


def double_loop(data, parameters):
    points = data.window.anchors
    p, n = points.shape
    upper = np.triu_indices(p)
    loss = 0.0
    gradient = np.zeros_like(parameters)
    for i in range(n):
        H = np.zeros((p, p))
        H[upper] = H.T[upper] = parameters[i, p:]
        for j in range(n):
            d = points[:, i] - points[:, j]
            weight = np.exp(-np.sum((data.window.root @ d) ** 2)) / (n * (n - 1))
            residual = data.y[i] - data.y[j] - parameters[i, :p] @ d + d @ H @ d / 2
            loss += weight * residual**2
            on_entries = (np.outer(d, d) * (1 - np.eye(p) / 2))[upper]
            gradient[i] += 2 * weight * residual * np.concatenate([-d, on_entries])
    return loss, gradient


@STORED_OR_NOT
@given(seed=st.integers(0, 999), p=st.integers(1, 4))
def test_loss_and_gradient_match_the_formula(moment_cells, seed, p):
    loss, parameters = small_loss(seed, p=p)
    for ours, plain in zip(evaluate(loss, parameters, moment_cells), double_loop(loss, parameters)):
        np.testing.assert_allclose(ours, plain, rtol=1e-10, atol=1e-13)


@STORED_OR_NOT
@pytest.mark.parametrize("local_intercept", [False, True])
def test_gradient_matches_finite_differences(moment_cells, local_intercept):
    loss, parameters = small_loss(0, local_intercept=local_intercept)
    step = 1e-5 * np.random.default_rng(1).standard_normal(parameters.shape)
    above, _ = evaluate(loss, parameters + step, moment_cells)
    below, _ = evaluate(loss, parameters - step, moment_cells)
    _, gradient = evaluate(loss, parameters, moment_cells)
    assert (above - below) / 2 == pytest.approx(np.vdot(gradient, step), rel=1e-7)


def test_both_forms_agree_with_weights_and_an_intercept_across_blocks(monkeypatch):
    weights = np.random.default_rng(0).uniform(0.2, 2, 600)
    stored = evaluate(*small_loss(2, n=600, local_intercept=True, row_weights=weights), 2**24)
    monkeypatch.setattr("plmstruct.hessian.window._BLOCK_ROWS", 256)
    for moment_cells in (2**24, 0):
        in_blocks = evaluate(*small_loss(2, n=600, local_intercept=True, row_weights=weights), moment_cells)
        for ours, whole in zip(in_blocks, stored):
            np.testing.assert_allclose(ours, whole, rtol=1e-9, atol=1e-13)


def test_parallel_and_serial_builds_agree():
    points = np.random.default_rng(3).standard_normal((3, 200))
    serial, parallel = np.empty((2, 200, 200))
    pairs.gaussian.serial(points, points, serial)
    pairs.gaussian.parallel(points, points, parallel)
    np.testing.assert_allclose(serial, parallel, rtol=1e-13)


def test_full_rank_features_reproduce_the_kernel():
    points = np.random.default_rng(0).standard_normal((3, 40))
    features = FeatureMap.of("gaussian", np.eye(3) / 1.2, points).leading(points, 40)(points)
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


def test_the_optimum_is_the_same_without_stored_moments(curved, monkeypatch):
    options = {"bandwidth": 1.1, "lambda1": 0.002, "gamma": 0, "tol": 1e-7, "anchors": 60}
    dense = plmstruct.learn_hessian(*curved, **options)
    monkeypatch.setattr("plmstruct.hessian.loss._MAX_MOMENT_CELLS", 0)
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


def stably_nonlinear(X, y):
    """Stating ``lambda0`` asks for the paper's problem, whose ``lambda1`` is then chosen by stability."""
    return set(plmstruct.learn_hessian(X, y, lambda0=1e-4).nonlinear)


@pytest.mark.parametrize("name, n, p", [("additive", 500, 4), ("friedman", 500, 5), ("bump", 6000, 4)])
def test_the_stable_penalty_finds_the_set(name, n, p):
    for seed in range(3):
        sample = draw(name, seed, n, p)
        assert stably_nonlinear(sample.X, sample.y) == sample.nonlinear


def test_the_stable_penalty_leaves_a_linear_truth_linear():
    samples = [draw("linear", seed, 500, 5) for seed in range(20)]
    assert not any(stably_nonlinear(sample.X, sample.y) for sample in samples)


def test_the_stable_penalty_can_call_everything_nonlinear():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 2))
    assert stably_nonlinear(X, X.prod(axis=1) + 0.3 * rng.standard_normal(300)) == {"x1", "x2"}


def test_the_default_bandwidth_narrows_with_the_rows_and_spans_a_step():
    def bandwidths(n):
        rng = np.random.default_rng(0)
        columns = np.vstack([rng.standard_normal((2, n)), np.arange(n) % 2])
        options = {"weights": np.ones(n), "clusters": Clusters(np.arange(n)), "detrend": True, "rng": rng}
        return PaperSetup.of(Table.of(columns, np.arange(3), columns[0] ** 2, **options), Tuning()).bandwidths

    np.testing.assert_allclose(bandwidths(8000) / bandwidths(500), [0.5, 0.5, 1], rtol=0.1)
    assert bandwidths(500)[2] == pytest.approx(2)


def test_restarts_save_iterations(curved):
    options = {"bandwidth": 1.1, "lambda1": 0.002, "gamma": 0, "tol": 1e-9, "anchors": 60}
    assert plmstruct.learn_hessian(*curved, **options, max_iter=50).converged
