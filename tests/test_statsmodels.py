import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.iolib.summary2 import summary_col
from statsmodels.stats import diagnostic, sandwich_covariance
from statsmodels.stats.outliers_influence import OLSInfluence

import plmstruct

NAMES = ["educ", "exper", "tenure", "female"]
FORMULA = "lwage ~ " + " + ".join(NAMES)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_linear_fit_has_the_statistics_of_statsmodels(wage1, weighted):
    weights = 1.0 + weighted * wage1.numdep
    ours = plmstruct.fit_formula(FORMULA, wage1, linear=NAMES, weights=weights if weighted else None).plm
    theirs = smf.wls(FORMULA, wage1, weights=weights).fit(cov_type="HC3", use_t=True)
    whole = "ssr scale wresid resid resid_pearson fittedvalues rsquared rsquared_adj ess mse_model llf aic bic fvalue"
    for name in [*whole.split(), "f_pvalue", "df_model", "df_resid", "uncentered_tss"]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, err_msg=name)
    for name in ("params", "bse", "pvalues", "HC1_se"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name)[NAMES], rtol=1e-6, err_msg=name)
    whitened = sm.OLS(theirs.model.wendog, pd.DataFrame(theirs.model.wexog, columns=theirs.params.index)).fit()
    expected, found = whitened.get_influence(), ours.get_influence()
    pd.testing.assert_frame_equal(found.summary_frame(), expected.summary_frame().iloc[:, 1:])
    np.testing.assert_allclose(found.cov_ratio, expected.cov_ratio)


def test_functions_of_statsmodels_accept_it(wage1):
    res = plmstruct.fit_formula(FORMULA, wage1)
    plm, clusters = res.fit_plm(double_selection=False), np.arange(len(wage1)) // 10
    np.testing.assert_allclose(sandwich_covariance.cov_hc1(plm), plm.cov_HC1, rtol=0.06, atol=1e-7)
    clustered = plm.get_robustcov_results("cluster", groups=clusters).bse ** 2
    np.testing.assert_allclose(sandwich_covariance.cov_cluster(plm, clusters).diagonal(), clustered, rtol=0.06)
    partial, whole = OLSInfluence(plm), plm.get_influence()
    assert partial.hat_matrix_diag.sum() == pytest.approx(len(plm.params))
    assert np.corrcoef(partial.dfbetas[:, 0], whole.dfbetas[:, 0])[0, 1] > 0.99
    np.testing.assert_allclose(plm.get_prediction().predicted_mean, plm.fittedvalues)


def test_diagnostics_equal_those_of_the_plain_regression(wage1):
    res = plmstruct.fit_formula(FORMULA, wage1, linear=NAMES)
    plm = res.plm
    theirs = smf.ols(FORMULA, wage1).fit(cov_type="HC3", use_t=True)
    design = theirs.model.exog
    np.testing.assert_allclose(
        diagnostic.het_breuschpagan(plm.resid, design), diagnostic.het_breuschpagan(theirs.resid, design)
    )
    # Not exactly: the partialled-out columns lack the constant of the test's own regression.
    np.testing.assert_allclose(
        diagnostic.acorr_breusch_godfrey(plm, 2)[:2], diagnostic.acorr_breusch_godfrey(theirs, 2)[:2], rtol=1e-4
    )
    assert diagnostic.linear_reset(res.to_statsmodels()).pvalue == pytest.approx(diagnostic.linear_reset(theirs).pvalue)
    np.testing.assert_allclose(plm.outlier_test(), theirs.outlier_test())
    row = plm.summary2().tables[1].loc["educ"]
    np.testing.assert_allclose(row, theirs.summary2().tables[1].loc["educ"], rtol=1e-6)


def saved_and_fitted(plm, folder, **options):
    """The manual's replication package."""
    model = plm.model
    pd.concat([model.data.orig_endog, model.data.orig_exog], axis=1).assign(weight=model.weights).to_csv(folder / "a")
    saved = pd.read_csv(folder / "a", index_col=0)
    return sm.WLS(saved.iloc[:, 0], saved.iloc[:, 1:-1], saved.weight).fit(**options)


@pytest.mark.filterwarnings("ignore::plmstruct.PLMWarning")
@pytest.mark.parametrize(
    "response, options",
    [
        ("lwage", {"weights": "wage", "groups": "numdep"}),
        ("lwage", {"absorb": "numdep"}),
        ("lwage", {"treatment": "female", "instruments": "servocc"}),
        ("married", {"family": "logit"}),
    ],
)
def test_the_saved_regression_gives_the_slopes(wage1, tmp_path, response, options):
    res = plmstruct.fit_formula(FORMULA.replace("lwage", response), wage1, **options)
    for plm in (res.plm, res.effects):
        np.testing.assert_allclose(saved_and_fitted(plm, tmp_path).params, plm.params, rtol=1e-9)


def test_the_saved_regression_of_a_linear_model_gives_its_uncorrected_errors(wage1, tmp_path):
    plm = plmstruct.fit_formula(FORMULA, wage1, linear=NAMES, weights=1.0 + wage1.numdep).plm
    np.testing.assert_allclose(saved_and_fitted(plm, tmp_path, cov_type="HC0").bse, plm.HC0_se)
    clusters = {"groups": np.arange(len(wage1)) // 10, "use_correction": False}
    again = saved_and_fitted(plm, tmp_path, cov_type="cluster", cov_kwds=clusters)
    np.testing.assert_allclose(again.bse, plm.get_robustcov_results("cluster", **clusters).bse)


def test_use_t_and_pickling(wage1):
    res = plmstruct.fit_formula(FORMULA, wage1, linear=NAMES)
    normal, theirs = res.fit_plm(use_t=False), smf.ols(FORMULA, wage1).fit(cov_type="HC3", use_t=False)
    np.testing.assert_allclose(normal.conf_int(), theirs.conf_int().loc[NAMES])
    assert normal.t_test("educ = 0.08").pvalue == pytest.approx(theirs.t_test("educ = 0.08").pvalue)
    copy = pickle.loads(pickle.dumps(normal))
    assert not copy.use_t and copy.pvalues.equals(normal.pvalues) and copy.resid.equals(normal.resid)


def test_a_link_has_the_residuals_and_scale_of_a_glm(wage1):
    ours = plmstruct.fit_formula("married ~ educ + exper", wage1, linear=["educ", "exper"], family="probit").plm
    theirs = smf.glm("married ~ educ + exper", wage1, family=sm.families.Binomial(sm.families.links.Probit())).fit()
    for name in ("resid_pearson", "scale", "llf", "aic"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-4)


def test_tables_with_and_without_slopes(wage1):
    from maketables import ETable

    res, curve = plmstruct.fit_formula(FORMULA, wage1), plmstruct.fit_formula("lwage ~ exper", wage1)
    assert curve.params.empty and np.isnan(curve.plm.fvalue)
    assert f"{curve.plm.rsquared:.3f}" in str(curve.plm.summary2())
    assert f"{curve.plm.rsquared:.4f}" in str(summary_col([curve.plm], stars=True))
    shown = (
        str(summary_col([res.effects, curve.effects, curve.plm])),
        ETable([res.effects, curve.effects]).df.to_string(),
    )
    for effects in (res.effects, curve.effects):
        assert f"{effects.params['exper']:.4f}" in shown[0] and f"{effects.params['exper']:.3f}" in shown[1]
