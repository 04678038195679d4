"""Maps, calendars, and values that mark groups."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plmstruct
from benchmarks.open_designs import PLACES_AND_DATES, SHARED_VALUES
from benchmarks.scenarios import draw
from plmstruct.basis.cells import nested_cells
from plmstruct.fitting.absorb import RandomEffects
from plmstruct.kernels.calendar import levels_in

pytestmark = pytest.mark.filterwarnings("ignore:Rows that share a value")


def words(res):
    return " ".join(str(res.summary()).split())


def fits(design, draws):
    cases = (design(np.random.default_rng(seed)) for seed in range(draws))
    return [plmstruct.fit(case.X, case.y, **case.options) for case in cases]


@pytest.mark.parametrize("name", PLACES_AND_DATES)
def test_a_confounder_in_place_or_time_leaves_little_bias(name):
    found = fits(PLACES_AND_DATES[name], 8)
    assert abs(np.mean([(res.effects.params.x - 0.5) / res.effects.bse.x for res in found])) < 1.2
    assert sum("x" in res.nonlinear for res in found) <= 2


@given(hours=st.lists(st.integers(-2_000_000, 2_000_000), min_size=1, max_size=50))
def test_levels_are_those_of_pandas(hours):
    when = pd.to_datetime(hours, unit="h")
    of_year = when.dayofyear - 1 + (when.month > 2) * ~when.is_leap_year
    theirs = when.hour, when.dayofweek, 24 * when.dayofweek + when.hour, when.day - 1, when.month - 1, of_year
    for cycle, expected in enumerate(theirs):
        np.testing.assert_array_equal(levels_in(np.array(hours) / 24, cycle), expected)


def test_a_calendar_is_named_drawn_predicted_and_exported(rng):
    case = PLACES_AND_DATES["payday"](rng)
    res = plmstruct.fit(case.X, case.y)
    assert "day of month(when)" in words(res)
    (axes,) = (axes for axes in res.plot().axes if "day of month" in axes.get_xlabel())
    days, heights = axes.lines[0].get_data()
    assert days[heights.argmax()] == 1 and heights.max() > 2
    first, second = res.predict(pd.DataFrame({"when": pd.to_datetime(["2020-06-01", "2020-06-02"]), "x": 0}))
    assert first - second == pytest.approx(3, abs=0.7)
    assert res.to_statsmodels().params.x == pytest.approx(res.params.x, abs=0.02)


@pytest.mark.parametrize("names", ["Mon Tue Wed Thu Fri", "January February March April"])
def test_weekdays_and_months_are_drawn_in_their_own_order(rng, names):
    X = pd.DataFrame({"when": rng.choice(names.split(), 300)})
    axes = plmstruct.fit(X, rng.normal(size=300)).plot().axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == names.split()


def test_a_skewed_variable_gets_an_axis_that_shows_its_rows(rng):
    X = pd.DataFrame({"income": rng.lognormal(10, 1.2, 1000), "age": rng.uniform(20, 60, 1000)})
    res = plmstruct.fit(X, np.log(X.income) + X.age / 10 + rng.normal(size=1000), linear="age")
    assert [axes.get_xscale() for axes in res.plot(["income", "age"]).axes] == ["asinh", "linear"]


def test_cells_are_small_where_the_points_are_clumped(rng):
    points = np.hstack([rng.normal(0, 0.01, (2, 500)), rng.uniform(1, 2, (2, 500))])
    centres, widths = list(nested_cells(points))[5]
    in_clump = centres[0] < 0.5
    assert in_clump.sum() == 16 and widths[:, in_clump].mean() < widths[:, ~in_clump].mean() / 5


def test_a_fine_map_is_a_surface_and_is_exported(rng):
    case = PLACES_AND_DATES["fine_field"](rng)
    res = plmstruct.fit(case.X[["lat", "lon"]], case.y)
    assert "surface(lat, lon)" in repr(res) and res.interactions == [("lat", "lon")]
    assert res.to_statsmodels().rsquared > 0.8 * res.plm.rsquared
    assert len(res.plot().axes) == 3  # two curves and the map


@pytest.mark.parametrize("name", SHARED_VALUES)
def test_shared_values_are_groups_and_no_detail(name):
    found = fits(SHARED_VALUES[name], 12)
    assert sum("pass those labels as groups=" in words(res) for res in found) >= 11
    assert sum(len(res.jumps) or "The model also holds" in words(res) for res in found) <= 1
    assert sum(abs(res.effects.params.x - 0.5) < 2 * res.effects.bse.x for res in found) >= 10


def test_a_groups_level_is_predicted_but_stays_out_of_the_curve(rng):
    x = rng.normal(size=60)
    level = rng.normal(size=60)
    res = plmstruct.fit(x.repeat(20), (x + level).repeat(20) + 0.5 * rng.normal(size=1200))
    assert np.mean((res.predict(x[:, None]) - x - level) ** 2) < 0.03
    assert res.nonlinear == []


def test_a_true_season_in_repeated_dates_is_no_random_effect(rng):
    day = rng.integers(200, size=3000)
    res = plmstruct.fit(pd.DataFrame({"day": day}), np.sin(day * 2 * np.pi / 10) + rng.normal(size=3000))
    assert "season(day, period 10)" in words(res) and res.plm.cov_type == "HC3"


def test_small_groups_are_found_on_all_the_rows(rng):
    x, level = rng.normal(size=(2, 50_000)).repeat(2, axis=1)
    assert plmstruct.fit(x, x + level + rng.normal(size=100_000)).plm.cov_type == "cluster"


@given(seed=st.integers(0, 999), correlation=st.floats(0.01, 0.9))
def test_partial_absorption_whitens_a_random_effect(seed, correlation):
    groups = np.append(np.arange(5), np.random.default_rng(seed).integers(5, size=20))
    dummies = np.eye(5)[groups]
    absorber = RandomEffects(groups, np.ones(25), correlation)
    transform = np.eye(25) - absorber.effects(dummies) @ dummies.T * absorber.factors
    covariance = correlation * dummies @ dummies.T + (1 - correlation) * np.eye(25)
    np.testing.assert_allclose(transform @ covariance @ transform.T, (1 - correlation) * np.eye(25), atol=1e-12)


@pytest.mark.parametrize("seed", [20, 38])
def test_a_curve_of_a_variable_that_follows_the_calendar_does_not_hide_it(seed):
    """In these draws the curve of x gains more at once than the calendar does."""
    case = PLACES_AND_DATES["holidays"](np.random.default_rng(seed))
    assert plmstruct.fit(case.X, case.y).nonlinear == ["when"]


def test_a_map_that_no_variable_follows_costs_no_precision():
    sample = draw("friedman", 0)
    res = plmstruct.fit(sample.X, sample.y)
    assert (res.bse < 1.25 * res.fit_plm(double_selection=False).bse).all()
