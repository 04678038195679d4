"""The He-Wang objective on all the variables at once."""

from plmstruct.discovery.candidates import model_of, partial_response
from plmstruct.discovery.evidence import first_clusters
from plmstruct.discovery.search import Search
from plmstruct.discovery.verdict import Finding
from plmstruct.hessian.problem import Tuning
from plmstruct.hessian.selection import select
from plmstruct.limits import MIN_SPARE_ROWS
from plmstruct.sieve.growth import refine


def find_directly(search: Search) -> Finding:
    sample, rng = search.sample, search.rng()
    if not search.candidates:
        return Finding({})
    design, response = sample.design, partial_response(search.linear_fit, search.candidates) * sample.y_scale
    columns, owners = design.linear_columns(search.candidates)
    selection = select(columns, owners, response, design.weights, first_clusters(design), Tuning(), None, rng)
    model = {**search.forced_curves, **model_of(selection.support, sample.dictionary)}
    if len(sample.dictionary.columns(model)) > search.linear_fit.df - MIN_SPARE_ROWS:
        raise ValueError(
            f"Too few rows for the {len(model)} terms that method='direct' selected; use method='adaptive'."
        )
    return Finding(refine(search.fit(model), model)[1], path=selection.path)
