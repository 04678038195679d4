"""A quick, rough score of every curve and product against a residual, to pick those worth an exact test."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import MAX_ORDER, Basis
from plmstruct.basis.terms import Key, product
from plmstruct.discovery.shares import RESOLUTION_PRICES, TESTED_RESOLUTIONS
from plmstruct.fitting.sample import Sample, sum_over_rows
from plmstruct.kernels.columns import column_scores
from plmstruct.kernels.gram import best_surprises
from plmstruct.runtime import thread_map

# For each order, the degrees that are scanned, by resolution.
_DEGREES: dict[int, list[list[tuple[int, ...]]]] = {
    1: [[(2,)], [(3,)], [(4,), (5,)], [(d,) for d in range(6, 11)]],
    2: [[(1, 1)], [(1, 2), (2, 1), (2, 2)], [(1, 3), (3, 1), (2, 3), (3, 2), (3, 3)]],
    3: [[(1, 1, 1)], [(2, 1, 1), (1, 2, 1), (1, 1, 2)]],
    4: [[(1,) * 4]],
    5: [[(1,) * 5]],
}
_MOST_LEVELS = (0, 100, 4, 1, 1)  # of a factor, in products of each order; the commonest stand for the rest
_CHUNK, _CHUNK_ROWS = 256, 512


@functools.lru_cache(32)
def _combinations(count: int, order: int) -> Ints:
    if order == 2:
        return np.column_stack(np.triu_indices(count, 1))
    return np.array(list(itertools.combinations(range(count), order)), dtype=np.int64).reshape(-1, order)


@dataclass(frozen=True)
class Catalogue:
    variables: Ints  # terms by MAX_ORDER, padded with -1
    columns: Ints
    cells: Ints  # each column's term times TESTED_RESOLUTIONS, plus its resolution
    is_complete: bool  # whether it holds every product, whatever the cores

    @classmethod
    def of(
        cls,
        basis: Basis,
        variables: Sequence[int],
        budget: float,
        most_columns: float,
        cores: Iterable[Sequence[int]] = (),
        paired: int | None = None,
    ) -> "Catalogue":
        """Every curve and pair, and each higher order that has at most ``budget`` products.

        Of the other orders, it holds the ``cores`` with one more variable. Each order has the resolutions that fit in
        ``most_columns``, and at least one. Products use the first ``paired`` variables.
        """
        owners, functions, ranks = [], [], []
        for position, v in enumerate(variables):
            firsts = basis.of_degree(v, 1)
            higher = [f for d in range(2, 11) for f in basis.of_degree(v, d)]
            by_share = np.argsort(-basis.margins[v].shares, kind="stable") if len(firsts) > 1 else range(len(firsts))
            for rank, j in enumerate(by_share[: max(_MOST_LEVELS)]):
                owners.append(v)
                ranks.append(rank if paired is None or position < paired else max(_MOST_LEVELS))
                functions.append([0, firsts[j], *higher, *[0] * (9 - len(higher))])
        owner, table, rank_of = (
            np.array(owners, dtype=int),
            np.array(functions, dtype=int).reshape(-1, 11),
            np.array(ranks),
        )
        place_of = np.cumsum(np.diff(owner, prepend=owner[:1]) != 0)  # of each function's variable in ``variables``
        terms, columns, cells, count, is_complete = [], [], [], 0, True
        for order, resolutions in _DEGREES.items():
            atoms = np.flatnonzero(rank_of < _MOST_LEVELS[order - 1]) if order > 1 else np.flatnonzero(table[:, 2])
            if order <= 2 or math.comb(len(atoms), order) <= budget:
                chosen = atoms[_combinations(len(atoms), order)]
            else:
                is_complete = False
                seeds = [[owners.index(v) for v in core] for core in cores if len(core) == order - 1]
                grown = np.array([[*seed, atom] for seed in seeds for atom in atoms], dtype=int).reshape(-1, order)
                chosen = np.unique(np.sort(grown, axis=1), axis=0)
            members = owner[chosen]
            distinct = (members[:, 1:] != members[:, :-1]).all(axis=1)
            chosen, members = chosen[distinct], members[distinct]
            _, first, term = np.unique(place_of[chosen] @ len(variables) ** np.arange(order), True, True)
            terms.append(np.full((len(first), MAX_ORDER), -1))
            terms[-1][:, :order] = members[first]
            sizes = len(chosen) * np.cumsum([len(band) for band in resolutions])
            affordable = max(int(np.sum(sizes <= most_columns)), 1) if order > 1 else None
            patterns = [(j, degrees) for j, band in enumerate(resolutions[:affordable]) for degrees in band]
            found = np.zeros((len(patterns), len(chosen), MAX_ORDER), dtype=np.int64)
            found[:, :, :order] = table[chosen, np.array([degrees for _, degrees in patterns])[:, None]]
            exists = found[:, :, :order].all(axis=2)
            columns.append(found[exists])
            cells.append(((count + term) * TESTED_RESOLUTIONS + np.array([[j] for j, _ in patterns]))[exists])
            count += len(first)
        return cls(np.concatenate(terms), np.concatenate(columns), np.concatenate(cells), is_complete)

    def key(self, term: int) -> Key:
        return product(*(v for v in self.variables[term].tolist() if v >= 0))

    def surprises(self, squares: Floats, least: float = 0.0) -> tuple[Floats, Ints]:
        """Each term's surprise at its best resolution, and that resolution, from the columns' squared scores.

        A surprise that cannot reach ``least`` may be given as zero.
        """
        best, resolution = np.empty(len(self.variables)), np.empty(len(self.variables), dtype=np.int64)
        best_surprises(squares.astype(float, copy=False), self.cells, RESOLUTION_PRICES, least, best, resolution)
        return best, resolution


def squared_scores(sample: Sample, columns: Ints, residual: Floats) -> Floats:
    """Of each column against a weighted residual, scaled by its own spread, so that unequal variance misleads less."""
    arrays, weights = sample.basis.arrays(), residual * sample.roots

    def sums(rows: slice) -> Floats:
        out = np.zeros((2, len(columns)))
        column_scores(sample.design.values, rows.start, *arrays, columns, weights[rows], out)
        return out

    totals, squares = sum_over_rows(sample.n, len(columns) // 8, sums)  # none is stored, so each costs less
    return totals**2 / (squares + 1e-300)


def squared_scores_of_many(sample: Sample, columns: Ints, responses: Floats) -> Floats:
    """``squared_scores`` for each of several responses, as responses by columns."""
    weights = (responses * sample.roots / np.sqrt(sample.mean_weight)).astype(np.float32)  # rough scores need no more
    squared_weights = weights**2
    out = np.empty((len(responses), len(columns)), dtype=np.float32)

    def fill(chunk: slice) -> None:
        totals, squares = np.zeros((2, *out[:, chunk].shape))
        for start in range(0, sample.n, _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            matrix = sample.basis.evaluate(sample.design.values, columns[chunk], rows).astype(np.float32)
            totals += weights[:, rows] @ matrix.T
            squares += squared_weights[:, rows] @ np.square(matrix, out=matrix).T
        out[:, chunk] = totals**2 / (squares + 1e-300)

    thread_map(fill, [slice(start, start + _CHUNK) for start in range(0, max(len(columns), 1), _CHUNK)])
    return out
