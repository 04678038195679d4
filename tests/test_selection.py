"""The estimator under its learned metric. Each test needs one of its mechanisms."""

import numpy as np
import pytest

from benchmarks.designs import draw_any
from benchmarks.scenarios import draw
from plmstruct.hessian.components import Component, JointFit, group_metric
from plmstruct.hessian.groups import _pruned, _steps, learn_groups
from plmstruct.hessian.layout import GROUP_WIDTH, Layout
from plmstruct.hessian.loss import free_plane_loss
from plmstruct.hessian.problem import Tuning
from plmstruct.hessian.proposals import proposals
from plmstruct.hessian.rows import Clusters
from plmstruct.hessian.selection import select
from plmstruct.hessian.table import Table
from plmstruct.runtime import serial_blas


@serial_blas()
def selected(X, y, weights=None, clusters=None, lambda1=None, **tuning):
    columns, rng = np.asarray(X).T, np.random.default_rng(0)
    return select(columns, np.arange(len(columns)), np.asarray(y), weights, clusters, Tuning(**tuning), lambda1, rng)


def table_of(X, y, weights=None, clusters=None):
    return Table.of(
        X.T,
        np.arange(X.shape[1]),
        y,
        weights=np.ones(len(y)) if weights is None else weights,
        clusters=Clusters(np.arange(len(y)) if clusters is None else clusters),
        detrend=True,
        rng=np.random.default_rng(0),
    )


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
    return {one.group for one in learn_groups(Layout(table_of(X, y), Tuning()))}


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
    component = Component.fit(table, (0,), table.y)
    design = np.vstack([table.regressors, component.features])
    ridge, rest = np.diag(np.arange(len(design)) >= 3), design[:, 1:]
    left_out = table.y[0] - design[:, 0] @ np.linalg.solve(rest @ rest.T + ridge, rest @ table.y[1:])
    assert JointFit(table, [component]).errors[0] == pytest.approx(left_out)


def test_a_component_never_passes_through_every_row():
    for seed in range(40):
        table = table_of(*normal(seed, 60, 5))
        assert JointFit(table, [Component.fit(table, (0, 1, 2, 3, 4), table.y)]).residual.std() > 0.5


def test_noise_passes_its_level_as_often_as_stated():
    rng = np.random.default_rng(0)
    columns, errors = rng.standard_normal((2, 300)), rng.standard_normal(300)
    errors *= 0.3 + np.abs(columns[0])
    scores = Layout(table_of(columns.T, errors), Tuning()).scores((0, 1), np.eye(2) / 2**0.5, GROUP_WIDTH)
    norms = np.array([scores.norms(errors * rng.standard_normal(300)) for _ in range(4000)])
    np.testing.assert_allclose((norms > scores.noise_levels(errors, 0.05)).mean(axis=0), 0.05, atol=0.012)


def test_the_chance_of_a_false_flag_falls_in_large_samples():
    small, large = (Layout(table_of(*normal(0, n, 2)), Tuning()).curve_chance for n in (1000, 4000))
    assert large == pytest.approx(small / 4)


def test_a_windows_loss_is_the_pairwise_loss_with_each_anchors_plane_minimised_out():
    rng = np.random.default_rng(0)
    table = table_of(*normal(1, 40, 2), weights=rng.uniform(1, 2, 40))
    scores = Layout(table, Tuning(anchors=6)).scores((0, 1), np.diag([0.3, 0.4]), GROUP_WIDTH)
    entries = rng.standard_normal((6, 3))
    total = 0.0
    for i, (aa, ab, bb) in zip(table.anchors, entries):
        d = table.points[:, [i]] - table.points
        weights = table.weights * np.exp(-np.square(scores.window.root @ d).sum(axis=0))
        target = table.y[i] - table.y + (aa * d[0] ** 2 + 2 * ab * d[0] * d[1] + bb * d[1] ** 2) / 2
        total += np.linalg.lstsq((np.vstack([np.ones(40), d]) * weights**0.5).T, target * weights**0.5)[1][0]
    value, _ = free_plane_loss(scores.window, scores.terms, table.y)(entries)
    assert value == pytest.approx(total / (6 * 39), rel=1e-6)


def test_a_score_is_minus_half_the_gradient_of_the_loss_at_zero():
    table = table_of(*normal(1, 80, 2), weights=np.random.default_rng(0).uniform(1, 2, 80))
    scores = Layout(table, Tuning()).scores((0, 1), np.diag([0.3, 0.4]), GROUP_WIDTH)
    _, gradient = free_plane_loss(scores.window, scores.terms, table.y)(np.zeros((80, 3)))
    features = scores.feature_map(scores.window.anchors)
    np.testing.assert_allclose(scores.maps @ table.y @ scores.change, -gradient.T @ features / 2, atol=1e-8)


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
    monkeypatch.setattr("plmstruct.hessian.selection._MAX_LEARNING_ROWS", 500)
    X, noise = normal(0, 30_000, 3)
    X[:, 1] = X[:, 1] > 2.9
    assert selected(X, 2 * X[:, 0] * X[:, 1] + noise).support == {(0, 1)}


