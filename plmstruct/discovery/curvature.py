"""The Hessian of a model whose structure is settled."""

from collections.abc import Collection, Iterator

import numpy as np

from plmstruct.discovery.candidates import partial_response
from plmstruct.discovery.evidence import first_clusters
from plmstruct.hessian.problem import Entry
from plmstruct.hessian.refit import Group
from plmstruct.hessian.rows import draw_rows, rarity
from plmstruct.sieve.dictionary import Dictionary, Model, connected_groups, edges
from plmstruct.sieve.regression import Regression

_ROWS = 30_000
_LEAST_SHARE = 0.01


def entries_of(model: Model, dictionary: Dictionary) -> set[Entry]:
    """A plain product has no diagonal; higher levels, and the warp of a heavy-tailed variable, do."""
    bases = dictionary.bases
    curved = {(v, v) for term, level in model.items() for v in term if len(term) == 1 or level > 1 or bases[v].line}
    return curved | {(a, b) for a, b in edges(model)}


def groups_of(fit: Regression, entries: Collection[Entry], seed: int) -> Iterator[Group]:
    """Each connected group of variables, with the response less the rest of the fit."""
    sample, design = fit.sample, fit.sample.design
    for group in connected_groups(entries):
        columns, owners = design.linear_columns(group)
        rows = draw_rows(rarity(columns, owners, _LEAST_SHARE), _ROWS, np.random.default_rng(seed))
        part, y = design.take(rows), partial_response(fit, group)[rows] * sample.y_scale
        clusters = first_clusters(part)
        yield Group(columns[:, rows], owners, y, part.weights, clusters, fit.residual[rows], sample.y_scale, seed)
