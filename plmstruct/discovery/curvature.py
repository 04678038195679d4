"""The Hessian of a model whose structure is settled."""

from collections.abc import Collection

import numpy as np

from plmstruct.discovery.candidates import partial_response
from plmstruct.hessian.path import Path
from plmstruct.hessian.problem import Entry, Problem, Tuning
from plmstruct.hessian.refit import refit
from plmstruct.hessian.surface import Surface
from plmstruct.sieve.dictionary import Dictionary, Model, connected_groups, edges
from plmstruct.sieve.regression import Regression

_ROWS = 30_000


def entries_of(model: Model, dictionary: Dictionary) -> set[Entry]:
    """A plain product has no diagonal; higher levels, and the warp of a heavy-tailed variable, do."""
    bases = dictionary.bases
    curved = {(v, v) for term, level in model.items() for v in term if len(term) == 1 or level > 1 or bases[v].line}
    return curved | {(a, b) for a, b in edges(model)}


def group_problems(fit: Regression, entries: Collection[Entry], seed: int) -> list[Problem]:
    """A problem for each connected group of variables, on the response less the rest of the fit."""
    design, rng = fit.sample.design, np.random.default_rng(seed)
    rows = np.sort(rng.permutation(design.n)[:_ROWS])
    part, problems = design.take(rows), []
    for group in connected_groups(entries):
        response = partial_response(fit, group)[rows] * fit.sample.y_scale
        problems.append(Problem.of(*part.linear_columns(group), response, part.weights, Tuning(), rng))
    return problems


def refit_groups(fit: Regression, problems: list[Problem], entries: Collection[Entry]) -> list[Surface]:
    return [refit(problem.on_entries(entries), fit.sample.y_scale) for problem in problems]


def whole_paths(problems: list[Problem]) -> list[Path]:
    return [Path.down_to(problem, problem.grid()[-1]) for problem in problems]
