"""The identified model as the right side of one unpenalised regression."""

import numpy as np
import pandas as pd

from plmstruct.inference.model import Model
from plmstruct.likelihoods.cox import baseline_of
from plmstruct.results.rank import full_rank_terms
from plmstruct.results.spelling import Spelling
from plmstruct.results.writer import FormulaWriter

_LONGEST_SUM = 200  # terms; patsy's parser recurses once for each term of a sum


def _sum(terms: list[str]) -> str:
    if len(terms) <= _LONGEST_SUM:
        return " + ".join(terms) or "1"
    half = len(terms) // 2
    return f"({_sum(terms[:half])}) + ({_sum(terms[half:])})"


def right_side(model: Model, spelling: Spelling) -> str:
    """The absorbed effects, the lines and the terms of the model, as a formula of full rank."""
    fit = model.fit
    writer = FormulaWriter(model, spelling)
    for v in model.verdict.order:
        if any(column in fit.fixed for column in model.basis.far_levels(v)):
            writer.levels(v, model.basis.margins[v].far)
    for term in fit.terms:
        term.write(fit, writer)
    terms = writer.terms()

    absorbed = model.design.absorb
    if model.design.follow_up:  # the baselines are no columns
        return _sum(full_rank_terms(terms, spelling, baseline_of(fit).sets.stratum))
    if not absorbed:
        return _sum(full_rank_terms(terms, spelling, np.zeros(model.design.n, dtype=int)))
    # The factor with the most levels is always written whole, so its dummies need not be built here.
    largest, *others = sorted(range(len(absorbed)), key=lambda j: -absorbed[j].max())
    for code in map(spelling.absorbed, reversed(others)):
        levels = pd.Categorical(spelling.evaluate(code)).categories.tolist()
        terms.insert(0, (writer.factor(code, levels),))
    return _sum(
        [spelling.categorical(spelling.absorbed(largest)), *full_rank_terms(terms, spelling, absorbed[largest])]
    )
