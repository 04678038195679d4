"""Adjusted p-values for the variables that the search let in, and the groups among which a curve has no sure owner.

A variable is tested against the model without any of its terms. The weakest is removed and the rest are tested again,
so each p-value is the least alpha at which that elimination would have stopped in time. None depends on alpha.
"""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from plmstruct.arrays import Floats
from plmstruct.basis.functions import as_array, column_of
from plmstruct.basis.terms import JUMPS, Key, Term, curve, members, product, term_of
from plmstruct.data.sampling import subsample
from plmstruct.discovery.evidence import Errors, Remainder, Score
from plmstruct.discovery.search import ENTRY, Search, redundant_terms
from plmstruct.discovery.shares import TESTED_RESOLUTIONS
from plmstruct.fitting.families import ROUGHLY
from plmstruct.fitting.reml import FREE, Fit
from plmstruct.fitting.resolution import PILOT_ROWS, SEARCH_STEPS

_SURE = 1e-3  # the elimination stops when every adjusted p-value is below this
_PLAIN = 1e-6
_RIVAL = 0.05  # a variable's adjusted p-value given another's terms, above which that other could be the owner
_CLOSE = 0.5  # the least correlation of a rival
LEAST_FAR_ROWS = 3  # no verdict rests on fewer
_TESTED_COLUMNS = 30  # in a resolution past the first


class Rival(NamedTuple):
    """The term ``contested`` of ``owner`` could as well be ``terms`` of ``variable``."""

    owner: int
    variable: int
    contested: Key
    terms: list[Key]
    p_value: float  # of the contested term, where that is not the owner's own


@dataclass(frozen=True)
class Finding:
    """One method's answer. A variable has a p-value if it was tested."""

    fit: Fit
    p_values: dict[int, float] = field(default_factory=dict)
    grounds: dict[int, Key] = field(default_factory=dict)  # the term that is each variable's best evidence
    rivals: list[Rival] = field(default_factory=list)


@dataclass(frozen=True)
class _Test:
    p_value: float
    key: Key
    design_effect: float = 1.0
    null: Fit | None = None
    terms: tuple[Term, ...] = ()
    prices: tuple[float, ...] = ()


def _tested_ends(term: Term) -> list[int]:
    return [end for j, end in enumerate(term.ends[:TESTED_RESOLUTIONS]) if j == 0 or end <= _TESTED_COLUMNS]


def _runs(terms: tuple[Term, ...]) -> tuple[list, list[tuple[int, list[int]]]]:
    columns: list = []
    runs = []
    for term in terms:
        runs.append((len(columns), ends := _tested_ends(term)))
        columns += term.columns[: ends[-1]]
    return columns, runs


def _far_score(fit: Fit, v: int) -> Score:
    """Of the far values' own levels, against a line that runs through them."""
    basis = fit.sample.basis
    levels, (line,) = basis.far_levels(v), basis.lines(v)
    fixed = [basis.lines(v, whole=True)[0] if c == line else c for c in fit.fixed if c not in levels]
    null = replace(fit, fixed=fixed).without([key for key in fit.terms if v in key.variables])
    return Remainder.of(null, levels).in_turn([(0, [len(levels)])])[0]


