"""A formula's terms as columns: a candidate for each single factor, and a regressor for each column of a product."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Mask
from plmstruct.data import columns, tables
from plmstruct.data.columns import Variable
from plmstruct.data.expressions import Expression


@dataclass(frozen=True)
class Piece:
    """One factor of a product's column: the evaluated column ``name``, or the dummy of its level number ``code``."""

    name: str
    code: int | None
    label: str

    def of(self, values: Floats) -> Floats:
        return values if self.code is None else np.where(np.isnan(values), np.nan, values == self.code)


def with_outside(data: pd.DataFrame, outside: Mapping[str, Any]) -> pd.DataFrame:
    """``data`` with the formula's columns from outside the table: a Series by its index, an array by position."""
    added = {}
    for name, column in outside.items():
        if name in data.columns:
            continue
        if not isinstance(column, pd.Series):
            fits = len(column) == len(data)
        elif not (fits := column.index.equals(data.index)):
            fits = column.index.is_unique and data.index.isin(column.index).all()
        if not fits:
            raise ValueError(f"X lacks the column {name!r}, and the {name!r} that the formula used has other rows.")
        added[name] = column
    return data.assign(**added) if added else data


class Expansion:
    """Turns a table into a column for each candidate, once ``fit`` has seen the first.

    ``expression_of`` maps each evaluated column to its expression, ``variables`` says how those inside products are
    read, and ``products`` gives the pieces of each product's column.
    """

    def __init__(
        self, terms: Sequence[tuple[str, ...]], expressions: Mapping[str, Expression], outside: Mapping[str, Any]
    ) -> None:
        self.terms, self.expressions, self.outside = terms, expressions, outside
        self.expression_of: dict[str, str] = {}
        self._columns: dict[str, list[str]] = {}
        self.variables: dict[str, Variable] = {}
        self.products: dict[str, tuple[Piece, ...]] = {}
        self.candidates: list[str] = []

    def evaluate(self, data: pd.DataFrame) -> dict[str, pd.Series]:
        """Every column of every expression."""
        found = {text: dict(expression(data).items()) for text, expression in self.expressions.items()}
        if not self._columns:
            self._columns = {text: list(table) for text, table in found.items()}
            self.expression_of = {name: text for text, table in found.items() for name in table}
        return {name: column for table in found.values() for name, column in table.items()}

    def fit(self, evaluated: Mapping[str, pd.Series], categorical: Sequence[str], many_controls: bool) -> None:
        """Fix how the factors of products are read, and refuse an expansion that would be too large."""
        for name in (name for term in self.terms if len(term) > 1 for text in term for name in self._columns[text]):
            if name not in self.variables:
                self.variables[name] = columns.read_covariate(evaluated[name], name, name in categorical)[0]
        width = sum(math.prod(map(len, self._choices(term))) for term in self.terms)
        tables.check_size(len(next(iter(evaluated.values()), ())), width, many_controls)
        self._list_candidates()

    def drop_unused_levels(self, evaluated: Mapping[str, pd.Series], kept: Mask) -> bool:
        """Remove from products the levels that no kept row has, and say whether there were any."""
        before = dict(self.variables)
        for name, variable in before.items():
            if variable.levels:
                used = np.unique(columns.encode(evaluated[name], variable)[kept]).astype(int)
                self.variables[name] = replace(variable, levels=tuple(variable.levels[code] for code in used))
        self._list_candidates()
        return self.variables != before

    def _pieces(self, name: str, every_level: bool) -> list[Piece]:
        variable = self.variables.get(name)
        if variable is None or variable.levels is None:
            return [Piece(name, None, name)]
        if every_level:
            return [Piece(name, code, f"{name}[{level}]") for code, level in enumerate(variable.levels)]
        return [Piece(name, code, label) for code, label in enumerate(variable.labels, 1)]

    def _choices(self, term: tuple[str, ...]) -> Iterator[list[Piece]]:
        """For each factor of the term, the columns that it contributes."""
        for text in term:
            if len(term) == 1:
                yield [Piece(name, None, name) for name in self._columns[text]]
                continue
            # Without the rest of the product in the model, the reference level needs a column of its own.
            every_level = set(term) - {text} not in map(set, self.terms)
            yield [piece for name in self._columns[text] for piece in self._pieces(name, every_level)]

    def _list_candidates(self) -> None:
        found = {
            ":".join(piece.label for piece in pieces): pieces
            for term in self.terms
            for pieces in itertools.product(*self._choices(term))
        }
        self.candidates = list(found)
        self.products = {label: pieces for label, pieces in found.items() if len(pieces) > 1}

    @property
    def held(self) -> list[str]:
        """The candidates that are held linear: products, and the columns of a transform that has several."""
        return [name for name in self.candidates if self.expression_of.get(name) != name]

    def parts(self, candidate: str) -> list[str]:
        """The evaluated columns that a candidate is made of."""
        return [piece.name for piece in self.products[candidate]] if candidate in self.products else [candidate]

    def inputs(self, candidate: str) -> tuple[str, ...]:
        read = (self.expressions[self.expression_of[name]].inputs for name in self.parts(candidate))
        return tuple(dict.fromkeys(itertools.chain(*read)))

    def product(self, label: str, encoded: Mapping[str, Floats]) -> Floats:
        return np.prod([piece.of(encoded[piece.name]) for piece in self.products[label]], axis=0)

    def table(self, evaluated: Mapping[str, pd.Series], index: pd.Index, unseen: float | None = None) -> pd.DataFrame:
        """The candidates. ``unseen`` is the code for a level that products do not know; by default it is an error."""
        encoded = {name: columns.encode(evaluated[name], variable, unseen) for name, variable in self.variables.items()}
        table = {
            name: self.product(name, encoded) if name in self.products else evaluated[name].array
            for name in self.candidates
        }
        return pd.DataFrame(table, index, copy=False)

    def __call__(self, data: pd.DataFrame) -> pd.DataFrame:
        return self.table(self.evaluate(with_outside(data, self.outside)), data.index)
