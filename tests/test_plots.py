import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from matplotlib.contour import ContourSet
from scipy.special import expit

import plmstruct
from benchmarks.scenarios import draw
from plmstruct.plots.joint import JointEffect

N = 1_500


@pytest.fixture(autouse=True)
def closing():
    yield
    pyplot.close("all")


def normal(rng, names, n=N):
    return pd.DataFrame(rng.standard_normal((n, len(names))), columns=list(names))


def curves(axes):
    """The lines in bands, as pairs of x and y."""
    lines = [line for line in axes.lines if line.get_linewidth() == pyplot.rcParams["lines.linewidth"]]
    return [tuple(map(np.asarray, line.get_data())) for line in lines if line.get_marker() == "None"]


def points(axes):
    return np.vstack([line.get_xydata() for line in axes.lines if line.get_marker() == "o"]).T


def surface(axes):
    return next(artist for artist in axes.collections if isinstance(artist, ContourSet))


def colour_at(axes, x, y):
    """The middle of the level that is painted there, or None."""
    filled = surface(axes)
    inside = [
        sum(type(path)(ring).contains_point((x, y)) for ring in path.to_polygons()) % 2 for path in filled.get_paths()
    ]
    return filled.layers[inside.index(1)] if any(inside) else None


def ticks(axis):
    low, high = sorted(axis.get_view_interval())
    return [label for at, label in zip(axis.get_ticklocs(), axis.get_ticklabels()) if low <= at <= high]


def assert_labels_apart(figure):
    figure.canvas.draw()
    texts = []
    for axes in figure.axes:
        for axis in [axes.xaxis, axes.yaxis, *(bar.yaxis for bar in axes.child_axes)]:
            # Slanted labels are parallel, though their boxes cross.
            texts += [axis.label, *(label for label in ticks(axis) if label.get_rotation() in (0, 90))]
        texts += filter(None, [axes.get_legend()])
    for one, other in itertools.combinations([(text, text.get_window_extent()) for text in texts], 2):
        assert not (one[1].width and other[1].width and one[1].overlaps(other[1])), (one[0], other[0])


@pytest.mark.parametrize("name, count", [("linear", 10), ("friedman", 4), ("threeway", 5), ("wide", 4)])
def test_plots_of_each_kind_of_structure(name, count):
    sample = draw(name, 0)
    res = plmstruct.fit(sample.X, sample.y)
    figure = res.plot()
    assert len(figure.axes) == count
    assert_labels_apart(figure)
    np.testing.assert_array_equal(res.plot_structure().axes[0].images[0].get_array().filled(0), res.hessian.norms)
    paths = [line for line in res.plot_path().axes[0].lines if line.get_linestyle() != ":"]
    assert len(paths) == res.hessian.path.shape[1]


@pytest.mark.parametrize("scale", ["link", "response"])
def test_curve_and_band_are_the_partial_effect(rng, scale):
    X = normal(rng, "ab")
    res = plmstruct.fit(X, pd.Series(rng.random(N) < expit(X.a + X.b**2 - 1), name="ill"), family="logit")
    axes = res.plot("b", scale=scale, alpha=0.1).axes[0]
    ((x, y),) = curves(axes)
    table, outline = res.partial_effect("b", x, 0.1, scale=scale), axes.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(y, table.estimate)
    np.testing.assert_allclose(np.unique(outline), np.unique(table[["ci_lower", "ci_upper"]]))
    assert ("log odds" in axes.get_ylabel()) == (scale == "link")


def test_partial_residuals_are_the_curve_plus_the_residuals(curved):
    res, (X, y) = plmstruct.fit(*curved), curved
    x, height = res.plot("b", residuals=True).axes[0].collections[-1].get_offsets().T
    expected = (y - res.predict() + res.partial_effect("b", X.b).estimate.to_numpy())[X.b.between(x.min(), x.max())]
    np.testing.assert_allclose(np.sort(height), np.sort(expected), atol=0.01)


@pytest.fixture(scope="module")
def grouped():
    rng = np.random.default_rng(0)
    X = normal(rng, ["small", "x"]).assign(g=rng.choice(["p", "q"], N))
    X["x"] += 2.0 * (X.g == "q")
    y = 0.2 * X.small**2 + np.where(X.g == "q", 1 + 2 * np.sin(2 * X.x), -2 * np.sin(2 * X.x))
    return X, plmstruct.fit(X, y + 0.3 * rng.standard_normal(N))


