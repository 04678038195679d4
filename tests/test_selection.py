"""The estimator under its learned metric. Each test needs one of its mechanisms."""

import numpy as np
import pytest

from benchmarks.designs import draw_any
from benchmarks.scenarios import draw
from plmstruct.hessian.components import Component, JointFit
from plmstruct.hessian.groups import learn_groups
from plmstruct.hessian.layout import Layout
from plmstruct.hessian.problem import Tuning
from plmstruct.hessian.selection import select
from plmstruct.hessian.table import Table
from plmstruct.kernels import pairs
from plmstruct.runtime import serial_blas


@serial_blas()
def selected(X, y, weights=None, clusters=None, lambda1=None, **tuning):
    columns, rng = np.asarray(X).T, np.random.default_rng(0)
    return select(columns, np.arange(len(columns)), np.asarray(y), weights, clusters, Tuning(**tuning), lambda1, rng)


def table_of(X, y):
    return Table.of(X.T, np.arange(X.shape[1]), y, None, None, np.random.default_rng(0))


def variables(selection):
    return {v for entry in selection.support for v in entry}


def names(selection):
    return {f"x{v + 1}" for v in variables(selection)}


def normal(seed, n, p):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, p)), rng.standard_normal(n)


@pytest.mark.parametrize(
    "name",
    [
        "crowded",  # a window for each curve
        "kinks",  # narrow ones too
        "collinear",  # the other groups' components are subtracted
        "wide",  # the flat window
        "checker",  # blocks
        "fourway",
        "ridge",  # growth
    ],
)
def test_scenarios_are_recovered(name):
    sample = draw(name, 0)
    assert names(selected(sample.X, sample.y)) == sample.nonlinear


def test_a_group_grows_by_a_variable_that_only_modulates_a_curve():
    X, noise = normal(0, 600, 40)
    assert variables(selected(X, np.cos(3 * X[:, 0]) * (2 + X[:, 1]) + 0.7 * noise)) == {0, 1}


def test_an_index_of_many_variables_is_found_whole():
    X, noise = normal(0, 1000, 16)
    assert variables(selected(X, X[:, :14].sum(axis=1) ** 2 / 14 + 0.3 * noise)) == set(range(14))


def groups_of(X, y):
    return {one.group for one in learn_groups(Layout(table_of(X, y), Tuning()), np.random.default_rng(0))}


def test_a_product_that_mimics_a_square_is_pruned():
    X, noise = normal(0, 600, 5)
    X[:, 2] = X[:, 0] + X[:, 1] + 0.4 * X[:, 2]
    assert groups_of(X, (X[:, 0] + X[:, 1]) ** 2 + 0.3 * noise) == {(0, 1)}


def test_a_curve_that_stood_in_for_others_leaves_once_they_are_in():
    X, noise = normal(0, 600, 4)
    X[:, 1] = 0.7 * (X[:, 0] + X[:, 1])
    X[:, 2] = X[:, 0] + X[:, 1] + 0.4 * X[:, 2]
    assert set().union(*groups_of(X, np.sin(1.5 * X[:, :2]).sum(axis=1) + 0.3 * noise)) == {0, 1}


def test_curves_of_correlated_variables_are_no_interaction():
    sample = draw("collinear", 1, 3000)
    assert selected(sample.X, sample.y).support == {(0, 0), (3, 3)}


def test_errors_are_leave_one_out_residuals():
    X, noise = normal(0, 80, 2)
    table = table_of(X, X[:, 0] ** 2 + noise)
    component = Component.fit(table, (0,), table.y, np.eye(1))
    design = np.vstack([table.regressors, component.features])
    ridge, rest = np.diag(np.arange(len(design)) >= 3), design[:, 1:]
    left_out = table.y[0] - design[:, 0] @ np.linalg.solve(rest @ rest.T + ridge, rest @ table.y[1:])
    assert JointFit(table, [component]).errors()[0] == pytest.approx(left_out)


def test_a_component_never_passes_through_every_row():
    for seed in range(40):
        table = table_of(*normal(seed, 60, 5))
        assert JointFit(table, [Component.fit(table, (0, 1, 2, 3, 4), table.y, np.eye(5) / 2)]).residual.std() > 0.5


def test_noise_passes_its_level_as_often_as_stated():
    rng = np.random.default_rng(0)
    columns, errors = rng.standard_normal((2, 300)), rng.standard_normal(300)
    errors *= 0.3 + np.abs(columns[0])
    table = Table.of(columns, np.arange(2), errors, None, None, rng)
    window = Layout(table, Tuning()).around((0, 1), np.eye(2) / 2**0.5)
    scores = np.array([window.scores(errors * rng.standard_normal(300)) for _ in range(4000)])
    np.testing.assert_allclose((scores > window.noise_levels(errors, 0.05)).mean(axis=0), 0.05, atol=0.012)


def test_the_chance_of_a_false_flag_falls_in_large_samples():
    small, large = (Layout(table_of(*normal(0, n, 2)), Tuning()).curve_chance for n in (1000, 4000))
    assert large == pytest.approx(small / 4)


