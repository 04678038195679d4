"""Fixed effects, removed without building dummies.

With the largest factor's dummies A and the others' B, the normal equations are solved for B's effects after A's are
eliminated: (B'WB - B'WA M) b = B'Wx - M'A'Wx, where M = (A'WA)^-1 A'WB holds the means of B in each level of A.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import sparse

from plmstruct import limits
from plmstruct.arrays import Floats, Ints, Rows
from plmstruct.chunks import by_rows
from plmstruct.data.design import Design
from plmstruct.kernels import groups

_TOLERANCE = 1e-11  # of the iterative solution, relative to its right side or else to the levels' weights


class Absorber(ABC):
    """What takes a nuisance with many levels out of a column x.

    The levels are numbered in one sequence, and ``codes`` gives each row's, as factors by rows. The sums of
    ``weights * x`` by level give the ``effects``. Each row loses those of its levels, times its ``factors``.
    """

    codes: Ints
    weights: Floats
    factors: Floats
    level_weights: Floats  # with which the squared effects add up to about the sum of squares that was taken out
    rank: int

    @property
    def levels(self) -> int:
        return len(self.level_weights)

    @abstractmethod
    def effects(self, sums: Floats) -> Floats:
        """Both are columns by levels."""

    def sums(self, x: Floats) -> Floats:
        """Of one column."""
        sums = np.zeros((self.levels, 1))
        groups.add_level_sums(x[None], self.codes, self.weights, sums)
        return sums.T

    def subtract(self, matrix: Floats, rows: Rows, effects: Floats, at: Ints) -> None:
        """In place. ``matrix`` is columns by these rows. ``effects`` is levels by columns, and its own are ``at``."""
        groups.subtract_effects(matrix, np.ascontiguousarray(self.codes[:, rows]), effects, at, self.factors[rows])

    @cached_property
    def leverage(self) -> Floats:
        """Each row's leverage on the effects."""
        return np.zeros(len(self.weights))

    def rank_across(self, clusters: Ints) -> int:
        """Degrees of freedom spent on effects that are not nested in the clusters."""
        return 0