def test_lines_by_group_have_their_heights_ranges_and_bands(grouped):
    X, res = grouped
    axes, zero = res.plot(("g", "x")).axes[0], (res.predict() - 0.2 * X.small**2).mean()
    (xp, yp), (xq, yq) = curves(axes)
    assert (
        np.abs(yp + zero + 2 * np.sin(2 * xp)).mean() < 0.1 and np.abs(yq + zero - 1 - 2 * np.sin(2 * xq)).mean() < 0.1
    )
    assert xp.max() <= X.x[X.g == "p"].max() and xq.min() >= X.x[X.g == "q"].min()
    assert np.ptp(yq - res.partial_effect("x", xq, by="g").loc["q"].estimate.to_numpy()) < 0.02
    assert len(axes.collections) == 2 and [text.get_text() for text in axes.get_legend().texts] == ["p", "q"]


def test_the_main_pattern_comes_first(rng):
    X = normal(rng, ["small", "large", "x"]).assign(g=rng.choice([-1, 1], N))
    res = plmstruct.fit(X, 0.3 * X.small**2 + X.large**2 + 3 * X.g * X.x + 0.3 * rng.standard_normal(N))
    axes = res.plot().axes
    assert axes[0].get_legend() and [panel.get_xlabel() for panel in axes[:3]] == ["x", "large", "small"]
    assert not any(panel.get_legend() for panel in res.plot(max_interactions=0).axes)


