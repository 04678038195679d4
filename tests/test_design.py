"""Times, offsets, instruments and families as they are read."""

import numpy as np
import pandas as pd
import pytest

import plmstruct
from plmstruct.data.formula import read_formula
from plmstruct.data.reading import read_design
from plmstruct.data.rows import RowOptions
from plmstruct.likelihoods.choice import likelihood_of


@pytest.fixture
def table(curved):
    X, y = curved
    row = np.arange(300)
    return X.assign(y=y, z=np.sin(row), g=np.resize(list("pqr"), 300), year=2000 + 2 * (row % 10), firm=row // 50)


def test_time_offset_and_instruments_share_the_rows(table):
    table.loc[0, "year"], table.loc[1, "c"], table.loc[2, "z"] = np.nan, np.nan, np.nan
    by_name = read_formula("y ~ . - firm", table, {}, RowOptions(time="year", offset="c", instruments=["z", "g"]))[:2]
    by_value = read_design(
        table[["a", "b"]], table.y, RowOptions(time=table.year, offset=table.c, instruments=table[["z", "g"]])
    )
    for design, source in (by_name, by_value):
        assert design.names == ["a", "b"] and source.incomplete_rows == 3
        assert (source.time_name, source.instrument_names) == ("year", ("z", "g[T.q]", "g[T.r]"))
        np.testing.assert_array_equal(design.time, np.arange(3, 300) % 10)
        np.testing.assert_array_equal(design.instruments, [table.z[3:], table.g[3:] == "q", table.g[3:] == "r"])
        part = design.take(np.array([4, 0, 10]))
        assert part.time.tolist() == [1, 0, 0] and part.offset.tolist() == table.c[[7, 3, 13]].tolist()
        assert part.instruments.shape == (3, 3)


def test_a_date_with_no_repeats_is_the_default_time(table):
    days = pd.date_range("2020", periods=300)
    X = table[["a"]].assign(wait=days - days[0], month=days.to_period("M"), day=days[::-1])
    design, source = read_design(X, table.y)
    assert source.time_name == "day" and design.time.tolist() == list(range(299, -1, -1))
    assert read_design(X, table.y, RowOptions(time="month"))[0].time.max() == 9
    for options in ({"time": False}, {"groups": table.firm}, {"absorb": table.firm}):
        assert read_design(X, table.y, RowOptions(**options))[0].time is None
    assert (source.raw().day == X.day).all() and (source.raw().wait == X.wait).all()


@pytest.mark.parametrize("family", ["gaussian", "logit", "poisson"])
@pytest.mark.parametrize(
    "coded, event",
    [
        (lambda on: on, "True"),
        (lambda on: on.astype(object), "True"),
        (lambda on: np.where(on, "Yes", "no"), "Yes"),
        (lambda on: pd.Categorical(np.where(on, "dead", "living"), ["living", "dead", "unused"]), "dead"),
        (lambda on: 1 * on, None),
    ],
)
def test_two_labels_become_zero_and_one(table, coded, event, family):
    design, source = read_design(table[["a"]], coded(table.y > 1), likelihood=likelihood_of(family))
    assert source.event == event and design.y.tolist() == (table.y > 1).tolist()


@pytest.mark.parametrize(
    "options, message",
    [
        (lambda t: {"y": t.g.map({"p": 1, "q": 2, "r": 1}), "family": "logit"}, "'g' holds 2, but family='logit'"),
        (lambda t: {"y": t.firm - 1, "family": "poisson"}, "holds -1,"),
        (lambda t: {"y": t.y > 1, "family": "probit", "absorb": t.index // 5}, "5 rows.*incidental parameters"),
        (lambda t: {"y": t.firm > 2, "family": "logit", "absorb": t.firm}, "does not vary within"),
        (lambda t: {"family": "gamma"}, "family must be one of"),
        (lambda t: {"instruments": t[["z", "b"]]}, "instrument 'b' is also"),
        (lambda t: {"instruments": "b"}, "instrument 'b' is also"),
        (lambda t: {"instruments": t.b.to_numpy()}, "instrument 'z1' is also a covariate, as 'b'"),
        (lambda t: {"instruments": t.z * 0}, "'z' is constant"),
        (lambda t: {"time": t.g}, "time must be numeric"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(ValueError, match=message):
        plmstruct.fit(table[["a", "b"]], **{"y": table.y} | options(table))


def test_groups_stuck_at_a_bound_are_dropped_until_none_is_left(table):
    counts = np.where(table.firm < 2, 0, np.arange(300) % 3)
    design, source = read_design(
        table[["a"]], counts, RowOptions(absorb=table.firm), likelihood=likelihood_of("poisson")
    )
    assert source.zero_groups == (2, 100) and design.n == 200 and source.incomplete_rows == 0
    # Without the first firm, which is all ones, the first year is all zeros.
    events = (table.firm == 0) | ((table.year > 2000) & (table.g == "p"))
    design, source = read_design(
        table[["a"]], events, RowOptions(absorb=table[["year", "firm"]]), likelihood=likelihood_of("logit")
    )
    assert source.zero_groups == (2, 75) and source.kept.tolist() == ((table.firm > 0) & (table.year > 2000)).tolist()


def test_many_controls_may_outnumber_the_rows():
    X = np.random.default_rng(0).normal(size=(50, 5002))
    assert read_design(X[:, :5001], X[:, -1], many_controls=True)[0].values.shape == (5001, 50)
    with pytest.raises(ValueError, match="limit is 5,000"):
        read_design(X, X[:, -1], many_controls=True)


@pytest.mark.parametrize("formula", ["y ~ 1 + a + [b ~ z]", "y ~ a | b ~ z", "y ~ a | firm | b ~ z", "y ~ a + (b ~ z)"])
def test_other_packages_instrument_syntax_names_ours(table, formula):
    with pytest.raises(ValueError, match=r"treatment=.*instruments="):
        read_formula(formula, table, {})


def test_inputs_and_columns_on_the_kept_rows(table):
    table = table.assign(y=table.y.mask(table.index < 2)).rename_axis("row")
    _, source, held, spelled = read_formula("y ~ exp(a) + C(g) + I(a * b):c", table, {})
    assert source.inputs == {"exp(a)": ("a",), "C(g)": ("g",), "I(a * b):c": ("a", "b", "c")}
    assert held == ["I(a * b):c"] and spelled(["g", "I(a*b):c"]) == ["C(g)", "I(a * b):c"]
    pd.testing.assert_frame_equal(source.raw(), table[["a", "g", "b", "c"]][2:])
    for given in ("g", "C(g)", table.g[::-1], table.g[2:], table.g.tolist(), table.g.to_numpy()[2:]):
        found = source.column(given, "by")
        assert found.tolist() == table.g[2:].tolist() and found.index.equals(table.index[2:])
    assert source.column("firm", "by").tolist() == table.firm[2:].tolist() and source.column("row", "by").iloc[0] == 2
    assert read_design(table[["a", "g"]], table.y)[1].column("g", "by").tolist() == table.g[2:].tolist()
    with pytest.raises(ValueError, match=r"by: .*nearest is 'firm'"):
        source.column("frm", "by")
