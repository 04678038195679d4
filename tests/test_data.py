import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plmstruct
from benchmarks.wooldridge_sweep import try_data_set


def assert_same(res, base, rtol=1e-9):
    assert (res.nobs, len(res.nonlinear)) == (base.nobs, len(base.nonlinear))
    np.testing.assert_allclose([res.params, res.bse], [base.params, base.bse], rtol=rtol)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.map(lambda value: Decimal(str(value))),
        lambda X: X.astype("Float64"),
        lambda X: X.astype("double[pyarrow]"),
        lambda X: X.astype(object),
        lambda X: X.astype(np.float32),
        lambda X: " " + X.astype(str),
        lambda X: read_only(X.to_numpy(copy=True)),
        lambda X: np.repeat(X.to_numpy(), 2, axis=1)[:, ::2],
        lambda X: X.to_numpy().tolist(),
        lambda X: X.to_dict("list"),
        lambda X: X.set_axis(range(X.shape[1]), axis=1),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_containers_and_dtypes_give_the_clean_result(curved, convert):
    X, y = curved
    res = plmstruct.fit(convert(X), convert(y.to_frame()))
    assert_same(res, plmstruct.fit(X, y), 1e-5)
    np.testing.assert_allclose(res.predict(convert(X)), res.plm.fittedvalues, atol=1e-8)


def test_offsets_and_dates(curved):
    X, y = curved
    base = plmstruct.fit(X, y)
    assert_same(plmstruct.fit(X + 1.7e9, y + 1e9), base, 1e-5)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(X.a, unit="D")
    res = plmstruct.fit(X.assign(a=dates), y)
    assert_same(res, base, 1e-6)
    assert "date, in days" in str(res.summary())


def test_missing_values_in_any_argument_are_dropped_together(curved):
    X, y = curved
    X = X.assign(g=np.resize(list("pqr"), 300))
    extras = {"weights": np.linspace(1, 2, 300), "groups": np.arange(300) // 5, "absorb": np.resize(list("uv"), 300)}
    holed = {name: pd.Series(values, dtype=object) for name, values in extras.items()}
    holed["weights"][0], holed["groups"][1], holed["absorb"][2] = None, pd.NA, np.nan
    messy, outcome = X.astype(object), y.copy()
    messy.loc[3, :], messy.loc[4, "g"], messy.loc[5, "g"], messy.loc[6, "a"], messy.loc[7, "a"] = (
        None,
        "nan",
        " ",
        ".",
        "n/a",
    )
    outcome[8] = np.nan
    res = plmstruct.fit(messy, outcome, **holed)
    assert_same(res, plmstruct.fit(X[9:], y[9:], **{name: values[9:] for name, values in extras.items()}))
    assert list(res.plm.resid.index) == list(range(9, 300)) and "nan" not in str(res.summary())
    with pytest.raises(ValueError, match="'a' has 3 missing"):
        plmstruct.fit(messy, y, missing="raise")


@pytest.mark.parametrize(
    "column, message",
    [
        (lambda a: a.astype(str).str.replace(".", ","), r"'a' looks numeric but holds '-0,802'"),
        (lambda a: (a.abs() * 1e4).map("{:,.0f}".format), "'a' looks numeric"),
        (lambda a: a.round().map("{:.0f}%".format), "'a' looks numeric.*%"),
        (lambda a: a.astype(object).mask(a.index == 3, "refused"), "'a'.*'refused'"),
        (lambda a: [f"id{j}" for j in range(300)], "'a'.*identifier"),
        (lambda a: pd.date_range("2020", periods=300).astype(str), "'a'.*to_datetime"),
        (lambda a: a.mask(a.index == 3, np.inf), "'a'.*infinite"),
        (lambda a: np.nan, "'a' has no values"),
        (lambda a: np.resize(["West", "east", "west"], 300), "'a'.*'West' and 'west'"),
        (lambda a: a + 1j, "'a'.*complex"),
        (lambda a: [[1]] * 300, "'a'.*lists"),
    ],
)
def test_unreadable_columns_are_named(curved, column, message):
    X, y = curved
    with pytest.raises((ValueError, TypeError), match=message):
        plmstruct.fit(X.assign(a=column(X.a)), y)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda X, y: (X, y[1:]), "299 rows"),
        (lambda X, y: (X, y * 0), "y is constant"),
        (lambda X, y: (X, np.resize(["yes", "no", "maybe"], 300)), "y must be numeric"),
        (lambda X, y: (X.assign(y=y), y), "holds the response 'y'"),
        (lambda X, y: (X, "y"), "fit_formula"),
        (lambda X, y: (X, X), "y must be one column"),
        (lambda X, y: (X[:4], y[:4]), "Too few rows"),
        (lambda X, y: (np.ones((20, 30)), y[:20]), "Too few rows: 20. With 30 columns"),
        (lambda X, y: (X, y.set_axis(range(1, 301))), "index"),
        (lambda X, y: (X[[]], y), "at least one column"),
        (lambda X, y: (pl.from_pandas(X).lazy(), y), "collect"),
    ],
)
def test_unusable_inputs_name_the_cause(curved, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        plmstruct.fit(*change(*curved))


def test_shuffled_index_is_aligned(curved):
    X, y = curved
    assert_same(plmstruct.fit(X, y.sample(frac=1, random_state=0)), plmstruct.fit(X, y))


def test_a_multi_index_is_a_table_of_labels(curved):
    labels = [np.arange(300) // 10, np.arange(300) % 10]
    assert_same(plmstruct.fit(*curved, absorb=pd.MultiIndex.from_arrays(labels)), plmstruct.fit(*curved, absorb=labels))


def test_duplicated_names(curved):
    X, y = curved
    with pytest.warns(plmstruct.PLMWarning, match="'a'"):
        res = plmstruct.fit(X.set_axis(["a", "b", "a"], axis=1), y)
    assert res.linear == ["a", "a.1"]
    assert_same(res, plmstruct.fit(X, y))


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas, pa.Table.from_pandas])
def test_factors(curved, convert):
    X, y = curved
    X = X.assign(region=np.resize(["west", "east", "north"], 300), old=np.arange(300) % 4 == 0, code=np.arange(300) % 5)
    res = plmstruct.fit(convert(X), y + X.b * (X.region == "west") + X.old, categorical="code")
    assert res.interactions == [("b", "region")] and res.linear == ["a", "c", "old", "code"]
    assert list(res.params.index[2:4]) == ["old[T.True]", "code[T.1]"]
    assert list(res.average_effects().index) == ["b", "region[T.north]", "region[T.west]"]
    assert res.hessian.norms.shape == (6, 6) and "factor, ref. east" in str(res.summary())


