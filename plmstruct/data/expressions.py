"""One factor of a formula, such as ``log(x)`` or ``C(region)``: Python code that is run on the columns of a table.

The transforms are formulaic's. Its model matrices are not used, because they turn factors into dummies, drop rows
without saying which, and remember the mean for only one ``center(x)`` in ``I(center(x) + center(x)**2)``.
"""

import ast
import importlib
import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import TreatmentContrasts

from plmstruct.arrays import Ints
from plmstruct.data import columns, tables

_QUOTED_NAME = re.compile(r"""`([^`]+)`|\bQ\(['"](.+?)['"]\)|'[^']*'|"[^"]*\"""")  # or a string, which stays
_HANDLES_MISSING = re.compile(r"\b(lag|shift|diff|rolling|[bf]fill|fillna|(is|not)(na|null)|isnan|nan_to_num)\(")
_HANDLES_TEXT = re.compile(r"""\.str|(==|!=|isin\()\W*['"]""")
_POWER = "^ is not a power in Python: write **, as in I(x**2)"


@dataclass(frozen=True)
class Reference:
    """The reference level that ``C()`` asked for: by name, or through the order of its levels."""

    level: Any
    by_name: bool


def with_quoted_names(text: str, code_of: Callable[[str], str]) -> str:
    """The text with code in place of each column name that is in backticks or in ``Q()``."""
    return _QUOTED_NAME.sub(lambda found: code_of(found[1] or found[2]) if found.lastindex else found[0], text)


def names_in(tree: ast.AST) -> list[str]:
    """The names that the code uses as values, from left to right. ``log`` in ``log(x)`` is not one."""
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called]
    return [node.id for node in sorted(names, key=lambda node: node.col_offset)]


def _transform(function: Callable[..., Any], x: Any, *arguments: Any, **keywords: Any) -> Any:
    """A transform such as a spline, refused before it is built if it would have too many columns."""
    sizes = [*arguments[:1], keywords.get("df"), keywords.get("degree"), np.size(keywords.get("knots", ()))]
    tables.check_size(np.size(x), max(size for size in sizes if isinstance(size, int)))
    return function(x, *arguments, **keywords)


