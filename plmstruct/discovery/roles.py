"""What stage 1 is asked, and which variables take part in it."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import CONSTANT, Basis, Column, as_array
from plmstruct.data.design import Design
from plmstruct.data.relations import Relations
from plmstruct.fitting.families import Family
from plmstruct.fitting.sample import COLLINEAR, sum_over_rows
from plmstruct.hessian.selection import Selection

_VALUES_BESIDE_STEPS = 6  # with fewer, and one more for each dummy, a jump cannot be told from a curve


@dataclass(frozen=True)
class Options:
    held: frozenset[int] = frozenset()
    forced: frozenset[int] = frozenset()
    alpha: float = 0.05
    min_effect: float = 0.0
    method: str = "adaptive"
    seed: int = 0
    family: Family = Family()  # noqa: RUF009  (it is frozen)
    treatment: int | None = None
    selection: Selection | None = None  # for the direct method, if its problem has been solved already
    omitted: frozenset[int] = frozenset()  # variables that are left out of the model
    held_are_terms: bool = False  # of the candidates, so that a curve in one is a candidate's and no nuisance


def derived_variables(basis: Basis, relations: Relations, options: Options) -> dict[int, int]:
    """Each variable that is only a curve in another, and that other, which is tested in its place."""
    placed, derived = options.held | options.forced | {options.treatment}, dict(relations.parent)
    for b, a in relations.cut_from.items():
        jumps = sum(len(basis.lines(c)) for c, parent in relations.cut_from.items() if parent == a)
        if basis.margins[a].distinct < _VALUES_BESIDE_STEPS + jumps:
            derived[b] = a
    for b, a in relations.parent.items():
        if b in options.forced and a not in placed and derived.get(b) == a:  # the user prefers the other scale
            derived = {c: b if old == a else old for c, old in derived.items() if c != b} | {a: b}
    return {b: a for b, a in derived.items() if a not in options.omitted}


def _shares_in_sums(design: Design, basis: Basis, variables: list[int]) -> dict[int, float]:
    """Each line's squared coefficient in the exact linear relations among the standardised lines, or 0."""
    columns = as_array([CONSTANT, *(basis.lines(v, whole=True)[0] for v in variables)])

    def products(rows: slice) -> Floats:
        matrix = basis.evaluate(design.values, columns, rows)
        return matrix @ matrix.T

    gram = sum_over_rows(design.n, len(columns), products)
    lengths = np.sqrt(gram.diagonal())
    sizes, axes = np.linalg.eigh(gram / np.outer(lengths, lengths))
    shares = np.square(axes[1:, sizes < COLLINEAR]).sum(axis=1)
    return dict(zip(variables, shares.round(6).tolist()))


def present_variables(design: Design, basis: Basis, options: Options) -> list[int]:
    """Those in the model, in the order in which their lines enter it: of collinear columns, the last gets no slope.

    A total comes after its parts, the commonest of a full set of dummies after the others, and a number after a factor
    that sets it. The treatment is first. Held variables are last, in the user's order, as in an ordinary regression.
    """
    free = [v for v in basis.order if v not in options.held | options.omitted]
    shares = _shares_in_sums(
        design, basis, [v for v in free if not basis.has_levels(v) and basis.margins[v].distinct > 1]
    )
    order = sorted(free, key=lambda v: shares.get(v, -1.0)) + sorted(options.held - options.omitted)
    return sorted(order, key=lambda v: v != options.treatment)


def fixed_columns(basis: Basis, variables: list[int], whole: Collection[int]) -> list[Column]:
    """The constant, a level for each far value, and the lines in this order. A ``whole`` line has no such levels."""
    levels = [column for v in variables if v not in whole for column in basis.far_levels(v)]
    return [CONSTANT, *levels, *(column for v in variables for column in basis.lines(v, whole=v in whole))]
