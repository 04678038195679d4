"""Every column that a model can hold.

A *slot* is one function of one variable. A *column* is a product of up to five slots, known by its number. A *term* is
a set of variables; its columns come in nested *levels*, smooth ones first. A *model* gives each of its terms a level.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints, Rows
from plmstruct.data.design import Design
from plmstruct.kernels.series import numeric_slots, products
from plmstruct.sieve.basis import NumericBasis, factor_basis, numeric_basis, stack_numeric
from plmstruct.sieve.blocks import Block, split_rows, sum_over

Term = tuple[int, ...]
Model = Mapping[Term, int]

MAX_ORDER = 5
CONSTANT, RESPONSE = 0, 1  # the number of both the slot and the column
CURVE_SIZES = (1, 2, 4, 7, 11, 16, 23, 31)
_MAX_TERM_COLUMNS = 130
_MAX_CELLS = 260  # for the first level, which factors make large
_MAX_CLIQUES = 1000
_BLOCK_LEVELS = 4


@functools.lru_cache(maxsize=4096)
def tensor_pattern(degrees: tuple[tuple[int, ...], ...]) -> tuple[Ints, tuple[int, ...]]:
    """Ladder positions (columns by variables) in order of total degree, and the column count at each level."""
    positions, totals = np.zeros((1, 0), dtype=np.int32), np.zeros(1, dtype=int)
    for ladder in degrees:
        grown = np.add.outer(totals, np.array(ladder, dtype=int)).ravel()
        affordable = np.cumsum(np.bincount(grown)) <= _MAX_TERM_COLUMNS
        affordable[:1] = np.count_nonzero(grown == 0) <= _MAX_CELLS
        kept = np.flatnonzero(affordable[grown])
        kept = kept[np.argsort(grown[kept], kind="stable")]
        earlier, position = np.divmod(kept, max(len(ladder), 1))
        positions, totals = np.column_stack([positions[earlier], position]), grown[kept]
    return positions, tuple(np.cumsum(np.bincount(totals)).tolist())


@dataclass(frozen=True)
class Ladder:
    """The columns of a term. Level l, from 1, is the first ``ends[l]`` of them."""

    columns: Ints
    ends: tuple[int, ...]

    @property
    def top(self) -> int:
        return len(self.ends) - 1

    def between(self, low: int, high: int) -> Ints:
        return self.columns[self.ends[min(low, self.top)] : self.ends[min(high, self.top)]]


def _independent_values(x: Floats, design: Design) -> int:
    units, centred = design.n, x if not design.groups else (x - x.mean()) / (np.ptp(x) or 1.0)
    for codes in design.groups:
        if np.square(np.bincount(codes, centred)) @ (1 / np.bincount(codes)) > 0.9 * (centred @ centred):
            units = min(units, int(codes.max()) + 1)
    return units


class Dictionary:
    def __init__(self, design: Design) -> None:
        self.bases = bases = [
            numeric_basis(x, _independent_values(x, design))
            if variable.levels is None
            else factor_basis(x, len(variable.levels))
            for variable, x in zip(design.variables, design.values)
        ]
        self.widths = np.array([basis.width for basis in bases])
        self.depths = np.array([basis.depth for basis in bases])
        ends = 2 + np.cumsum(self.widths + self.depths)
        self.ladder_start = ends - self.depths
        self.linear_start = self.ladder_start - self.widths
        self.slot_count = int(ends[-1])
        self.slot_owner = np.concatenate([[-1, -1], np.repeat(np.arange(len(bases)), self.widths + self.depths)])
        # A column of one slot has that slot's number.
        self.factors = np.zeros((self.slot_count, MAX_ORDER), dtype=np.int32)
        self.factors[:, 0] = np.arange(self.slot_count)
        self._stacked = stack_numeric(bases)
        self._is_factor = np.array([not isinstance(basis, NumericBasis) for basis in bases])
        self._is_discrete = np.array([isinstance(basis, NumericBasis) and basis.support is not None for basis in bases])
        self._ladders: dict[Term, Ladder] = {}
        self._blocks: dict[tuple[Term, Term], Ladder] = {}

    def can_curve(self, variable: int) -> bool:
        return isinstance(self.bases[variable], NumericBasis) and self.depths[variable] > 1

    def linear(self, variables: Iterable[int]) -> Ints:
        starts, widths = self.linear_start.tolist(), self.widths.tolist()
        return np.array([starts[v] + j for v in variables for j in range(widths[v])], dtype=np.int64)

    def bounded_linear(self, variable: int) -> Ints:
        """Ladder columns that span the variable's linear part, but level off outside the data."""
        basis = self.bases[variable]
        count = min(basis.line + 1, basis.depth) if isinstance(basis, NumericBasis) else 0
        return self.ladder_start[variable] + np.arange(count) if count else self.linear([variable])

    def ladder(self, term: Term) -> Ladder:
        if term not in self._ladders:
            self._ladders[term] = self._curve(term[0]) if len(term) == 1 else self._tensor(term)
        return self._ladders[term]

    def _curve(self, variable: int) -> Ladder:
        basis = self.bases[variable]
        positions = [j for j in range(basis.depth) if j != basis.line] if self.can_curve(variable) else []
        ends = sorted({0, *(min(size, len(positions)) for size in CURVE_SIZES)})
        return Ladder(self.ladder_start[variable] + np.array(positions, dtype=np.int64), tuple(ends))

    def _tensor(self, term: Term) -> Ladder:
        positions, ends = tensor_pattern(tuple(self.bases[v].degrees for v in term))
        factors = np.zeros((len(positions), MAX_ORDER), dtype=np.int32)
        factors[:, : len(term)] = self.ladder_start[list(term)] + positions
        self.factors = np.concatenate([self.factors, factors])
        return Ladder(np.arange(len(self.factors) - len(factors), len(self.factors)), (0, *ends))

    def block(self, variables: Term, holding: Term = ()) -> Ladder:
        """The nonlinear columns of these variables that involve all of ``holding``; a level for each total degree."""
        if (variables, holding) not in self._blocks:
            by_degree: list[list[Ints]] = [[np.empty(0, dtype=np.int64)] for _ in range(_BLOCK_LEVELS)]
            for term in subterms(variables):
                if set(holding) <= set(term):
                    ladder = self.ladder(term)
                    for step, parts in enumerate(by_degree[max(len(term) - 2, 0) :]):
                        parts.append(
                            ladder.columns[step : step + 1] if len(term) == 1 else ladder.between(step, step + 1)
                        )
            levels = [np.concatenate(parts) for parts in by_degree]
            ends = sorted({0, *itertools.accumulate(map(len, levels))})
            self._blocks[variables, holding] = Ladder(np.concatenate(levels), tuple(ends))
        return self._blocks[variables, holding]

    def columns(self, model: Model) -> Ints:
        parts = [self.ladder(term).between(0, level) for term, level in model.items()]
        return np.concatenate([np.empty(0, dtype=np.int64), *parts])

    def variables_in(self, columns: Ints) -> set[int]:
        return set(self.slot_owner[self.factors[columns]].ravel().tolist()) - {-1}

    def needs(self, factors: Ints) -> Ints:
        """How many leading slots of each variable these products read."""
        used = np.flatnonzero(np.bincount(np.maximum(factors.ravel(), 0), minlength=2)[2:]) + 2
        needs = np.zeros(len(self.bases), dtype=int)
        needs[self.slot_owner[used]] = used + 1 - self.linear_start[self.slot_owner[used]]
        return needs

    def slots(self, values: Floats, rows: Rows, needs: Ints | None = None, new_values: bool = False) -> Floats:
        """Slots by rows. The response's slot, and those past ``needs``, are left unset.

        Only ``new_values`` can lie between those of a discrete variable.
        """
        block = np.array(values[:, rows], order="C") if isinstance(rows, slice) else values.take(rows, axis=1)
        needs = self.widths + self.depths if needs is None else needs
        out = np.empty((self.slot_count, block.shape[1]))
        out[CONSTANT] = 1.0
        apart = self._is_factor | (self._is_discrete & new_values)
        numeric_slots(block, self.linear_start, np.where(apart, 0, needs), *self._stacked, out)
        for v in np.flatnonzero(apart & (needs > 0)):
            basis, start = self.bases[v], self.linear_start[v]
            basis.fill_linear(block[v], out[start : start + basis.width])
            if needs[v] > basis.width:
                basis.fill_ladder(block[v], out[start + basis.width : start + needs[v]])
        return out

    def evaluate(self, values: Floats, columns: Ints, coefficients: Floats) -> Floats:
        """``coefficients @ columns`` at any values, with no weights or fixed effects."""
        factors, out = self.factors[columns], np.empty(values.shape[1])
        needs = self.needs(factors)

        def fill(block: Block) -> None:
            out[block.rows] = coefficients @ multiply_slots(
                self.slots(values, block.rows, needs, new_values=True), factors
            )

        sum_over(split_rows(len(out)), fill)
        return out


