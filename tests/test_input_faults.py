"""Ordinary inputs that are easy to misread: long labels, formulas, fixed effects by name, and near misses."""

import io
import pickle
import struct

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import plmstruct


@pytest.fixture
def data():
    rng, row = np.random.default_rng(0), np.arange(400)
    table = pd.DataFrame({"a": rng.normal(size=400), "b": rng.uniform(-2, 2, 400), "c": rng.choice(list("pqr"), 400)})
    table = table.assign(firm=row // 8, year=row % 8, sector=row // 80)
    return table.assign(y=2 * table.a + table.b + rng.normal(size=50)[table.firm] + 0.5 * rng.normal(size=400))


def assert_same(res, base):
    assert res.nobs == base.nobs
    np.testing.assert_allclose([res.params, res.bse], [base.params, base.bse], rtol=1e-7)


def arrow_backed(table):
    return pa.Table.from_pandas(table).to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("argument", ["absorb", "groups"])
@pytest.mark.parametrize(
    "make",
    [
        list,
        pl.Series,
        pa.array,
        lambda ids: pl.Series(ids, dtype=pl.UInt64),
        lambda ids: pl.Series(ids, dtype=pl.Int128),
        lambda ids: pl.Series(ids).cast(pl.Decimal(20, 0)),
        lambda ids: pa.chunked_array([ids[:100], ids[100:]]),
        lambda ids: pa.array(ids).dictionary_encode(),
        lambda ids: pa.table({"id": ids}),
        lambda ids: pa.record_batch({"id": ids}),
        lambda ids: pd.Series(ids, dtype="int64[pyarrow]"),
        lambda ids: {"id": ids},
        lambda ids: np.ma.masked_equal([value or 0 for value in ids], 0),
    ],
)
def test_long_ids_with_a_null_stay_distinct(data, make, argument):
    ids = [None] + [10**17 + firm for firm in data.firm.tolist()[1:]]
    res = plmstruct.fit(data[["a", "b"]], data.y, **{argument: make(ids)})
    assert_same(res, plmstruct.fit(data[["a", "b"]][1:], data.y[1:], **{argument: data.firm[1:]}))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, arrow_backed])
def test_long_ids_stay_distinct_as_a_factor(data, convert):
    data["id"] = (10**17 + data.year).astype("Int64").mask(data.index == 0)
    assert_same(*(plmstruct.fit_formula("y ~ a + C(id)", table) for table in (convert(data), data)))
    assert len(plmstruct.fit_formula("y ~ a + id", convert(data), categorical="id").params) == 8


def test_ids_that_are_already_floats_get_a_warning(data):
    with pytest.warns(plmstruct.PLMWarning, match="may have merged"):
        plmstruct.fit(data[["a"]], data.y, absorb=1e16 + data.firm)


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, arrow_backed])
@pytest.mark.parametrize("levels", [[3, 1, 2], ["low", "mid", "high"]])
@pytest.mark.parametrize("ordered", [True, False])
def test_arrow_categories_keep_their_order(data, convert, levels, ordered):
    data["c"] = pd.Categorical.from_codes(np.r_[2, -1, np.arange(398) % 3], levels, ordered)
    for res in (plmstruct.fit_formula("y ~ a + c", convert(data)), plmstruct.fit(convert(data[["a", "c"]]), data.y)):
        assert list(res.params.index) == ["a", f"c[T.{levels[1]}]", f"c[T.{levels[2]}]"] and res.nobs == 399
        np.testing.assert_allclose(np.asarray(res.predict(convert(data)))[2:], res.plm.fittedvalues[1:])


@pytest.mark.parametrize("rows", [lambda t: t.sort_values("b"), lambda t: t[t.b > 0], lambda t: t.iloc[::-1]])
@pytest.mark.parametrize("term", ["I(a * size)", "I(size * a)", "I(a * other['size'])", "np.multiply(size, a)"])
def test_a_series_from_outside_is_matched_by_index(data, rows, term):
    size = pd.Series(np.random.default_rng(1).normal(size=400))
    other = size.to_frame("size")  # noqa: F841
    data = rows(data.assign(y=data.y + 2 * data.a * size, a=data.a.mask(data.index == 7)))
    res = plmstruct.fit_formula(f"y ~ {term} + b", data)
    assert_same(res, plmstruct.fit_formula("y ~ I(a * size) + b", data.assign(size=size)))
    some = data.dropna()[:5]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(res)).predict(some), res.plm.fittedvalues[some.index])


