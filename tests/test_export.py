import pickle
from importlib.metadata import version

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import plmstruct
from benchmarks.scenarios import draw
from plmstruct import PLMWarning

N = 600


@pytest.fixture
def table():
    rng = np.random.default_rng(1)
    columns = {"a": rng.normal(size=N), "x": rng.uniform(0.5, 3, N), "g": rng.choice(["p", "q", "r"], N)}
    columns |= {"k": rng.integers(1, 4, N), "w": rng.uniform(0.5, 2, N), "firm": np.arange(N) // 15}
    table = pd.DataFrame(columns | {"year": np.arange(N) % 5, "e": 0.3 * rng.normal(size=N)})
    return table.assign(y=table.a + np.sin(3 * table.x) + (table.g == "q") + table.e)


def exported(res, data=None, slopes=None):
    """The statsmodels fit, after the checks that every export must pass."""
    fitted = res.to_statsmodels()
    assert np.linalg.matrix_rank(fitted.model.exog) == len(fitted.params) and fitted.nobs == res.nobs
    assert np.isfinite(fitted.bse).all()
    for ours, theirs in (slopes or dict(zip(res.params.index, res.params.index))).items():
        assert abs(fitted.params[theirs] - res.params[ours]) < res.bse[ours]
    if isinstance(fitted.model, sm.WLS):
        assert fitted.ssr < 1.1 * res.plm.ssr
    if data is not None:
        own = smf.ols(res.formula, data)
        np.testing.assert_allclose(own.endog, fitted.model.endog)
        np.testing.assert_allclose(own.exog, fitted.model.exog, atol=1e-9)
    return fitted


@pytest.mark.parametrize("name", ["linear", "kinks", "friedman", "threeway", "index", "survey", "confounded"])
def test_scenarios(name):
    sample = draw(name, 1)
    exported(plmstruct.fit(sample.X, sample.y), sample.X.assign(y=sample.y))


@pytest.mark.parametrize(
    "kind, values, effect",
    [
        ("step", lambda rng: rng.normal(size=2000), lambda x: 2.0 * (x > 0.3)),
        ("point", lambda rng: rng.normal(size=2000).clip(0), lambda x: 2.0 * (x == 0)),
        (
            "heaps",
            lambda rng: np.append(rng.integers(0, 40, 1000), rng.uniform(0, 40, 1000)),
            lambda x: 0.3 * (x % 1 == 0) * np.sin(x**3),
        ),
        ("season", lambda rng: rng.uniform(0, 100, 2000), lambda x: np.sin(x * 2)),
        ("band", lambda rng: rng.uniform(0, 1, 2000), lambda x: 0.15 * np.sin(40 * x + 25 * x**2)),
        ("curve", lambda rng: np.append(rng.normal(size=1990), [999] * 10), lambda x: np.minimum(x, 2) ** 2),
    ],
)
def test_detail_and_far_values(kind, values, effect):
    rng = np.random.default_rng(2)
    X = pd.DataFrame({"x": values(rng), "a": rng.normal(size=2000)})
    y = (X.a + effect(X.x) + 0.3 * rng.normal(size=2000)).rename("y")
    res = plmstruct.fit(X, y)
    assert kind in {key.kind for key in res._study.model.fit.terms}
    exported(res, X.assign(y=y))


def test_a_linear_model_is_written_plainly(table):
    res = plmstruct.fit(table[["a", "g", "k"]], table.y, categorical="k", linear=["a", "g", "k"])
    assert res.formula == "y ~ a + g + C(k)"
    np.testing.assert_allclose(res.to_statsmodels().bse.iloc[1:].sort_values(), res.bse.sort_values())
    assert res.to_statsmodels(cov_type="nonrobust").cov_type == "nonrobust"


def test_arrays_dates_and_missing_values(table):
    exported(plmstruct.fit(table[["a", "x"]].to_numpy(), table.y.to_numpy()))
    day = pd.date_range("2020-01-01", periods=N, tz="Europe/Paris")
    data = table[["a", "x"]].assign(day=day[::-1], span=pd.to_timedelta(table.w, "D"))
    data["y"] = table.y + 2 * (data.day > "2020-09-01")
    data.loc[3, "x"], data.loc[[5, 6], ["x", "y"]] = np.nan, [50, np.nan]
    res = plmstruct.fit(data.drop(columns="y"), data.y)
    assert "day" in res.nonlinear and exported(res, data, {"a": "a"}).cov_type == "hac-groupsum"


def test_names_and_labels_never_become_code(table, tmp_path):
    attack = f"open({str(tmp_path / 'ran')!r}, 'w')"
    names = {"a": f"') + {attack} + Q('", "x": 'a ~ b\n"`\\', "g": "class", "k": "I", "w": "C", "y": attack}
    data = table.assign(y=table.y + table.x * (table.g == "r")).replace({"g": {"r": f"z' + {attack} + '"}})
    data = data[list(names)].rename(columns=names)
    res = plmstruct.fit(data.iloc[:, :-1], data[attack], categorical="I")
    assert res.interactions and res.formula.count("~") == 1
    exported(res, data, {"C": "C"})
    assert not list(tmp_path.iterdir())


def test_a_column_that_hides_a_function_is_named(table):
    with pytest.raises(ValueError, match="'Q' hides"):
        plmstruct.fit(table[["a", "x"]].set_axis(["Q", "a b"], axis=1), table.y).to_statsmodels()


def test_a_response_with_the_name_of_a_covariate(table):
    assert plmstruct.fit(table[["a", "x"]].rename(columns={"a": "y"}), table.y.to_numpy()).formula.startswith("y_ ~ y")


@pytest.mark.parametrize(
    "terms",
    [
        "log(x) + C(g, contr.treatment('q')) + C(k)",
        "poly(x, 5) + g + g:w + I(w**2)",
        "bs(x, df=7) + g * C(k)",
        "center(x) + `odd name` + g + I(w > 1) + pd.cut(year, [-1, 1, 9])",
    ],
)
def test_fits_made_from_a_formula(table, terms):
    table = table.assign(**{"odd name": table.w, "wage": np.exp(table.y)})
    table.loc[7, "a"] = np.nan
    res = plmstruct.fit_formula(f"log(wage) ~ a + {terms}", table)
    assert res.formula.startswith("np.log(wage) ~ a")
    exported(res, table, {"a": "a"})


def test_a_function_of_the_users_becomes_a_column(table):
    def squash(x):
        return np.tanh(x)

    res = plmstruct.fit_formula("y ~ a + squash(x) + g", table)
    with pytest.warns(PLMWarning, match="cannot compute squash"):
        assert "squash(x)" in exported(res).model.data.frame


def test_weights_offset_absorbed_effects_and_clusters(table):
    options = {"weights": "w", "offset": "k", "absorb": ["year", "firm", "g:year"], "groups": "firm"}
    res = plmstruct.fit_formula("y ~ a + x", table.assign(y=table.y + table.k), **options)
    fitted = exported(res, table.assign(y=table.y + table.k))
    np.testing.assert_allclose(fitted.model.weights, table.w)
    assert fitted.cov_type == "cluster" and "C(firm)" in res.formula
    res = plmstruct.fit(table[["a", "x"]], table.y, absorb=table.g, groups=table[["firm", "year"]].assign(year=table.k))
    assert res.to_statsmodels().cov_kwds["groups"].shape == (N, 2)


@pytest.mark.parametrize("family", ["logit", "probit", "poisson"])
def test_families(table, family):
    rng, signal = np.random.default_rng(3), table.y - table.e
    if family == "poisson":
        y, offset = pd.Series(rng.poisson(table.w * np.exp(signal / 2)), name="y"), np.log(table.w)
    else:
        y, offset = pd.Series(np.where(signal + rng.logistic(size=N) > 0, "yes", "no"), name="y"), None
    X = table[["a", "x", "g"]]
    res = plmstruct.fit(X, y, family=family, offset=offset, weights=table.k)
    fitted = exported(res, X.assign(y=y))
    assert isinstance(fitted.model, sm.GLM) and np.corrcoef(fitted.fittedvalues, res.predict())[0, 1] > 0.98
    np.testing.assert_allclose(fitted.bse["a"], res.bse["a"], rtol=0.25)


def test_the_formula_is_the_model_without_controls_and_instruments_are_refused(table):
    sample = draw("hidden", 3)
    res = plmstruct.fit(sample.X, sample.y, treatment="x1")
    assert res.formula == "y ~ x1 + x2 + x3 + x4 + x5"
    with pytest.raises(ValueError, match="instruments"):
        plmstruct.fit(table[["a", "x"]], table.y, treatment="a", instruments=table.a + table.w).to_statsmodels()


def test_other_tools_work_on_it(table):
    table["y"] += table.x * (table.g == "r")
    res = pickle.loads(pickle.dumps(plmstruct.fit(table[["a", "x", "g"]], table.y)))
    fitted = res.to_statsmodels()
    assert fitted.get_influence().hat_matrix_diag.sum() == pytest.approx(len(fitted.params))
    assert sm.stats.anova_lm(fitted, typ=2).loc["a", "PR(>F)"] < 1e-10
    # marginaleffects evaluates the text afresh on shifted rows, so nothing in it may depend on the rows.
    frame, right = fitted.model.data.frame, fitted.model.formula.split("~")[1]
    assert formulaic.Formula(right).required_variables == {"a", "x", "g"}
    shifted = frame.assign(x=frame.x + 1)[::7]
    np.testing.assert_allclose(patsy.dmatrix(right, shifted) @ fitted.params.to_numpy(), fitted.predict(shifted))


def test_marginaleffects(table):
    marginaleffects = pytest.importorskip("marginaleffects")
    if int(pytest.importorskip("polars").__version__[0]) >= 2 and version("marginaleffects") == "0.6.0":
        pytest.skip("this marginaleffects fails on every model under polars 2")
    res = plmstruct.fit(table[["a", "x", "g"]], table.y + table.x * (table.g == "r"))
    effects, ours = marginaleffects.avg_slopes(res.to_statsmodels()).to_pandas(), res.effects
    theirs = effects.set_index(["term", "contrast"]).estimate.sort_index()
    np.testing.assert_array_less(np.abs(theirs.to_numpy() - ours.params.sort_index()), 1.5 * ours.bse.sort_index())


def test_a_column_may_be_named_like_a_number(rng):
    X = pd.DataFrame({"inf": rng.normal(size=200)})
    res = plmstruct.fit(X, X.inf + rng.normal(size=200))
    assert res.to_statsmodels().params.iloc[1] == pytest.approx(res.params.inf)
