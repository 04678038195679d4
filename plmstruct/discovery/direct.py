"""The He-Wang objective on all the variables at once."""

from plmstruct.discovery.candidates import model_of, partial_response
from plmstruct.discovery.evidence import first_clusters
from plmstruct.discovery.search import Search
from plmstruct.discovery.verdict import Finding
from plmstruct.hessian.path import Path
from plmstruct.hessian.problem import Problem, Tuning
from plmstruct.hessian.tuning import stable_penalty
from plmstruct.limits import MIN_SPARE_ROWS
from plmstruct.sieve.growth import refine


def find_directly(search: Search) -> Finding:
    sample, rng = search.sample, search.rng()
    if not search.candidates:
        return Finding({})
    design, response = sample.design, partial_response(search.linear_fit, search.candidates) * sample.y_scale
    problem = Problem.of(*design.linear_columns(search.candidates), response, design.weights, Tuning(), rng)
    path = Path.down_to(problem, stable_penalty(problem, first_clusters(design), rng))
    model = {**search.forced_curves, **model_of(problem.support(path.solution), sample.dictionary)}
    if len(sample.dictionary.columns(model)) > search.linear_fit.df - MIN_SPARE_ROWS:
        raise ValueError(
            f"Too few rows for the {len(model)} terms that method='direct' selected; use method='adaptive'."
        )
    return Finding(refine(search.fit(model), model)[1], path=path)