def test_outside_arrays_and_look_up_tables(data):
    data = data.set_index("firm", drop=False).assign(a=lambda t: t.a.mask(t.b > 1.9))
    extra, by_year = np.sin(np.arange(400)), pd.Series(np.cos(np.arange(8.0)))
    res = plmstruct.fit_formula("y ~ extra + I(a * extra) + year.map(by_year)", data)
    inside = data.assign(extra=extra, level=data.year.map(by_year))
    assert_same(res, plmstruct.fit_formula("y ~ extra + I(a * extra) + level", inside))


@pytest.mark.parametrize(
    "term", ["I(center(b) + center(b)**2)", "I(scale(center(b)) * scale(center(b)))", "I(center(`b b`) * scale(b_b))"]
)
def test_stateful_calls_predict_the_same_on_a_few_rows(data, term):
    data = data.assign(**{"b b": data.b, "b_b": data.a})
    res = plmstruct.fit_formula(f"y ~ a + {term}", data, linear=["a", term])
    np.testing.assert_allclose(res.predict(data.head(3)), res.plm.fittedvalues.head(3))


@pytest.mark.parametrize(
    "contrast, reference",
    [
        ("contr.SAS()", "r"),
        ("contr.SAS", "r"),
        ("contr.SAS('q')", "q"),
        ("Treatment('q')", "q"),
        ("contr.treatment", "p"),
    ],
)
def test_contrasts_choose_the_reference(data, contrast, reference):
    res = plmstruct.fit_formula(f"y ~ C(c, {contrast})", data)
    means = data.groupby("c").y.mean()
    np.testing.assert_allclose(res.params, (means - means[reference]).drop(reference))


def test_hashed_is_a_factor(data):
    import formulaic

    res = plmstruct.fit_formula("y ~ hashed(firm, levels=3)", data)
    buckets = formulaic.model_matrix("hashed(firm, levels=3) - 1", data).to_numpy().argmax(axis=1)
    np.testing.assert_allclose(res.params, smf.ols("y ~ C(bucket)", data.assign(bucket=buckets)).fit().params[1:])


@pytest.mark.parametrize("term", ["C(c, contr.treatment('q'))", "a + a:C(c, contr.treatment('q'))"])
def test_a_chosen_reference_needs_rows(data, term):
    unused = data.assign(c=pd.Categorical(data.c.replace("q", "p"), list("pqr")))
    for table in (unused, data.assign(y=data.y.mask(data.c == "q"))):
        with pytest.raises(ValueError, match="reference level 'q'"):
            plmstruct.fit_formula(f"y ~ {term}", table)
    with pytest.warns(plmstruct.PLMWarning, match="reference level 'q'.*is 'r'"):
        plmstruct.fit_formula("y ~ C(c, levels=['q', 'r', 'p'])", unused)


def test_a_level_on_dropped_rows_leaves_products_too(data):
    res = plmstruct.fit_formula("y ~ a * c", data.assign(y=data.y.mask(data.c == "p")))
    assert_same(res, plmstruct.fit_formula("y ~ a * c", data[data.c != "p"]))
    assert list(res.params.index) == ["a", "c[T.r]", "a:c[T.r]"]


def test_text_is_text_where_a_formula_treats_it_so(data):
    data["code"] = "0" + data.year.astype(str)
    base = plmstruct.fit_formula("y ~ a + I(year == 3)", data)
    for term in ("I(code == '03')", "code.str.endswith('3')", "I(code + 0 == 3)"):
        assert_same(plmstruct.fit_formula(f"y ~ a + {term}", data), base)


@pytest.mark.parametrize("term", ["np.exp(`yield` / 20)", "np.exp(Q('yield') / 20)", "{np.exp(`yield` / 20)}"])
def test_a_keyword_is_a_column_like_any_other(data, term):
    renamed = data.rename(columns={"y": "yield", "a": "class"})
    res = plmstruct.fit_formula(f"{term} ~ `class` + b", renamed)
    assert_same(res, plmstruct.fit_formula("np.exp(y / 20) ~ a + b", data))
    assert res.params.index[0] == "class"


@pytest.mark.parametrize(
    "formula, message",
    [
        ("y ~ a + I(b^2)", r"\*\*"),
        ("y ~ a + I(year^2)", r"\*\*"),
        ("y ~ a + I(b^a)", r"\*\*"),
        ("y ~ a + log(class)", "'class' is a Python keyword"),
        ("y ~ a + (b", "cannot be read"),
        ("y ~ a b", "cannot be read"),
    ],
)
def test_formula_errors_name_the_cause_in_plain_text(data, formula, message):
    with pytest.raises(ValueError, match=message) as error:
        plmstruct.fit_formula(formula, data.assign(**{"class": 1}))
    assert "\x1b" not in str(error.value)