def test_a_windows_loss_is_the_pairwise_loss_with_each_anchors_plane_minimised_out():
    rng = np.random.default_rng(0)
    table = Table.of(
        rng.standard_normal((2, 40)), np.arange(2), rng.standard_normal(40), rng.uniform(1, 2, 40), None, rng
    )
    window = Layout(table, Tuning(anchors=6)).around((0, 1), np.diag([0.3, 0.4]))
    entries, y, total, mass = rng.standard_normal((6, 3)), table.y / table.roots, 0.0, 0.0
    for i, (aa, ab, bb) in zip(table.anchors, entries):
        d = table.points[:, [i]] - table.points
        weights = table.weights * np.exp(-np.square(window.rates * d).sum(axis=0))
        target = y[i] - y + (aa * d[0] ** 2 + 2 * ab * d[0] * d[1] + bb * d[1] ** 2) / 2
        total += np.linalg.lstsq((np.vstack([np.ones(40), d]) * weights**0.5).T, target * weights**0.5)[1][0]
        mass += weights.sum()
    assert window.loss(table.y)(entries)[0] == pytest.approx(total / mass, rel=1e-6)


@pytest.mark.parametrize("build", ["serial", "parallel"])
def test_score_maps_match_numpy(build):
    rng, out = np.random.default_rng(0), np.empty((3, 5, 20))
    products, planes, regressors, weights, features = map(rng.random, [(3, 20), (3, 7, 2), (2, 20), (7, 20), (5, 7)])
    getattr(pairs.score_maps, build)(products, planes, regressors, weights, features, out)
    np.testing.assert_allclose(out, features @ (weights * (products[:, None] - planes @ regressors)), atol=1e-13)


def test_noise_in_few_rows_is_not_fitted_into_structure():
    assert sum(bool(selected(*normal(seed, 60, 6)).support) for seed in range(40)) <= 2


def test_cluster_effects_are_not_curvature():
    for seed in range(6):
        sample, options = draw_any("20 clusters", seed)
        assert names(selected(sample.X, sample.y, clusters=options["groups"])) <= {"x2"}


@pytest.mark.parametrize("name", ["kinks", "friedman", "linear"])
def test_exact_data_leave_the_other_variables_linear(name):
    sample = draw(name, 0)
    assert names(selected(sample.X, sample.mean)) == sample.nonlinear


@pytest.mark.parametrize("tuning", [{}, {"bandwidth": 1.5}])
@pytest.mark.parametrize("decimals", [0, 9])
def test_the_order_of_the_rows_does_not_matter(tuning, decimals):
    X, noise = normal(0, 300, 3)
    X, order, clusters = (2 * X).round(decimals), np.random.default_rng(1).permutation(300), np.arange(300) // 3
    y = np.sin(X[:, 0] / 2) * X[:, 1] + 0.3 * noise
    first, second = (selected(X[at], y[at], clusters=clusters[at], **tuning) for at in (np.arange(300), order))
    assert first.support and np.array_equal(first.norms, second.norms)


@pytest.mark.parametrize("tuning", [{}, {"bandwidth": 3.0, "kernel_width": 5.0, "lambda0": 1e-6, "lambda1": 1e-5}])
def test_derivatives_are_in_the_users_units(tuning):
    (Z, noise), units = normal(0, 1000, 3), np.array([1e-3, 1.0, 1e4])
    selection = selected(Z * units + 7, 50 * (Z[:, 0] ** 2 + Z[:, 0] * Z[:, 1] + 2 * Z[:, 2] + 0.1 * noise), **tuning)
    gradient, entries = selection((Z * units + 7).T)
    truth = np.column_stack([2 * Z[:, 0] + Z[:, 1], Z[:, 0], np.full(1000, 2)])
    assert np.abs(gradient * units / 50 - truth).mean() < 0.1
    scaled = entries.mean(axis=0) * units[selection.space.first] * units[selection.space.second] / 50
    np.testing.assert_allclose(scaled, [2, 1, 0, 0, 0, 0], atol=0.25)


def test_windows_narrow_as_the_rows_grow():
    X = np.random.default_rng(0).uniform(-2, 2, (6000, 2))
    selection = selected(X, np.sin(2.5 * X[:, 0]) + 0.5 * normal(1, 6000, 1)[1])
    truth = -6.25 * np.sin(2.5 * X[:, 0])
    assert np.linalg.norm(selection(X.T)[1][:, 0] - truth) < 0.35 * np.linalg.norm(truth)


def test_a_rare_dummy_survives_the_draw_from_many_rows(monkeypatch):
    monkeypatch.setattr("plmstruct.hessian.selection._LEARNING_ROWS", 500)
    X, noise = normal(0, 30_000, 3)
    X[:, 1] = X[:, 1] > 2.9
    assert selected(X, 2 * X[:, 0] * X[:, 1] + noise).support == {(0, 1)}


def test_a_stated_penalty_moves_along_the_path():
    sample = draw("additive", 1, 500, 5)
    counts = [len(selected(sample.X, sample.y, lambda1=value).support) for value in (1e9, 1.0, 0.0)]
    assert counts == [0, 2, 15]
