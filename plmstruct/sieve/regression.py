"""Least squares of a sample's response on some of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.kernels.gram import forward_select, whitener_of
from plmstruct.sieve.blocks import Block, sum_over
from plmstruct.sieve.dictionary import RESPONSE
from plmstruct.sieve.sample import Sample

_ALIASED = 1e-10  # share of a column's square below which it is taken to repeat earlier columns


@dataclass(frozen=True)
class Remainder:
    """What a regression leaves of further columns."""

    overlap: Floats  # their inner products with its orthonormal basis: basis by columns
    gram: Floats
    scores: Floats  # their inner products with its residual
    floor: Floats

    def whitener(self, part: slice = slice(None)) -> Floats:
        return whitener_of(self.gram[part, part], self.floor[part])

    def towards(self, direction: Floats) -> "Remainder":
        """The same columns, as predictors of one unit direction of the basis given the rest of it."""
        scores = direction @ self.overlap / (np.linalg.norm(direction) or 1.0)
        return Remainder(self.overlap, self.gram + np.outer(scores, scores), scores, self.floor)

    def select(self, total: float, df: float, prices: Sequence[Floats], room: int) -> list[int]:
        """How many leading columns of each group are worth their price; ``prices`` has an array for each group."""
        size = len(self.scores)
        gram = np.empty((size + 1, size + 1))
        gram[:size, :size], gram[size, size] = self.gram, total
        gram[size, :size] = gram[:size, size] = self.scores
        starts, taken = np.cumsum([0, *map(len, prices)]), np.zeros(len(prices), dtype=np.int64)
        forward_select(gram, self.floor, starts, np.concatenate(prices), float(df), max(int(room), 0), taken)
        return taken.tolist()


@dataclass(frozen=True)
class Regression:
    """``whitener @ columns`` is an orthonormal basis, with a row of zeros for a column that repeats earlier ones."""

    sample: Sample
    columns: Ints
    whitener: Floats
    effects: Floats  # the response's coordinates in that basis
    total: float

    @classmethod
    def on(cls, sample: Sample, columns: Ints) -> "Regression":
        total = sample.gram(columns[:0], np.append(RESPONSE, columns))[0, 0]  # this pass serves `extend` too
        return cls(sample, columns[:0], np.empty((0, 0)), np.empty(0), total).extend(columns)

    @cached_property
    def kept(self) -> Mask:
        return self.whitener.diagonal() != 0

    @cached_property
    def rank(self) -> int:
        return int(self.kept.sum())

    @property
    def df(self) -> int:
        return self.sample.n - self.sample.absorbed - self.rank

    @cached_property
    def rss(self) -> float:
        return max(self.total - float(self.effects @ self.effects), 0.0)

    @property
    def is_exact(self) -> bool:
        """Whether the residual is no more than rounding: single precision, or double at the response's offset."""
        rounding = max(1e-6, 1e-15 * abs(self.sample.y_centre) / self.sample.y_scale)
        return self.rss <= rounding**2 * self.sample.n

    @cached_property
    def coefficients(self) -> Floats:
        return self.effects @ self.whitener

    @cached_property
    def residual(self) -> Floats:
        return self.sample.combine(np.append(self.columns, RESPONSE), np.append(-self.coefficients, 1.0))

    @cached_property
    def leverage(self) -> Floats:
        """Without that of fixed effects."""
        out, read = np.empty(self.sample.n), self.sample.reader(self.columns)

        def fill(block: Block) -> None:
            basis = self.whitener @ read(block)
            out[block.rows] = np.einsum("ki,ki->i", basis, basis)

        sum_over(self.sample.blocks, fill)
        return out

    @cached_property
    def cluster_leverages(self) -> list[Floats]:
        """For each clustering, the share of each cluster's mean error that the fit takes up."""
        sample, read, found = self.sample, self.sample.reader(self.columns), []
        for codes in sample.design.clusters:
            level, out = sample.cluster_level(codes), np.empty(codes.max() + 1)

            def fill(block: Block, codes: Ints = codes, level: Floats = level, out: Floats = out) -> None:
                starts = np.asarray(block.bounds)[:-1]
                sums = self.whitener @ np.add.reduceat(read(block) * level[block.rows], starts, axis=1)
                out[codes[block.rows][starts]] = np.einsum("kg,kg->g", sums, sums)

            sum_over(sample.blocks_of(codes), fill)
            found.append(out)
        return found

    def project_out(self, vectors: Floats) -> Floats:
        """What the fit's columns leave of any vectors. Fixed effects stay in; a residual has no share in them."""
        read = self.sample.reader(self.columns)
        overlap = sum_over(self.sample.blocks, lambda block: np.dot(vectors[:, block.rows], read(block).T))
        return vectors - self.sample.combine(self.columns, overlap @ self.whitener.T @ self.whitener)

    def is_estimable(self, functionals: Floats) -> Mask:
        """Whether each combination of the leading coefficients is the same under every least-squares solution."""
        if self.kept.all():
            return np.ones(len(functionals), dtype=bool)
        padded = np.pad(functionals, ((0, 0), (0, len(self.columns) - functionals.shape[1])))
        aliases = self.remainder(self.columns[~self.kept]).overlap.T @ self.whitener
        return np.abs(padded[:, ~self.kept] - padded @ aliases.T).max(axis=1) <= 1e-3 * np.abs(padded).max(axis=1)

    def variables_behind(self, column: int) -> list[int]:
        """Those whose columns add up to one that the fit has found redundant."""
        loadings = self.remainder(np.array([column])).overlap[:, 0] @ self.whitener
        return sorted(self.sample.dictionary.variables_in(self.columns[np.abs(loadings) > 1e-5]))

    def remainder(self, columns: Ints) -> Remainder:
        gram, first = self.sample.gram(np.append(RESPONSE, self.columns), columns), 1 + len(self.columns)
        own, overlap = gram[:, first:], self.whitener @ gram[:, 1:first].T
        # Columns are scaled to about unit variance, so one that fixed effects wiped out is far below the second bound.
        floor = _ALIASED * np.maximum(own.diagonal(), 1e-4 * self.sample.n)
        return Remainder(overlap, own - overlap.T @ overlap, gram[:, 0] - self.effects @ overlap, floor)

    def extend(self, columns: Ints) -> "Regression":
        if not len(columns):
            return self
        rest, old = self.remainder(columns), len(self.columns)
        new = rest.whitener()
        whitener = np.zeros((old + len(columns),) * 2)
        whitener[:old, :old], whitener[old:, old:] = self.whitener, new
        whitener[old:, :old] = -(new @ rest.overlap.T) @ self.whitener
        effects = np.concatenate([self.effects, new @ rest.scores])
        return Regression(self.sample, np.concatenate([self.columns, columns]), whitener, effects, self.total)