def test_a_power_outside_of_i_gets_a_warning(data):
    with pytest.warns(plmstruct.PLMWarning, match=r"I\(b\*\*2\)"):
        plmstruct.fit_formula("y ~ (a + c)^2 + I((a + 1) * b**3) + b^2", data)


def test_a_huge_product_is_refused_before_it_is_expanded():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.integers(0, 200, 100_000) for name in "abcy"})
    for formula in ("y ~ C(a) * C(b)", "y ~ C(a):C(b):C(c)"):
        with pytest.raises(ValueError, match=r"limit is 2,000.*absorb="):
            plmstruct.fit_formula(formula, data)


def test_fixed_effects_as_people_write_them(data):
    data["sector"] = data.sector.mask(data.index == 0)
    cell = data.groupby(["sector", "year"]).ngroup()
    base = plmstruct.fit(data[["a", "b"]], data.y, absorb=[data.firm, cell])
    panel = data.set_index(["firm", "sector", "year"])
    for absorb in (["firm", "sector:year"], ("firm", "sector^year"), "firm + sector ^ year", ["firm", cell.to_numpy()]):
        assert_same(plmstruct.fit_formula("y ~ a + b", data, absorb=absorb), base)
        assert_same(plmstruct.fit_formula("y ~ a + b", panel, absorb=absorb), base)
        assert_same(plmstruct.fit(panel[["a", "b"]], panel.y, absorb=absorb), base)
    assert_same(plmstruct.fit_formula("y ~ a + b", data, absorb=["firm", cell[::-1]]), base)
    assert_same(plmstruct.fit_formula("y ~ . - c", data, absorb=["firm", "sector:year"]), base)
    with pytest.raises(ValueError, match=r"absorb: .*'yeer'.*'year'"):
        plmstruct.fit_formula("y ~ a + b", panel, absorb="sector:yeer")


@pytest.mark.parametrize(
    "form",
    ["%d %b %Y", "%d%b%Y", "%d-%b-%y", "%B %d, %Y", "%b %Y", "%b-%y", "%Y-%m", "%a, %d %b %Y %H:%M", "%Y-%m-%dT%H:%MZ"],
)
def test_dates_as_text_are_called_dates(data, form):
    when = pd.date_range("2021-01-01", periods=24, freq="MS")[np.arange(400) % 24].strftime(form)
    with pytest.raises(ValueError, match="'when' holds dates"):
        plmstruct.fit(data[["a"]].assign(when=when), data.y)


@pytest.mark.parametrize("labels", [["May", "June", "July"], ["Market 1", "Market 2"], ["2007-08", "2008-09"]])
def test_labels_that_resemble_dates_stay_factors(data, labels):
    assert len(plmstruct.fit(data[["a"]].assign(c=np.resize(labels, 400)), data.y).params) == len(labels)


def test_statas_missing_codes_are_missing(data):
    base, file = plmstruct.fit(data[["a", "b"]][10:], data.y[10:]), io.BytesIO()
    data[["a", "b", "y"]].assign(a=data.a.mask(data.index < 10, 1234.5)).to_stata(file, write_index=False)
    coded = file.getvalue().replace(struct.pack("<d", 1234.5), bytes.fromhex("000000000001e07f"))  # .a
    read = pd.read_stata(io.BytesIO(coded), convert_missing=True)
    for a in (read.a, data.a.astype(str).mask(data.index < 10, ".b")):
        assert_same(plmstruct.fit(read[["b"]].assign(a=a)[["a", "b"]], read.y), base)
        assert_same(plmstruct.fit_formula("y ~ I(1 * a) + b", read.assign(a=a)), base)


@pytest.mark.parametrize(
    "spoil", [lambda y: "$" + y.abs().round(2).astype(str), lambda y: y * np.inf, lambda y: y * 0, lambda y: y * np.nan]
)
def test_errors_call_the_response_by_its_name(data, spoil):
    data["price"] = spoil(data.y)
    for call in (lambda: plmstruct.fit(data[["a"]], data.price), lambda: plmstruct.fit_formula("price ~ a", data)):
        with pytest.raises(ValueError, match="'price'") as error:
            call()
        assert "categorical=" not in str(error.value)