class FixedEffects(Absorber):
    """Weighted least squares on the dummies of several factors. The largest factor's levels come first."""

    def __init__(self, factors: tuple[Ints, ...], weights: Floats) -> None:
        factors = tuple(sorted(factors, key=lambda codes: -codes.max()))
        sizes = [int(codes.max()) + 1 for codes in factors]
        self.codes = np.stack([codes + first for codes, first in zip(factors, np.cumsum([0, *sizes]))])
        self.weights = weights
        self.factors = np.ones(len(weights))
        self.level_weights = np.concatenate([np.bincount(codes, weights) for codes in factors])
        self._largest = sizes[0]

        dummies = self._dummies(slice(None))
        normal = (dummies.T @ sparse.diags_array(weights) @ dummies).tocsr()
        self._cross = normal[: self._largest, self._largest :]
        self._others = normal[self._largest :, self._largest :]
        self._means = sparse.diags_array(1 / self.level_weights[: self._largest]) @ self._cross

        self._inverse: Floats | None = None
        if self.levels - self._largest <= limits.MAX_DENSE_EFFECTS:
            root = self._inverse_root()
            self._inverse = root @ root.T
            self.rank = self._largest + root.shape[1]
        else:
            from scipy.sparse.csgraph import connected_components

            # Exact for two factors; each further one is taken to lose only the constant.
            pair = sizes[0] + sizes[1]
            self.rank = self.levels - connected_components(normal[:pair, :pair])[0] - (len(sizes) - 2)

    def _dummies(self, rows: Rows) -> sparse.csr_array:
        codes = self.codes[:, rows]
        pointers = np.arange(0, codes.size + 1, len(codes))
        return sparse.csr_array((np.ones(codes.size), codes.T.ravel(), pointers), shape=(codes.shape[1], self.levels))

    def _inverse_root(self) -> Floats:
        """R, of full column rank, such that R R' is a generalised inverse of the reduced equations."""
        scale = 1 / np.sqrt(self._others.diagonal())
        reduced = (self._others - self._cross.T @ self._means).toarray()
        eigenvalues, eigenvectors = np.linalg.eigh(reduced * np.outer(scale, scale))
        kept = eigenvalues > 1e-10
        return scale[:, None] * eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])

    def _solve_iteratively(self, right: Floats) -> Floats:
        """By conjugate gradients, for one column."""
        from scipy.sparse.linalg import LinearOperator, cg

        def reduced(effects: Floats) -> Floats:
            return self._others @ effects - self._cross.T @ (self._means @ effects)

        operator = LinearOperator(self._others.shape, reduced, dtype=float)
        preconditioner = sparse.diags_array(1 / self._others.diagonal())
        floor = _TOLERANCE * np.linalg.norm(self._others.diagonal())
        solution, failed = cg(operator, right, rtol=_TOLERANCE, atol=floor, M=preconditioner)
        if failed:
            raise ValueError("absorb: the fixed effects did not converge; the factors are too weakly connected.")
        return solution

    def effects(self, sums: Floats) -> Floats:
        of_largest, of_others = np.hsplit(sums, [self._largest])
        means = of_largest / self.level_weights[: self._largest]
        if not of_others.size:
            return means
        right = of_others - of_largest @ self._means
        others = np.array(list(map(self._solve_iteratively, right))) if self._inverse is None else right @ self._inverse
        return np.hstack([means - others @ self._means.T, others])

    @cached_property
    def leverage(self) -> Floats:
        inverse = self._inverse
        if inverse is None:
            raise ValueError(
                f"HC2 and HC3 need leverages, which absorb provides while the factors other than the largest have at "
                f"most {limits.MAX_DENSE_EFFECTS:,} levels in all. Use cov_type='cluster' or 'HC1'."
            )

        def of_others(rows: slice) -> Floats:
            centred = self._dummies(rows)[:, self._largest :] - self._means[self.codes[0, rows]]
            return centred.multiply(centred @ inverse).sum(axis=1)

        of_largest = 1 / self.level_weights[self.codes[0]]
        return self.weights * (of_largest + by_rows((), len(self.weights), len(inverse), of_others))

    def rank_across(self, clusters: Ints) -> int:
        nested = []
        for codes in self.codes:
            cluster_of_level = np.zeros(self.levels, dtype=np.int64)
            cluster_of_level[codes] = clusters
            if np.array_equal(cluster_of_level[codes], clusters):
                nested.append(codes - codes.min())
        if len(nested) > 1:  # their levels overlap
            return self.rank - FixedEffects(tuple(nested), self.weights).rank
        return self.rank - sum(int(codes.max()) + 1 for codes in nested)


class RandomEffects(Absorber):
    """Generalised least squares for a random effect, by taking a share of each group's mean from its rows.

    For a group of m rows with the correlation r, the share is 1 - sqrt((1 - r) / (1 - r + m r)) (Fuller and Battese
    1973). The errors are then uncorrelated, and no degree of freedom is spent.
    """

    def __init__(self, codes: Ints, weights: Floats, correlation: float) -> None:
        self.codes = codes[None]
        self.weights = weights
        self.level_weights = np.bincount(codes, weights).astype(float)
        self.rank = 0
        rows = self.level_weights[codes] / weights.mean()
        self.factors = 1 - np.sqrt((1 - correlation) / (1 - correlation + rows * correlation))

    def effects(self, sums: Floats) -> Floats:
        return sums / self.level_weights


def absorber_of(design: Design, weights: Floats) -> Absorber | None:
    if design.random_effect:
        variable, correlation = design.random_effect
        return RandomEffects(design.levels(variable).codes, weights, correlation)
    return FixedEffects(design.absorb, weights) if design.absorb else None
