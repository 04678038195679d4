"""The rule that gives a formula full rank: a column is left out if the columns before it span it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import patsy

from plmstruct.arrays import Floats, Ints
from plmstruct.results.spelling import Spelling

_TOLERANCE = 1e-6  # a column is spanned if its residual is less than this share of its centred length


class Factor(NamedTuple):
    """One factor of a formula's term: how it is best ``written``, and the ``numeric`` code of its columns.

    They differ for a categorical factor, whose columns are the dummies of all levels but the reference. ``written`` is
    then empty if patsy would not give just those dummies.
    """

    written: str
    numeric: str


Product = tuple[Factor, ...]  # a term of the formula


class _Span:
    """The span of the dummies of some groups, and of the columns added so far."""

    def __init__(self, groups: Ints) -> None:
        self.groups = groups
        self.sizes = np.bincount(groups)
        self.orthonormal: list[Floats] = []

    def add(self, column: Floats) -> bool:
        """Whether the column enlarges the span, by modified Gram-Schmidt."""
        centred = column - column.mean()
        residual = centred - (np.bincount(self.groups, centred) / self.sizes)[self.groups]
        for direction in self.orthonormal:
            residual -= (direction @ residual) * direction
        length = np.linalg.norm(residual)
        is_new = bool(length > _TOLERANCE * np.linalg.norm(centred))
        if is_new:
            self.orthonormal.append(residual / length)
        return is_new


def full_rank_terms(terms: Sequence[Product], spelling: Spelling, groups: Ints) -> list[str]:
    """The terms as text, less each column that earlier columns and the dummies of ``groups`` span."""
    span = _Span(groups)
    texts = []
    as_written = [set[str]()]  # the factors of each term that went in as it was written, from the intercept on
    for term in terms:
        written = [factor.written for factor in term]
        numeric = [factor.numeric for factor in term]
        tensor = f"te({', '.join(numeric)})"  # patsy's row-wise tensor product, as one matrix
        columns = patsy.te(*(np.asarray(spelling.evaluate(code), dtype=float) for code in numeric))
        new = [j for j, column in enumerate(columns.T) if span.add(column)]
        # patsy leaves out a factor's reference level only if the formula also has the term without that factor.
        needed = [set(written) - {factor.written} for factor in term if factor.written != factor.numeric]
        if len(new) < columns.shape[1]:
            if new:
                texts.append(f"{tensor}[:, {new}]")
        elif all(written) and all(lower in as_written for lower in needed):
            as_written.append(set(written))
            texts.append(":".join(written))
        else:
            texts.append(":".join(numeric))
    return texts
