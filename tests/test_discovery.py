import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from plmstruct.discovery.multiplicity import Shares
from plmstruct.sieve.dictionary import Dictionary, subterms
from plmstruct.sieve.sample import Sample
from plmstruct.sieve.scan import LEVEL_SHARES

import plmstruct
from benchmarks.designs import DESIGNS, draw_any
from benchmarks.random_problems import draw_problem
from benchmarks.scenarios import SCENARIOS, draw
from plmstruct.data.design import read_design
from plmstruct.discovery.evidence import probe
from plmstruct.discovery.search import Search


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenarios_are_recovered(name):
    samples = [draw(name, seed) for seed in range(5)]
    fits = [plmstruct.fit(sample.X, sample.y) for sample in samples]
    truth = samples[0].nonlinear, samples[0].interactions
    assert sum((set(res.nonlinear), set(map(frozenset, res.interactions))) == truth for res in fits) >= 3


@pytest.mark.parametrize("name", ["linear_fan", *DESIGNS])
def test_false_flags_are_rare(name):
    flags = 0
    for seed in range(60):
        sample, options = draw_any(name, seed)
        flags += bool(set(plmstruct.fit(sample.X, sample.y, **options).nonlinear) - sample.nonlinear)
    assert flags <= 6


def test_classical_p_value_is_that_of_statsmodels(curved):
    design, _ = read_design(curved[0], curved[0].a + np.random.default_rng(0).standard_normal(300))
    search = Search(Sample(design, Dictionary(design)), (0, 1, 2), (0, 1, 2), frozenset(), 0.05)
    (test,) = probe(search.linear_fit, [((1, 2), 2)])
    added = search.sample.combine(test.columns, np.eye(len(test.columns))).T
    small = sm.add_constant(design.values.T)
    expected = sm.OLS(design.y, np.hstack([small, added])).fit().compare_f_test(sm.OLS(design.y, small).fit())[1]
    assert test.classical[1] * LEVEL_SHARES[1] == pytest.approx(expected, rel=1e-8)


@given(count=st.integers(1, 9), known=st.integers(0, 8))
def test_shares_of_alpha_sum_to_at_most_one(count, known):
    shares = Shares(count, range(min(known, count)))
    assert sum(shares.of(term) for term in subterms(tuple(range(count))) if not shares.known >= set(term)) <= 1 + 1e-12


@pytest.mark.parametrize("method", ["adaptive", "direct"])
@given(
    order=st.permutations(range(5)),
    powers=st.lists(st.integers(-9, 9), min_size=6, max_size=6),
    shift=st.floats(-1e4, 1e4),
    sign=st.sampled_from([-1, 1]),
)
def test_verdict_ignores_order_origin_and_units(method, order, powers, shift, sign):
    sample = draw("friedman", 3, 400, 5)
    units = sign * 10.0 ** np.array(powers)
    res = plmstruct.fit(((sample.X + shift) * units[:5]).iloc[:, order], (sample.y + shift) * units[5], method=method)
    assert set(res.nonlinear) == {"x1", "x2", "x3"}


@given(seed=st.integers(0, 10_000), alpha=st.sampled_from([0.01, 0.05, 0.3]))
def test_verdict_p_values_and_hessian_agree(seed, alpha):
    sample = draw_problem(seed, n=300)
    res = plmstruct.fit(sample.X, sample.y, alpha=alpha)
    table = res.structure
    assert list(table.index[table.p_value <= alpha]) == res.nonlinear == res.hessian.nonlinear
    assert res.interactions == res.hessian.interactions
    assert table.p_value.between(0, 1).all() and table.variance_share.between(0, 1).all()
    assert all(b in table.partners[a] and a in table.partners[b] for a, b in res.interactions)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("discrete", [False, True])
def test_a_noise_free_line_is_linear(dtype, discrete):
    X = np.random.default_rng(0).standard_normal((500, 3))
    X = X.round() if discrete else X
    res = plmstruct.fit(X, (X @ [0.1, -2, 3] + 5).astype(dtype))
    assert res.nonlinear == [] and "Linear coefficients" in str(res.summary())
    np.testing.assert_allclose(res.params, [0.1, -2, 3], rtol=1e-5)


def test_a_noise_free_curve_leaves_the_others_linear():
    X = np.random.default_rng(0).standard_normal((400, 4))
    assert plmstruct.fit(X, X[:, 0] + np.sin(2 * X[:, 1])).nonlinear == ["x2"]


