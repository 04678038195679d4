"""A formula's terms as columns: a candidate for each single factor, and a regressor for each column of a product.

In ``y ~ log(x) + bs(z, df=4):g`` the *expressions* are ``log(x)``, ``bs(z, df=4)`` and ``g``. Each column that an
expression gives is a *part*; the spline has four. A product takes one *piece* from each of its expressions: a numeric
part, or the dummy of one level of a factor.
"""

import itertools
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Mask
from plmstruct.data import columns, tables
from plmstruct.data.columns import Variable
from plmstruct.data.expressions import Expression


@dataclass(frozen=True)
class Piece:
    """The part ``name`` or, with a ``code``, the dummy of that level of it."""

    name: str
    code: int | None
    label: str

    def of(self, values: Floats) -> Floats:
        """The piece, from the values of its part. NaN stays NaN."""
        return values if self.code is None else np.where(np.isnan(values), np.nan, values == self.code)


def covers(column: Any, data: pd.DataFrame) -> bool:
    """Whether a column has a value for each row of ``data``: a Series by its index, an array by position."""
    if not isinstance(column, pd.Series):
        return len(column) == len(data)
    return column.index.equals(data.index) or (column.index.is_unique and data.index.isin(column.index).all())


@dataclass(frozen=True)
class Expansion:
    """Turns a table into a column for each candidate."""

    expressions: Mapping[str, Expression]  # by their text
    expression_of: Mapping[str, str]  # the text of each part's expression
    variables: dict[str, Variable]  # how the parts that are in products are read
    candidates: Mapping[str, tuple[Piece, ...]]
    outside: Mapping[str, Any]  # columns that came from the caller's variables, not from the table

    @cached_property
    def products(self) -> dict[str, tuple[Piece, ...]]:
        return {name: pieces for name, pieces in self.candidates.items() if len(pieces) > 1}

    @property
    def held(self) -> list[str]:
        """The candidates that are held linear: products, and the parts of an expression that has several."""
        return [name for name in self.candidates if self.expression_of.get(name) != name]

    def inputs(self, candidate: str) -> tuple[str, ...]:
        """The raw columns behind a candidate."""
        expressions = [self.expressions[self.expression_of[piece.name]] for piece in self.candidates[candidate]]
        return tuple(dict.fromkeys(name for expression in expressions for name in expression.inputs))

    def evaluate(self, data: pd.DataFrame) -> dict[str, pd.Series]:
        """Every part, by name."""
        return {name: part for expression in self.expressions.values() for name, part in expression(data).items()}

    def product(self, name: str, encoded: Mapping[str, Floats]) -> Floats:
        """One product, from its parts as numbers or as the codes of levels."""
        return np.prod([piece.of(encoded[piece.name]) for piece in self.products[name]], axis=0)

    def table(self, parts: Mapping[str, pd.Series], index: pd.Index, unseen: float | None = None) -> pd.DataFrame:
        """The candidates. ``unseen`` is the code for a level that products do not know; by default it is an error."""
        encoded = {name: columns.encode(parts[name], variable, unseen) for name, variable in self.variables.items()}
        table = {
            name: self.product(name, encoded) if name in self.products else parts[name].array
            for name in self.candidates
        }
        return pd.DataFrame(table, index, copy=False)

    def __call__(self, data: pd.DataFrame) -> pd.DataFrame:
        """The candidates on new rows."""
        outside = {name: column for name, column in self.outside.items() if name not in data}
        for name, column in outside.items():
            if not covers(column, data):
                raise ValueError(f"X lacks the column {name!r}, and the {name!r} that the formula used has other rows.")
        return self.table(self.evaluate(data.assign(**outside)), data.index)


def _pieces(variable: Variable, every_level: bool) -> list[Piece]:
    name = variable.name
    if variable.levels is None:
        return [Piece(name, None, name)]
    if every_level:
        return [Piece(name, code, f"{name}[{level}]") for code, level in enumerate(variable.levels)]
    return [Piece(name, code, label) for code, label in enumerate(variable.labels, 1)]


def list_candidates(
    terms: Sequence[tuple[str, ...]],
    evaluated: Mapping[str, pd.DataFrame],
    rows: Mask,
    *,
    categorical: Container[str],
    many_controls: bool,
) -> tuple[dict[str, Variable], dict[str, tuple[Piece, ...]]]:
    """``variables`` and ``candidates`` of an ``Expansion``, for the levels that occur in these rows.

    ``terms`` holds the texts of each term's expressions, and ``evaluated`` the parts of each expression.
    """
    variables = {}
    choices = []  # for each term, and each of its expressions, the pieces to choose from
    for term in terms:
        if len(term) == 1:
            choices.append([[Piece(name, None, name) for name in evaluated[term[0]]]])
            continue
        pieces_of: dict[str, list[Piece]] = {text: [] for text in term}
        for text in term:
            # Without the rest of the product in the model, the reference level needs a column of its own.
            every_level = set(term) - {text} not in map(set, terms)
            for name, part in evaluated[text].items():
                if name not in variables:
                    variables[name] = columns.read_covariate(part[rows], name, name in categorical)[0]
                pieces_of[text] += _pieces(variables[name], every_level)
        choices.append(list(pieces_of.values()))

    width = sum(math.prod(map(len, of_term)) for of_term in choices)
    tables.check_size(len(rows), width, many_controls)
    candidates = [pieces for of_term in choices for pieces in itertools.product(*of_term)]
    return variables, {":".join(piece.label for piece in pieces): pieces for pieces in candidates}