def _tests(search: Search, fit: Fit, variables: set[int], errors: Errors) -> dict[int, _Test]:
    tests, waiting = {}, []
    for v in sorted(variables):
        prices = search.prices(fit, [key for key in fit.terms if v not in key.variables], [v])
        tests[v] = _Test(math.inf, curve(v))
        for key in (key for key in fit.terms if v in key.variables and key.kind == "index"):
            whole = search.evidence[key] * math.exp(prices.of(key))
            p_value = max(whole, search.loadings[key, v] * math.exp(prices.of_loading()))
            tests[v] = min(tests[v], _Test(p_value, key), key=lambda test: test.p_value)
        if fit.sample.basis.margins[v].far_rows >= LEAST_FAR_ROWS:
            waiting.append((v, _far_score(fit, v), prices.of(key := Key("far", (v,))), _Test(1, key)))
        terms = tuple(term for key, term in fit.terms.items() if v in key.variables and key.kind != "index")
        null = fit.without({term.key for term in terms}) if terms and tests[v].p_value > _SURE else fit
        if v not in members(fit.terms) and fit.sample.basis.can_curve(v):
            terms = (term_of(fit.sample.basis, curve(v), 2),)
        if terms and tests[v].p_value > _SURE:
            columns, runs = _runs(terms)
            rest = Remainder.of(null, columns)
            scores = [rest.in_turn([run])[0] for run in runs]
            costs = [prices.of(term.key) for term in terms]
            bounds = [score.classical(errors.scale, errors.df).min() * math.exp(c) for score, c in zip(scores, costs)]
            for j in np.argsort(bounds, kind="stable")[:2].tolist():
                waiting.append((v, scores[j], costs[j], _Test(bounds[j], terms[j].key, 1.0, null, terms, tuple(costs))))
    for (v, _, price, test), evidence in zip(waiting, errors.test([score for _, score, _, _ in waiting])):
        if (p_value := evidence.p_value * math.exp(price)) < tests[v].p_value:
            tests[v] = replace(test, p_value=p_value, design_effect=evidence.design_effect)
    return {v: _at_null(search, test) for v, test in tests.items()}


def _plain(search: Search, fit: Fit, variables: set[int]) -> dict[int, _Test]:
    """The variables that need no new test: a term of theirs entered beyond doubt, and no other replaces it."""
    found: dict[int, _Test] = {}
    prices = search.prices(fit, ())
    for key in sorted(fit.terms.keys() & search.evidence.keys(), key=lambda key: (search.evidence[key], key)):
        entry = search.evidence[key] * math.exp(prices.of(key))
        if key.kind != "index" and entry < _PLAIN and (own := variables.intersection(key.variables) - found.keys()):
            now = special.chdtrc(fit.term_edf(key), fit.wald(key) / (2 * fit.inflation)) * math.exp(prices.of(key))
            found |= dict.fromkeys(own if now < _PLAIN else (), _Test(max(entry, now), key))
    return found


def _at_null(search: Search, test: _Test) -> _Test:
    """Under a link, weights from the larger model make it a Wald test, which is timid. This is the score test."""
    if search.family.is_linear or test.null is None or not _SURE < test.p_value < 10:
        return test
    null, j = search.family.settle(test.null, ROUGHLY)[0], [term.key for term in test.terms].index(test.key)
    columns, runs = _runs(test.terms[j : j + 1])
    errors = Errors(null, null.residual, null.scale, null.df)
    (evidence,) = errors.test(Remainder.of(null, columns).in_turn(runs))
    return replace(test, p_value=evidence.p_value * math.exp(test.prices[j]))


def _closeness(search: Search, fit: Fit) -> Floats:
    """Between candidates that are not factors, the greatest correlation of their lines and first bends."""
    basis = fit.sample.basis
    plain = [v for v in search.candidates if not basis.has_levels(v)]
    columns = [basis.lines(v)[0] for v in plain] + [column_of(*basis.of_degree(v, 2)) for v in plain]
    matrix = basis.evaluate(
        fit.sample.design.values.take(subsample(fit.sample.design, PILOT_ROWS), axis=1), as_array(columns)
    )
    matrix -= matrix.mean(axis=1, keepdims=True)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True) + 1e-9
    out = np.zeros((len(basis.margins),) * 2)
    out[np.ix_(plain, plain)] = np.abs(matrix @ matrix.T).reshape(2, len(plain), 2, len(plain)).max(axis=(0, 2))
    return out


