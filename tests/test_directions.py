import numpy as np
import pytest

from benchmarks.directions import draw_indices, learn, least_correlation, members_lead, standardised, without_plane
from benchmarks.scenarios import draw
from plmstruct.hessian.directions import learn_directions
from plmstruct.hessian.metric import _gradient_spread
from plmstruct.kernels import pairs


@pytest.mark.parametrize("shape", ["sine", "bump", "abs", "square", "tanh"])
def test_one_index_among_many_variables_is_found(shape):
    assert np.median([least_correlation(*draw_indices(seed, [shape])) for seed in range(5)]) > 0.95


def test_two_indices_are_spanned():
    assert min(least_correlation(*draw_indices(seed, ["square", "tanh"])) for seed in range(8)) > 0.8


def test_noise_with_unequal_variances_mostly_stops_early():
    rng, passed = np.random.default_rng(0), 0
    for _ in range(60):
        X = standardised(rng.standard_normal((300, 6)))
        passed += learn(X.T, without_plane(X, np.exp(-(X[:, 0] ** 2)) * rng.standard_normal(300))) is not None
    assert passed <= 14


@pytest.mark.parametrize("name", ["threeway", "index", "ridge"])
def test_relevance_puts_a_blocks_members_first(name):
    assert members_lead(draw(name, 0))


def test_rows_of_little_weight_do_not_count():
    rng = np.random.default_rng(0)
    points, heavy = rng.standard_normal((5, 1000)), np.arange(1000) % 2
    y = np.where(heavy, points[0] ** 2 - 1, 3 * (points[1] ** 2 - 1))
    assert learn_directions(points, y, heavy + 1e-4, rng).relevance.argmax() == 0


def test_a_few_wild_responses_do_not_set_the_direction():
    points, y, indices = draw_indices(0, ["bump"])
    y[:3] = [30, -30, 30]
    assert least_correlation(points, without_plane(points.T, y), indices) > 0.9


def test_collinear_and_constant_columns_and_a_zero_response():
    points, y, indices = draw_indices(0, ["bump"])
    points = np.vstack([points, points[0], 0 * y])
    found = learn(points, y)
    assert least_correlation(points, y, indices) > 0.9 and found.relevance[-1] < 1e-9
    np.testing.assert_allclose(np.cov(found.vectors @ points, bias=True), np.eye(3), atol=1e-9)
    assert learn(points, 0 * y) is None and learn(0 * points, y) is None


@pytest.mark.parametrize("build", ["serial", "parallel"])
def test_kernels_match_numpy(build):
    rng = np.random.default_rng(0)
    points, weights, (first, second) = rng.standard_normal((12, 70)), np.empty((70, 70)), np.triu_indices(12)
    getattr(pairs.gaussian, build)(1.5**0.5 * points, 1.5**0.5 * points, weights)
    plain = np.exp(-1.5 * np.square(points[:, :, None] - points[:, None]).sum(axis=0))
    np.testing.assert_allclose(weights, plain, rtol=1e-12, atol=1e-26)
    sums = np.empty((12, 12, 70))
    getattr(pairs.product_sums, build)(points, first.copy(), second.copy(), weights, sums)
    np.testing.assert_allclose(sums, points[:, None] * points @ weights.T, atol=1e-12)


def test_twin_columns_do_not_lead_on_the_noise_in_their_slopes():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((500, 6))
        X[:, 5] = X[:, 4] + 0.07 * X[:, 5]
        X = standardised(X)
        assert learn(X.T, without_plane(X, X[:, 0] ** 2 + 2 * rng.standard_normal(500))).relevance.argmax() == 0


def test_the_gradients_spread_matches_a_loop_over_anchors():
    rng = np.random.default_rng(0)
    X = standardised(rng.standard_normal((60, 2)))
    y = rng.standard_normal(60)
    root = np.array([[2.0, 0.5], [0.0, 1.0]])
    metric = root.T @ root / (0.17 * 2 * np.square(X @ root.T).sum(axis=1).mean())
    design = np.column_stack([np.ones(60), X])
    slopes = []
    changes = []
    for i in range(8):
        w = np.exp(-np.sum((X - X[i]) @ metric * (X - X[i]), axis=1))
        w[i] = 0
        w /= w.sum()
        moments = design.T * w @ design
        moments[1:, 1:] += 3 * (w @ w) * np.linalg.inv(np.eye(2) + 2 * metric)
        plane = np.linalg.solve(moments, design.T @ (w * y))
        d = X - w @ X
        slopes.append(plane[1:])
        changes.append(np.linalg.inv(moments)[1:, 1:] @ (d.T * w * (y - design @ plane) @ d))
    plain = np.cov(np.transpose(slopes), bias=True) + 10 / 2 * np.mean([B @ B.T for B in changes], axis=0)
    np.testing.assert_allclose(_gradient_spread(design.T.copy(), y, np.ones(60), np.arange(8), root), plain, rtol=1e-5)