class Expression:
    """The code ``text`` as a function of tables. The first table fixes the state of transforms such as ``center``.

    ``is_column`` says that ``text`` is only a column's name. ``inputs`` are the columns that it reads, from among
    those ``available``. Its other names come from the caller's ``namespace``, or else from formulaic.
    """

    def __init__(self, text: str, is_column: bool, available: Container[str], namespace: Mapping[str, Any]) -> None:
        self.text = text
        self.is_column = is_column
        self.reference: Reference | None = None
        self._state: dict[int, Any] = {}  # of each stateful transform, by the position of its call in the code

        self.column_of: dict[str, str] = {}  # the column for which each name in the code stands
        code = self.python_name(text) if is_column else with_quoted_names(text, self.python_name)
        try:
            self.tree = ast.parse(code, mode="eval").body
        except SyntaxError as error:
            raise ValueError(f"formula: {text} cannot be read: {error}.") from None
        self.column_of |= {name: name for name in names_in(self.tree) if name in available}
        self.inputs = self.inputs_of(self.tree)

        self._objects: dict[str, Any] = {}
        self._modules: dict[str, str] = {}  # by name, because a module cannot be pickled
        for node in list(ast.walk(self.tree)):
            match node:
                case ast.BinOp(op=ast.BitXor(), right=ast.Constant()) | ast.BinOp(op=ast.BitXor(), left=ast.Constant()):
                    raise ValueError(f"formula: {text} cannot be read: {_POWER}.")
                case ast.Name(id=name) if name in namespace and name not in (*self.column_of, "C", "I"):
                    self._capture(name, namespace[name])
                case ast.Call():
                    # f(x) becomes _with_state(f, position)(x), so that each call has a state of its own.
                    node.func = ast.Call(ast.Name("_with_state"), [node.func, ast.Constant(node.end_col_offset)], [])
        self.tree = ast.parse(ast.unparse(self.tree), mode="eval").body

    def python_name(self, column: str) -> str:
        """A name by which Python can read any column, such as ``yield`` or ``my column``."""
        name = "_column_" + column.encode().hex()
        self.column_of[name] = column
        return name

    def _capture(self, name: str, value: Any) -> None:
        if isinstance(value, ModuleType):
            self._modules[name] = value.__name__
        elif callable(value) or name not in TRANSFORMS:  # a number that is called `scale` must not hide scale()
            self._objects[name] = value

    def inputs_of(self, tree: ast.AST) -> tuple[str, ...]:
        """The columns that a part of the code reads."""
        return tuple(dict.fromkeys(self.column_of[name] for name in names_in(tree) if name in self.column_of))

    def __call__(self, data: pd.DataFrame) -> pd.DataFrame:
        """A table on the rows of ``data``: one column named ``text``, or several named ``text[key]``."""
        for name in self.inputs:
            if name not in data.columns:
                raise ValueError(f"X lacks the column {name!r}, which the formula uses.")
        if self.is_column:
            return data[self.text].to_frame()

        inputs, rows = self.read(data)
        try:
            table = self.as_table(self.evaluate(self.tree, inputs), inputs.index)
        except Exception as error:  # a formula runs the user's own code
            hint = f" ({_POWER})" if "^" in self.text else ""
            raise ValueError(f"formula: {self.text} cannot be evaluated: {error}{hint}") from None
        return self.named(table).set_axis(rows).reindex(range(len(data))).set_axis(data.index)

    def named(self, table: pd.DataFrame) -> pd.DataFrame:
        """The code's value, with the names that its columns have in the model."""
        return table.set_axis([self.text] if table.shape[1] == 1 else [f"{self.text}[{key}]" for key in table], axis=1)

    def read(self, data: pd.DataFrame) -> tuple[pd.DataFrame, Ints]:
        """The inputs on the rows that the code sees, and the positions of those rows in ``data``."""
        inputs = pd.DataFrame({name: self.as_input(data[name], name) for name in self.inputs}, data.index)
        # Most transforms see complete rows only: one NaN would spoil a mean, and NaN > 0 would pass for False.
        seen = inputs.notna().all(axis=1) | bool(_HANDLES_MISSING.search(self.text))
        rows = np.flatnonzero(seen)
        return inputs.iloc[rows], rows

    def as_input(self, column: pd.Series, name: str) -> Any:
        """Numbers as floats, so that small integers do not overflow and text that holds numbers can be used."""
        is_text = column.dtype.kind == "O"
        if (
            self.text.startswith(("C(", "hashed("))
            or column.dtype.kind in "mM"
            or isinstance(column.dtype, pd.PeriodDtype)
            or (is_text and _HANDLES_TEXT.search(self.text))
        ):
            return column.array
        try:
            quantity = columns.read_quantity(column, name)
        except ValueError:
            if self._objects or self._modules.keys() - {"np"} or ".astype" in self.text:  # these may parse the text
                return column.array
            raise
        if quantity is None or (column.dtype.kind in "iu" and columns.are_inexact(quantity[1])):
            return column.array
        return quantity[1]

    def evaluate(self, tree: ast.expr, inputs: pd.DataFrame, **further_names: Any) -> Any:
        """The value of the code, or of a part of it."""
        names = {
            **TRANSFORMS,
            **{name: importlib.import_module(module) for name, module in self._modules.items()},
            **self._objects,
            "C": self._as_factor,
            "_with_state": self._with_state,
            **{name: inputs[column] for name, column in self.column_of.items()},
            **further_names,
        }
        with np.errstate(all="ignore"):
            return eval(compile(ast.Expression(tree), "<formula>", "eval"), names)

    def _with_state(self, function: Callable[..., Any], position: int) -> Callable[..., Any]:
        """A stateful transform fills its ``_state`` when it is first called, and reads it afterwards."""
        if getattr(function, "__is_stateful_transform__", False):
            return partial(_transform, function, _state=self._state.setdefault(position, {}))
        return function

    def as_table(self, value: Any, index: pd.Index) -> pd.DataFrame:
        """A value of the code as a table, in the order of ``index``."""
        metadata = getattr(value, "__formulaic_metadata__", None)
        value = getattr(value, "__wrapped__", value)
        if isinstance(value, dict):  # a spline basis
            value = {key: column for key, column in value.items() if not str(key).startswith("__")}
        table = pd.DataFrame(value)

        if self._is_labelled(value) and not table.index.equals(index):
            if not (table.index.is_unique and index.isin(table.index).all()):
                raise ValueError("its index does not match that of the data")
            table = table.reindex(index)
        if len(table) != len(index):
            raise ValueError(f"it gives {len(table):,} values for {len(index):,} rows")
        return table.astype("category") if metadata and metadata.kind.value == "categorical" else table

    def _is_labelled(self, value: Any) -> bool:
        """Whether a value's index names rows. A plain 0, 1, ... does so only if it can stem from the caller's data."""
        if not isinstance(value, pd.Series | pd.DataFrame):
            return False
        uses_outside_data = any(isinstance(outside, pd.Series | pd.DataFrame) for outside in self._objects.values())
        return uses_outside_data or not isinstance(value.index, pd.RangeIndex)

    def _as_factor(self, data: Any, contrasts: Any = None, *, levels: Any = None) -> pd.Series:
        """``C(x)``: a category, with the reference level first."""
        if isinstance(contrasts, type):
            contrasts = contrasts()
        if contrasts is not None and not isinstance(contrasts, TreatmentContrasts):
            raise ValueError("only treatment contrasts are available")
        factor = pd.Series(getattr(data, "__wrapped__", data)).astype("category").cat.remove_unused_categories()
        order = list(factor.cat.categories if levels is None else levels)
        unlisted = factor.cat.categories.difference(order)
        if len(unlisted):
            raise ValueError(f"the level {unlisted.tolist()[0]!r} is not in levels=")
        if self.reference or (contrasts is None and levels is None):  # only the first table chooses the reference
            return factor

        base = order[0] if contrasts is None else contrasts.get_drop_field(order, reduced_rank=False)
        self.reference = Reference(base, by_name=base is getattr(contrasts, "base", None))
        return factor.cat.set_categories(sorted(order, key=lambda level: level != base))