def multiply_slots(slots: Floats, factors: Ints) -> Floats:
    out = np.empty((len(factors), slots.shape[1]))
    products(slots, factors, out)
    return out


def subterms(term: Term) -> list[Term]:
    """Every non-empty subset that is small enough to be a term, the whole included."""
    orders = range(1, min(len(term), MAX_ORDER) + 1)
    return [part for order in orders for part in itertools.combinations(term, order)]


def members(terms: Iterable[Term]) -> set[int]:
    return {variable for term in terms for variable in term}


def edges(terms: Iterable[Term]) -> set[Term]:
    return {pair for term in terms for pair in itertools.combinations(term, 2)}


def neighbours(pairs: Iterable[Term]) -> dict[int, set[int]]:
    linked: dict[int, set[int]] = {}
    for a, b in pairs:
        linked.setdefault(a, set()).add(b)
        linked.setdefault(b, set()).add(a)
    return linked


def cliques(terms: Iterable[Term]) -> list[Term]:
    """Every term that these terms' Hessian support allows, smallest first."""
    terms = list(terms)
    linked = neighbours(edges(terms))
    found: list[Term] = [(v,) for v in sorted(members(terms))]
    for clique in found:
        if len(clique) < MAX_ORDER and len(found) < _MAX_CLIQUES:
            shared = set.intersection(*(linked.get(v, set()) for v in clique))
            found += [(*clique, v) for v in sorted(shared) if v > clique[-1]]
    return list(dict.fromkeys([*found, *terms]))


def connected_groups(terms: Iterable[Term]) -> list[Term]:
    groups: list[set[int]] = []
    for term in terms:
        joined = set(term).union(*(group for group in groups if group & set(term)))
        groups = [group for group in groups if not group & joined] + [joined]
    return sorted(tuple(sorted(group)) for group in groups)
