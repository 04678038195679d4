"""Index terms, h(w'x). The pairwise loss proposes a direction, Gauss-Newton sharpens it, and it must beat the terms
that it would replace."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from plmstruct.arrays import Floats, Ints, cluster_sums
from plmstruct.basis.functions import GRID, MAX_ORDER, Basis, as_array, column_of
from plmstruct.basis.terms import Key, Term, connected_groups, members, product, term_of
from plmstruct.data.sampling import shuffled
from plmstruct.discovery.evidence import Errors, Remainder
from plmstruct.discovery.search import ENTRY, Search, extend, try_terms
from plmstruct.fitting.dependence import independent_units
from plmstruct.fitting.reml import Fit, fit_model
from plmstruct.fitting.resolution import refine
from plmstruct.hessian.directions import learn_directions
from plmstruct.kernels.columns import CENTRE, LINE, UNIT, warp
from plmstruct.limits import MAX_HESSIAN_COLUMNS

LEAST_MEMBERS = 3  # two variables make a surface
_MOST_INDICES = 3
_POWERS = np.arange(1, 8)[:, None]  # of the squashed index, while its direction is sought
_STEPS = 8
_RESOLUTION = 3
_ROBUST_PRICE = 7.0
_RETURNS = 0.01  # an adjusted p-value: a product of the members that comes back shows that they form no index
_LEAST_VARIANCE = 0.1  # of an index, over that with uncorrelated members; below it, it is only their errors' difference
_MOST_SHARE = 0.75  # of the squared loadings; with more, it is that variable's curve
_ROWS = 80  # for each variable, and at least six times that, for the pairwise loss, which need only find the basin
_WORTH_A_FIT = 0.85  # share of what the terms that it would replace explain


@dataclass(frozen=True)
class _Ridge:
    """A curve of one direction, fitted to a residual."""

    loadings: Floats  # on standardised variables
    gain: float  # in the sum of squares
    t_values: Floats


def _fit_ridge(points: Floats, y: Floats, roots: Floats, start: Floats, free: Ints, units: Ints | None) -> _Ridge:
    """Gauss-Newton on the ``free`` loadings. ``y`` is weighted, and orthogonal to the plane of ``points``."""
    plane = np.vstack([roots, points * roots])
    plane = np.linalg.solve(np.linalg.cholesky(plane @ plane.T + 1e-6 * np.eye(len(plane))), plane)
    loadings, own, gain = start[free], points[free], 0.0
    for _ in range(_STEPS):
        loadings = loadings / ((loadings @ own).std() + 1e-300)
        index = loadings @ own
        radius = np.sqrt(index * index + 4)
        powers = np.cumprod(np.broadcast_to(index / radius, (len(_POWERS), len(y))), axis=0)
        curve = powers * roots
        curve -= (curve @ plane.T) @ plane
        gram = curve @ curve.T
        coefficients = np.linalg.solve(gram + 1e-7 * len(y) * np.eye(len(gram)), curve @ y)
        residual, scaled = y - coefficients @ curve, coefficients * _POWERS[:, 0]
        turns = own * ((scaled[0] + scaled[1:] @ powers[:-1]) * 4 / (radius * radius * radius) * roots)
        turns -= (turns @ plane.T) @ plane
        turns -= np.linalg.solve(gram + 1e-7 * len(y) * np.eye(len(gram)), curve @ turns.T).T @ curve
        information, along = turns @ turns.T, own @ index / len(y)
        # The index's scale is not identified, so a step keeps it.
        inverse = np.linalg.inv(
            information + (np.outer(along, along) + 1e-9 * np.eye(len(own))) * (information.trace() + 1e-9)
        )
        before, gain = gain, y @ y - residual @ residual
        loadings = loadings + inverse @ (turns @ residual)
        if gain - before < residual @ residual / len(y):
            break
    influence = inverse @ (turns * residual)
    spread = np.square(cluster_sums(influence, units)).sum(axis=1)
    full, t_values = np.zeros((2, len(points)))
    full[free], t_values[free] = loadings, loadings / np.sqrt(spread + 1e-300)
    return _Ridge(full, float(gain), t_values)


def _index_of(basis: Basis, values: Floats, loadings: Floats) -> Key:
    """``loadings`` are on the variables in their own units. The term has no free columns yet."""
    number = basis.add_index(loadings, values)
    basis.turns[number] = []
    return Key("index", tuple(np.flatnonzero(loadings).tolist()), number)


def _slope_table(fit: Fit, key: Key) -> Floats:
    """The derivative of the index's curve on the grid of its warped values."""
    basis, number = fit.sample.basis, int(key.at)
    margin, pivot = basis.margins[number], pivot_of(basis, key)
    index = np.linspace(margin.low, margin.high, 400)
    values, warped = np.zeros((basis.loadings.shape[1], len(index))), np.empty(len(index))
    values[pivot] = index / loadings_of(basis, key)[pivot]
    heights = fit.coefficients[fit.spans[key]] @ basis.evaluate(values, as_array(fit.terms[key].columns))
    warp((index - margin.shape[CENTRE]) * margin.shape[UNIT], margin.shape, warped)
    return np.interp(GRID, warped, np.gradient(heights, index))


