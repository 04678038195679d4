import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import plmstruct

N = 1500
FAMILIES = {
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "poisson": sm.families.Poisson(),
}


def data(family, seed=0, n=N, bend=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=n), "b": rng.uniform(-2, 2, n), "d": rng.integers(2, size=n)})
    mean = FAMILIES[family].link.inverse(0.6 * X.a - 0.3 * X.b + 0.5 * X.d + bend * (X.b**2 - 1.3))
    return X, rng.poisson(mean * rng.gamma(2, 0.5, n)) if family == "poisson" else 1.0 * (rng.random(n) < mean)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cov_type", [None, "nonrobust", "cluster"])
def test_with_every_variable_held_it_is_statsmodels_glm(family, cov_type):
    (X, y), offset = data(family), np.linspace(-0.3, 0.3, N)
    keywords = {"groups": np.arange(N) % 40} if cov_type == "cluster" else None
    res = plmstruct.fit(X, y, family=FAMILIES[family], offset=offset, linear=list(X))
    glm = sm.GLM(y, sm.add_constant(X), FAMILIES[family], offset).fit(
        cov_type=cov_type or "HC0", cov_kwds=keywords, tol=1e-13
    )
    errors = glm.bse
    if cov_type == "nonrobust":  # GLM takes the expected information here; Probit, and we, the observed
        errors = np.sqrt(np.linalg.inv(-glm.model.hessian(glm.params, scale=1, observed=True)).diagonal())
    ours = res.fit_plm(cov_type, keywords)
    np.testing.assert_allclose([ours.params, ours.bse], [glm.params[1:], errors[1:]], rtol=1e-6)
    np.testing.assert_allclose(res.predict(X, offset=offset), glm.fittedvalues, rtol=1e-6)
    with pytest.raises(ValueError, match="needs offset="):
        res.predict(X)


def test_average_effects_are_those_of_statsmodels_margins():
    X, y = data("logit")
    ours = plmstruct.fit(X, y, family="logit", linear=list(X)).average_effects(variables=list(X))
    margins = sm.Logit(y, sm.add_constant(X)).fit(disp=0, cov_type="HC0").get_margeff(dummy=True)
    np.testing.assert_allclose(ours.estimate, margins.margeff, rtol=1e-3)
    np.testing.assert_allclose(ours.std_err, margins.margeff_se, rtol=0.02)


def test_absorbed_poisson_equals_dummies_and_drops_groups_of_zeros():
    (X, y), group = data("poisson"), np.arange(N) % 50
    y = y * (group > 1)
    res = plmstruct.fit(X, y, family="poisson", absorb=group, linear=list(X))
    dummies = pd.concat([X, pd.get_dummies(group, dtype=float).iloc[:, 2:]], axis=1)[group > 1]
    glm = sm.GLM(y[group > 1], dummies, FAMILIES["poisson"]).fit(cov_type="HC0", tol=1e-13)
    np.testing.assert_allclose([res.params, res.fit_plm("HC0").bse], [glm.params[:3], glm.bse[:3]], rtol=1e-6)
    assert "2 (60 rows)" in str(res.summary()) and res.predict().mean() == pytest.approx(y[group > 1].mean())


@pytest.mark.parametrize("family", FAMILIES)
def test_the_verdict_is_on_the_scale_of_the_link(family):
    assert plmstruct.fit(*data(family, n=20_000), family=family).nonlinear == []
    res = plmstruct.fit(*data(family, bend=0.4), family=family)
    assert res.nonlinear == ["b"] and abs(res.params.a - 0.6) < 3 * res.bse.a
    assert "scale of the" in str(res.summary()) and ("ratio" in str(res.summary())) == (family != "probit")


def test_curves_on_either_scale():
    X, y = data("logit", bend=0.6)
    plm = plmstruct.fit(X, y, family="logit").fit_plm(double_selection=False)
    low, high = (plm.predict(X.assign(b=b)) for b in (0, 1.5))
    on_link, on_response = (plm.partial_effect("b", [1.5], reference=0, scale=scale) for scale in ("link", "response"))
    assert on_link.estimate.item() == pytest.approx(np.log(high / (1 - high) / low * (1 - low)).mean())
    assert on_response.estimate.item() == pytest.approx((high - low).mean(), rel=0.01)
    assert on_response.std_err.item() == pytest.approx(on_link.std_err.item() * (low * (1 - low)).mean(), rel=0.25)


def test_shares_and_labels_as_responses():
    X, y = data("logit")
    assert plmstruct.fit(X, expit(0.6 * X.a + X.d), family="logit").params.a == pytest.approx(0.6)
    labelled = plmstruct.fit(X, pd.Series(np.where(y, "Yes", "No"), name="ill"), family="logit")
    pd.testing.assert_series_equal(labelled.params, plmstruct.fit(X, y, family="logit").params)
    assert "ill = Yes" in str(labelled.summary()) and 'family="logit"' in str(plmstruct.fit(X, y).summary())


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_separation_names_the_column_and_leaves_the_other_slopes(family):
    X, y = data(family)
    rare = (np.arange(N) < 200) & (y == 0)
    with pytest.warns(plmstruct.PLMWarning, match="No estimate for rare.*separation"):
        res = plmstruct.fit(X.assign(rare=1 * rare), y, family=family, linear=[*X, "rare"])
    rest = plmstruct.fit(X[~rare], y[~rare], family=family, linear=list(X))
    np.testing.assert_allclose(res.params, rest.params, rtol=1e-3)


def test_complete_separation_and_bad_families_are_refused():
    X, y = data("logit")
    with pytest.raises(ValueError, match="Complete separation: a predict"):
        plmstruct.fit(X, X.a > 0.2, family="logit")
    with pytest.raises(ValueError, match="family must be"):
        plmstruct.fit(X, y, family=sm.families.Gamma())


def test_a_fit_that_does_not_converge_says_so(monkeypatch):
    monkeypatch.setattr("plmstruct.fitting.reml._MAX_NEWTON_STEPS", 0)
    with pytest.warns(plmstruct.ConvergenceWarning):
        plmstruct.fit(*data("poisson"), family="poisson")
