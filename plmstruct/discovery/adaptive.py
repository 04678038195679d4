"""The default method: screen, learn, confirm."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from plmstruct.discovery.candidates import complete_graph
from plmstruct.discovery.confirm import Support, confirm
from plmstruct.discovery.metric import add_relevant_block
from plmstruct.discovery.misfit import misfit_notes
from plmstruct.discovery.screen import screen
from plmstruct.discovery.search import Search
from plmstruct.discovery.verdict import Finding
from plmstruct.sieve.dictionary import Model, Term, members
from plmstruct.sieve.growth import refine
from plmstruct.sieve.regression import Regression

Proposer = Callable[[Search, Regression, Model], Model]
PROPOSERS: Sequence[Proposer] = (add_relevant_block, complete_graph)
_SCREENS_AFTER_REFUTAL = 4


def _settle(
    search: Search, model: Model, earlier: dict[Term, Support], proposers: Sequence[Proposer]
) -> tuple[Regression, Model, dict[Term, Support], dict[Term, float]]:
    """A model all of whose claims are confirmed, the latest support of each claim tried, and the last screen."""
    refuted = search.respellings
    fit, model, screened = screen(search, model, refuted)
    for propose in proposers:
        if not fit.is_exact and (proposal := propose(search, fit, model)) != model:
            fit, model, screened = screen(search, proposal, refuted)
    supports, screens = dict(earlier), _SCREENS_AFTER_REFUTAL
    while True:
        found = confirm(search, model, supports)
        # A later failure for want of evidence must not hide an earlier one for want of attribution.
        unclear = {claim for claim, old in supports.items() if old.rivals and old.p_value > search.alpha}
        supports |= {claim: new for claim, new in found.items() if claim not in unclear or new.p_value <= search.alpha}
        failed = [claim for claim, support in found.items() if support.p_value > search.alpha]
        if not failed:
            return fit, model, supports, screened
        for claim in failed:
            refuted |= {term for term in model if set(claim) <= set(term)}
            model = search.without(model, claim, generous=False)
        if (screens := screens - 1) >= 0:
            fit, model, screened = screen(search, model, refuted)
        else:
            fit, model = refine(search.fit(model), model)


def _p_values(
    search: Search, model: Model, supports: dict[Term, Support], screened: dict[Term, float]
) -> dict[int, float]:
    """A nonlinear variable's confirming test; for a linear one, the strongest evidence that fell short."""
    nonlinear, p_values = members(model), dict.fromkeys(set(search.candidates) - search.forced, 1.0)
    evidence = [(claim, support.p_value) for claim, support in supports.items() if len(claim) == 1]
    for term, p_value in (*evidence, *screened.items()):
        for v in p_values.keys() & set(term) - nonlinear:
            p_values[v] = min(p_values[v], p_value if p_value > search.alpha else 1.0)
    return p_values | {v: supports[v,].p_value for v in nonlinear - search.forced}


def _attribution_notes(names: list[str], nonlinear: set[int], supports: dict[Term, Support]) -> Iterator[str]:
    for (v, *other), support in supports.items():
        strangers = support.rivals - set(support.term)
        if other or not support.rivals or (strangers or support.rivals) & nonlinear:
            continue
        if v in nonlinear:
            rivals = " or ".join(names[w] for w in sorted(strangers or support.rivals))
            yield f"The interaction of {names[v]} could also be that of {rivals}; {names[v]} fits best."
        else:
            involved = sorted(support.rivals | set(support.term))
            yield (
                f"There is curvature among {', '.join(names[w] for w in involved)}, but they are too closely related "
                "to tell whose it is. To model it, name the variables in nonlinear=."
            )


def find_adaptively(search: Search) -> Finding:
    sample, model = search.sample, search.forced_curves
    supports: dict[Term, Support] = {}
    if sample.is_large:  # whatever is plain in a subsample needs no search of all the rows
        _, model, supports, _ = _settle(replace(search, sample=sample.pilot(search.seed)), model, supports, PROPOSERS)
        supports = {claim: support for claim, support in supports.items() if support.p_value <= search.alpha}
    fit, model, supports, screened = _settle(search, model, supports, () if sample.is_large else PROPOSERS)

    notes = tuple(dict.fromkeys(_attribution_notes(sample.design.names, members(model), supports)))
    if min(screened.values(), default=1) <= search.alpha / 100:
        notes += ("The model reached its size limit, so it lacks some curves or interactions that passed the screen.",)
    else:
        notes += tuple(misfit_notes(fit, search.candidates))
    return Finding(model, _p_values(search, model, supports, screened), notes)
