"""Steps, codes, heaps and products: columns that are not free of one another, or not smooth."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import plmstruct
from benchmarks.scenarios import draw

pytestmark = pytest.mark.filterwarnings("error::plmstruct.PLMWarning", "ignore:No estimate for I")


def smokers(dtype=int):
    rng = np.random.default_rng(0)
    cigs = rng.integers(1, 21, 3000) * (rng.random(3000) < 0.3)
    return pd.DataFrame({"cigs": cigs, "smoker": (cigs > 0).astype(dtype)}), rng.standard_normal(3000)


@pytest.mark.parametrize("dtype", [int, bool])
def test_a_dummy_cut_from_a_count_keeps_its_own_slope(dtype):
    X, noise = smokers(dtype)
    y = -5 * X.smoker - 0.2 * X.cigs + 5 * noise
    res, oracle = plmstruct.fit(X, y), sm.OLS(y, sm.add_constant(X.astype(float))).fit()
    np.testing.assert_allclose(res.fit_plm(double_selection=False).params, oracle.params.iloc[1:])
    assert abs(res.params.iloc[1] + 5) < 3 * res.bse.iloc[1] < 30 * oracle.bse.smoker


@pytest.mark.parametrize("linear", [None, ["retired"]])
def test_a_jump_beside_a_curve_in_a_discrete_running_variable(linear):
    rng = np.random.default_rng(0)
    age = rng.integers(50, 81, 3000)
    X = pd.DataFrame({"age": age, "retired": 1 * (age >= 65)})
    res = plmstruct.fit(X, X.retired + ((age - 60) / 10) ** 2 + rng.standard_normal(3000), linear=linear)
    assert res.nonlinear == ["age"] and abs(res.params.retired - 1) < 3 * res.bse.retired < 0.5
    assert res.average_effects().estimate.age == pytest.approx(np.mean(age - 60) / 50, abs=0.04)


def test_rare_dummies_that_differ_on_a_few_rows_are_not_copies():
    rng = np.random.default_rng(2)
    a = 1.0 * (rng.random(100_000) < 0.001)
    X = pd.DataFrame({"a": a, "d": a * (rng.random(100_000) < 0.7)})
    y = X.a + X.d + rng.standard_normal(100_000)
    res = plmstruct.fit(X, y)
    np.testing.assert_allclose(res.params, sm.OLS(y, sm.add_constant(X)).fit().params.iloc[1:])
    assert set(res.structure.reason) == {"test"}


@pytest.mark.parametrize("code", [-99, 999, 9_999_999])
def test_a_code_for_missing_in_a_control_leaves_the_slope_alone(code):
    rng = np.random.default_rng(0)
    u, coded = rng.standard_normal(5000), rng.random(5000) < 0.02
    curve = np.where(coded, 0, u**2)
    X = pd.DataFrame({"d": curve + rng.standard_normal(5000), "x": np.where(coded, code, 40 + 10 * u)})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Outlier")
        res = plmstruct.fit(X, X.d + curve + rng.standard_normal(5000))
    assert res.nonlinear == ["x"] and abs(res.params.d - 1) < 3 * res.bse.d


@pytest.mark.parametrize("formula", ["y ~ d * (x + I(x**2))", "y ~ x + d + d:square + d:center(x)"])
def test_effects_run_through_products_that_hold_a_function_of_the_variable(formula):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(0, 4, 3000), "d": rng.integers(0, 2, 3000)})
    data = data.assign(square=data.x**2, y=(1 + data.d) * data.x**2 + rng.standard_normal(3000))
    res = plmstruct.fit_formula(formula, data)
    assert res.average_effects().estimate.x == pytest.approx((2 * (1 + data.d) * data.x).mean(), abs=0.15)
    assert res.partial_effect("x", [1, 3]).estimate.diff().iloc[1] == pytest.approx(8 * (1 + data.d.mean()), abs=0.3)


def test_the_curve_of_a_variable_held_linear_includes_its_square():
    x = np.random.default_rng(0).uniform(0, 4, 200)
    res = plmstruct.fit(pd.DataFrame({"x": x, "square": x**2}), x + x**2, linear=["x", "square"])
    assert res.partial_effect("x", [1, 3]).estimate.diff().iloc[1] == pytest.approx(10)


def test_a_season_is_resolved_and_a_column_for_it_serves_as_well():
    rng, day = np.random.default_rng(0), np.arange(30 * 120)
    season = np.sin(2 * np.pi * day / 120)
    X, y = pd.DataFrame({"d": season + rng.standard_normal(3600), "day": day}), season + rng.standard_normal(3600)
    res = plmstruct.fit(X, y)
    assert res.nonlinear == ["day"] and "season(day, period 120)" in " ".join(str(res.summary()).split())
    assert abs(res.params.d) < 3 * res.bse.d
    res = plmstruct.fit(X.assign(season=season), y)
    assert abs(res.params.d) < 3 * res.bse.d
    assert abs(res.effects.params.season - 1) < 3 * res.effects.bse.season


def test_cluster_effects_and_unequal_variance_are_not_taken_for_fine_detail():
    rng, clusters = np.random.default_rng(0), np.arange(4000) // 40
    X = np.column_stack([rng.standard_normal(100)[clusters], rng.standard_normal(4000)])
    y = X.sum(axis=1) + rng.standard_normal(100)[clusters] + rng.standard_normal(4000)
    sample = draw("linear_fan", 0, 4000)
    assert plmstruct.fit(X, y, groups=clusters).nonlinear == plmstruct.fit(sample.X, sample.y).nonlinear == []


def test_a_grid_of_dates_and_one_row_as_a_series():
    rng = np.random.default_rng(0)
    day = rng.integers(0, 2000, 300)
    X = pd.DataFrame({"t": pd.Timestamp("2010") + pd.to_timedelta(day, "D"), "z": rng.standard_normal(300)})
    res, dates = plmstruct.fit(X, day / 1000), pd.to_datetime(["2011-01-01", "2014-01-01"])
    for grid in (dates, list(dates)):
        table = res.partial_effect("t", grid)
        np.testing.assert_allclose(table.estimate, (np.array([365, 1461]) - day.mean()) / 1000)
        assert list(table.index) == list(dates)
    with pytest.raises(ValueError, match="'z' is given as dates"):
        res.partial_effect("z", dates)
    assert res.predict(X.assign(note="a").iloc[3]).item() == pytest.approx(day[3] / 1000)


@pytest.mark.parametrize("dtype", [int, bool])
def test_with_few_values_a_jump_cannot_be_told_from_a_curve(dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 5, 2000)
    with pytest.warns(plmstruct.PLMWarning, match="No estimate for d"):
        res = plmstruct.fit(pd.DataFrame({"x": x, "d": (x >= 3).astype(dtype)}), x**2 + rng.standard_normal(2000))
    assert res.nonlinear == ["x"] and res.params.empty


def test_a_code_at_one_end_leaves_a_real_tail_at_the_other():
    rng = np.random.default_rng(1)
    x, coded = np.append(np.exp(rng.normal(3, 0.5, 1999)), 160), np.arange(2000) % 10 == 0
    curve = np.where(coded, 0, (x / 20) ** 2)
    X = pd.DataFrame({"x": np.where(coded, -99, x), "d": curve / 2 + rng.standard_normal(2000)})
    res = plmstruct.fit(X, X.d + curve + rng.standard_normal(2000))
    assert abs(res.params.d - 1) < 3 * res.bse.d < 0.1


def test_coded_rows_are_left_out_of_the_average_effect():
    rng = np.random.default_rng(0)
    x, coded = rng.integers(0, 12, 2000), rng.random(2000) < 0.1
    y = np.where(coded, 3, x**2 / 10) + 0.3 * rng.standard_normal(2000)
    with pytest.warns(plmstruct.PLMWarning, match="Outlier: 229 row.*at 999.*set aside"):
        with_code = plmstruct.fit(np.where(coded, 999, x), y)
    without = plmstruct.fit(x[~coded], y[~coded])
    np.testing.assert_allclose(with_code.effects.params, without.effects.params)
    np.testing.assert_allclose(with_code.average_effects(), without.average_effects(), rtol=0.05)


@pytest.mark.parametrize("product", ["d:np.maximum(x - 1, 0)", "d:x:I(x**2)"])
def test_a_curve_through_a_written_product_is_the_mean_prediction(product):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.standard_normal(300), "d": rng.integers(0, 2, 300)})
    data["y"] = 10 * data.d * np.maximum(data.x - 1, 0) + rng.standard_normal(300)
    res = plmstruct.fit_formula(f"y ~ x + d + {product}", data, linear=["x", "d"])
    low, high = (res.predict(data.assign(x=x)).mean() for x in (0, 2))
    assert res.partial_effect("x", [0, 2]).estimate.diff().iloc[1] == pytest.approx(high - low)
    with pytest.warns(plmstruct.ExtrapolationWarning):
        res.partial_effect("x", [10])


def test_a_product_beside_its_parents_still_controls_for_other_slopes():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 5, 1500), rng.uniform(1, 3, 1500)
    confounder = (x * z - 6) ** 2 / 8
    X = pd.DataFrame({"x": x, "z": z, "d": confounder + rng.standard_normal(1500)})
    y = X.d + 0.05 * confounder + rng.standard_normal(1500)
    with_product, without = plmstruct.fit(X.assign(xz=x * z), y), plmstruct.fit(X, y)
    assert with_product.bse.d == pytest.approx(without.bse.d, rel=0.05)
    assert with_product.bse.d > 1.1 * with_product.fit_plm(double_selection=False).bse.d
    assert with_product.bse.xz < 0.1


def test_a_redundant_sum_neither_widens_intervals_nor_hides_a_curve():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.exponential(size=(1500, 2)), columns=["a", "b"])
    y = X.a + 2 * X.b + 0.5 * rng.standard_normal(1500)
    with pytest.warns(plmstruct.PLMWarning, match="collinear"):
        pd.testing.assert_series_equal(plmstruct.fit(X.assign(total=X.a + X.b), y).bse, plmstruct.fit(X, y).bse)
    X = pd.DataFrame({"educ": rng.integers(8, 19, 1500), "exper": rng.integers(0, 41, 1500)})
    y = 0.1 * X.educ - 0.002 * (X.exper - 20) ** 2 + 0.5 * rng.standard_normal(1500)
    with pytest.warns(plmstruct.PLMWarning, match="collinear"):
        assert plmstruct.fit(X.assign(age=X.educ + X.exper + 6), y).nonlinear == ["exper"]


def slopes_by_level(levels):
    rng = np.random.default_rng(0)
    state, (v, u, e) = rng.integers(0, levels, 4000), rng.standard_normal((3, 4000))
    product = np.linspace(-1, 1, levels)[state] * v
    X = pd.DataFrame({"state": pd.Categorical(state), "v": v, "d": product + u})
    return plmstruct.fit(X, X.d + product + 0.5 * e)


@pytest.mark.parametrize("levels", [50, 100])
def test_every_level_gets_its_own_slope(levels):
    res = slopes_by_level(levels)
    assert res.interactions == [("state", "v")] and abs(res.params.d - 1) < 3 * res.bse.d


def test_an_average_effect_is_taken_off_a_mass_point_and_the_jump_stands_beside_it():
    rng = np.random.default_rng(0)
    x = np.maximum(rng.standard_normal(4000), 0)
    res = plmstruct.fit(x, x**2 - 2 * (x == 0) + 0.5 * rng.standard_normal(4000))
    effect, jump = res.average_effects().loc["x1"], res.jumps.loc["x1 = 0"]
    assert abs(effect.estimate - 2 * x[x > 0].mean()) < 3 * effect.std_err < 0.5
    assert abs(jump.estimate + 2) < 3 * jump.std_err < 0.5
    assert "x1 = 0" in str(res.summary())
