import numpy as np
import pandas as pd
import pytest

import plmstruct
from benchmarks.real_structure import bands


def one_curve(seed, shape, n=1000):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(n, 2)), columns=["x", "z"])
    return X, plmstruct.fit(X, shape(X.x) + X.z + 0.5 * rng.standard_normal(n))


def covers(band, truth):
    return (band.ci_lower <= truth) & (truth <= band.ci_upper)


@pytest.mark.parametrize("shape", [lambda x: 3 * np.abs(x - 0.4), lambda x: 2 * np.exp(-80 * (x - 0.4) ** 2)])
def test_bands_cover_kinks_and_bumps(shape):
    pointwise, whole = [], 0
    for seed in range(20):
        X, res = one_curve(seed, shape)
        band, uniform = res.partial_effect("x"), res.partial_effect("x", uniform=True)
        truth = shape(band.index) - shape(X.x).mean()
        pointwise, whole = [*pointwise, covers(band, truth).mean()], whole + covers(uniform, truth).all()
        np.testing.assert_allclose(uniform.estimate, band.estimate)
    assert np.mean(pointwise) >= 0.92 and whole >= 17


def test_a_uniform_band_covers_a_whole_derivative():
    bands = [
        one_curve(seed, lambda x: np.exp(3 * x) / 4)[1].partial_effect("x", derivative=True, uniform=True)
        for seed in range(20)
    ]
    assert sum(covers(band, 0.75 * np.exp(3 * band.index)).all() for band in bands) >= 17


def test_an_additive_curve_is_the_prediction_and_its_derivative_is_its_slope():
    X, res = one_curve(0, lambda x: np.sin(5 * x))
    plm, grid = res.fit_plm(double_selection=False), np.linspace(0.1, 0.9, 81)
    predicted = plm.predict(pd.DataFrame({"x": grid, "z": X.z.mean()})) - plm.predict().mean()
    np.testing.assert_allclose(plm.partial_effect("x", grid).estimate, predicted, atol=1e-8)
    slopes = plm.partial_effect("x", grid, derivative=True).estimate
    np.testing.assert_allclose(slopes.iloc[1:-1], np.gradient(predicted, grid)[1:-1], atol=0.05)
    against = plm.partial_effect("x", grid, reference=0.5)
    np.testing.assert_allclose(against.estimate, predicted - predicted[40], atol=1e-8)
    assert against.std_err.iloc[40] == pytest.approx(0, abs=1e-8)


def test_an_interacting_curve_stays_on_the_data():
    rng = np.random.default_rng(0)
    a, other, noise = rng.standard_normal((3, 4000))
    X = pd.DataFrame({"a": a, "b": 0.8 * a + 0.6 * other})
    band = plmstruct.fit(X, X.a * X.b + 0.3 * noise).partial_effect("a", np.linspace(-2, 2, 9))
    # The local effect is b, whose mean near a is 0.8 a. Averaging over every b would give a flat line.
    np.testing.assert_allclose(band.estimate, 0.4 * (band.index**2 - 1), atol=0.12)


def test_the_average_derivative_of_a_logarithm_is_not_smoothed_away():
    errors = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(0, 0.8, 1000)
        effect = plmstruct.fit(x, np.log(x) + 0.5 * rng.standard_normal(1000)).average_effects().loc["x1"]
        errors.append((effect.estimate - np.mean(1 / x)) / effect.std_err)
    assert abs(np.mean(errors)) < 0.6


def test_the_curve_of_a_date_is_indexed_by_dates_and_a_factors_by_levels():
    rng = np.random.default_rng(0)
    days, g = rng.integers(0, 700, 400), rng.choice(list("pqr"), 400)
    X = pd.DataFrame({"when": pd.Timestamp("2020") + pd.to_timedelta(days, "D"), "g": g})
    res = plmstruct.fit(X, np.sin(days / 150) + (g == "q") + 0.3 * rng.normal(size=400))
    assert isinstance(res.partial_effect("when").index, pd.DatetimeIndex)
    np.testing.assert_allclose(res.partial_effect("g", reference="q").estimate[list("pqr")], [-1, 0, -1], atol=0.12)


def test_uniform_bands_hold_at_the_steep_end_of_a_logarithm():
    _, curve, derivative = np.mean([bands("log(x + 0.05)", seed) for seed in range(30)], axis=0)
    assert curve > 0.9 and derivative > 0.9
