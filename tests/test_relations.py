"""Columns computed from other columns: finding them, and moving them together."""

import pickle

import numpy as np
import pandas as pd
import pytest

from plmstruct.data import functions, products
from plmstruct.data.formula import read_formula
from plmstruct.data.interpolation import Interpolant
from plmstruct.data.moving import Mover
from plmstruct.data.reading import read_design
from plmstruct.data.relations import Relations, find_relations


def relations_of(**columns):
    X = pd.DataFrame(columns)
    return find_relations(read_design(X, np.arange(len(X)), many_controls=True)[0])


def six_digits(values):
    return np.array([float(f"{value:.6g}") for value in values])


CURVES = {
    "copy": lambda x: 3 - 2 * x,
    "square": lambda x: (x - 2) ** 2,
    "cubic": lambda x: (x - 1) * (x - 2) * (x - 3),
    "log": np.log,
    "hinge": lambda x: np.maximum(x - 2, 0),
    "top-coded": lambda x: np.minimum(x, 4),
}


@pytest.mark.parametrize("n", [60, 500, 30_000])
@pytest.mark.parametrize("store", [np.asarray, np.float32, six_digits])
@pytest.mark.parametrize("curve", CURVES)
def test_a_function_of_one_column_is_its_child(curve, store, n):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0.5, 0.7, n)
    assert relations_of(z=rng.normal(size=n), x=store(x), c=store(CURVES[curve](x))) == Relations({2: 1})


def test_chains_end_at_the_root_whatever_the_order_and_units():
    rng = np.random.default_rng(0)
    x = rng.integers(-10, 30, 5000).astype(float)
    for x_, unit in ((x, 1), (np.sort(x), 1e-12), (x[::-1], 1e12)):
        found = relations_of(square=unit * x_**2, size=np.abs(x_), x=x_ / unit, copy=x_ + 1e6, far=np.abs(x_) > 5)
        assert (found.parent, found.cut_from) == ({0: 2, 1: 2, 3: 2}, {4: 2})
        assert found.relatives(0) == {1, 2, 3, 4}


@pytest.mark.parametrize("n", [12, 40, 500, 30_000])
def test_close_trending_sparse_and_wild_columns_are_free(n):
    rng = np.random.default_rng(0)
    x, row = rng.normal(size=n), np.arange(n)
    found = relations_of(
        x=x,
        close=x + 1e-4 * rng.normal(size=n),
        near=x + 1e-2 * rng.normal(size=n),
        time=row,
        prices=np.cumsum(rng.exponential(size=n)),
        wild=np.where(row == 3, 1e9, rng.normal(size=n)),
        once=row == 5,
        twice=1.0 * (row == 2) - (row == 7),
    )
    assert found == Relations()


def test_one_row_that_differs_is_seen_among_many():
    x = np.random.default_rng(0).integers(-10, 10, 100_000)
    assert relations_of(x=x, square=x**2 + (np.arange(len(x)) == 777)) == Relations()


@pytest.mark.parametrize("n", [300, 50_000])
def test_dummies_and_bands_cut_from_a_variable(n):
    rng = np.random.default_rng(0)
    age, cigs = rng.uniform(18, 90, n), rng.integers(1, 21, n) * (rng.random(n) < 0.3)
    found = relations_of(
        age=age,
        cigs=cigs,
        retired=1 * (age >= 65),
        smoker=cigs > 0,
        band=pd.cut(age, [0, 30, 45, 60, 100]),
        oldest=age >= np.sort(age)[-5],
        windows=(np.abs(age - 30) < 5) | (np.abs(age - 60) < 5),
        coin=rng.random(n) < 0.5,
    )
    assert found.cut_from == {2: 0, 3: 1, 4: 0, 5: 0, 6: 0} and not found.parent


@pytest.mark.parametrize("n", [100, 20_000])
@pytest.mark.parametrize("store", [np.asarray, six_digits])
def test_products_ratios_and_centred_products(n, store):
    rng = np.random.default_rng(0)
    (a, b, c), d, level = rng.uniform(1, 5, (3, n)), rng.random(n) < 0.4, rng.integers(0, 3, n)
    made = {"a": a, "b": b, "c": c, "ab": (a - 3) * (b - 2), "ratio": a / c, "dc": d * c, "sum": a + b}
    made["noisy"] = b * c + 0.02 * rng.normal(size=n)
    found = relations_of(**{name: store(values) for name, values in made.items()}, d=d, p=level == 0, q=level == 1)
    assert found == Relations(products=((0, 1, 3), (2, 4, 0), (2, 8, 5)))
    assert found.relatives(0) == {1, 2, 3, 4} and not found.relatives(7)


