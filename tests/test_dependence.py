"""Panels, several ways of clustering, serial correlation and surveys."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter

import plmstruct
from benchmarks.open_designs import DEPENDENCE, SURVEYS
from plmstruct.dependence.serial import andrews_lags

REFERENCE = Path(__file__).parent / "reference"
pytestmark = pytest.mark.filterwarnings("ignore:Standard errors rest on", "ignore:Outlier", "ignore:One or two")


@pytest.mark.parametrize("name", DEPENDENCE | SURVEYS)
def test_intervals_and_verdicts_keep_their_level(name):
    draws = 200 if name == "pareto_covariate" else 40  # that one is quick, and near the bounds
    covered = flagged = 0
    for seed in range(draws):
        case = (DEPENDENCE | SURVEYS)[name](np.random.default_rng(seed))
        res = plmstruct.fit(case.X, case.y, **case.options)
        low, high = res.effects.conf_int().loc["x"]
        covered += low < case.truth < high
        flagged += "x" in res.nonlinear
    assert covered >= 0.85 * draws and flagged <= 0.1 * draws


def test_the_order_of_absorb_does_not_matter(rng):
    case = DEPENDENCE["year_before_firm"](rng)
    first, second = (plmstruct.fit(case.X, case.y, absorb=case.options["absorb"][::way]) for way in (1, -1))
    np.testing.assert_allclose(first.conf_int(), second.conf_int())
    assert first.plm.df_resid_inference == 49


def test_stated_groups_are_kept_beside_time(rng):
    case = DEPENDENCE["eight_units_with_time"](rng)
    with pytest.warns(plmstruct.PLMWarning, match="only 8 clusters"):
        plm = plmstruct.fit(case.X, case.y, groups=case.options["absorb"], **case.options).plm
    assert (plm.cov_type, plm.df_resid_inference) == ("cluster", 7)


@given(seed=st.integers(0, 999), cov_type=st.sampled_from([None, "cluster"]))
def test_two_way_covariances_are_positive_and_at_least_one_way(seed, cov_type):
    rng = np.random.default_rng(seed)
    groups = np.column_stack(np.divmod(np.arange(240), 12))
    X = pd.DataFrame(rng.normal(size=(240, 10))).add_prefix("x")
    res = plmstruct.fit(X, rng.normal(size=240), groups=groups, linear=list(X))
    assert np.linalg.eigvalsh(res.fit_plm(cov_type).cov_params())[0] > 0
    assert (res.bse >= res.fit_plm(cov_kwds={"groups": groups[:, 1]}).bse * (1 - 1e-9)).all()


@pytest.mark.parametrize("rho", [0.8, -0.8])
def test_lags_are_andrews_for_an_autoregression(rng, rho):
    periods = 20_000
    scores = lfilter([1], [1, -rho], rng.normal(size=(1, periods)))
    theirs = 1.1447 * (4 * rho**2 / (1 - rho**2) ** 2 * periods) ** (1 / 3)
    assert andrews_lags(np.arange(periods), scores) == pytest.approx(theirs, rel=0.07)


def test_period_effects_do_not_hide_the_lags(rng):
    case = DEPENDENCE["long_panel"](rng)
    assert plmstruct.fit(case.X, case.y, **case.options).fit_plm("HAC").cov_kwds["maxlags"] > 15


def test_a_slope_that_few_rows_carry_has_few_degrees_of_freedom(rng):
    case = DEPENDENCE["pareto_covariate"](rng)
    res = plmstruct.fit(case.X, case.y)
    weights = res.plm.model.pinv_wexog[0]
    df = max((weights @ weights) ** 2 / np.sum(weights**4), 2)
    assert df < 10 and f"few df: x ({df:.1f})" in " ".join(str(res.summary()).split())
    assert res.conf_int().loc["x", 1] == pytest.approx(res.params.x + stats.t.isf(0.025, df) * res.bse.x)


@pytest.mark.parametrize("name", ["gaussian", "logit", "subgroup"])
def test_with_every_variable_held_a_survey_is_svyglm(name):
    table = pd.read_csv(REFERENCE / "survey.csv")
    theirs = pd.read_csv(REFERENCE / "svyglm.csv").query("fit == @name")
    res = plmstruct.fit_formula(
        f"{'event' if name == 'logit' else 'y'} ~ a + b",
        table,
        linear=["a", "b"],
        family="logit" if name == "logit" else "gaussian",
        strata="stratum",
        groups="unit",
        weights=table.w * (table.inside if name == "subgroup" else 1),
    )
    with pytest.warns(plmstruct.PLMWarning, match="1 of the strata have one sampling unit"):
        np.testing.assert_allclose([res.params, res.bse], [theirs.slope, theirs.error], rtol=1e-6)
    assert res.plm.df_resid_inference == (13 if name == "subgroup" else 14)
    assert "give the others the weight 0" in " ".join(str(res.summary()).split())


def test_sampling_units_may_be_numbered_across_strata_or_be_the_rows(rng):
    case = SURVEYS["15_strata_of_2"](rng)
    across = case.options | {"groups": case.options["groups"] + 2 * case.options["strata"]}
    np.testing.assert_allclose(*(plmstruct.fit(case.X, case.y, **options).bse for options in (case.options, across)))
    by_rows = plmstruct.fit(case.X, case.y, strata=case.options["strata"]).plm
    assert by_rows.df_resid_inference == len(case.y) - 15


@pytest.mark.parametrize("options", [{"time": np.arange(300)}, {"groups": np.arange(600).reshape(300, 2) % 7}])
def test_strata_refuse_what_they_cannot_be_combined_with(curved, options):
    with pytest.raises(ValueError, match="strata"):
        plmstruct.fit(*curved, strata=np.arange(300) % 5, **options)