def test_dummies_and_small_counts():
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"x": rng.normal(size=600), "d": rng.integers(2, size=600), "e": rng.integers(2, size=600)})
    X["k"] = rng.integers(3, size=600)
    res = plmstruct.fit(X, X.x * X.d + X.e + (X.k == 1) + 0.5 * rng.normal(size=600))
    assert (res.nonlinear, res.interactions) == (["x", "d", "k"], [("x", "d")])


def test_roles_fixed_by_the_user():
    sample = draw("friedman", 0)
    res = plmstruct.fit(sample.X, sample.y, linear="x1", nonlinear=["x9"])
    assert "x1" in res.linear and "x9" in res.nonlinear and res.structure.partners["x1"] == []
    assert list(res.structure.reason[["x1", "x9"]]) == ["user", "user"]


def test_min_effect_reports_small_curvature_but_leaves_it_linear():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 3))
    y = X[:, 0] ** 2 + 0.1 * X[:, 1] ** 2 + 0.5 * rng.standard_normal(5000)
    row = plmstruct.fit(X, y, min_effect=0.05).structure.loc["x2"]
    assert (row.role, row.reason) == ("linear", "min_effect") and row.p_value < 1e-6
    assert row.variance_share == pytest.approx(0.02 / 2.27, rel=0.3)


def test_more_rows_find_a_fainter_curve():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300_000, 4))
    y = X[:, 0] + 0.012 * X[:, 1] ** 2 + rng.standard_normal(len(X))
    assert plmstruct.fit(X[:5000], y[:5000]).nonlinear == []
    assert plmstruct.fit(X, y).nonlinear == ["x2"]


def test_experience_is_curved_in_wage1(wage1):
    assert "exper" in plmstruct.fit(wage1[["educ", "exper", "tenure", "female", "married"]], wage1.lwage).nonlinear


@pytest.mark.parametrize(
    "options, message",
    [
        ({"linear": ["bb"]}, "nearest is 'b'"),
        ({"linear": "a", "nonlinear": "a"}, "both"),
        ({"alpha": 1.5}, "alpha"),
        ({"min_effect": -1}, "min_effect"),
        ({"method": "magic"}, "method"),
        ({"missing": "keep"}, "missing"),
        ({"method": "direct", "alpha": 0.1}, "alpha"),
    ],
)
def test_bad_options_are_named(curved, options, message):
    with pytest.raises(ValueError, match=message):
        plmstruct.fit(*curved, **options)


def test_same_call_same_answer_and_global_random_state_untouched(curved):
    before = np.random.get_state()  # noqa: NPY002
    first, second = plmstruct.fit(*curved), plmstruct.fit(*curved)
    pd.testing.assert_frame_equal(first.structure, second.structure)
    pd.testing.assert_frame_equal(first.hessian.norms, second.hessian.norms)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def close_pair(seed, correlation, n=600):
    rng = np.random.default_rng(seed)
    a, other, c, noise = rng.standard_normal((4, n))
    return pd.DataFrame({"a": a, "b": correlation * a + np.sqrt(1 - correlation**2) * other, "c": c}), noise


@pytest.mark.parametrize("size", [0.25, 1.0])
def test_curvature_between_close_columns_is_found_or_noted_and_is_no_interaction(size):
    for seed in range(8):
        X, noise = close_pair(seed, 0.99)
        res = plmstruct.fit(X, size * X.a**2 + X.c + noise)
        assert res.interactions == []
        assert res.nonlinear or "too closely related" in " ".join(str(res.summary()).split())


def test_a_factor_with_many_or_rare_levels_can_interact():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=4000), "f": np.append(rng.integers(30, size=3999), 30)})
    res = plmstruct.fit(X, 2 * X.x * (X.f % 2) + rng.normal(size=4000), categorical="f")
    assert res.interactions == [("x", "f")] and np.isfinite(res.average_effects()).all(axis=None)


def test_a_dummy_placed_as_nonlinear_keeps_its_gradient(curved):
    X = curved[0].assign(d=np.arange(300) % 2)
    res = plmstruct.fit(X, curved[1] + 3 * X.d, nonlinear="d")
    assert res.hessian.gradient(X)[:, 3] == pytest.approx(3, abs=0.2)


def test_a_curve_that_the_user_placed_does_not_hide_the_others():
    X, noise = close_pair(0, 0.6)
    assert plmstruct.fit(X, 10 * X.a**2 + 0.3 * X.c**2 + noise, nonlinear="a").nonlinear == ["a", "c"]


def test_a_sure_interaction_keeps_its_best_partner_and_names_the_other():
    fair = sm.datasets.fair.load_pandas()
    with pytest.warns(plmstruct.PLMWarning, match="yrs_married could also be that of age"):
        assert plmstruct.fit(fair.exog, fair.endog).interactions == [("rate_marriage", "yrs_married")]
