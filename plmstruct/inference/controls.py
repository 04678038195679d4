"""Double selection: the terms that an estimate's weights still follow are taken out of them.

A term too faint to show in y biases an estimate only as far as the weights follow it. So the weights are searched as a
response of their own (Belloni, Chernozhukov and Hansen 2014).
"""

import math
from dataclasses import replace

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import Column
from plmstruct.basis.terms import Key, Term, term_of
from plmstruct.discovery.detail import detail_term, details
from plmstruct.discovery.scan import Catalogue, squared_correlations
from plmstruct.discovery.search import promising, run_prices
from plmstruct.discovery.shares import Prices
from plmstruct.fitting.dependence import repeats
from plmstruct.fitting.reml import Fit
from plmstruct.inference.model import Model
from plmstruct.inference.targets import remainder_of_controls
from plmstruct.kernels.gram import forward_select

_LEVEL = 0.2  # the adjusted p-value at which a control is taken
_SEARCHED_LEVELS = 2  # of a factor: the best measured
_PROPOSED = 5  # terms for each estimate
_TRIED = 12  # of the pooled terms, for each estimate
_POOL = 160  # columns for all of them, and as many again for each two hundred estimates
_PAIRED = 30  # variables that are tried in products
_SCANNED_CELLS = 200_000  # for each order above pairs
_DETAIL_SCANS = 1_000  # estimates times variables
_REBUILT = 5e-3  # share of its weights below which a control has only rebuilt the variable


def _barred(model: Model, v: int) -> set[int]:
    """Terms in these variables would rebuild v, or have been ruled out for it by the user."""
    verdict = model.verdict
    barred = {v, *verdict.relations.relatives(v), *model.mover.followers(v)}
    # A treatment's fellow factor in a product is a confounder like any other.
    barred -= {w for *pair, _ in verdict.relations.products if verdict.options.treatment == v in pair for w in pair} - {
        v
    }
    if v in verdict.options.held:
        inputs = model.source.inputs
        mine = set(inputs[model.design.names[v]])
        barred |= verdict.options.held | {w for w, name in enumerate(model.design.names) if mine & set(inputs[name])}
    return barred