def test_a_level_seen_once_gets_an_honest_error(curved):
    X, y = curved
    res = plmstruct.fit(X.assign(g=["rare", *["common"] * 299]), y)
    assert res.bse["g[T.rare]"] == pytest.approx(0.5, rel=0.2)


@pytest.mark.parametrize("where", ["a", "y"])
def test_one_wild_value_makes_no_curve(curved, where):
    table = pd.concat(curved, axis=1)
    table.loc[0, where] = 1e7
    with pytest.warns(plmstruct.PLMWarning, match="Outlier"):
        res = plmstruct.fit(table[["a", "b", "c"]], table.y)
    assert res.nonlinear == ["b"] and np.isfinite(res.bse).all()


def test_predict(curved):
    X, y = curved
    X = X.assign(g=np.resize(list("pq"), 300))
    res = plmstruct.fit(X, y)
    new = X[["g", "c", "b", "a"]][:4].assign(other=0)
    new.loc[1, "a"], new.loc[2, "g"] = np.nan, None
    pd.testing.assert_series_equal(res.predict(new), res.plm.fittedvalues[:4].mask([False, True, True, False]))
    with pytest.raises(ValueError, match=r"'g'.*'z'"):
        res.predict(X.assign(g="z"))
    with pytest.raises(ValueError, match="'c'"):
        res.predict(X.drop(columns="c"))
    with pytest.warns(plmstruct.ExtrapolationWarning, match="'b'"):
        np.testing.assert_allclose(res.predict(X.assign(b=1e6)), res.predict(X.assign(b=X.b.max())))


def test_predict_leaves_absorbed_effects_out(curved):
    X, y = curved
    firm = np.arange(300) % 20
    res = plmstruct.fit(X, y + firm, absorb=firm)
    effects = res.plm.fittedvalues - res.predict(X)
    assert effects.groupby(firm).std().max() < 1e-8 and abs(effects.mean()) < 1e-8


COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 2, n),
    "zeros": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.1),
    "count": lambda rng, n: pd.array(rng.integers(4, size=n), dtype="Int8"),
    "flag": lambda rng, n: pd.array(rng.random(n) < 0.2, dtype="boolean"),
    "text": lambda rng, n: rng.choice(list("abcd"), n, p=[0.6, 0.3, 0.08, 0.02]),
    "constant": lambda rng, n: np.full(n, 0.1),
    "label": lambda rng, n: ["only"] * n,
}


@settings(max_examples=150)
@given(
    kinds=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=6),
    n=st.integers(5, 150),
    holes=st.sampled_from([0, 0.05, 0.4]),
    extras=st.sets(st.sampled_from(["weights", "groups", "absorb"])),
    method=st.sampled_from(["adaptive", "adaptive", "direct"]),
    seed=st.integers(0, 999),
)
def test_any_table_gives_finite_results_or_our_own_error(kinds, n, holes, extras, method, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({f"{kind}{j}": COLUMNS[kind](rng, n) for j, kind in enumerate(kinds)})
    ranks = X.rank(pct=True).astype(float)
    y = 6 * ranks.iloc[:, 0] * ranks.iloc[:, -1] + 0.3 * rng.normal(size=n)
    X = X.mask(rng.random(X.shape) < holes)
    options = {name: rng.integers(1, 12, n) for name in sorted(extras)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", plmstruct.PLMWarning)
        try:
            res = plmstruct.fit(X, y, method=method, **options)
        except ValueError as error:
            assert any(cause in str(error) for cause in ("Too few rows", "no values", "one cluster"))
            return
        assert np.isfinite([res.params, res.bse]).all() and res.nobs == len(X.dropna())
        assert np.isfinite(res.predict(X.dropna())).all() and np.isfinite(res.hessian.norms).all(axis=None)
        assert max(map(len, str(res.summary()).splitlines())) <= 80


@pytest.mark.parametrize("name", ["bwght", "hprice1", "mroz", "crime1", "ceosal1", "phillips", "meap93"])
def test_wooldridge_data_sets(name):
    assert try_data_set(name)[0] == "result"
