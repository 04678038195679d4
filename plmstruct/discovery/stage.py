"""Stage 1 from a design to a verdict."""

from collections.abc import Iterator

import numpy as np

from plmstruct.data.design import Design
from plmstruct.discovery.adaptive import find_adaptively
from plmstruct.discovery.dependence import functional_dependence
from plmstruct.discovery.direct import find_directly
from plmstruct.discovery.hazards import without_wild_rows
from plmstruct.discovery.search import Search
from plmstruct.discovery.verdict import Options, Verdict
from plmstruct.sieve.basis import FactorBasis
from plmstruct.sieve.dictionary import Dictionary, Model, Term, edges, members
from plmstruct.sieve.sample import Sample

METHODS = {"adaptive": find_adaptively, "direct": find_directly}
_HARMLESS_POOLING = 0.02


def _variance_shares(search: Search, model: Model, claims: list[Term]) -> dict[Term, float]:
    """The share of the variance of y that is lost when a claim's terms go, less what noise would lose."""
    if not claims:
        return {}
    design, full = search.sample.design, search.fit(model)
    standard = (design.y - search.sample.y_centre) / search.sample.y_scale
    total = design.n * (
        np.average(standard**2, weights=design.weights) - np.average(standard, weights=design.weights) ** 2
    )
    shares = {}
    for claim in claims:
        rest = search.fit({term: level for term, level in model.items() if not set(claim) <= set(term)})
        shares[claim] = max(rest.rss - full.rss * rest.df / full.df, 0.0) / float(total)
    return shares


def _drop_small_effects(search: Search, model: Model, least: float) -> tuple[Model, dict[int, float]]:
    """Drop variables, then interactions, from the smallest up. Returns every variable's last share too."""
    last: dict[int, float] = {}
    while True:
        shares = _variance_shares(search, model, [(v,) for v in members(model)])
        last |= {v: share for (v,), share in shares.items()}
        small = {claim: share for claim, share in shares.items() if share < least and claim[0] not in search.forced}
        if least and not small:
            for pair, share in _variance_shares(search, model, sorted(edges(model))).items():
                ends: list[Term] = [(v,) for v in pair if v not in search.forced]
                # Small interactions stay where it is their sum that makes a variable matter.
                if (
                    share < least
                    and min(_variance_shares(search, search.without(model, pair), ends).values(), default=1) >= least
                ):
                    small[pair] = share
        if not small:
            return model, last
        model = search.without(model, min(small, key=small.__getitem__))


def _pooling_notes(design: Design, dictionary: Dictionary, model: Model) -> Iterator[str]:
    for v in sorted(members(model)):
        if isinstance(basis := dictionary.bases[v], FactorBasis) and basis.pooled > _HARMLESS_POOLING:
            yield (
                f"{design.names[v]} interacts, but its rarer levels ({basis.pooled:.0%} of the rows) are pooled with "
                "the most common one in products, which can bias the estimates. Write the product in a formula."
            )


def discover(design: Design, options: Options) -> tuple[Sample, Verdict]:
    """The verdict, and the sample on which stage 2 goes on."""
    tame, wild = without_wild_rows(design)
    notes = tuple(
        f"{note} Such rows are left out of the search for structure but kept in the estimates, which may rest on them."
        for note in wild
    )
    dictionary = Dictionary(tame)
    determined_by, steps = functional_dependence(tame, dictionary)
    for b, a in list(determined_by.items()):
        alike = dictionary.can_curve(a) == dictionary.can_curve(b)
        if alike and b in options.forced and a not in options.forced and determined_by[b] == a:
            determined_by = {c: b if old == a else old for c, old in determined_by.items() if c != b} | {a: b}
    steps = {b: determined_by.get(a, a) for b, a in steps.items()}
    # A function of a variable is a curve in it, so it stays out of the search unless the user has placed either.
    placed = options.held | options.forced
    regressors = tuple(
        v for v in range(len(design.variables)) if v in placed or determined_by.get(v, -1) in options.held | {-1}
    )
    candidates = tuple(v for v in regressors if v not in options.held and dictionary.depths[v])
    search = Search(
        Sample(tame, dictionary), regressors, candidates, options.forced & set(candidates), options.alpha, options.seed
    )
    if search.linear_fit.df - len(search.forced_curves) < 3:
        raise ValueError(
            f"Too few rows: {tame.n:,} rows leave {search.linear_fit.df} degrees of freedom after "
            f"{search.linear_fit.rank} columns and {search.sample.absorbed:,} absorbed effects."
        )
    if search.linear_fit.total <= 1e-20 * tame.n:
        raise ValueError("y is constant within the groups of absorb: there is nothing left to explain.")

    finding = METHODS[options.method](search)
    kept, shares = _drop_small_effects(search, finding.model, options.min_effect)
    reasons = dict.fromkeys(range(len(design.variables)), "test" if options.method == "adaptive" else "path")
    reasons |= {v: "rare levels" for v in regressors if not dictionary.depths[v]}
    reasons |= dict.fromkeys(reasons.keys() - regressors, "derived")
    reasons |= dict.fromkeys(members(finding.model) - members(kept), "min_effect") | dict.fromkeys(placed, "user")
    nonlinear = frozenset(members(kept) | {v for v in options.forced if dictionary.widths[v]})
    notes += (*finding.notes, *_pooling_notes(design, dictionary, kept))
    verdict = Verdict(kept, nonlinear, reasons, finding.p_values, shares, determined_by, steps, notes, finding.path)
    return Sample(design, dictionary) if wild else search.sample, verdict
