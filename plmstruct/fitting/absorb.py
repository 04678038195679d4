"""Fixed effects, removed without building dummies."""

from functools import cached_property

import numpy as np
import scipy.sparse as sparse

from plmstruct import limits
from plmstruct.arrays import Floats, Ints, Rows


class Absorber:
    """Weighted least squares on the levels of several factors, stacked with the largest factor first.

    That factor is eliminated in closed form. What is left of the others is solved densely if small, else iteratively.
    """

    def __init__(self, factors: tuple[Ints, ...], weights: Floats | None) -> None:
        factors = tuple(sorted(factors, key=lambda codes: -codes.max()))
        sizes = [int(codes.max()) + 1 for codes in factors]
        self.levels, self.first = sum(sizes), sizes[0]
        self.codes = np.stack([codes + offset for codes, offset in zip(factors, np.cumsum([0, *sizes]))])
        self.weights = np.ones(len(factors[0])) if weights is None else weights
        dummies = self._dummies(slice(None))
        normal = (dummies.T @ sparse.diags_array(self.weights) @ dummies).tocsr()
        self.mass = normal.diagonal()[: self.first]
        self.cross, self.others = normal[: self.first, self.first :], normal[self.first :, self.first :]
        self.means = sparse.diags_array(1 / self.mass) @ self.cross  # of the other dummies, in each first level
        self.inverse: Floats | None = None
        if self.levels - self.first <= limits.MAX_DENSE_EFFECTS:
            scale = 1 / np.sqrt(self.others.diagonal())
            values, vectors = np.linalg.eigh(
                (self.others - self.cross.T @ self.means).toarray() * np.outer(scale, scale)
            )
            root = scale[:, None] * vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10])
            self.inverse, self.rank = root @ root.T, self.first + root.shape[1]
        else:
            from scipy.sparse.csgraph import connected_components

            # Exact for two factors; each further one is taken to lose only the constant.
            pair = sizes[0] + sizes[1]
            self.rank = self.levels - connected_components(normal[:pair, :pair])[0] - (len(sizes) - 2)

    def _dummies(self, rows: Rows) -> sparse.csr_array:
        codes = self.codes[:, rows]
        pointers = np.arange(0, codes.size + 1, len(codes))
        return sparse.csr_array((np.ones(codes.size), codes.T.ravel(), pointers), shape=(codes.shape[1], self.levels))

    def effects(self, sums: Floats) -> Floats:
        """Fitted effects from weighted sums; both are columns by levels."""
        head, tail = sums[:, : self.first], sums[:, self.first :]
        if not tail.size:
            return head / self.mass
        target = tail.T - self.means.T @ head.T
        rest = self._conjugate_gradients(target) if self.inverse is None else self.inverse @ target
        return np.hstack([head / self.mass - (self.means @ rest).T, rest.T])

    def _conjugate_gradients(self, target: Floats) -> Floats:
        diagonal = self.others.diagonal()[:, None]
        solution, residual, direction = np.zeros_like(target), target.copy(), target / diagonal
        size = (residual * direction).sum(axis=0)
        goal = 1e-22 * np.maximum(size, self.mass.sum())
        for _ in range(10 * len(target)):
            if not (active := size > goal).any():
                return solution
            image = self.others @ direction - self.cross.T @ (self.means @ direction)
            step = np.divide(size, (direction * image).sum(axis=0), out=np.zeros_like(size), where=active)
            solution += step * direction
            residual -= step * image
            previous, size = size, (residual**2 / diagonal).sum(axis=0)
            direction = (
                residual / diagonal + np.divide(size, previous, out=np.zeros_like(size), where=active) * direction
            )
        raise ValueError("absorb: the fixed effects did not converge; the factors are too weakly connected.")

    @cached_property
    def leverage(self) -> Floats:
        own = self.weights / self.mass[self.codes[0]]
        if self.inverse is None:
            raise ValueError(
                f"HC2 and HC3 need leverages, which absorb provides while the factors other than the largest have at "
                f"most {limits.MAX_DENSE_EFFECTS:,} levels in all. Use cov_type='cluster' or 'HC1'."
            )
        step = max(2**22 // max(len(self.inverse), 1), 1)
        for start in range(0, len(own), step):
            rows = slice(start, start + step)
            centred = self._dummies(rows)[:, self.first :] - self.means[self.codes[0, rows]]
            own[rows] += self.weights[rows] * centred.multiply(centred @ self.inverse).sum(axis=1)
        return own

    def rank_outside(self, clusters: Ints) -> int:
        """Degrees of freedom spent on effects that are not nested in the clusters."""
        nested = 0
        for codes in self.codes:
            home = np.zeros(self.levels, dtype=np.int64)
            home[codes] = clusters
            if (home[codes] == clusters).all():
                nested = max(nested, int(np.ptp(codes)) + 1)
        return self.rank - nested
