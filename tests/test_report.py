from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import plmstruct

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
