"""A factor of a formula on some of the fitted rows, after some of its inputs have been given new values."""

import ast
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import Ints, Mask, Rows
from plmstruct.data.expressions import Expression

_TRIAL_ROWS = 50


class RowWise(ast.NodeTransformer):
    """An expression in which whatever reads other rows, such as ``x.mean()`` or ``lag(z)``, keeps its fitted value.

    Each step of the code is tried on a random sample of the rows, innermost first. If it then differs from its value
    on the whole table, it reads other rows, and is replaced by a name for that value. ``inputs`` are the columns
    that the remaining code reads.
    """

    def __init__(self, expression: Expression, table: pd.DataFrame, kept: Mask) -> None:
        self._expression = expression
        self._data, seen = expression.read(table)
        self._kept = np.searchsorted(seen, np.flatnonzero(kept))  # the design's rows, as positions in _data
        self._fitted: dict[str, Any] = {}  # each a single value, or a table on the rows of _data
        self._tree = self.visit(copy.deepcopy(expression.tree))
        self.inputs = expression.inputs_of(self._tree)

    def __call__(self, rows: Rows, moved: Mapping[str, Any]) -> pd.DataFrame:
        """The expression on these rows of the design. ``moved`` maps raw columns to their new values there."""
        return self._expression.named(self._on_rows(self._tree, self._kept[rows], moved))

    def _on_rows(self, tree: ast.expr, rows: Ints, moved: Mapping[str, Any]) -> pd.DataFrame:
        inputs = _take(self._data, rows)
        for name in moved.keys() & inputs:
            inputs[name] = self._expression.as_input(pd.Series(moved[name]), name)
        fitted = {
            name: _take(value, rows).squeeze(axis=1) if isinstance(value, pd.DataFrame) else value
            for name, value in self._fitted.items()
        }
        return self._expression.as_table(self._expression.evaluate(tree, inputs, **fitted), inputs.index)

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp):  # their steps cannot be run alone
            return node
        whole = self._on_all_rows(node)
        self.generic_visit(node)
        if whole is None or (isinstance(whole, pd.DataFrame) and self._reads_rows_alone(node, whole)):
            return node
        name = f"_fitted_{len(self._fitted)}"
        self._fitted[name] = whole
        return ast.copy_location(ast.Name(name, ast.Load()), node)

    def _on_all_rows(self, node: Any) -> Any:
        """The fitted value of a step, if that is a single value or has one for each row; otherwise None."""
        if not isinstance(node, ast.Call | ast.Attribute | ast.Subscript | ast.BinOp):
            return None
        try:
            value = self._expression.evaluate(node, self._data)
            if isinstance(value, pd.Series | pd.DataFrame | pd.Index | np.ndarray | dict):
                return self._expression.as_table(value, self._data.index)
        except Exception:  # a look-up table, say, whose rows are not those of the data
            return None
        return value if pd.api.types.is_scalar(value) else None

    def _reads_rows_alone(self, node: ast.expr, whole: pd.DataFrame) -> bool:
        trial = np.random.default_rng(0).integers(len(whole), size=_TRIAL_ROWS)
        try:
            found = self._on_rows(node, trial, {})
            pd.testing.assert_frame_equal(
                found, _take(whole, trial), check_dtype=False, check_categorical=False, rtol=1e-9, atol=0
            )
        except Exception:  # the values differ, or the code fails without the other rows
            return False
        return True


def _take(table: pd.DataFrame, rows: Ints) -> pd.DataFrame:
    return table.iloc[rows].reset_index(drop=True)
