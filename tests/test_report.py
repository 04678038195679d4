import io
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import plmstruct
from benchmarks.scenarios import draw

NAMES = ["<script>alert(1)</script>", "50% of_$x$ \\frac", "größe α 年", "a very long name " * 6]  # noqa: RUF001


@pytest.fixture(scope="module")
def awkward():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((400, 4)), columns=NAMES).assign(_g=rng.choice(["$a", "<b>$^$", "c"], 400))
    y = X[NAMES[0]] * X[NAMES[1]] + X[NAMES[2]] * (X._g == "c") + 1e-5 * X[NAMES[3]] + 0.3 * rng.standard_normal(400)
    return plmstruct.fit(X, y.rename("$y^$"))


def test_text_summary(curved, awkward):
    text = str(plmstruct.fit(*curved).summary())
    assert "Model: y ~ a + c + h(b)" in text
    assert text.index("Structure") < text.index("Linear coefficients") < text.index("Average effects")
    assert max(map(len, str(awkward.summary()).splitlines())) <= 80


def test_html_keeps_names_as_text(awkward):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(awkward.summary().as_html())
    assert not tags & {"script", "b"} and set(NAMES) <= set(texts)
    assert awkward._repr_html_() == awkward.summary()._repr_html_()


def test_latex_escapes_names(awkward):
    latex = awkward.summary().as_latex()
    assert r"50\% of\_\$x\$ \textbackslash{}frac" in latex and r"\textless{}script\textgreater{}" in latex
    assert r"größe $\alpha$" in latex


def rendered(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    pyplot.close(figure)
    return figure.axes


@pytest.mark.parametrize("name, count", [("linear", 10), ("friedman", 4), ("threeway", 5), ("wide", 4)])
def test_plots_of_each_kind_of_structure(name, count):
    sample = draw(name, 0)
    res = plmstruct.fit(sample.X, sample.y)
    assert len(rendered(res.plot())) == count
    np.testing.assert_array_equal(rendered(res.plot_structure())[0].images[0].get_array().filled(0), res.hessian.norms)
    assert len(rendered(res.plot_path())[0].lines) == res.hessian.path.shape[1]


def test_plotted_curve_is_the_partial_effect(curved):
    res = plmstruct.fit(*curved)
    x, y = rendered(res.plot("b"))[0].lines[0].get_data()
    np.testing.assert_allclose(y, res.partial_effect("b", x).estimate)


def test_plots_keep_names_as_text(awkward):
    assert rendered(awkward.plot())[1].get_xlabel() == r"50% of_\$x\$ \frac"
    assert rendered(awkward.plot_structure()) and rendered(awkward.plot_path())


def test_missing_matplotlib_is_explained():
    code = "import sys; sys.modules['matplotlib'] = None; import plmstruct; plmstruct.fit(range(20), range(20)).plot()"
    assert (
        "pip install matplotlib" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
