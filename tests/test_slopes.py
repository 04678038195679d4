"""One slope for every variable, and what it is adjusted for."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import plmstruct
from benchmarks.open_designs import SLOPES, Case, many_small_controls
from plmstruct.inference import controls


def bent(seed=0, n=2000):
    """Given z, x is standard normal, so the slope of exp(x / 2) is the mean of its derivative (Stein's lemma)."""
    rng = np.random.default_rng(seed)
    z = rng.uniform(-1, 1, n)
    X = pd.DataFrame({"x": z**2 + rng.normal(size=n), "z": z, "g": rng.choice(list("abc"), n)})
    y = np.exp(X.x / 2) + np.sin(3 * z) + (X.g == "b") * (1 + z) + 0.3 * rng.normal(size=n)
    return X, y


def test_slopes_equal_separate_dense_regressions():
    """The plain way: for each variable, build the matrix without its own terms, and invert it."""
    res = plmstruct.fit(*bent(n=400))
    model, adjusted = res._study.model, res._study._adjustment.fit
    sample, width = model.fit.sample, len(model.fit.columns)
    matrix = model.basis.evaluate(model.design.values, np.array(adjusted.columns))
    errors = model.fit.residual / (1 - model.fit.leverage)
    assert set(res.nonlinear) == {"x", "z", "g"}
    for slope in model.slopes:
        own = model.basis.holds(np.array(adjusted.columns), [slope.variable]) & (adjusted.penalties > 0)
        kept, penalties = matrix[~own], adjusted.penalties[~own]
        inverse = np.linalg.inv(kept @ kept.T + np.diag(penalties))
        once = inverse[np.flatnonzero(~own).tolist().index(adjusted.columns.index(slope.column))]
        missed = once * penalties * (np.flatnonzero(~own) >= width)
        loadings = once + inverse @ missed
        weights = slope.scale * loadings @ kept

        curvature = (model.fit.coefficients * own[:width]) @ matrix[:width]
        value = slope.scale * model.fit.coefficients[model.fit.columns.index(slope.column)]
        value += weights @ (model.fit.residual + curvature)
        misfit = (curvature - kept.T @ inverse @ kept @ curvature) / (1 - adjusted.edf.sum() / sample.n)
        imbalance = (kept @ weights)[penalties > 0]
        bias = model.fit.scale * model.fit.inflation * np.sum(imbalance**2 / penalties[penalties > 0])
        error = np.sqrt(np.sum((weights * (errors + misfit)) ** 2) + bias)
        np.testing.assert_allclose(
            [res.effects.params[slope.label], res.effects.bse[slope.label]], [value, error], 1e-5
        )


def test_a_curved_variables_slope_is_robinsons_and_its_error_is_its_spread():
    z = np.linspace(-1, 1, 2001)
    truth = np.mean(np.exp(z**2 / 2 + 1 / 8)) / 2
    fits = [plmstruct.fit(*bent(seed, 500)).effects for seed in range(100)]
    values, errors = np.array([[found.params.x, found.bse.x] for found in fits]).T
    assert abs(values.mean() - truth) < 3 * values.std() / 10
    assert errors.mean() == pytest.approx(values.std(), rel=0.2)


@pytest.mark.parametrize("options", [{"alpha": 1e-200}, {"nonlinear": "x"}, {"linear": "x"}, {"treatment": "x"}])
def test_the_verdict_does_not_decide_what_is_estimated(options):
    X, y = bent()
    base, other = plmstruct.fit(X, y).effects, plmstruct.fit(X, y, **options).effects
    assert list(other.params.index) == ["x", "z", "g[T.b]", "g[T.c]"]
    assert abs(other.params.x - base.params.x) < base.bse.x


def test_params_are_the_linear_part_of_the_effects(curved):
    res = plmstruct.fit(*curved)
    assert list(res.params.index) == ["a", "c"] and list(res.effects.params.index) == ["a", "b", "c"]
    np.testing.assert_allclose(res.effects.params[["a", "c"]], res.params)
    np.testing.assert_allclose(res.effects.cov_params().loc[["a", "c"], ["a", "c"]], res.plm.cov_params())


@pytest.mark.parametrize("family", ["logit", "probit", "poisson"])
def test_under_a_link_the_slope_is_that_of_the_glm_with_the_variable_linear(family, rng):
    X = pd.DataFrame(rng.uniform(-2, 2, (6000, 2)), columns=["x", "z"])
    predictor = 0.8 * np.abs(X.x + 0.7) - 0.4 * X.z**2 - 0.5
    link = {"logit": sm.families.links.Logit, "probit": sm.families.links.Probit}.get(family)
    theirs = sm.families.Binomial(link()) if link else sm.families.Poisson()
    mean = theirs.link.inverse(predictor)
    y = 1.0 * (rng.random(6000) < mean) if link else rng.poisson(mean)
    res = plmstruct.fit(X, y, family=family)
    glm = sm.GLM(y, sm.add_constant(X.assign(square=X.z**2)), theirs).fit(cov_type="HC0")
    assert "x" in res.nonlinear and abs(res.effects.params.x - glm.params.x) < 0.3 * glm.bse.x
    assert res.effects.bse.x == pytest.approx(glm.bse.x, rel=0.04)
    alone, glm = plmstruct.fit(X[["x"]], y, family=family), sm.GLM(y, sm.add_constant(X.x), theirs).fit(cov_type="HC0")
    np.testing.assert_allclose(
        [alone.effects.params.x, alone.fit_plm("HC0").effects.bse.x], [glm.params.x, glm.bse.x], 1e-3
    )


def test_the_classical_error_of_a_slope_counts_its_curvature():
    res = plmstruct.fit(*bent())
    assert res.fit_plm("nonrobust").effects.bse.x == pytest.approx(res.effects.bse.x, rel=0.1)


def test_straight_is_the_share_that_a_line_carries(rng):
    X = pd.DataFrame(rng.normal(size=(4000, 3)), columns=["line", "u", "half"])
    res = plmstruct.fit(X, X.line + X.u**2 + X.half + X.half**2 / 2**0.5 + 0.5 * rng.normal(size=4000))
    np.testing.assert_allclose(res.structure.straight, [1, 0, 0.5], atol=0.04)
    row = next(line for line in str(res.summary()).split("Slopes of nonlinear")[1].splitlines() if "half" in line)
    assert row.split()[-1] == f"{res.structure.straight.half:.2f}"


def mean_t_value(design, draws):
    """The mean of the estimate's miss over its error, which has the standard deviation draws^-1/2 if it is right."""
    misses = []
    for case in (design(np.random.default_rng(seed)) for seed in range(draws)):
        res = plmstruct.fit(case.X, case.y, **case.options)
        value, error = res.effects.params.x, res.effects.bse.x
        if case.estimand == "average":
            value, error = res.average_effects(variables="x").iloc[0, :2]
        misses.append((value - case.truth) / error)
    return np.mean(misses)


@pytest.mark.parametrize("name", SLOPES)
def test_faint_and_many_confounders_leave_no_bias(name):
    assert abs(mean_t_value(SLOPES[name], 12)) < 0.9


@pytest.mark.parametrize("count", [33, 34, 50, 75])
def test_controls_pass_gradually_to_selection(count):
    assert abs(mean_t_value(lambda rng: many_small_controls(rng, 100, count), 12)) < 0.9


def test_the_search_for_controls_repeats_until_nothing_passes(rng, monkeypatch):
    monkeypatch.setattr(controls, "_TESTED_COLUMNS", 4)
    Z = pd.DataFrame(rng.uniform(-1, 1, (2000, 7))).add_prefix("z")
    X = Z.assign(x=np.cos(13 * Z).sum(axis=1) + rng.normal(size=2000))
    found = " ".join(plmstruct.fit(X, rng.normal(size=2000)).controls["x"])
    assert all(name in found for name in Z)


@pytest.mark.parametrize("kind, too_little, enough", [("triple", 0.0026, 0.006), ("levels", 0.02, 0.05)])
def test_a_control_must_explain_a_share_of_its_variable(rng, kind, too_little, enough):
    X = pd.DataFrame(rng.choice([-1, 1], (10_000, 3)), columns=["a", "b", "c"]).assign(k=rng.integers(60, size=10_000))
    columns = X[["a", "b", "c"]].prod(axis=1).to_frame() if kind == "triple" else pd.get_dummies(X.k, dtype=float)
    pattern = columns @ rng.normal(size=columns.shape[1])
    noise = sm.OLS(rng.normal(size=10_000), columns).fit().resid
    for share in (too_little, enough):
        x = share**0.5 * pattern / pattern.std() + noise / noise.std()
        assert bool(plmstruct.fit(X.assign(x=x), rng.normal(size=10_000)).controls["x"]) == (share == enough)


def test_faint_jumps_at_mass_points_are_adjusted_for():
    def design(rng):
        Z = pd.DataFrame(rng.exponential(size=(1000, 10)) ** 3 * (rng.random((1000, 10)) < 0.6)).add_prefix("z")
        pattern = 0.2 * (Z == 0).sum(axis=1)
        x = pattern + rng.normal(size=1000)
        return Case(Z.assign(x=x), 0.5 * x + pattern + rng.normal(size=1000))

    assert abs(mean_t_value(design, 20)) < 0.6


@pytest.mark.filterwarnings("ignore:Outlier")
def test_a_code_in_a_held_control_is_adjusted_for(rng):
    z, coded = rng.normal(size=2000), np.arange(2000) % 20 == 0
    pattern = np.where(coded, 0, z) + coded * np.arange(2000) % 40 / 10
    X = pd.DataFrame({"z": np.where(coded, 999 - np.arange(2000) % 40 / 20, z), "x": pattern + rng.normal(size=2000)})
    res = plmstruct.fit(X, 0.5 * X.x + pattern + rng.normal(size=2000), linear="z")
    assert abs(res.effects.params.x - 0.5) < 2.5 * res.effects.bse.x


def test_standing_controls_do_not_use_up_few_clusters(rng, monkeypatch):
    monkeypatch.setattr(controls, "_search", lambda adjustment, _: (adjustment, {}))
    cluster = np.arange(3000) % 30
    X = pd.DataFrame(rng.normal(size=(30, 6))[cluster]).add_prefix("x")
    y = X.sum(axis=1) + rng.normal(size=30)[cluster] + rng.normal(size=3000)
    res, plain = plmstruct.fit(X, y, groups=cluster), plmstruct.fit(X, y, groups=cluster, linear=list(X))
    assert (res.effects.bse < 1.5 * plain.bse).all()


def test_the_summary_says_what_the_estimates_were_adjusted_for(curved):
    def sentence(**options):
        return " ".join(str(plmstruct.fit(*curved, **options).summary()).split()).split("Every estimate is")[1]

    assert "a curve of each other variable, and the product of each pair" in sentence()
    assert sentence(linear=["a", "b", "c"]) == " adjusted for the model's other terms."


def test_a_collinear_curve_is_one_of_its_partners_own_terms(rng):
    X = pd.DataFrame(rng.uniform(size=(2000, 2)), columns=["a", "b"])
    y = X.a + np.sin(4 * (X.a + X.b)) + 0.1 * rng.normal(size=2000)
    with pytest.warns(plmstruct.PLMWarning, match="No estimate for total.*collinear with a, b"):
        with_total = plmstruct.fit(X.assign(total=X.a + X.b), y).effects
    without = plmstruct.fit(X, y).effects
    assert ((with_total.params - without.params).abs() < without.bse).all()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_curved_variables_slope_includes_its_written_product(rng, family):
    a = rng.uniform(-2, 2, 3000)
    data = pd.DataFrame({"a": a, "d": 1 * (a + rng.normal(size=3000) > 0)})
    data["y"] = rng.poisson(np.exp(0.3 * a + 0.3 * a**2 + 0.5 * data.d))
    plain, product, recoded = (
        plmstruct.fit_formula(formula, data, family=family)
        for formula in ("y ~ a + d", "y ~ a * d", "y ~ a * I(1 - d)")
    )
    for res in (product, recoded):
        assert res.effects.params.a == pytest.approx(plain.effects.params.a, rel=1e-3)
    assert "do not add" in " ".join(str(product.summary()).split())


def test_average_effects_of_nothing_and_of_a_constant(rng):
    X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["x", "z"])
    y = X.x + X.z + rng.normal(size=400)
    assert plmstruct.fit(X, y, absorb=np.arange(400) // 10).average_effects(by=X.z > 0).empty
    with pytest.warns(plmstruct.PLMWarning, match="constant|no average effect"):
        assert plmstruct.fit(X.assign(one=1), y).average_effects(variables="one").isna().all(axis=None)


@pytest.mark.parametrize("shape", [np.exp, np.positive])
def test_idle_variables_are_not_significant_in_a_nearly_exact_fit(shape, rng):
    X = pd.DataFrame(rng.normal(size=(300, 5))).add_prefix("x")
    effects = plmstruct.fit(X, 3 * shape(X.x0)).effects
    assert effects.tvalues.drop("x0").abs().max() < 0.5 and effects.tvalues.x0 > 5


# Data are data


def test_the_top_arm_of_a_dose_study_is_not_a_code():
    dose = np.repeat([0, 1, 10, 100], 200)
    ill = 1.0 * (np.random.default_rng(1).random(800) < expit(-2 + 0.03 * dose))
    res = plmstruct.fit(pd.DataFrame({"dose": dose}), ill, family="logit")
    glm = sm.GLM(ill, sm.add_constant(dose), sm.families.Binomial()).fit()
    np.testing.assert_allclose([res.params.dose, res.bse.dose], [glm.params[1], glm.bse[1]], rtol=0.05)
    assert np.ptp(res.predict(pd.DataFrame({"dose": [99, 100, 101]}))) < 0.02


@pytest.mark.filterwarnings("error::plmstruct.PLMWarning")
def test_far_values_count_on_the_line_and_are_set_aside_off_it(rng):
    x = np.append(rng.normal(size=495), [40.0] * 5)
    y = 0.5 * x + rng.normal(size=500)
    on_it = plmstruct.fit(x, y)
    assert on_it.params.x1 == pytest.approx(np.polyfit(x, y, 1)[0]) and "lie on the line" in str(on_it.summary())
    with pytest.warns(plmstruct.PLMWarning, match="Outlier: 5 row.*at 40.*set aside"):
        off_it = plmstruct.fit(x, np.where(x == 40, 0, y))
    assert off_it.effects.params.x1 == pytest.approx(np.polyfit(x[:495], y[:495], 1)[0])


@pytest.mark.filterwarnings("error::plmstruct.PLMWarning")
def test_a_value_as_near_the_line_as_the_others_is_no_code(rng):
    years = rng.choice([0, *range(2, 12)], 20_000)
    y = 0.1 * years + 0.1 * np.sin(2 * years + 1) + 0.3 * rng.normal(size=20_000)
    res = plmstruct.fit(years, y)
    assert res.nonlinear == ["x1"] and res.effects.params.x1 == pytest.approx(np.polyfit(years, y, 1)[0])
    assert res.predict([[0]]) == pytest.approx(y[years == 0].mean(), abs=0.005)


def test_a_code_is_not_kept_merely_because_the_slope_is_doubtful():
    kept = 0
    for rng in map(np.random.default_rng, range(20)):
        x = rng.normal(size=500)
        with warnings.catch_warnings(record=True, action="always") as caught:
            plmstruct.fit(np.where(np.arange(500) < 25, 999, x), 0.1 * x + rng.normal(size=500))
        kept += not any("set aside" in str(warning.message) for warning in caught)
    assert kept == 0


@pytest.mark.filterwarnings("error::plmstruct.PLMWarning")
def test_a_common_far_value_is_data_and_gets_a_warning_if_it_may_be_a_code(rng):
    x = rng.normal(size=1000)
    with pytest.warns(plmstruct.PLMWarning, match="Many rows of x1.*at 999.*taken as data"):
        plmstruct.fit(np.where(np.arange(1000) < 200, 999, x), x + rng.normal(size=1000))
    dose = np.repeat([0, 1, 10, 100], 250)
    y = np.log1p(dose) + rng.normal(size=1000)
    assert plmstruct.fit(dose, y).effects.params.x1 == pytest.approx(np.polyfit(dose, y, 1)[0])


def test_a_mass_point_without_a_jump_has_no_level(rng):
    x = np.maximum(rng.normal(size=3000), 0)
    res = plmstruct.fit(x, x**2 + rng.normal(size=3000))
    assert res.nonlinear == ["x1"] and res.jumps.empty


def test_a_jump_is_found_at_its_own_value_beside_a_close_one(rng):
    x = np.concatenate([rng.uniform(0, 30, 1000), np.repeat([10, 10.0001], 500)])
    for at, label in ((10, "x1 = 10"), (10.0001, "x1 = 10.0001")):
        assert list(plmstruct.fit(x, (x == at) + 0.3 * rng.normal(size=2000)).jumps.index) == [label]


@pytest.mark.parametrize("seed", range(4))
def test_two_close_heaps_cannot_turn_an_average_effect(seed):
    rng = np.random.default_rng(seed)
    x = rng.choice([0, 3, 7, 10, 10.01, 14, 17, 21], 4000, p=[0.08, 0.08, 0.08, 0.26, 0.26, 0.08, 0.08, 0.08])
    y = 0.1 * x - 0.3 * (x > 10.005) + 0.3 * rng.normal(size=4000)
    assert plmstruct.fit(x, y).average_effects().estimate.x1 == pytest.approx(0.08, abs=0.025)


def test_the_size_of_a_batch_changes_no_control(monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 5)), columns=list("abcde"))
    X["d"] += X.a * X.b + 2 * (X.c > 0.5)
    X["e"] += np.sin(2 * X.a) * X.c
    y = X.sum(axis=1) + rng.normal(size=1500)
    together = plmstruct.fit(X, y).effects
    monkeypatch.setattr("plmstruct.inference.controls._BATCH_COLUMNS", 1)
    monkeypatch.setattr("plmstruct.discovery.scan._RESIDUALS_AT_ONCE", 1)
    apart = plmstruct.fit(X, y).effects
    assert apart.controls == together.controls and any(">=" in term for term in apart.controls["d"])
    np.testing.assert_allclose([apart.params, apart.bse], [together.params, together.bse], rtol=1e-6)