def _pool(pilot: Fit, weights: Floats, sources: list[int], barred: list[set[int]], prices: Prices) -> list[Term]:
    """The terms worth an exact test for some estimate: the model's own, and those that score best."""
    sample, basis, count = pilot.sample, pilot.sample.basis, len(weights)
    paired = sorted(sources[:_PAIRED]) + sources[_PAIRED:]
    catalogue = Catalogue.of(basis, paired, _SCANNED_CELLS / sample.n, paired=_PAIRED)
    costs = prices.of_products(catalogue.variables)
    ranked: list[tuple[int, Term]] = []
    for squares, own in zip(squared_correlations(sample, catalogue.columns, weights), barred):
        surprises, resolutions = catalogue.surprises(squares)
        allowed = np.ones(len(basis.margins) + 1, dtype=bool)
        allowed[list(own)] = False
        surprises = np.where(
            allowed[catalogue.variables].all(axis=1) & (surprises > costs - 1), surprises - costs, -np.inf
        )
        ranked += enumerate(promising(pilot, catalogue, surprises, resolutions, (), _PROPOSED))
    # Seasons and heaps belong to variables on a lattice, so those are scanned first.
    finest = sorted(sources, key=lambda v: not basis.margins[v].lattice)[: max(_DETAIL_SCANS // count, 2)]
    promise: list[list[tuple[float, Key]]] = [[] for _ in barred]
    for j, key, surprise in details(sample, finest, weights * math.sqrt(sample.n), {}, barred):
        if (shortfall := prices.of(key) - surprise) < 3:
            promise[j].append((shortfall, key))
    for found in promise:  # the best of any kind, and every step that is worth its price
        keys = [key for rank, (lack, key) in enumerate(sorted(found)) if not rank or (key.kind == "step" and lack < 0)]
        ranked += [(1, term) for key in keys if (term := detail_term(basis, key)).columns]

    pool: dict[Key, Term] = {}
    for key, term in pilot.terms.items():
        if key.kind != "index":
            pool[key] = term_of(basis, key, 3 if key.kind in ("curve", "season") else min(term.resolution, 1))
    room = _POOL * (1 + count / 200)
    for _, term in sorted(ranked, key=lambda item: item[0]):
        if room > 0 and (extra := len(term.columns) - len(pool[term.key].columns if term.key in pool else ())) > 0:
            pool[term.key], room = term, room - extra
    return list(pool.values())


def _rough_functionals(model: Model, v: int, pilot: Fit, gram: Floats) -> Floats:
    """Each of the variable's own columns regressed on each of its lines: near enough its slopes or average effects."""
    basis, own = model.basis, model.own_columns(v, followers=False)
    lines = [j for j in own.tolist() if j < len(pilot.fixed) and pilot.columns[j] not in basis.far_levels(v)]
    if v not in model.verdict.nonlinear:
        return (np.array(lines)[:, None] == np.arange(len(gram))) * 1.0
    functionals = np.zeros((len(lines), len(gram)))
    functionals[:, own] = gram[lines][:, own] - np.outer(gram[0, lines], gram[0, own]) / (gram[0, 0] + 1e-9)
    return functionals / (gram[lines, lines][:, None] + 1e-9)


def find_controls(model: Model) -> dict[int, dict[Key, list[Column]]]:
    """For each variable's estimates, the columns to control for. None of them holds that variable.

    They are picked on a subsample: one too faint to show there cannot move an estimate.
    """
    verdict, rows, basis, loose = model.verdict, model.pilot_rows, model.basis, model.loose
    skipped = verdict.derived.keys() - verdict.nonlinear | model.redundant
    sources = [v for v in verdict.order if v not in skipped and basis.margins[v].distinct > 1]
    estimated = sorted(verdict.nonlinear | {slope.variable for slope in model.slopes})
    found: dict[int, dict[Key, list[Column]]] = {v: {} for v in estimated}
    barred = {v: _barred(model, v) for v in estimated}
    if not (searched := [v for v in estimated if not barred[v].issuperset(sources)]):
        return found
    pilot = loose if len(rows) == loose.sample.n else replace(loose, known_scale=None).on(loose.sample.take(rows))
    owners, halves, gram = [], [], pilot.sample.gram(pilot.columns)[1:, 1:]
    for v in searched:
        half = _rough_functionals(model, v, pilot, gram) @ pilot.root.T
        sizes = np.einsum("tk,tk->t", half, half)
        chosen = [j for j in np.argsort(sizes, kind="stable").tolist() if sizes[j] > 0][:_SEARCHED_LEVELS]
        owners += [v] * len(chosen)
        halves += [half[j] / math.sqrt(sizes[j]) for j in chosen]
    if not owners:
        return found
    weights = pilot.sample.combine(pilot.columns, np.array(halves) @ pilot.root)
    prices = Prices(basis, sources)
    if not (pool := _pool(pilot, weights, sources, [barred[v] for v in owners], prices)):
        return found
    rest = remainder_of_controls(pilot, [column for term in pool for column in term.columns])
    starts, costs = run_prices(pool, (prices.of(term.key) - math.log(_LEVEL) for term in pool))
    sizes, diagonal = np.diff(starts), rest.gram.diagonal()
    for v, scores in zip(owners, np.array(halves) @ rest.overlap):
        df = pilot.df / repeats(pilot.sample.design, pilot.sample.design.values[v])
        alone = np.add.reduceat(df * scores**2 / (diagonal + scores**2) - 1, starts[:-1]) / np.sqrt(2 * sizes)
        ranked = [t for t in np.argsort(-alone, kind="stable").tolist() if alone[t] > 1]
        if not (tried := [t for t in ranked if barred[v].isdisjoint(pool[t].variables)][:_TRIED]):
            continue
        at = np.concatenate([np.arange(starts[t], starts[t + 1]) for t in tried])
        # The variable itself is the response here, not a regressor.
        gram = rest.gram.take(at, axis=0).take(at, axis=1) + np.outer(scores[at], scores[at])
        own, taken = np.append(0, sizes[tried].cumsum()), np.zeros(len(tried), dtype=np.int64)
        forward_select(gram, scores[at], 1.0, df, rest.floor[at], own, costs[at], int(df / 4), _REBUILT, taken)
        for term, count in ((pool[t], count) for t, count in zip(tried, taken.tolist()) if count):
            found[v][term.key] = max(term.columns[:count], found[v].get(term.key, []), key=len)
    return found
