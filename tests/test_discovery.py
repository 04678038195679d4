import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plmstruct
from benchmarks.designs import DESIGNS, draw_any
from benchmarks.hard_designs import DESIGNS as HARD
from benchmarks.random_problems import draw_problem
from benchmarks.scenarios import SCENARIOS, draw
from plmstruct.basis.functions import Basis
from plmstruct.data.reading import read_design
from plmstruct.terms.levels import FarLevels, Heaps, Point
from plmstruct.terms.multiplicity import Candidates
from plmstruct.terms.product import product
from plmstruct.terms.step import Step
from plmstruct.terms.waves import Waves


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenarios_are_recovered(name):
    samples = [draw(name, seed) for seed in range(10)]
    fits = [plmstruct.fit(sample.X, sample.y) for sample in samples]
    found = [res for res in fits if set(res.nonlinear) == samples[0].nonlinear]
    assert len(found) >= (7 if name == "weak" else 9)
    assert sum(set(map(frozenset, res.interactions)) == samples[0].interactions for res in found) >= 7


@pytest.mark.parametrize("name", ["linear_fan", *DESIGNS])
def test_false_flags_are_rare(name):
    flags = 0
    for seed in range(60):
        sample, options = draw_any(name, seed)
        flags += bool(set(plmstruct.fit(sample.X, sample.y, **options).nonlinear) - sample.nonlinear)
    assert flags <= 6


@given(count=st.integers(2, 9), known=st.integers(0, 8))
def test_shares_of_alpha_sum_to_at_most_one(count, known):
    design, _ = read_design(np.random.default_rng(0).integers(9, size=(200, count)), np.arange(200))
    candidates = Candidates(Basis(design), tuple(range(count)), frozenset(range(min(known, count))))
    blocks = [block for order in range(1, 6) for block in itertools.combinations(range(count), order)]
    terms = [product(block) for block in blocks if not candidates.known.issuperset(block)]
    terms += [kind((v,)) for v in range(count) for kind in (Heaps, Waves, FarLevels)]
    terms += [kind((v,), at) for v in range(count) for kind in (Step, Point) for at in range(9)]
    assert sum(1 / term.multiplicity(candidates) for term in terms) <= 1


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
def test_curvature_between_close_columns_stays_in_the_model_and_is_no_interaction(size):
    reasons = []
    for seed in range(8):
        X, noise = close_pair(seed, 0.99)
        res = plmstruct.fit(X, size * X.a**2 + X.c + noise)
        assert res.interactions == [] and "a" in res.nonlinear and "c" in res.linear
        reasons.append(res.structure.reason["b"])
    assert size > 0.5 or reasons.count("group") >= 6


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


def test_a_sure_interaction_keeps_both_of_its_possible_partners():
    X, noise = close_pair(0, 0.99)
    res = plmstruct.fit(X, 0.4 * X.a * X.c + noise)
    assert res.interactions == [("a", "c"), ("b", "c")] and list(res.structure.reason) == ["group", "group", "test"]
    assert "a, b are too closely related" in str(res.summary())


@given(seed=st.integers(0, 10_000))
def test_p_values_do_not_depend_on_alpha(seed):
    sample = draw_problem(seed, n=200)
    strict, lax = (plmstruct.fit(sample.X, sample.y, alpha=alpha) for alpha in (0.001, 0.2))
    pd.testing.assert_series_equal(strict.structure.p_value, lax.structure.p_value)
    assert set(strict.nonlinear) <= set(lax.nonlinear)


@pytest.mark.parametrize("name, n", [("ridge", 600), ("survey", 12_000), ("friedman", 12_000)])
def test_the_order_of_the_rows_does_not_matter(name, n):
    sample, order = draw(name, 0, n), np.random.default_rng(0).permutation(n)
    first, second = plmstruct.fit(sample.X, sample.y), plmstruct.fit(sample.X.iloc[order], sample.y.iloc[order])
    assert (first.nonlinear, first.interactions) == (second.nonlinear, second.interactions)
    np.testing.assert_allclose(first.effects.conf_int(), second.effects.conf_int(), rtol=1e-6)


def test_a_curve_in_a_held_variable_is_not_taken_for_anothers():
    cases = [HARD["held_but_curved"](np.random.default_rng(seed)) for seed in range(10)]
    fits = [plmstruct.fit(case.X, case.y, **case.options) for case in cases]
    assert sum(res.nonlinear == [] and abs(res.params.x - 0.5) < 2.5 * res.bse.x for res in fits) >= 9


def test_blocks_that_the_scan_cannot_afford_come_from_the_pairwise_loss(monkeypatch):
    monkeypatch.setattr("plmstruct.discovery.search._SCANNED_CELLS", 60_000)
    samples = [draw("threeway", seed) for seed in range(5)]
    assert sum(set(plmstruct.fit(s.X, s.y).nonlinear) == s.nonlinear for s in samples) >= 4


def test_a_curve_whose_rough_score_falls_short_is_still_tested():
    samples = [draw("confounded", seed, 200) for seed in range(20)]
    assert sum(len(s.nonlinear - set(plmstruct.fit(s.X, s.y).nonlinear)) for s in samples) <= 2