def loadings_of(basis: Basis, key: Key) -> Floats:
    return basis.loadings[int(key.at) - basis.loadings.shape[1]]


def pivot_of(basis: Basis, key: Key) -> int:
    """The member whose loading is held fixed."""
    return max(key.variables, key=lambda v: abs(loadings_of(basis, key)[v]) * basis.margins[v].scale)


def turned_loadings(fit: Fit, key: Key) -> tuple[Floats, Floats]:
    """The estimated loadings, and their derivatives in the fit's coefficients, as variables by columns."""
    basis = fit.sample.basis
    start, others = loadings_of(basis, key), [v for v in key.variables if v != pivot_of(basis, key)]
    jacobian = np.zeros((len(start), len(fit.columns)))
    for v, column in zip(others, fit.terms[key].free):
        jacobian[v, fit.columns.index(column)] = 1 / basis.margins[v].scale
    return start + jacobian @ fit.coefficients, jacobian


def place_index(search: Search, fit: Fit, loadings: Floats, replaced: Key | None = None) -> tuple[Fit, Key]:
    """Add an index, with a free column for the derivative in each loading: every estimate then allows for them."""
    basis, others = fit.sample.basis, [term for key, term in fit.terms.items() if key != replaced]
    key = _index_of(basis, fit.sample.design.values, loadings)
    plain = refine(search.family, fit, [*others, term_of(basis, key, _RESOLUTION)], 10)
    slope, term = basis.add_table(int(key.at), _slope_table(plain, key)), plain.terms[key]
    basis.turns[int(key.at)] += [
        column_of(slope, basis.function(LINE, v)) for v in key.variables if v != pivot_of(basis, key)
    ]
    if replaced:
        search.evidence[key] = search.evidence[replaced]
        search.loadings.update({(key, v): search.loadings[replaced, v] for v in key.variables})
    return plain.refit([*(t for k, t in plain.terms.items() if k != key), term], 2), key


def turn_indices(search: Search, fit: Fit, kept: set[int] | None = None) -> Fit:
    """Move each index to its estimated direction, on the ``kept`` variables alone."""
    for key in [key for key in fit.terms if key.kind == "index"]:
        loadings = turned_loadings(fit, key)[0]
        loadings[[v for v in key.variables if kept is not None and v not in kept]] = 0
        fit = place_index(search, fit, loadings, key)[0] if np.count_nonzero(loadings) > 1 else fit.without([key])
    return fit


def retest_loadings(search: Search, fit: Fit) -> None:
    """Replace each loading's p-value, which came from a subsample, by its robust Wald test on this fit's rows."""
    sample = fit.sample
    for key in (key for key in fit.terms if key.kind == "index"):
        loadings, jacobian = turned_loadings(fit, key)
        turned = [v for v in key.variables if v != pivot_of(sample.basis, key)]
        weights = sample.combine(fit.columns, jacobian[turned] @ fit.root.T @ fit.root)
        units = next(iter(independent_units(sample.design, fit.residual)), None)
        errors = np.linalg.norm(cluster_sums(weights * fit.residual, units), axis=1)
        p_values = 2 * special.ndtr(-np.abs(loadings[turned]) / (errors + 1e-300))
        search.loadings.update({(key, v): p_value for v, p_value in zip(turned, p_values.tolist())})


def _criterion(search: Search, fit: Fit) -> float:
    """The deviance, plus two for each degree of freedom and twice the price of finding each term."""
    squares, prices = fit.residual @ fit.residual, search.prices(fit, ())
    misfit = squares if fit.known_scale else fit.sample.n * math.log(squares + 1e-300)
    return misfit + 2 * (fit.edf.sum() + sum(prices.of(key) for key in fit.terms if key in search.evidence))


def _web(fit: Fit) -> list[Key]:
    """The curves and products of every three or more variables that interact."""
    plain = [key for key in fit.terms if key.kind in ("curve", "product")]
    linked = set().union(*(group for group in connected_groups(plain) if len(group) >= LEAST_MEMBERS))
    return [key for key in plain if key.variables[0] in linked]


