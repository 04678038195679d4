"""The He-Wang objective on all the variables at once."""

from plmstruct.discovery.candidates import partial_response
from plmstruct.discovery.search import Search
from plmstruct.discovery.verdict import Finding
from plmstruct.hessian.learn import solve_along_path
from plmstruct.hessian.problem import Problem, Tuning
from plmstruct.limits import MIN_SPARE_ROWS
from plmstruct.sieve.growth import refine


def find_directly(search: Search) -> Finding:
    sample, rng = search.sample, search.rng()
    if not search.candidates:
        return Finding({})
    design, response = sample.design, partial_response(search.linear_fit, search.candidates) * sample.y_scale
    problem = Problem.of(*design.linear_columns(search.candidates), response, design.weights, Tuning(), rng)
    piece = solve_along_path(problem, None, design.clusters[0] if design.clusters else None, rng)
    terms = sorted({tuple(sorted(set(entry))) for entry in problem.support(piece.solution)})
    model = {**search.forced_curves, **{term: 1 for term in terms if sample.dictionary.ladder(term).top}}
    if len(sample.dictionary.columns(model)) > search.linear_fit.df - MIN_SPARE_ROWS:
        raise ValueError(
            f"Too few rows for the {len(model)} terms that method='direct' selected; use method='adaptive'."
        )
    return Finding(refine(search.fit(model), model)[1], piece=piece)
