import pickle

import numpy as np
import pandas as pd
import pytest

from plmstruct import check_formula


def drawn(seed=0, n=500):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.uniform(0.2, 3, n), "z": rng.normal(size=n), "g": rng.choice(list("abc"), n)}
    return pd.DataFrame(columns | {"k": rng.integers(0, 4, n), "unit": np.arange(n) // 10, "e": rng.normal(0, 0.3, n)})


@pytest.mark.parametrize(
    "formula",
    [
        "I(x**2 + e) ~ x + I(x**2)",
        "y ~ poly(x, 2) + z",
        "y ~ x + square + z",
        "y ~ bs(x, df=5) * g + C(k)",
        "y ~ I(x**2) + lag(y)",
    ],
)
def test_a_true_formula_passes(formula):
    data = drawn().eval("square = x**2").eval("y = x**2 + e")
    check = check_formula(formula, data)
    assert check.pvalue > 0.05 and not any(check.table["lacks"]) and "No evidence" in str(check.summary())
    assert "square" not in check.table.index


@pytest.mark.parametrize(
    "mean, terms, lacks",
    [
        ("x**3", "poly(x, 2) + z", {"x": ["h(x)"]}),
        ("log(x) + x", "log(x) + z", {"x": ["x"]}),
        ("log(x) + x * z", "log(x) + z + g", {"x": ["h(x, z)"], "z": ["h(x, z)"]}),
        ("z * (k == 2)", "z + C(k) + x", {"z": ["h(z, C(k))"], "C(k)": ["h(z, C(k))"]}),
        ("x * z + z", "x:z", {"z": ["z"]}),
    ],
)
def test_it_names_what_is_lacking(mean, terms, lacks):
    check = check_formula(f"y ~ {terms}", drawn().eval(f"y = {mean} + e"))
    assert check.pvalue < 1e-4 and {name: found for name, found in check.table["lacks"].items() if found} == lacks
    assert "not enough" in pickle.loads(pickle.dumps(check)).summary().as_html()


def test_a_step_is_named():
    data = drawn().round({"x": 2}).eval("y = 2 * (x >= 1.5) + e")
    assert check_formula("y ~ x + z", data).table["lacks"]["x"][-1] == "x >= 1.5"


def test_size_under_unequal_variance_and_clusters():
    def p_value(seed):
        data, shared = drawn(seed), np.random.default_rng(seed + 1000).normal(size=(2, 50)).repeat(10, axis=1)
        data = data.assign(z=shared[0], y=np.log(data.x) + shared[1] + data.e * data.x**2)
        return check_formula("y ~ log(x) + z", data, groups="unit").pvalue

    assert sum(p_value(seed) <= 0.05 for seed in range(40)) <= 4


def test_options_change_the_model_that_is_checked():
    data, rng = drawn(n=2000), np.random.default_rng(1)
    data["y"] = rng.poisson(data.x * np.exp(data.z + data.unit % 3))
    options = {"family": "poisson", "offset": np.log(data.x), "absorb": "unit", "weights": 1.0 + data.k}
    assert check_formula("y ~ z + x", data, **options).pvalue > 0.05
    assert check_formula("y ~ z + x", data, **options | {"offset": None}).pvalue < 0.05
    assert check_formula("y ~ z + x", data, **options | {"family": "gaussian"}).pvalue < 0.05
    series = data.assign(x=np.arange(2000.0), y=data.e.rolling(30, min_periods=1).sum())
    assert check_formula("y ~ x", series, time="x").pvalue > 0.05 > check_formula("y ~ x", series).pvalue


def test_bad_arguments():
    with pytest.raises(ValueError, match="alpha"):
        check_formula("e ~ x", drawn(), alpha=0.7)
    with pytest.raises(ValueError, match="no column 'xx'"):
        check_formula("e ~ xx", drawn())
