"""A relevance for each variable, learned from the residual, to point at blocks that no single term gives away.

The relevances weight a product kernel, and climb towards the kernel under which like rows have the most alike
residuals. That pools faint evidence from every term of a block.
"""

import numpy as np

from plmstruct.discovery.evidence import probe
from plmstruct.discovery.multiplicity import Shares
from plmstruct.discovery.search import Search
from plmstruct.kernels.alignment import alignment
from plmstruct.sieve.dictionary import MAX_ORDER, Model, Term, edges
from plmstruct.sieve.regression import Regression

_ROWS = 800
_STEPS = 12
_DEGREE_WEIGHTS = np.sqrt([1.0, 0.7, 0.3])
_WEAK_ALIGNMENT = 3.0  # a z-score that noise reaches


def relevant_blocks(search: Search, fit: Regression) -> list[Term]:
    """Nested sets of the most relevant variables; none if the residual looks like noise."""
    sample, dictionary = search.sample, search.sample.dictionary
    variables = np.array([v for v in search.candidates if dictionary.depths[v]], dtype=int)
    if len(variables) < 3:
        return []
    rows = np.sort(search.rng().permutation(sample.n)[:_ROWS])
    slots = dictionary.slots(sample.design.values, rows, dictionary.widths + np.minimum(dictionary.depths, 3))
    features = np.zeros((len(variables), 3, len(rows)), dtype=np.float32)
    for target, v in zip(features, variables):
        ladder = slots[dictionary.ladder_start[v] :][: min(dictionary.depths[v], 3)]
        target[: len(ladder)] = ladder.clip(-2, 2) * _DEGREE_WEIGHTS[: len(ladder), None]
    residual = fit.residual[rows]
    residual = (residual / np.sqrt(residual @ residual / len(rows) + 1e-300)).clip(-3, 3).astype(np.float32)

    relevance, score = np.full(len(variables), 0.9 / np.sqrt(len(variables))), 0.0
    for step in range(_STEPS):
        sums = np.zeros((2, len(variables) + 1))
        alignment(features, relevance.astype(np.float32), residual, sums)
        total, squares = sums[:, -1]
        score = total / np.sqrt(squares + 1e-300)
        if step >= 3 and score < _WEAK_ALIGNMENT:
            return []
        slope = sums[0, :-1] - total * sums[1, :-1] / (squares + 1e-300)
        relevance = np.minimum(
            relevance * np.exp(np.tanh(slope / (np.abs(slope).mean() + 1e-300)) * 0.9**step * 0.7), 1.5
        )
        alive = relevance >= min(0.25 * relevance.max() if step > 1 else 0, np.sort(relevance)[-min(6, len(relevance))])
        variables, features, relevance = variables[alive], features[alive], relevance[alive]
    ranked = variables[np.argsort(-relevance, kind="stable")].tolist()
    return [tuple(sorted(ranked[:size])) for size in range(3, min(len(ranked), MAX_ORDER) + 1)]


def add_relevant_block(search: Search, fit: Regression, model: Model) -> Model:
    """The model with the best block that the metric points at, if its test passes with the search paid for."""
    shares = Shares(len(search.candidates), search.nonlinear(model), edges(model))
    requests = [(block, MAX_ORDER) for block in relevant_blocks(search, fit) if not shares.covers(block)]
    for test in sorted(probe(fit, requests, ()) + probe(fit, requests), key=lambda test: test.bound):
        if test.p_value(level := search.entry_level * shares.of(test.term)) <= level:
            terms = [
                term for term in (*sorted(edges([test.term])), test.term) if search.sample.dictionary.ladder(term).top
            ]
            return dict(model) | {term: 1 for term in terms if term not in model}
    return model