def test_own_axes(grouped):
    res, (figure, axes) = grouped[1], pyplot.subplots(1, 3)
    assert res.plot(["small", ("x", "g")], ax=axes[:2]) is figure and res.plot(ax=axes[2]) is figure
    assert [panel.get_xlabel() for panel in axes] == ["small", "x", "x"] and pyplot.get_fignums() == [figure.number]
    with pytest.raises(ValueError, match="need 2 axes"):
        res.plot(["small", "x"], ax=axes[0])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"variables": "smal"}, "nearest is 'small'"),
        ({"variables": ("x", "x")}, "different names"),
        ({"variables": []}, "empty"),
        ({"scale": "log"}, "scale must be"),
        ({"alpha": 5}, "alpha must"),
        ({"max_interactions": -1}, "max_interactions must"),
        ({"ax": "left"}, "ax must be"),
    ],
)
def test_bad_arguments_leave_no_figure(grouped, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        grouped[1].plot(**arguments)
    assert not pyplot.get_fignums()


def test_surface_is_true_where_there_are_data_and_blank_elsewhere(rng):
    X = pd.DataFrame(rng.uniform(-1, 1, (N, 2)), columns=["a", "b"]).query("a < 0 or b < 0")
    y = 3 * X.a * X.b
    axes = plmstruct.fit(X, y + 0.1 * rng.standard_normal(len(X))).plot(("a", "b")).axes[0]
    assert colour_at(axes, 0.6, 0.6) is None
    for a, b in ((-0.7, -0.7), (0.8, -0.5)):
        assert colour_at(axes, a, b) == pytest.approx(3 * a * b - y.mean(), abs=0.35)


def test_slices_share_a_colour_scale(rng):
    X = normal(rng, "abc")
    low, high = plmstruct.fit(X, X.prod(axis=1) + X.c + 0.2 * rng.standard_normal(N)).plot(("a", "b", "c")).axes
    np.testing.assert_array_equal(surface(low).levels, surface(high).levels)
    assert colour_at(low, 0.7, 0.7) < -0.5 and colour_at(high, 0.7, 0.7) > 0.5


def test_a_formulas_product_follows_both_variables(rng):
    data = normal(rng, "ab").eval("y = a * b")
    data["y"] += 0.05 * rng.standard_normal(N)
    model = plmstruct.fit_formula("y ~ a + b + I(a * b)", data)._analysis.model
    heights = JointEffect(model, [0, 1]).heights(np.array([[1.0, 1.0, -1.0], [1.0, -1.0, -1.0]]))
    np.testing.assert_allclose(heights, [1, -1, 1], atol=0.1)


def test_index_curve_is_drawn_against_the_index(rng):
    X = normal(rng, "abcde")
    index = (X.a - X.b + X.c + X.d) / 2
    truth = np.sin(2 * index) + index
    res = plmstruct.fit(X, truth + 0.3 * rng.standard_normal(N))
    axes = res.plot().axes[0]
    ((x, y),), sign = curves(axes), np.sign(res.indices[0].loading["a"])
    assert np.abs(y - sign * (np.sin(2 * x) + x) + truth.mean()).mean() < 0.08
    assert " ".join(axes.get_xlabel().split()) in repr(res)
    assert res.plot(tuple("abcd")).axes[0].get_xlabel() == axes.get_xlabel()


def test_steps_mass_points_and_far_codes(rng):
    X = pd.DataFrame(rng.uniform(0, 1, (N, 3)), columns=["score", "hours", "age"])
    X.loc[:400, "hours"], X.loc[N - 20 :, "age"] = 0, 999
    y = 2 * (X.score >= 0.6) + X.hours + 2 * (X.hours == 0) + 0.1 * rng.standard_normal(N)
    res = plmstruct.fit(X, y)
    score, hours, age = res.plot(list(X)).axes
    (x_left, left), (x_right, right) = curves(score)
    assert 0.59 < x_left[-1] < x_right[0] < 0.61 and right[0] - left[-1] == pytest.approx(2, abs=0.1)
    (at,), (height,) = points(hours)
    assert at == 0 and height - curves(hours)[0][1][0] == pytest.approx(2, abs=0.1)
    assert age.get_xlim()[1] < 2 and "20 far rows" in age.get_xlabel()


def test_a_season_is_drawn_in_full_and_on_dates(rng):
    days = np.arange(N)
    X = pd.DataFrame({"when": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(days, "D")})
    figure = plmstruct.fit(X, np.sin(2 * np.pi * days / 30) + 0.2 * rng.standard_normal(N)).plot()
    ((x, y),) = curves(figure.axes[0])
    between = np.arange(20, N - 20)
    drawn = np.interp(between, x - dates.date2num(X.when[0]), y)
    assert np.abs(drawn - np.sin(2 * np.pi * between / 30)).max() < 0.2
    assert_labels_apart(figure)
    assert "2021" in [label.get_text() for label in ticks(figure.axes[0].xaxis)]


def test_numeric_levels_keep_their_order(rng):
    event = rng.integers(-3, 3, N)
    X = pd.DataFrame({"event": pd.Categorical(event, [-1, -3, -2, 0, 1, 2])})
    axes = plmstruct.fit(X, event + 0.1 * rng.standard_normal(N)).plot("event").axes[0]
    x, y = points(axes)
    assert [label.get_text() for label in ticks(axes.xaxis)] == ["-3", "-2", "-1", "0", "1", "2"]
    np.testing.assert_allclose(y, x - 2, atol=0.05)


def test_crowded_labels_do_not_touch(rng):
    X = pd.DataFrame(
        {
            "longitude": rng.uniform(-93.693, -93.606, N),
            "income": rng.uniform(0, 9e5, N),
            "state": rng.choice([f"A state with a long name, {j}" for j in range(40)], N),
            "year": pd.Categorical(rng.integers(1980, 2010, N)),
            "spell": pd.to_timedelta(rng.uniform(0, 50, N), "D"),
        }
    )
    res = plmstruct.fit(X, rng.standard_normal(N), linear=list(X))
    assert_labels_apart(res.plot([*X, ("longitude", "income"), ("income", "state"), ("year", "state")]))


def test_plots_keep_names_as_text(rng):
    X = normal(rng, ["$^$", "50% of_$x$ \\frac", "a very long name " * 9]).assign(_g=rng.choice(["_a", "$^$"], N))
    y = X.iloc[:, 0] * X.iloc[:, 1] + X.iloc[:, 2] * (X._g == "_a") + 0.3 * rng.standard_normal(N)
    res = plmstruct.fit(X, y.rename("$y^$"))
    figure = res.plot()
    assert r"50% of_\$x\$ \frac" in [axes.get_xlabel() for axes in figure.axes]
    legend = next(filter(None, (axes.get_legend() for axes in figure.axes)))
    assert {text.get_text() for text in legend.texts} == {"_a", r"\$^\$"}
    for drawn in (figure, res.plot_structure(), res.plot_path()):
        assert_labels_apart(drawn)  # which draws it: "$^$" would be an error as mathematics


def test_overlap_shows_each_arm_and_the_rows_outside(rng):
    X = normal(rng, "ab")
    X["d"] = rng.random(N) < expit(3 * X.a - 2)
    axes = (res := plmstruct.fit(X, X.a + X.d + rng.standard_normal(N), treatment="d")).plot_overlap().axes[0]
    treated, treated_inside, others, others_inside = (patch.get_data().values.sum() for patch in axes.patches)
    inside = res._analysis.study.comparison.overlapping
    np.testing.assert_allclose([treated, others], [1, -1])
    np.testing.assert_allclose([treated_inside, -others_inside], [inside[X.d].mean(), inside[~X.d].mean()])
    assert_labels_apart(axes.figure)
    with pytest.raises(ValueError, match="two values"):
        plmstruct.fit(X, X.b + rng.standard_normal(N), treatment="a").plot_overlap()


def test_missing_matplotlib_is_explained():
    code = "import sys; sys.modules['matplotlib'] = None; import plmstruct; plmstruct.fit(range(20), range(20)).plot()"
    assert (
        "pip install matplotlib" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