def _rivals(v: int, test: _Test, others: list[int], errors: Errors, entered: Collection[Key]) -> Iterator[Rival]:
    """The variables that, put in the place of v in one of its terms, take most of its evidence and leave too little."""
    if test.null is None:
        return
    basis, scale = test.null.sample.basis, errors.scale * test.design_effect
    columns, runs = _runs(test.terms)
    rest, stand_ins = Remainder.of(test.null, columns), []

    def weigh(score: Score, j: int) -> tuple[float, float]:
        p_value = score.classical(scale, errors.df).min() * math.exp(test.prices[j])
        return p_value, score.effects @ score.effects - len(score.effects) * scale

    alone = [weigh(rest.in_turn([run])[0], j) for j, run in enumerate(runs)]
    for (j, term), w in itertools.product(enumerate(test.terms), others):
        mimics_a_jump = test.key.kind in JUMPS and term.key not in entered
        if (
            term.key.kind in ("curve", "product")
            and (alone[j][0] <= ENTRY or term.key == test.key)
            and not mimics_a_jump
        ):
            keys = dict.fromkeys([product(*({w} | set(term.variables) - {v})), curve(w)])
            keys = {key: None for key in keys if key.kind == "product" or basis.can_curve(w)}
            if added := [c for key in keys for c in term_of(basis, key, 1 + (key.kind == "curve")).columns]:
                stand_ins.append((j, w, list(keys), (len(columns), [len(added)])))
                columns = columns + added
    rest = Remainder.of(test.null, columns)
    for j, w, terms, run in stand_ins:
        p_value, left = weigh(rest.in_turn([run, runs[j]])[1], j)
        if p_value > _RIVAL and left < alone[j][1] / 2:
            yield Rival(v, w, test.terms[j].key, terms, 0.0 if test.terms[j].key == test.key else alone[j][0])


def confirm(search: Search, fit: Fit) -> Finding:
    basis = fit.sample.basis
    # Another term can take the place of a curve or a season in the fit, and must not then get the credit for it.
    free = {key: FREE for key in fit.terms if key.kind in ("curve", "season")}
    model = fit.undersmoothed(3, free)
    if redundant := redundant_terms(search, model):
        fit = model.refit([term for key, term in fit.terms.items() if key not in redundant], SEARCH_STEPS)
        model = fit.undersmoothed(3, free)
    finding = Finding(fit, dict.fromkeys(set(search.candidates) - search.forced, 1.0))
    left = members(fit.terms) | {v for v in search.candidates if basis.margins[v].far_rows >= LEAST_FAR_ROWS}
    if not (left := left - search.forced - set(search.nuisance)):
        return finding
    errors = Errors(fit, fit.residual, fit.scale, fit.df)
    close, bound = _closeness(search, fit), math.inf
    # Terms that entered together may have used up the units, and so made one another look sure.
    alone = {v for v in left if not errors.units and np.delete(close[v], list(left)).max(initial=0) <= _CLOSE}
    plain = _plain(search, model, alone)
    tests = _tests(search, model, left - plain.keys(), errors) | plain

    def record(v: int) -> None:
        if (p_value := min(bound, tests[v].p_value)) <= min(ENTRY, finding.p_values[v]):
            finding.p_values[v], finding.grounds[v] = p_value, tests[v].key
            nearest = np.argsort(-close[v], kind="stable").tolist()
            others = [w for w in nearest if close[v, w] > _CLOSE and w not in left | search.forced | {v}][:5]
            if others and tests[v].p_value <= ENTRY:
                finding.rivals.extend(_rivals(v, tests[v], others, errors, search.evidence))

    while left:
        weakest = max(sorted(left, key=basis.order.index), key=lambda v: tests[v].p_value)
        if tests[weakest].p_value <= _SURE:
            break
        record(weakest)
        bound, left = min(bound, tests[weakest].p_value), left - {weakest}
        gone = [key for key in model.terms if weakest in key.variables and key.kind != "index"]
        model = model.without(gone)
        # A variable that was sure stays so, unless it has just lost its evidence or gained a rival.
        again = {v for v in left if tests[v].p_value > _SURE or tests[v].key in gone or close[v, weakest] > _CLOSE}
        for v, test in _tests(search, model, again, errors).items():
            tests[v] = replace(test, key=tests[v].key) if test.p_value > bound else test
    for v in sorted(left):
        record(v)
    # Close variables can take one another out, one by one, and their curve would be lost with the last.
    removed = members(fit.terms) - left - search.forced - set(search.nuisance)
    tests, bound = (
        _tests(search, model, {v for v in removed if close[v, list(removed - {v})].max(initial=0) > _CLOSE}, errors),
        math.inf,
    )
    for v in tests:
        record(v)
    return finding