def test_rare_dummies_that_share_a_row_are_no_product():
    x, row = np.random.default_rng(0).normal(size=200), np.arange(200)
    assert relations_of(x=x, once=row == 1, twice=(row == 1) | (row == 2)) == Relations()


def test_a_dozen_rows_show_a_monotone_curve():
    x = np.random.default_rng(0).uniform(1, 4, 12)
    assert relations_of(x=x, square=x**2) == Relations({1: 0})


def test_a_few_repeated_values_need_not_lie_on_a_smooth_curve():
    year = np.arange(300) % 6
    assert relations_of(year=year, prices=np.array([1, 2, 9, 10, 30, 31])[year]) == Relations({1: 0})


def test_the_size_of_a_time_stamp_does_not_make_it_a_copy_of_the_row_number():
    stamps = 1.7e9 + np.cumsum(np.random.default_rng(0).exponential(size=500))
    assert relations_of(row=np.arange(500), stamp=stamps) == Relations()


def test_a_label_of_a_few_clusters_is_not_cut_from_their_size():
    cluster = np.arange(600) % 5
    assert relations_of(size=cluster**2, treated=cluster % 2) == Relations()


def test_a_year_is_cut_from_a_date_but_a_rounded_logarithm_is_a_curve():
    day = np.arange(1000.0, 5000)
    assert relations_of(day=day, year=day // 365) == Relations(cut_from={1: 0})
    assert relations_of(day=day, log=np.log(day).round(2)) == Relations({1: 0})


def test_a_third_value_outside_the_sample_makes_a_column_no_dummy():
    x = np.append(np.arange(100_000) % 2, 2)
    assert relations_of(x=x, double=2 * x) == Relations({1: 0})


def test_products_are_not_sought_with_more_columns_than_rows(monkeypatch):
    monkeypatch.delattr(products, "_suspects")
    X = np.random.default_rng(0).normal(size=(40, 30))
    assert relations_of(**{f"x{j}": x for j, x in enumerate(X)}) == Relations()


def test_lone_and_nested_dummies_are_ruled_out_without_checking_each_pair(monkeypatch):
    monkeypatch.delattr(functions, "_log_chance")
    monkeypatch.delattr(products, "_is_product")
    x, hidden = np.random.default_rng(0).random((2, 500))
    found = relations_of(x=x, lone=np.arange(500) == 5, few=hidden < 0.1, more=hidden < 0.3)
    assert found == Relations()


def test_interpolation_is_exact_for_a_square_and_straight_beyond_the_data():
    x = np.array([-3.0, -1, 0, 2, 3])
    np.testing.assert_allclose(Interpolant(x, x**2)(np.array([-2.5, 0.5, 5])), [6.25, 0.25, 9 + 2 * 6])


def test_interpolation_does_not_overshoot_at_a_hinge():
    x = np.arange(10.0)
    assert Interpolant(x, np.maximum(x - 5, 0))(np.linspace(0, 9, 100)).min() == 0


def test_interpolation_keeps_the_slope_of_rounded_values():
    x = np.random.default_rng(0).uniform(1, 4, 50_000)
    curve, points = Interpolant(x, six_digits(x**2)), np.linspace(1.5, 3.5, 50)
    np.testing.assert_allclose((curve(points + 1e-6) - curve(points)) / 1e-6, 2 * points, rtol=0.02)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 4, 400), rng.normal(size=400)
    data = pd.DataFrame({"x": x, "z": z, "d": rng.integers(0, 2, 400), "g": rng.choice(list("pqr"), 400)})
    return data.assign(square=x**2, xz=x * z, high=x > 3, y=np.where(np.arange(400) == 9, np.nan, z + x))


def mover_of(formula, table):
    design, source, _, _ = read_formula(formula, table, {})
    return design, source, pickle.loads(pickle.dumps(Mover(design, source, find_relations(design))))


