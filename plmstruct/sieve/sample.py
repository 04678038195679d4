"""A dictionary's columns on one set of rows, visited in blocks so that memory does not grow with rows times columns."""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plmstruct.arrays import Floats, Ints, centre_and_scale
from plmstruct.data.design import Design
from plmstruct.kernels import groups
from plmstruct.runtime import thread_map
from plmstruct.sieve.absorb import Absorber
from plmstruct.sieve.blocks import Block, split_rows, sum_over
from plmstruct.sieve.dictionary import RESPONSE, Dictionary, multiply_slots

_CACHED_ROWS = 60_000  # with more, passes are few and each needs only some of the slots
_CACHED_CELLS = 36_000_000
PILOT_ROWS = 4_000


class Sample:
    """Columns come with fixed effects removed and multiplied by root weights, so that plain least squares applies."""

    def __init__(self, design: Design, dictionary: Dictionary) -> None:
        self.design, self.dictionary, self.n = design, dictionary, design.n
        self.y_centre, self.y_scale = centre_and_scale(design.y)
        self.root_weights = None if design.weights is None else np.sqrt(design.weights)
        self.absorber = Absorber(design.absorb, design.weights) if design.absorb else None
        self.absorbed = self.absorber.rank if self.absorber else 0
        self.blocks = split_rows(self.n, design.clusters[0] if design.clusters else None)
        self.lock = threading.RLock()  # for users of one result on several threads: the caches below change
        self._keeps_slots = self.n * dictionary.slot_count <= _CACHED_CELLS and self.n <= _CACHED_ROWS
        self._effects: dict[int, Floats] = {}
        self._pilots: dict[int, Sample] = {}
        self._position = np.empty(0, dtype=np.int64)  # of each column in `_gram`
        self._gram = np.full((256, 256), np.nan)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sample, (self.design, self.dictionary)

    @property
    def is_large(self) -> bool:
        return self.n > 2 * PILOT_ROWS

    def pilot(self, seed: int) -> "Sample":
        """A subsample for the searches of both stages."""
        if seed not in self._pilots:
            design = self.design.subsample(PILOT_ROWS, np.random.default_rng(seed))
            self._pilots[seed] = Sample(design, self.dictionary)
        return self._pilots[seed]

    def release(self) -> None:
        """Free what can be computed again."""
        for pilot in self._pilots.values():
            pilot.release()
        self._effects = {}
        self.blocks = [Block(block.rows, block.bounds) for block in self.blocks]

    def blocks_of(self, clusters: Ints | None) -> list[Block]:
        """Blocks that keep these clusters whole."""
        own = clusters is None or any(clusters is codes for codes in self.design.clusters[:1])
        return self.blocks if own else split_rows(self.n, clusters)

    def cluster_level(self, clusters: Ints) -> Floats:
        """The direction of a common shift, scaled to length one within each cluster."""
        roots = 1.0 if self.root_weights is None else self.root_weights
        return roots / np.sqrt(np.bincount(clusters, self.design.weights))[clusters]

    def slot_reader(self, factors: Ints) -> Callable[[Block], Floats]:
        """Reads, for a block, at least the slots that these products need."""
        needs = None if self._keeps_slots else self.dictionary.needs(factors)

        def read(block: Block) -> Floats:
            if block.slots is not None:
                return block.slots
            slots = self.dictionary.slots(self.design.values, block.rows, needs)
            slots[RESPONSE] = (self.design.y[block.rows] - self.y_centre) / self.y_scale
            if self._keeps_slots:
                block.slots = slots
            return slots

        return read

    def reader(self, columns: Ints) -> Callable[[Block], Floats]:
        """Reads, for a block, these columns by its rows."""
        factors = self.dictionary.factors[columns]
        slots_of = self.slot_reader(factors)
        effects = self._fixed_effects(columns)

        def read(block: Block) -> Floats:
            matrix = multiply_slots(slots_of(block), factors)
            if self.absorber:
                codes = np.ascontiguousarray(self.absorber.codes[:, block.rows])
                for column, effect in zip(matrix, effects):
                    groups.subtract_effects(column, codes, effect)
            if self.root_weights is not None:
                matrix *= self.root_weights[block.rows]
            return matrix

        return read

    def _fixed_effects(self, columns: Ints) -> list[Floats]:
        if (absorber := self.absorber) is None:
            return []
        if new := sorted(set(columns.tolist()) - self._effects.keys()):
            factors = self.dictionary.factors[new]
            slots_of = self.slot_reader(factors)

            def level_sums(blocks: Sequence[Block]) -> Floats:
                sums = np.zeros((len(new), absorber.levels))
                for block in blocks:
                    codes = np.ascontiguousarray(absorber.codes[:, block.rows])
                    groups.add_level_sums(
                        multiply_slots(slots_of(block), factors), codes, absorber.weights[block.rows], sums
                    )
                return sums

            # Few parts, as each holds a whole table of levels.
            parts = [part for part in (self.blocks[::2], self.blocks[1::2]) if part]
            sums = functools.reduce(operator.iadd, thread_map(level_sums, parts))
            self._effects.update(zip(new, np.ascontiguousarray(absorber.effects(sums))))
        return [self._effects[column] for column in columns.tolist()]

    def _positions(self, columns: Ints) -> Ints:
        if (more := len(self.dictionary.factors) - len(self._position)) > 0:
            self._position = np.concatenate([self._position, np.full(more, -1)])
        new = columns[self._position[columns] < 0]
        if len(new):
            used = self._position.max() + 1
            if used + len(new) > max(4 * len(columns), 1024):  # forget old columns rather than grow without end
                self._position[:], self._gram[:], used, new = -1, np.nan, 0, columns
            if used + len(new) > len(self._gram):
                old, size = self._gram, int(1.7 * (used + len(new)))
                self._gram = np.full((size, size), np.nan)
                self._gram[: len(old), : len(old)] = old
            self._position[new] = used + np.arange(len(new))
        return self._position[columns]

    def gram(self, earlier: Ints, columns: Ints) -> Floats:
        """Inner products of ``columns`` with ``earlier`` and then with themselves. Each is computed only once."""
        both = np.concatenate([earlier, columns])
        at = self._positions(both)
        own = at[len(earlier) :]
        gram = self._gram.take(own[:, None] * len(self._gram) + at)
        unknown = np.isnan(gram)
        stale = np.flatnonzero(unknown.any(axis=1) & (unknown.argmax(axis=1) <= np.arange(len(earlier), len(at))))
        if len(stale):
            is_stale = np.zeros(len(at), dtype=bool)
            is_stale[len(earlier) + stale] = True
            order, known = np.argsort(is_stale, kind="stable"), len(at) - len(stale)
            read = self.reader(both[order])

            def cross(block: Block) -> tuple[Floats, Floats]:
                matrix = read(block)
                # Unlike @, dot releases the interpreter lock however small its result is.
                return np.dot(matrix[known:], matrix[:known].T), np.dot(matrix[known:], matrix[known:].T)

            fresh = np.hstack(sum_over(self.blocks, cross)).take(np.argsort(order), axis=1)
            gram[stale], gram[:, len(earlier) + stale] = fresh, fresh[:, len(earlier) :].T
            self._gram.put(own[stale, None] * len(self._gram) + at, fresh)
            self._gram.put(own[stale, None] + len(self._gram) * at, fresh)
        return gram

    def combine(self, columns: Ints, coefficients: Floats) -> Floats:
        """``coefficients @ columns`` on every row."""
        out, read = np.empty((*coefficients.shape[:-1], self.n)), self.reader(columns)

        def fill(block: Block) -> None:
            out[..., block.rows] = coefficients @ read(block)

        sum_over(self.blocks, fill)
        return out