def _best_ridge(search: Search, fit: Fit, variables: list[int]) -> tuple[_Ridge | None, list[Key]]:
    """The curve of one direction that explains most of the web and the residual, and blocks that deserve a test."""
    sample, rng = fit.sample, np.random.default_rng(search.seed)
    null = fit.without(_web(fit)) if _web(fit) else fit
    points = sample.basis.evaluate(sample.design.values, as_array([sample.basis.lines(v)[0] for v in variables]))
    rows, y = shuffled(sample.design)[: _ROWS * min(max(len(variables), 6), 25)], null.residual
    found = learn_directions(points[:, rows], (y / sample.roots)[rows], sample.roots[rows] ** 2, rng)
    if found is None:
        return None, []
    leading = [variables[j] for j in np.argsort(-found.relevance, kind="stable")]
    blocks = [product(*leading[:order]) for order in range(3, min(MAX_ORDER, len(leading)) + 1)]
    units, free = next(iter(independent_units(sample.design, fit.residual)), None), np.arange(len(variables))
    starts = found.vectors[: 1 + int(found.strengths[1:2].sum() > found.strengths[0] / 3)]
    ridge = max((_fit_ridge(points, y, sample.roots, start, free, units) for start in starts), key=lambda r: r.gain)
    least = -special.ndtri(ENTRY * math.exp(-search.prices(fit, ()).of_loading()) / 2)
    for bar in (least / 2, least, least):  # dropping the plainly idle variables first sharpens the others
        if len(kept := np.flatnonzero(np.abs(ridge.t_values) > bar)) < LEAST_MEMBERS:
            return None, blocks
        if len(kept) < len(free):
            ridge = _fit_ridge(points, y, sample.roots, ridge.loadings, free := kept, units)
    squares = ridge.loadings**2
    if (ridge.loadings @ points).var() < _LEAST_VARIANCE * squares.sum() or squares.max() > _MOST_SHARE * squares.sum():
        return None, blocks
    inside = {variables[j] for j in free}
    rest = fit.without([key for key in fit.terms if key.kind != "index" and inside.issuperset(key.variables)])
    gain = _fit_ridge(points, rest.residual, sample.roots, ridge.loadings, free, units).gain
    price = search.prices(fit, ()).of(Key("index", tuple(sorted(inside))))
    return ridge if gain > max(_WORTH_A_FIT * (rest.deviance - fit.deviance), 2 * price * fit.scale) else None, blocks


def _compete(search: Search, fit: Fit, variables: list[int], ridge: _Ridge) -> Fit | None:
    """The model with the index in place of its members' terms, if the index is significant and the model is better."""
    basis, loadings = fit.sample.basis, np.zeros(len(fit.sample.design.variables))
    loadings[variables] = ridge.loadings / [basis.margins[v].scale for v in variables]
    inside, trial = set(np.flatnonzero(loadings).tolist()), search.branch()
    gone = {key for key in fit.terms if key.kind != "index" and inside.issuperset(key.variables)}
    gone -= {product(v) for v in search.forced | members(fit.terms.keys() - gone)}
    null = fit.without(gone)
    rival, key = place_index(trial, null, loadings)
    term: Term = rival.terms[key]
    null = rival.without([key])
    score = Remainder.of(null, term.columns).in_turn([(0, term.ends[: _RESOLUTION + 1])])
    ((robust, design_effect),) = Errors(rival, rival.residual, rival.scale, rival.df).test(score)
    # No sandwich can vouch for p-values as small as the search over directions asks, so it scales the classical test.
    price = search.prices(fit, ()).of(key)
    p_value = max(
        score[0].classical(rival.scale * design_effect, rival.df).min(), robust * math.exp(_ROBUST_PRICE - price)
    )
    if p_value * math.exp(price) > ENTRY:
        return None
    trial.evidence[key] = p_value
    trial.loadings.update({(key, v): 2 * special.ndtr(-abs(t)) for v, t in zip(variables, ridge.t_values) if t})
    trial.refuted.clear()
    rival = extend(trial, turn_indices(trial, rival), rounds=2)
    inner = [other for other in rival.terms if other.kind == "product" and inside.issuperset(other.variables)]
    returned = any(trial.evidence[other] * math.exp(trial.prices(fit, ()).of(other)) < _RETURNS for other in inner)
    if returned or _criterion(trial, rival) >= _criterion(search, fit):
        return None
    search.evidence.update(trial.evidence)
    return rival


def add_indices(search: Search, fit: Fit) -> Fit:
    basis = fit.sample.basis
    variables = [v for v in search.candidates if not basis.is_factor[v] and v != search.treatment]
    if sum(map(basis.can_curve, variables)) < LEAST_MEMBERS or fit.is_exact:
        return fit
    if len(variables) > (most := min(MAX_HESSIAN_COLUMNS, int(fit.df) // 8)):
        slopes = np.abs(fit_model(fit.sample, fit.fixed).coefficients)
        strength = {v: (v in members(fit.terms), slopes[fit.fixed.index(basis.lines(v)[0])]) for v in variables}
        variables = sorted(sorted(variables, key=strength.__getitem__, reverse=True)[: max(most, LEAST_MEMBERS)])
    for _ in range(_MOST_INDICES):
        ridge, blocks = _best_ridge(search, fit, variables)
        if ridge is None or (rival := _compete(search, fit, variables, ridge)) is None:
            terms = [term_of(basis, key, 1) for key in blocks if key not in fit.terms]
            larger = try_terms(search, fit, [term for term in terms if term.columns])
            return fit if larger in (None, fit) else extend(search, larger)
        fit = rival
    return fit
