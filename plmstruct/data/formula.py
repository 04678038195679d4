"""A formula as a table of candidate variables. Formulaic parses and evaluates it; factors stay whole."""

import importlib
import itertools
import re
import types
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import TreatmentContrasts
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from plmstruct.data import columns
from plmstruct.data.columns import Variable
from plmstruct.data.design import ProductPart
from plmstruct.errors import position_of

# A name in backticks, in Q(), or bare and neither an attribute nor called.
_OPERAND = re.compile(r"""`([^`]+)`|Q\(['"](.+?)['"]\)|(?<![\w.'"])([^\W\d]\w*)\b(?!\s*\(|\s*=[^=])""")
_SEES_GAPS = re.compile(r"\b(lag|shift|diff|rolling|[bf]fill|fillna|(is|not)(na|null)|isnan|nan_to_num)\(")


def _as_factor(data: Any, contrasts: Any = None, *, levels: Any = None, fitting: bool) -> pd.Series:
    """``C(x)``, with the reference level from ``contr.treatment(level)`` or first in ``levels``."""
    if contrasts is not None and contrasts is not TreatmentContrasts and not isinstance(contrasts, TreatmentContrasts):
        raise ValueError("only treatment contrasts are available")
    factor = pd.Series(data).astype("category")
    present = list(factor.cat.categories)
    if levels is not None and (unlisted := [level for level in present if level not in levels]):
        raise ValueError(f"the level {unlisted[0]!r} is not in levels=")
    order = list(present if levels is None else levels)
    base = getattr(contrasts, "base", None)
    if fitting and isinstance(base, str | int | float) and base not in present:
        raise ValueError(f"the reference level {base!r} does not occur")
    return factor.cat.set_categories(sorted(order, key=lambda level: level != base))


