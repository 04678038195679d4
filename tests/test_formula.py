import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import plmstruct
from plmstruct.data.formula import read_formula


@pytest.fixture
def table(curved):
    X, y = curved
    extra = {"income": np.exp(X.a), "region": np.resize(["west", "east", "north"], 300), "firm": np.arange(300) // 6}
    return X.assign(y=y, w=np.linspace(1, 3, 300), code=np.arange(300) % 4, **extra)


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_pandas])
def test_formula_equals_fit_on_the_same_columns(table, convert):
    table.loc[4, "income"] = np.nan
    res = plmstruct.fit_formula("y ~ log(income) + b + c + C(code)", convert(table), weights="w", groups="firm")
    X = table[["a", "b", "c", "code"]].drop(4)
    base = plmstruct.fit(X, table.y.drop(4), categorical="code", weights=table.w.drop(4), groups=table.firm.drop(4))
    assert res.linear == ["log(income)", "c", "C(code)"]
    np.testing.assert_allclose([res.params, res.bse], [base.params, base.bse], rtol=1e-8)
    predicted = np.asarray(res.predict(convert(table)))
    assert np.isnan(predicted[4])
    np.testing.assert_allclose(np.delete(predicted, 4), base.plm.fittedvalues)


@pytest.mark.parametrize(
    "terms, held", [("a * region", ["a", "region"]), ("c + a:region", ["c"]), ("a * c", ["a", "c"])]
)
def test_products_are_regressors_held_linear(table, terms, held):
    res, ols = plmstruct.fit_formula(f"y ~ {terms}", table, linear=held), smf.ols(f"y ~ {terms}", table).fit()
    np.testing.assert_allclose(res.params, ols.params[res.params.index], rtol=1e-8)
    assert len(res.params) == len(ols.params) - 1
    np.testing.assert_allclose(res.predict(table[:1]), ols.fittedvalues[:1])


def test_reference_level_and_short_names(table):
    res = plmstruct.fit_formula("y ~ b + C(region, contr.treatment('west'))", table, linear="region")
    assert [label.split("[")[-1] for label in res.params.index] == ["T.east]", "T.north]"]
    assert res.predict(table[1:2]).iloc[0] == pytest.approx(res.plm.fittedvalues[1])


def test_transforms_keep_their_state_and_see_the_callers_names(table):
    shift = 3  # noqa: F841
    table.loc[0, "a"] = np.nan
    res = plmstruct.fit_formula("y ~ scale(a) + np.exp(b / 5) + I(c + shift)", table)
    assert res.nobs == 299
    np.testing.assert_allclose(pickle.loads(pickle.dumps(res)).predict(table[1:4]), res.plm.fittedvalues[:3])


def test_a_number_called_scale_does_not_hide_the_transform(table):
    scale = 2  # noqa: F841
    assert plmstruct.fit_formula("y ~ scale(a) + b", table).linear == ["scale(a)"]


def test_integers_neither_overflow_nor_lose_digits(table):
    table = table.assign(small=(40 * table.code).astype("int8"), long=10**17 + table.code)
    for term, expected in (("I(small**2)", (40 * table.code) ** 2), ("I(long % 2)", table.code % 2)):
        np.testing.assert_array_equal(read_formula(f"y ~ {term}", table, {})[0].values[0], expected)


def test_a_function_may_parse_text_and_return_a_fresh_index(table):
    def dollars(text):
        return pd.Series([float(price[1:]) for price in text])

    table = table.assign(price="$" + table.firm.astype(str))[::-1]
    design = read_formula("y ~ dollars(price)", table, {"dollars": dollars})[0]
    np.testing.assert_array_equal(design.values[0], table.firm)


def test_dot_and_quoted_names(table):
    table = table[["y", "a", "b", "firm"]].rename(columns={"a": "my a"})
    assert plmstruct.fit_formula("y ~ .", table, absorb="firm").linear == ["my a"]
    assert plmstruct.fit_formula("y ~ I(2 * `my a`) + b", table).params.iloc[0] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("y ~ incme", {}, "nearest is 'income'"),
        ("y ~ log(incme)", {}, "incme"),
        ("y ~ a +* b", {}, "formula"),
        ("a + b", {}, "one response"),
        ("y ~ a | firm", {}, "absorb"),
        ("y ~ a - 1", {}, "constant"),
        ("y ~ log(code)", {}, r"log\(code\).*infinite"),
        ("y ~ C(region, contr.sum)", {}, "treatment"),
        ("y ~ C(region, contr.treatment('south'))", {}, "south"),
        ("y ~ a", {"groups": "frm"}, "groups.*'firm'"),
    ],
)
def test_bad_formulas_are_named(table, formula, options, message):
    with pytest.raises(ValueError, match=message):
        plmstruct.fit_formula(formula, table, **options)


def test_unseen_level_is_named(table):
    with pytest.raises(ValueError, match="south"):
        plmstruct.fit_formula("y ~ b + C(region)", table).predict(pd.DataFrame({"b": [0], "region": ["south"]}))


def test_categorical_reaches_products_and_names_ignore_spaces(table):
    declared = plmstruct.fit_formula("y ~ a * code + I(b**2)", table, categorical="code", linear=["I(b**2)"])
    written = plmstruct.fit_formula("y ~ a * C(code) + I(b**2)", table, linear=["I(b ** 2)"])
    np.testing.assert_allclose(declared.params, written.params)


def test_lags_and_missing_indicators_see_the_gaps(table):
    table.loc[::4, "a"] = np.nan
    lagged = plmstruct.fit_formula("y ~ lag(a)", table, linear="lag(a)")
    assert lagged.params.iloc[0] == pytest.approx(smf.ols("y ~ a.shift(1)", table).fit().params.iloc[1])
    assert plmstruct.fit_formula("y ~ I(a.fillna(0)) + I(a.isna())", table).nobs == 300
    assert plmstruct.fit_formula("y ~ I(a > 0)", table).nobs == 225


def test_effects_include_written_products(table):
    table["y"] += 2 * table.b * (table.region == "west")
    plm = plmstruct.fit_formula("y ~ a + b * region", table, nonlinear=["b", "region"]).fit_plm(double_selection=False)

    def mean(**settings):
        return plm.predict(table.assign(**settings)).mean()

    effects, inner = plm.average_effects().estimate, table.b.clip(table.b.min() + 1e-5, table.b.max() - 1e-5)
    assert effects["b"] == pytest.approx((mean(b=inner + 1e-6) - mean(b=inner - 1e-6)) / 2e-6, rel=1e-3)
    assert effects["region[T.west]"] == pytest.approx(mean(region="west") - mean(region="east"))
    assert plm.partial_effect("b", [0, 1]).estimate.diff().iloc[1] == pytest.approx(mean(b=1) - mean(b=0))
