"""Seasons, steps, heaps, codes and serial correlation, on slopes that they confound."""

import numpy as np
import pandas as pd
import pytest

import plmstruct
from benchmarks.hard_designs import DESIGNS

pytestmark = pytest.mark.filterwarnings("ignore:Outlier")


@pytest.mark.parametrize("name", DESIGNS)
def test_hard_designs_are_covered_without_false_flags(name):
    covered = flagged = 0
    for seed in range(12):
        case = DESIGNS[name](np.random.default_rng(seed))
        res = plmstruct.fit(case.X, case.y, **case.options)
        low, high = res.effects.conf_int().loc[case.target]
        covered, flagged = covered + (low <= case.truth <= high), flagged + bool(set(res.nonlinear) & set(case.linear))
    assert covered >= 10 and flagged <= 2


def words(res):
    return " ".join(str(res.summary()).split())


def test_a_weekday_is_a_season_of_seven_days():
    case = DESIGNS["weekend"](np.random.default_rng(0))
    assert "season(date, period 7)" in words(plmstruct.fit(case.X, case.y))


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
    assert named.bse.x > 1.3 * named.fit_plm("HC3").bse.x and plmstruct.fit(case.X, case.y, time=False).plm.cov_type == "HC3"
