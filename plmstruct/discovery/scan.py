"""Quick, rough scores of very many terms against residuals, to pick those that deserve an exact test."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from plmstruct.arrays import TINY, Floats, Ints
from plmstruct.basis.margin import MIN_DETAIL_VALUES
from plmstruct.chunks import chunks_of
from plmstruct.fitting.sample import Sample
from plmstruct.kernels.groups import FINEST_GRID, Cells, cell_statistics
from plmstruct.runtime import thread_map
from plmstruct.terms.base import Proposal, Term, members
from plmstruct.terms.bins import Binned
from plmstruct.terms.detail import DETAIL
from plmstruct.terms.waves import Surface, Waves

_SCORED_AT_ONCE = 256  # columns
_RESIDUALS_AT_ONCE = 16  # each may take 65,536 bins
_GRID_SIDE = math.isqrt(FINEST_GRID)
# A cell's place on a side of the square grid, with a zero before each bit. One of these plus twice another numbers
# that grid by nested quarters.
_INTERLEAVED = np.array([int(f"{cell // _GRID_SIDE:b}", 4) for cell in range(FINEST_GRID)], dtype=np.int16)
_GRIDS = 3
_PROMISING_Z = 3.0
_SCANNED_PAIR_ROWS = 50_000_000


def squared_z(sample: Sample, columns: Ints, residuals: Floats) -> Floats:
    """Residuals by columns: (sum z e)^2 / sum (z e)^2, which unequal variance does not mislead.

    It is rough because the columns z are taken as they are, with what the fit already holds of them.
    """
    weighted = residuals * sample.roots / np.sqrt(sample.mean_weight)
    if len(residuals) == 1:
        totals, squares = sample.basis.moments(sample.design.values, columns, weighted[0])
        return (totals**2 / (squares + TINY))[None]
    single = weighted.astype(np.float32)  # rough scores need no more
    squared = single**2

    def of_some(first: int) -> Floats:
        some = columns[first : first + _SCORED_AT_ONCE]
        totals, squares = np.zeros((2, len(residuals), len(some)))
        for rows in chunks_of(sample.n, _SCORED_AT_ONCE):
            matrix = sample.basis.evaluate(sample.design.values, some, rows).astype(np.float32)
            totals += single[:, rows] @ matrix.T
            squares += squared[:, rows] @ np.square(matrix, out=matrix).T
        return (totals**2 / (squares + TINY)).astype(np.float32)

    return np.hstack(thread_map(of_some, range(0, max(len(columns), 1), _SCORED_AT_ONCE)))


def scan_detail(
    sample: Sample, variables: Sequence[int], residuals: Floats, barred: Sequence[set[int]], edf: Mapping[int, float]
) -> list[Proposal]:
    """The promising terms of each kind, for weighted residuals of variance one.

    Each residual has variables that are ``barred``. ``edf`` is each variable's so far.
    """
    basis = sample.basis
    rows = np.vstack([residuals * sample.roots, sample.roots**2])

    def of_variable(v: int) -> list[Proposal]:
        allowed = [j for j, own in enumerate(barred) if v not in own]
        found = []
        for first in range(0, len(allowed), _RESIDUALS_AT_ONCE):
            some = allowed[first : first + _RESIDUALS_AT_ONCE]
            own_rows = rows if len(some) == len(residuals) else rows.take([*some, -1], axis=0)
            binned = Binned(basis, v, sample.design.values[v], own_rows, edf.get(v, 0))
            for kind in DETAIL:
                found += [proposal._replace(residual=some[proposal.residual]) for proposal in kind.propose(binned)]
        return found

    scanned = [v for v in variables if basis.can_curve(v) and basis.margins[v].distinct >= MIN_DETAIL_VALUES]
    return list(itertools.chain.from_iterable(thread_map(of_variable, scanned, rows.size)))


def _cells(sample: Sample, variables: Sequence[int]) -> dict[int, Cells]:
    """Each row's, on the finest grid of each warped variable."""

    def of_variable(v: int) -> Cells:
        places = sample.basis.margins[v].warped(sample.design.values[v])
        if sample.basis.falls[v]:
            np.subtract(1, places, out=places)
        places *= FINEST_GRID
        return np.fmin(np.fmax(places, 0, out=places), FINEST_GRID - 1, out=places).astype(np.int16)

    return dict(zip(variables, thread_map(of_variable, variables, sample.n)))


def _scan_grids(
    sample: Sample, grids: Sequence[tuple[Waves, Cells, Cells]], residuals: Floats, barred: Sequence[set[int]]
) -> list[Proposal]:
    """The terms whose cells hold residuals that are alike. Each residual has variables that are ``barred``."""
    if not grids:
        return []
    weighted = residuals * sample.roots
    z = np.empty((len(grids), len(residuals), _GRIDS))
    thread_map(lambda t: cell_statistics(*grids[t][1:], weighted, z[t]), range(len(grids)), weighted.size)
    proposals = []
    for t, j in np.argwhere(z.max(axis=2) > _PROMISING_Z).tolist():
        term = grids[t][0]
        if barred[j].isdisjoint(term.variables):
            sample.basis.add_cells(term.variables, sample.design)
            # The cells have about half the information of the bumps, so the log p-value is doubled.
            proposals.append(Proposal(j, term, -(z[t, j].max() ** 2), resolution=1))
    return proposals


def scan_waves(
    sample: Sample, variables: Sequence[int], residuals: Floats, barred: Sequence[set[int]]
) -> list[Proposal]:
    none = np.zeros(sample.n, dtype=np.int16)
    cells = _cells(sample, list(filter(sample.basis.is_continuous, variables)))
    grids = [(Waves((v,)), own, none) for v, own in cells.items()]
    return _scan_grids(sample, grids, residuals, barred)


def scan_surfaces(
    sample: Sample, variables: Sequence[int], residuals: Floats, barred: Sequence[set[int]], found: Collection[Term]
) -> list[Proposal]:
    """Of every pair or, if there are too many, of those of the variables in the ``found`` terms."""
    paired = list(filter(sample.basis.is_continuous, variables))
    if math.comb(len(paired), 2) * len(residuals) * (sample.n + FINEST_GRID) > _SCANNED_PAIR_ROWS:
        paired = [v for v in paired if v in members(found)]
    cells = {v: _INTERLEAVED.take(own) for v, own in _cells(sample, paired if len(paired) > 1 else []).items()}
    doubled = {v: 2 * own for v, own in cells.items()}
    grids = [(Surface((min(a, b), max(a, b))), cells[a], doubled[b]) for a, b in itertools.combinations(paired, 2)]
    return _scan_grids(sample, grids, residuals, barred)