def test_a_stated_penalty_moves_along_the_path():
    sample = draw("additive", 1, 500, 5)
    counts = [len(selected(sample.X, sample.y, lambda1=value).support) for value in (1e9, 1.0, 0.0)]
    assert counts == [0, 2, 15]


def test_a_failed_proposal_leaves_the_groups_that_it_met(monkeypatch):
    X, noise = normal(0, 600, 3)
    layout = Layout(table_of(X, X[:, 0] ** 2 + X[:, 1] ** 2 + noise), Tuning())
    curves = learn_groups(layout)
    monkeypatch.setattr("plmstruct.hessian.groups.proposals", lambda *_: [(0, 1)])
    assert {len(components) for components in _steps(layout, curves, set())} == {2}


def test_two_curves_join_when_they_interact():
    for seed in range(6):
        sample = draw("bump", seed)
        assert (1, 3) in selected(sample.X, sample.y).support


def test_two_curves_are_no_reason_to_share_a_window():
    X, noise = normal(0, 600, 3)
    layout = Layout(table_of(X, X[:, 0] ** 2 + X[:, 1] ** 2 + noise), Tuning())
    (component,) = _pruned(layout, (0, 1), [])
    assert len(component.group) == 1


def test_noise_seldom_proposes_an_index():
    tables = [table_of(*normal(seed, 300, 20)) for seed in range(30)]
    proposed = [group for table in tables for group in proposals(Layout(table, Tuning()), JointFit(table, []))]
    assert sum(len(group) > 5 for group in proposed) <= 1


def test_a_groups_metric_is_narrow_along_its_index():
    X, noise = normal(0, 600, 3)
    table = table_of(X, np.cos(X[:, 0] + X[:, 1]) + 0.3 * noise)
    along, across = np.linalg.norm(group_metric(table, (0, 1), table.y) @ [[1, 1], [1, -1]], axis=0)
    assert along > 2 * across


def test_a_components_kernel_is_wide_for_a_parabola_and_narrow_for_a_wave():
    X, noise = normal(0, 600, 1)
    tables = [table_of(X, curve + 0.3 * noise) for curve in (X[:, 0] ** 2, np.sin(6 * X[:, 0]))]
    parabola, wave = (Component.fit(table, (0,), table.y).width for table in tables)
    assert parabola > 1.5 and wave < 0.7


def test_a_curves_anchors_lie_at_even_ranks():
    table = table_of(*normal(0, 150, 1))
    (anchors,) = Layout(table, Tuning()).scores((0,), np.eye(1), 1.0).window.anchors
    assert set(np.diff(np.searchsorted(np.sort(table.points[0]), anchors))) == {6, 7}


@pytest.mark.parametrize("seed", range(3))
def test_the_entries_of_a_group_are_told_apart(seed):
    X, noise = normal(seed, 1000, 4)
    X[:, 2] = 0.7 * (X[:, 1] + X[:, 2])
    support = selected(X, np.sin(1.5 * X[:, 0]) * X[:, 1] + X[:, 2] * X[:, 3] + X[:, 1] * X[:, 3] + 0.3 * noise).support
    assert {(a, b) for a, b in support if a != b} == {(0, 1), (1, 3), (2, 3)}


def test_adaptive_weights_shrink_a_clear_entry_less():
    X, noise = normal(0, 500, 3)
    adaptive, plain = (selected(X, X[:, 0] * X[:, 1] + noise, gamma=gamma)(X.T)[1][:, 1].mean() for gamma in (2, 0))
    assert abs(adaptive - 1) < 0.15 < 1 - plain


def test_a_window_reaches_across_a_dummy():
    X, noise = normal(0, 600, 3)
    X[:, 1] = X[:, 1] > 1
    _, entries = selected(X, 2 * X[:, 0] * X[:, 1] + 0.3 * noise)(X.T)
    layout = Layout(table_of(X, noise), Tuning())
    root = layout.scores((0, 1), np.eye(2), 0.2).window.root
    assert root[1, 1] == pytest.approx(X[:, 1].std())
    assert entries[:, 1].mean() == pytest.approx(2, rel=0.15)


def test_a_rare_level_gets_its_share_of_the_anchors():
    X, noise = normal(0, 5000, 2)
    X[:, 1] = X[:, 1] > 2
    table = table_of(X, noise)
    assert np.mean(table.points[1, table.anchors[:150]] > 0) > 0.12


def test_a_group_that_is_not_the_newest_can_still_grow():
    X, noise = normal(0, 600, 40)
    table = table_of(X, np.cos(3 * X[:, 0]) * (2 + X[:, 1]) + X[:, 2] ** 2 + 0.7 * noise)
    fit = JointFit(table, [Component.fit(table, group, table.y) for group in [(0,), (2,)]])
    assert (0, 1) in proposals(Layout(table, Tuning()), fit)
