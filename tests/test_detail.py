"""Seasons, steps, heaps, codes and serial correlation, on slopes that they confound."""

import numpy as np
import pandas as pd
import pytest

import plmstruct
from benchmarks.hard_designs import DESIGNS
from benchmarks.scenarios import draw

pytestmark = pytest.mark.filterwarnings("ignore:Outlier")


@pytest.mark.parametrize("name", DESIGNS)
def test_hard_designs_are_covered_without_false_flags(name):
    covered = flagged = 0
    for seed in range(12):
        case = DESIGNS[name](np.random.default_rng(seed))
        res = plmstruct.fit(case.X, case.y, **case.options)
        low, high = res.effects.conf_int().loc[case.target]
        if case.target in res.nonlinear:
            low, high = res.average_effects().loc[case.target, ["ci_lower", "ci_upper"]]
        covered, flagged = covered + (low <= case.truth <= high), flagged + bool(set(res.nonlinear) & set(case.linear))
    assert covered >= 10 and flagged <= 2


def words(res):
    return " ".join(str(res.summary()).split())


def test_a_weekend_is_in_the_levels_of_the_weekdays():
    case = DESIGNS["weekend"](np.random.default_rng(0))
    assert "day of week(date)" in words(plmstruct.fit(case.X, case.y))


@pytest.mark.parametrize("seed", [5, 9])
def test_what_a_coarse_curve_misses_is_no_season(seed):
    sample = draw("friedman", seed, 4000)
    assert "season" not in words(plmstruct.fit(sample.X, sample.y))


@pytest.mark.parametrize("seed", [1, 3])
def test_a_season_within_clusters_stays_beside_a_curve_between_them(seed):
    rng = np.random.default_rng(seed)
    cluster = np.arange(4000) // 50
    X = pd.DataFrame({"a": rng.normal(size=80)[cluster], "x": rng.uniform(0, 100, 4000)})
    y = 2 * X.a**2 + rng.normal(size=80)[cluster] + 0.3 * np.sin(X.x) + rng.normal(size=4000)
    assert "season(x" in words(plmstruct.fit(X, y, groups=cluster))


def test_a_surface_does_not_flag_a_variable_with_the_kink_of_another():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150_000, 3))
    assert plmstruct.fit(X, 4 * np.abs(X[:, 0]) + X[:, 1] + rng.normal(size=150_000)).nonlinear == ["x1"]


def test_a_step_is_placed_between_the_right_two_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 20_000)
    res = plmstruct.fit(x, (x > 61.803) + np.sin(x / 10) + 0.1 * rng.standard_normal(20_000))
    (label,) = res.jumps.index
    assert x[x < 61.803].max() - 1e-4 < float(label.split()[-1]) < x[x > 61.803].min() + 1e-4
    assert res.jumps.estimate[label] == pytest.approx(1, abs=0.03)


def test_irregular_heaps_get_their_own_levels():
    rng = np.random.default_rng(0)
    hours = rng.integers(1, 61, 4000)
    level = rng.normal(0, 0.4, 61)[hours]
    X = pd.DataFrame({"hours": hours, "x": level + 0.5 * rng.standard_normal(4000)})
    res = plmstruct.fit(X, level + rng.standard_normal(4000))
    assert "heaps(hours)" in words(res) and abs(res.params.x) < 3 * res.bse.x


def test_fast_waves_without_a_period_are_resolved():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 4000)
    pattern = sum(np.sin(2 * np.pi * cycles * t + rng.uniform(0, 6.3)) for cycles in np.arange(12, 36, 0.7)) / 12
    X = pd.DataFrame({"t": t, "x": 3 * pattern + rng.standard_normal(4000)})
    res = plmstruct.fit(X, pattern + rng.standard_normal(4000))
    assert "waves(t)" in words(res) and abs(res.params.x) < 3 * res.bse.x


def test_a_season_too_faint_to_show_in_y_is_still_controlled_for():
    rng, day = np.random.default_rng(0), np.arange(3000)
    X = pd.DataFrame({"day": day, "x": 3 * np.sin(2 * np.pi * day / 30) + rng.standard_normal(3000)})
    assert plmstruct.fit(X, rng.standard_normal(3000)).controls["x"] == ["season(day, period 30)"]


