"""The values of a Hessian whose zeros are known.

Widths that select well smooth far too much to read values from, and the group penalty shrinks them further. So the
pairwise loss is solved again with a ridge alone, at the widths that come closest to a reference's Hessian. The loss
cannot choose them itself: it changes with the bandwidth.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from plmstruct.arrays import Floats, Ints, centre_and_scale, cluster_sums
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.loss import Pairs, cheaper_loss
from plmstruct.hessian.path import Path
from plmstruct.hessian.problem import Entry, Problem, Tuning
from plmstruct.hessian.reference import Reference
from plmstruct.hessian.solver import Solver
from plmstruct.hessian.surface import Surface
from plmstruct.hessian.warp import Warp

_BANDWIDTHS = np.geomspace(4, 0.125, 11)
_RIDGES = (5e-3, 3e-4, 1e-5)  # times the loss's curvature in each entry
_GRADIENT_RIDGE = 0.1  # of those
_KERNEL_WIDTH = 0.8  # of the reference's, as derivatives change faster than the function
_RANK = 80
_TOLERANCE, _MAX_ITER = 1e-4, 500
_PAST_THE_BEST = 1.5


def _ridge_fits(data: Pairs, features: Floats, bandwidths: Floats) -> Iterator[Floats]:
    """Coefficients at each ridge, with a bandwidth for each column."""
    # With the bandwidths as units, one tolerance suits both the gradient and the Hessian.
    anchors, points = data.anchors / bandwidths[:, None], data.points / bandwidths[:, None]
    solver = Solver(
        cheaper_loss(replace(data, anchors=anchors, points=points, bandwidths=np.ones(len(points)))),
        features,
        _MAX_ITER,
    )
    units = np.append(bandwidths, bandwidths[data.first] * bandwidths[data.second])
    scale = solver.loss.curvature.sum(axis=0) * np.where(np.arange(data.size) < len(points), _GRADIENT_RIDGE, 1)
    coefficients, tolerance = solver.zero, _TOLERANCE * solver.steepest
    for ridge in _RIDGES:
        coefficients = solver.solve(ridge * scale, np.zeros(data.size), coefficients, tolerance).coefficients
        yield coefficients / units[:, None]


def _closest_fit(problem: Problem, reference: Reference) -> tuple[FeatureMap, Floats]:
    data, width = problem.data, len(problem.trend)
    target = reference.hessian(data, problem.space.owners)
    feature_map = FeatureMap.fit("gaussian", _KERNEL_WIDTH * reference.feature_map.width, data.anchors, _RANK)
    features = feature_map(data.anchors)

    def mismatch(coefficients: Floats) -> float:
        return float(
            np.square(features @ coefficients[width:].T - target).sum(axis=0) @ (2 - (data.first == data.second))
        )

    fits: list[Floats] = []
    for bandwidths in np.unique([problem.space.reaching(bandwidth) for bandwidth in _BANDWIDTHS], axis=0)[::-1]:
        fits.append(min(_ridge_fits(data, features, bandwidths), key=mismatch))
        if mismatch(fits[-1]) > _PAST_THE_BEST * min(map(mismatch, fits)):
            break
    return feature_map, min(fits, key=mismatch) * problem.y_scale


@dataclass(frozen=True)
class Group:
    """Variables that interact with no others, and the part of the response that is theirs."""

    columns: Floats
    owners: Ints
    y: Floats
    weights: Floats | None
    clusters: Ints | None
    errors: Floats  # residuals of the whole model, times root weights
    y_spread: float  # of the whole response
    seed: int

    def _problem(self, columns: Floats) -> Problem:
        return Problem.of(columns, self.owners, self.y, self.weights, Tuning(), np.random.default_rng(self.seed))

    def whole_path(self) -> Path:
        problem = self._problem(self.columns)
        return Path.down_to(problem, problem.grid()[-1])

    def _design_effect(self, problem: Problem) -> float:
        """The sandwich variance of a smooth fit over its classical one."""
        features = problem.feature_map(problem.data.points)
        features *= 1.0 if self.weights is None else np.sqrt(self.weights)[:, None]
        eigenvalues, directions = np.linalg.eigh(features.T @ features)
        basis = (features @ (directions / np.sqrt(eigenvalues + 1))).T
        robust = np.square(cluster_sums(basis * self.errors, self.clusters)).sum()
        return max(robust / (np.square(basis).sum() * np.square(self.errors).mean() + 1e-300), 1.0)

    def refit(self, entries: Collection[Entry]) -> Surface:
        """With every other entry zero. Norms are root mean squares."""
        warp, problem = Warp.none(len(self.columns)), self._problem(self.columns).on_entries(entries)
        design_effect = self._design_effect(problem)
        reference = Reference.fit(problem.data, design_effect)
        # A warp bends its column, so it needs the diagonal entry.
        evening = Warp.of(self.columns, np.array([(v, v) in entries for v in self.owners]))
        if evening.scales.any():
            warped = self._problem(evening(self.columns)[0]).on_entries(entries)
            rival = Reference.fit(warped.data, design_effect)
            rescaling = 2 * len(self.y) / design_effect * np.log(warped.y_scale / problem.y_scale)
            if rival.deviance + rescaling < reference.deviance:
                warp, problem, reference = evening, warped, rival
        space, (feature_map, coefficients) = problem.space, _closest_fit(problem, reference)
        surface = Surface(warp, space, feature_map, problem.trend, coefficients, np.empty(0))
        spreads = np.array([centre_and_scale(column)[1] for column in self.columns])
        standard = surface(self.columns)[1] * spreads[space.first] * spreads[space.second] / self.y_spread
        return replace(surface, norms=np.sqrt(np.average(standard**2, axis=0, weights=self.weights)))
