"""What stage 1 is asked, and which variables take part in it."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import TINY
from plmstruct.basis.functions import CONSTANT, Basis, Column
from plmstruct.data.design import Design
from plmstruct.data.relations import Relations
from plmstruct.fitting.sample import COLLINEAR
from plmstruct.hessian.selection import Selection
from plmstruct.likelihoods.base import Likelihood
from plmstruct.likelihoods.least_squares import LEAST_SQUARES

_VALUES_BESIDE_STEPS = 6  # with fewer, and one more for each dummy, a jump cannot be told from a curve


@dataclass(frozen=True, kw_only=True)
class Options:
    """Variables are given by their positions in the design."""

    held: frozenset[int] = frozenset()  # linear, on the user's word
    forced: frozenset[int] = frozenset()  # nonlinear, likewise
    omitted: frozenset[int] = frozenset()  # left out of the model
    alpha: float = 0.05
    min_effect: float = 0.0
    method: str = "adaptive"
    seed: int = 0
    likelihood: Likelihood = LEAST_SQUARES
    treatment: int | None = None
    selection: Selection | None = None  # for the direct method, if its problem has been solved already
    held_are_terms: bool = False  # of the candidates, so that a curve in one is a candidate's and no nuisance


def derived_variables(basis: Basis, relations: Relations, options: Options) -> dict[int, int]:
    """Each variable that is only a curve in another, and that other, which is tested in its place."""
    derived = dict(relations.parent)
    for cut, source in relations.cut_from.items():
        jumps = sum(len(basis.lines(other)) for other, parent in relations.cut_from.items() if parent == source)
        if basis.margins[source].distinct < _VALUES_BESIDE_STEPS + jumps:
            derived[cut] = source
    placed = options.held | options.forced | {options.treatment}
    for child, parent in relations.parent.items():
        if child in options.forced and parent not in placed and derived.get(child) == parent:
            # The user prefers the child's scale, so the two change places.
            derived = {v: child if source == parent else source for v, source in derived.items() if v != child}
            derived[parent] = child
    return {v: source for v, source in derived.items() if source not in options.omitted}


def _shares_in_sums(design: Design, basis: Basis, variables: list[int]) -> dict[int, float]:
    """Each line's squared coefficient in the exact linear relations among the standardised lines, or 0."""
    gram = basis.gram(design.values, [CONSTANT, *(basis.lines(v, whole=True)[0] for v in variables)])
    lengths = np.sqrt(gram.diagonal()) + TINY
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    shares = np.square(eigenvectors[1:, eigenvalues < COLLINEAR]).sum(axis=1)
    return dict(zip(variables, shares.round(6).tolist()))


def present_variables(design: Design, basis: Basis, options: Options) -> list[int]:
    """Those in the model, in the order in which their lines enter it: of collinear columns, the last gets no slope.

    A total comes after its parts, the commonest of a full set of dummies after the others, and a number after a factor
    that sets it. The treatment is first. Held variables are last, in the user's order, as in an ordinary regression.
    """
    free = [v for v in basis.order if v not in options.held | options.omitted]
    shares = _shares_in_sums(design, basis, [v for v in free if basis.varies(v) and not basis.has_levels(v)])
    order = sorted(free, key=lambda v: shares.get(v, -1.0)) + sorted(options.held - options.omitted)
    return sorted(order, key=lambda v: v != options.treatment)


def fixed_columns(basis: Basis, variables: list[int], whole: Collection[int]) -> list[Column]:
    """The constant, a level for each far value, and the lines in this order. A ``whole`` line has no such levels."""
    levels = [column for v in variables if v not in whole for column in basis.far_levels(v)]
    return [CONSTANT, *levels, *(column for v in variables for column in basis.lines(v, whole=v in whole))]
