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
    assert text.index("Structure") < text.index("Linear coefficients") < text.index("Slopes of nonlinear")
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


def test_a_column_has_one_precision_and_levels_have_short_labels():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": rng.normal(size=300) / 100, "b": rng.normal(size=300) * 100, "g": rng.choice(list("pq"), 300)}
    )
    table["y"] = 100 * table.a + table.b / 100 + rng.normal(size=300)
    rows = plmstruct.fit_formula("y ~ a + b + C(g, contr.treatment('q'))", table).summary().tables[-1].rows
    assert [row[0] for row in rows] == ["a", "b", "g[p]"]
    assert len({len(row[column].partition(".")[2]) for row in rows for column in (1, 2, 5, 6)}) == 1


def test_a_wide_model_folds_unless_it_is_asked_for_in_full():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 70))).add_prefix("v").assign(g=pd.Categorical(rng.integers(40, size=2000)))
    res = plmstruct.fit(X, X.v0**2 + X.v1 + rng.normal(size=2000))
    assert len(str(res.summary()).splitlines()) < 80 and "g (39 levels)" in str(res.summary())
    assert len(str(res.summary(full=True)).splitlines()) > 180


def test_the_model_line_claims_no_more_than_was_found():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1000, 3)), columns=list("abc"))
    res = plmstruct.fit(X, X.a * X.b + X.b * X.c - 2 * X.a * X.c + rng.normal(size=1000))
    assert "y ~ h(a, b) + h(a, c) + h(b, c)" in repr(res) and (res.structure.edf > 2).all()


def test_control_characters_in_a_label_are_visible(curved):
    text = str(plmstruct.fit(curved[0].assign(g=["\x1b[32mq", *["p", "q"] * 149, "p"]), curved[1]).summary())
    assert "\x1b" not in text and "\\x1b[32mq" in text