class Expansion:
    """Turns a table into a column for each candidate. The first table fixes transforms' state and products' levels."""

    def __init__(
        self,
        formula: str,
        data: pd.DataFrame,
        namespace: Mapping[str, Any],
        reserved: list[str],
        categorical: list[str],
    ) -> None:
        if not isinstance(formula, str):
            raise TypeError(f"formula must be a string; got {type(formula).__name__}.")
        try:
            available = [name for name in data.columns if name not in reserved]
            parsed = Formula.from_spec(
                formula, ordering="none", context={"__formulaic_variables_available__": available}
            )
        except (FormulaicError, SyntaxError) as error:
            raise ValueError(f"formula {formula!r} cannot be read: {error}") from None
        left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
        if (
            left is None
            or isinstance(left, tuple)
            or isinstance(right, tuple)
            or len(left) != 1
            or len(left[0].factors) != 1
        ):
            raise ValueError(
                "formula must be 'y ~ x1 + x2', with one response and no '|'; pass fixed effects as absorb=."
            )
        if "1" not in map(str, right or ()):
            raise ValueError("formula: the constant belongs to h and cannot be removed.")
        self.response = left[0].factors[0].expr
        self.terms = [tuple(factor.expr for factor in term.factors) for term in right or () if str(term) != "1"]
        factors = [
            factor for side in (left, right or ()) for term in side for factor in term.factors if factor.expr != "1"
        ]
        self._lookups = {factor.expr for factor in factors if factor.eval_method.value == "lookup"}
        self._inputs: dict[str, list[str]] = {}
        self._objects: dict[str, Any] = {}
        self._modules: dict[str, str] = {}  # by name, so that results can be pickled
        for factor in factors:
            if factor.expr in self._lookups:
                position_of(factor.expr, list(data.columns), "formula")
            named = [factor.expr] if factor.expr in self._lookups else map("".join, _OPERAND.findall(factor.expr))
            self._inputs[factor.expr] = [name for name in dict.fromkeys(named) if name in data.columns]
        for name in namespace.keys() & set(re.findall(r"\w+", formula)) - set(data.columns) - {"C", "I", "Q"}:
            if isinstance(namespace[name], types.ModuleType):
                self._modules[name] = namespace[name].__name__
            elif callable(namespace[name]) or name not in TRANSFORMS:
                self._objects[name] = namespace[name]
        self._state: dict[str, Any] = {}
        self._in_products: dict[str, Variable] = {}
        self._categorical = categorical
        self._fitting = True

    def evaluate(self, expression: str, data: pd.DataFrame) -> pd.DataFrame:
        inputs = self._inputs[expression]
        if absent := [name for name in inputs if name not in data.columns]:
            raise ValueError(f"X lacks the column {absent[0]!r}, which the formula uses.")
        data = data[inputs].reset_index(drop=True)
        if expression in self._lookups:
            return data
        if not expression.startswith("C("):
            data = pd.DataFrame({name: _as_read(data[name], name) for name in inputs}, data.index)
        # Most transforms see complete rows only: one NaN would spoil a mean, and NaN > 0 would pass for False.
        complete = data if _SEES_GAPS.search(expression) else data.dropna()
        modules = {name: importlib.import_module(module) for name, module in self._modules.items()}
        layers = (
            LayeredMapping(dict(complete.items()), name="data"),
            {"C": partial(_as_factor, fitting=self._fitting)},
            self._objects,
            modules,
            TRANSFORMS,
        )
        try:
            with np.errstate(all="ignore"):
                value = stateful_eval(
                    expression, LayeredMapping(*layers), None, self._state.setdefault(expression, {}), None
                )
            value = getattr(value, "__wrapped__", value)
            table = pd.DataFrame(
                {k: v for k, v in value.items() if k != "__kind__"} if isinstance(value, dict) else value
            )
            table = table.set_axis(complete.index).reindex(data.index)
        except Exception as error:  # a formula runs the user's own code
            raise ValueError(f"formula: {expression} cannot be evaluated: {error}") from None
        return table.set_axis(
            [expression] if table.shape[1] == 1 else [f"{expression}[{key}]" for key in table], axis=1
        )

    def _factors_of_product(self, term: tuple[str, ...], parts: dict[str, pd.DataFrame]) -> list[list[ProductPart]]:
        """For each factor of the term, the columns that it contributes."""
        choices = []
        for expression in term:
            options, inputs = [], self._inputs[expression]
            for name in parts[expression].columns:
                column = parts[expression][name]
                if name not in self._in_products:
                    self._in_products[name] = columns.read_covariate(column, name, name in self._categorical)[0]
                variable = self._in_products[name]
                dummies = variable.linear_columns(columns.encode(column, variable))
                # Without the rest of the product in the model, the reference level needs a column of its own.
                if variable.levels and set(term) - {expression} not in map(set, self.terms):
                    every = zip(variable.levels, [1 - dummies.sum(axis=0), *dummies])
                    options += [ProductPart(f"{name}[{level}]", name, level, inputs, values) for level, values in every]
                else:
                    levels = variable.levels[1:] if variable.levels else [None]
                    named = zip(variable.labels, levels, dummies)
                    options += [ProductPart(label, name, level, inputs, values) for label, level, values in named]
            choices.append(options)
        return choices

    def expand(self, data: pd.DataFrame) -> tuple[pd.DataFrame, list[str], dict[str, Sequence[ProductPart]]]:
        """The candidates, those of them that are held linear, and what the products are made of."""
        parts = {expression: self.evaluate(expression, data) for expression in set(itertools.chain(*self.terms))}
        table: dict[Any, Any] = {}
        held: list[str] = []
        products: dict[str, Sequence[ProductPart]] = {}
        for term in self.terms:
            if len(term) == 1:
                table |= dict(parts[term[0]].items())
                held += list(parts[term[0]].columns) if parts[term[0]].shape[1] > 1 else []
                continue
            for pieces in itertools.product(*self._factors_of_product(term, parts)):
                held.append(label := ":".join(piece.label for piece in pieces))
                table[label], products[label] = np.prod([piece.values for piece in pieces], axis=0), pieces
        self._fitting = False
        return pd.DataFrame(table, pd.RangeIndex(len(data)), copy=False).set_axis(data.index), held, products

    def __call__(self, data: pd.DataFrame) -> pd.DataFrame:
        return self.expand(data)[0]


def _as_read(column: pd.Series, name: str) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "bmM":
        return column
    quantity = columns.read_quantity(column, name)
    return column if quantity is None else quantity[1]