def test_far_codes_get_a_level_and_are_counted():
    case = DESIGNS["coded_scale"](np.random.default_rng(0))
    res = plmstruct.fit(case.X, case.y)
    assert res.nonlinear == ["x"] and "30 row(s) of x lie far from the others, at 99" in words(res)
    assert res.predict([[99]]) == pytest.approx(case.y[:30].mean())


def test_time_is_taken_from_a_date_and_survives_shuffling():
    case = DESIGNS["serial"](np.random.default_rng(0))
    order = np.random.default_rng(0).permutation(500)
    res, shuffled = plmstruct.fit(case.X, case.y), plmstruct.fit(case.X.iloc[order], case.y[order])
    np.testing.assert_allclose(res.bse, shuffled.bse)
    assert res.plm.cov_type == "HAC"
    named = plmstruct.fit_formula("y ~ x + z + w", case.X.assign(y=case.y), time="date")
    assert (
        named.bse.x > 1.3 * named.fit_plm("HC3").bse.x
        and plmstruct.fit(case.X, case.y, time=False).plm.cov_type == "HC3"
    )


def confounded(rng, s, pattern, noise=0.3):
    x = pattern + noise * rng.standard_normal(len(s))
    return pd.DataFrame({"s": s, "x": x}), 0.5 * x + pattern + noise * rng.standard_normal(len(s))


@pytest.mark.parametrize("seed", range(3))
def test_a_staircase_is_steps_and_no_season(seed):
    rng = np.random.default_rng(seed)
    s = rng.uniform(size=2000)
    res = plmstruct.fit(*confounded(rng, s, np.floor(6 * s)))
    assert len(res.jumps) == 5 and abs(res.params.x - 0.5) < 3 * res.bse.x


def test_a_product_does_not_hide_steps():
    flagged = 0
    for rng in map(np.random.default_rng, range(20)):
        s = rng.uniform(size=2000)
        pattern = np.array([0, 1, 2, 1, 0, 1.0])[np.searchsorted([0.15, 0.27, 0.5, 0.62, 0.85], s)]
        flagged += "x" in plmstruct.fit(*confounded(rng, s, pattern)).nonlinear
    assert flagged <= 4


def test_a_spiky_season_is_found_at_its_own_period():
    rng = np.random.default_rng(0)
    s = rng.integers(3000, size=3000)
    res = plmstruct.fit(*confounded(rng, s, 2.0 * (s % 50 < 3), noise=1.0))
    assert "season(s, period 50)" in words(res) and abs(res.params.x - 0.5) < 3 * res.bse.x


def test_levels_by_month_need_no_period_shorter_than_the_lattice():
    rng, month = np.random.default_rng(11), pd.date_range("2015", periods=365).month.to_numpy()
    assert "s" in plmstruct.fit(*confounded(rng, month, rng.normal(size=13)[month], noise=0.5)).nonlinear


def test_the_year_beside_a_date_keeps_its_steps():
    rng, dates = np.random.default_rng(0), pd.date_range("2005", periods=3650)
    X, y = confounded(rng, dates, rng.normal(size=10)[dates.year - 2005])
    res = plmstruct.fit(X.assign(year=dates.year), y)
    assert "year" in res.nonlinear and abs(res.params.x - 0.5) < 3 * res.bse.x


@pytest.mark.parametrize("codes", [[9], [-1], [8, 9]])
def test_codes_beside_a_full_scale_get_their_own_levels(codes, rng):
    x = rng.integers(1, 6, 1000)
    y = 0.5 * x + 0.5 * rng.standard_normal(1000)
    x[:60] = np.resize(codes, 60)
    assert plmstruct.fit(x, y).effects.params.x1 == pytest.approx(0.5, abs=0.05)


def test_covariates_of_clusters_do_not_use_the_clusters_up():
    flagged, cluster = 0, np.arange(1200) % 40
    for rng in map(np.random.default_rng, range(30)):
        X = np.c_[rng.normal(size=(40, 4))[cluster], rng.normal(size=1200)]
        y = X.sum(axis=1) + rng.normal(size=40)[cluster] + rng.normal(size=1200)
        flagged += bool(plmstruct.fit(X, y, groups=cluster).nonlinear)
    assert flagged <= 3