@pytest.mark.parametrize(
    "terms, name, followers",
    [
        ("x + z + g", "x", 0),
        ("x + z + square + xz + high", "x", 1),
        ("x * z + I(x * z * d) + d:I(x**2) + I(x**2)", "x", 4),
        ("x + bs(x, df=4) + g:x", "x", 6),
        ("x + d + d:square + d:center(x) + z:log(square)", "x", 3),
        ("log(x) + z + z:x + z:log(x) + I(z / x) + square", "log(x)", 4),
        ("x + log(x) + square", "log(x)", 2),
        ("C(g) * x + I(z * (g == 'q'))", "C(g)", 3),
        ("g * x + g:d", "g", 5),
        ("d + x + C(d):x + I(d * z)", "d", 2),
    ],
)
def test_moving_a_variable_equals_reading_the_changed_table(table, terms, name, followers):
    design, source, mover = mover_of(f"y ~ {terms}", table)
    v, raw = design.names.index(name), source.inputs[name][0]
    for rows in (slice(5, 60), np.array([3, 3, 200, 7, 3])):
        changed = table[source.kept].iloc[rows].reset_index(drop=True)
        changed[raw] = np.resize({"x": [1.5, 2.25, 3.5], "g": ["r", "p", "q"], "d": [1, 0]}[raw], len(changed))
        expected = source.encode(changed.assign(square=changed.x**2))[0]
        np.testing.assert_allclose(mover.moved(v, rows, expected[v]), expected, rtol=1e-5, atol=1e-9)
    assert len(mover.followers(v)) == followers


def test_means_lags_and_cut_dummies_stay_as_fitted(table):
    design, _, mover = mover_of("y ~ x + I((x - x.mean()) * z) + lag(x) + I(x > 3) + z:I(x > 3) + z", table)
    moved = mover.moved(0, slice(0, 50), design.values[0, :50] + 1)
    np.testing.assert_allclose(moved[1], design.values[1, :50] + design.values[-1, :50])
    np.testing.assert_array_equal(moved[2:], design.values[2:, :50])
    assert mover.followers(0) == [1]


@pytest.mark.parametrize(
    "term, slope",
    [
        ("I(x * lag(z))", lambda t: t.z.shift()),
        ("I(z * (x - x.groupby(g).transform('mean')))", lambda t: t.z),
        ("I(z * center(x / x.max()))", lambda t: t.z / t.x.max()),
        ("I(z * x.apply(lambda value: abs(value)))", lambda t: t.z),
    ],
)
def test_a_term_that_looks_at_other_rows_still_follows(table, term, slope):
    design, source, mover = mover_of(f"y ~ x + {term}", table)
    rows = np.array([4, 4, 100])
    change = mover.moved(0, rows, design.values[0, rows] + 1)[1] - design.values[1, rows]
    np.testing.assert_allclose(change, slope(table)[source.kept].iloc[rows])


def test_days_since_the_first_date_follow_the_date(table):
    table["day"] = pd.Timestamp("2020") + pd.to_timedelta(np.arange(400), unit="D")
    design, _, mover = mover_of("y ~ day + I((day - day.min()).dt.days * z)", table)
    change = mover.moved(0, slice(5), design.values[0, :5] + 1)[1] - design.values[1, :5]
    np.testing.assert_allclose(change, table.z[:5])


def test_a_rank_does_not_move_its_input(table):
    assert mover_of("y ~ x.rank() + x:z", table)[2].followers(0) == []


def test_a_basis_that_is_rebuilt_on_each_table_follows_by_interpolation(table):
    def halves(x):
        return np.column_stack([np.minimum(x, x.median()), np.maximum(x, x.median())])

    design, source, _, _ = read_formula("y ~ x + z:halves(x)", table, {"halves": halves})
    mover = Mover(design, source, find_relations(design))
    x, z, rows = design.values[0], table.z[source.kept].to_numpy(), np.argsort(design.values[0])[:5]
    np.testing.assert_allclose(mover.moved(0, rows, x[rows] + 0.5)[1], (z * (x + 0.5))[rows], rtol=1e-4)


def test_a_square_of_both_signs_does_not_move_its_input(table):
    design, _, mover = mover_of("y ~ z + I(z**2) + d:I(z**2)", table)
    assert mover.followers(1) == [2]
    np.testing.assert_allclose(mover.moved(1, slice(None), np.ones(design.n))[2], table.d.drop(9))


def test_terms_are_held_where_they_have_no_value(table):
    design, _, mover = mover_of("y ~ x + bs(x, df=4) + z:log(x)", table)
    low = np.full(3, design.values[0].min())
    np.testing.assert_allclose(mover.moved(0, slice(3), low - 5)[1:], mover.moved(0, slice(3), low)[1:])


def test_a_hand_built_square_follows_without_a_formula(table):
    design, source = read_design(table[["x", "square", "high", "z"]], table.z + table.x)
    mover = Mover(design, source, find_relations(design))
    assert [mover.followers(v) for v in range(4)] == [[1], [], [], []]
    np.testing.assert_allclose(mover.moved(0, np.array([0, 0]), np.array([2.0, 3.0]))[1], [4, 9])
