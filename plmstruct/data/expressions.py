"""One factor of a formula, such as ``log(x)`` or ``C(region)``, evaluated on a table as formulaic does it."""

import ast
import copy
import importlib
import re
import types
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import TreatmentContrasts
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from plmstruct.arrays import Ints
from plmstruct.data import columns

_QUOTED_NAME = re.compile(r"""`([^`]+)`|\bQ\(['"](.+?)['"]\)""")
_SEES_GAPS = re.compile(r"\b(lag|shift|diff|rolling|[bf]fill|fillna|(is|not)(na|null)|isnan|nan_to_num)\(")
_TRIAL_ROWS = 50
_POWER = "^ is not a power in Python: write **, as in I(x**2)"


@dataclass(frozen=True)
class Reference:
    """The reference level that ``C()`` asked for: by name, or through the order of its levels."""

    level: Any
    by_name: bool


class _Rewriter(ast.NodeTransformer):
    """Refuses ``^`` as a power, and tells repeated calls apart: formulaic keeps state for only one of equal calls."""

    def __init__(self) -> None:
        self.calls: list[str] = []

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor) and any(isinstance(side, ast.Constant) for side in (node.left, node.right)):
            raise ValueError(_POWER)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.calls.append(ast.unparse(node))
        earlier = self.calls.count(self.calls[-1]) - 1
        self.generic_visit(node)
        if earlier:
            node.func = ast.parse(f"({ast.unparse(node.func)}, {earlier})[0]", mode="eval").body
        return node


class _Pinner(ast.NodeTransformer):
    """Replaces calls, attributes and subscripts, innermost first, by the name that ``pin`` gives their code, if any."""

    def __init__(self, pin: Callable[[str], str | None]) -> None:
        self.pin = pin

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp):  # these bind names of their own
            return node
        self.generic_visit(node)
        name = self.pin(ast.unparse(node)) if isinstance(node, ast.Call | ast.Attribute | ast.Subscript) else None
        return ast.Name(name, ast.Load()) if name else node


def _same(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Whether two tables hold the same values by position, up to floating-point error."""
    left, right = first.to_numpy(), second.to_numpy()
    if left.shape == right.shape and left.dtype.kind == right.dtype.kind == "f":
        return np.allclose(left, right, rtol=1e-9, atol=0, equal_nan=True)
    return pd.DataFrame(left, dtype=object).equals(pd.DataFrame(right, dtype=object))


class Expression:
    """``text`` as a function of tables. The first table fixes the state of transforms such as ``center``.

    ``inputs`` are the columns that it reads. Its other names come from ``namespace``, then from formulaic.
    """

    def __init__(self, text: str, is_column: bool, available: Any, namespace: Mapping[str, Any]) -> None:
        self.text, self.is_column = text, is_column
        self.inputs: tuple[str, ...] = (text,)
        self.reference: Reference | None = None
        self._fitted = False
        if is_column:
            return
        self._aliases: dict[str, str] = {}  # Python names for the quoted columns
        try:
            tree = ast.parse(_QUOTED_NAME.sub(self._alias, text), mode="eval")
            self._code = ast.unparse(_Rewriter().visit(copy.deepcopy(tree)))
        except (SyntaxError, ValueError) as error:
            raise ValueError(f"formula: {text} cannot be read: {error}.") from None
        nodes = list(ast.walk(tree))
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        named = sorted((node for node in nodes if isinstance(node, ast.Name)), key=lambda node: node.col_offset)
        operands = [node.id for node in named if id(node) not in called]
        self._aliases |= {name: name for name in operands if name in available}
        self.inputs = tuple(dict.fromkeys(self._aliases[name] for name in operands if name in self._aliases))
        self._objects: dict[str, Any] = {}
        self._modules: dict[str, str] = {}  # by name, so that results can be pickled
        for name in {node.id for node in named if node.id in namespace} - self._aliases.keys() - {"C", "I", "Q"}:
            if isinstance(namespace[name], types.ModuleType):
                self._modules[name] = namespace[name].__name__
            elif callable(namespace[name]) or name not in TRANSFORMS:
                self._objects[name] = namespace[name]
        self._state: dict[str, Any] = {}
        self._takes_labels = text.startswith(("C(", "hashed("))
        self._takes_text = ".str" in self._code or bool(re.search(r"""(==|!=|isin\()\W*['"]""", self._code))

    def _alias(self, quoted: re.Match[str]) -> str:
        name = quoted[1] or quoted[2]
        alias = "_column_" + name.encode().hex()
        self._aliases[alias] = name
        return alias

    def __call__(self, data: pd.DataFrame) -> pd.DataFrame:
        """A table on the rows of ``data``: one column named ``text``, or several named ``text[key]``."""
        if absent := [name for name in self.inputs if name not in data.columns]:
            raise ValueError(f"X lacks the column {absent[0]!r}, which the formula uses.")
        if self.is_column:
            return data[self.text].to_frame()
        complete, rows = self._read(data)
        try:
            table = self._as_table(self._evaluate(self._code, complete, self._state), complete.index)
        except Exception as error:  # a formula runs the user's own code
            hint = f" ({_POWER})" * ("^" in self.text)
            raise ValueError(f"formula: {self.text} cannot be evaluated: {error}{hint}") from None
        self._fitted = True
        if len(rows) < len(data):
            table = table.set_axis(rows).reindex(range(len(data)))
        table.index = data.index
        table.columns = [self.text] if table.shape[1] == 1 else [f"{self.text}[{key}]" for key in table]
        return table

    def _read(self, data: pd.DataFrame) -> tuple[pd.DataFrame, Ints]:
        """The inputs on the rows that the expression sees, and the positions of those rows."""
        read = pd.DataFrame({name: self._as_read(data[name], name) for name in self.inputs}, data.index)
        # Most transforms see complete rows only: one NaN would spoil a mean, and NaN > 0 would pass for False.
        rows = np.arange(len(read)) if _SEES_GAPS.search(self.text) else np.flatnonzero(read.notna().all(axis=1))
        return read if len(rows) == len(read) else read.iloc[rows], rows

    def _as_read(self, column: pd.Series, name: str) -> Any:
        """Numbers as floats, so that small integers do not overflow and text that holds numbers can be used."""
        if self._takes_labels or isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "bmM":
            return column.array
        if column.dtype.kind == "O" and (self._takes_text or isinstance(column.dtype, pd.PeriodDtype)):
            return column.array
        try:
            quantity = columns.read_quantity(column, name)
        except ValueError:
            if self._objects or self._modules.keys() - {"np"} or ".astype" in self._code:  # these may parse the text
                return column.array
            raise
        is_identifier = quantity and column.dtype.kind in "iu" and (np.abs(quantity[1]) > 2**53).any()
        return column.array if quantity is None or is_identifier else quantity[1]

    def _evaluate(self, code: str, data: pd.DataFrame, state: dict[str, Any]) -> Any:
        names = LayeredMapping(
            LayeredMapping({alias: data[name] for alias, name in self._aliases.items()}, name="data"),
            {"C": self._as_factor},
            self._objects,
            {name: importlib.import_module(module) for name, module in self._modules.items()},
            TRANSFORMS,
        )
        with np.errstate(all="ignore"):
            return stateful_eval(code, names, None, state, None)

    def _as_table(self, value: Any, index: pd.Index) -> pd.DataFrame:
        kind = getattr(getattr(value, "__formulaic_metadata__", None), "kind", None)
        value = getattr(value, "__wrapped__", value)
        if isinstance(value, dict):
            value = {key: column for key, column in value.items() if not str(key).startswith("__")}
        table = pd.DataFrame(value)
        if not table.index.equals(index):
            # Pandas aligns by label what comes from outside the table. A fresh index means the rows are in order.
            aligned = any(isinstance(outside, pd.Series | pd.DataFrame) for outside in self._objects.values())
            labelled = isinstance(value, pd.Series | pd.DataFrame)
            if labelled and (aligned or not isinstance(table.index, pd.RangeIndex)):
                if not (table.index.is_unique and index.isin(table.index).all()):
                    raise ValueError("its index does not match that of the data")
                table = table.reindex(index)
            elif len(table) != len(index):
                raise ValueError(f"it gives {len(table):,} values for {len(index):,} rows")
        return table.astype("category") if getattr(kind, "value", None) == "categorical" else table

    def _as_factor(self, data: Any, contrasts: Any = None, *, levels: Any = None) -> pd.Series:
        """``C(x)``, with the reference level first among the categories."""
        contrasts = contrasts() if isinstance(contrasts, type) else contrasts
        if contrasts is not None and not isinstance(contrasts, TreatmentContrasts):
            raise ValueError("only treatment contrasts are available")
        factor = pd.Series(getattr(data, "__wrapped__", data)).astype("category").cat.remove_unused_categories()
        present = list(factor.cat.categories)
        if levels is not None and (unlisted := [level for level in present if level not in levels]):
            raise ValueError(f"the level {unlisted[0]!r} is not in levels=")
        order = list(present if levels is None else levels)
        if self._fitted or (contrasts is None and levels is None):
            return factor
        base = order[0] if contrasts is None else contrasts.get_drop_field(order, reduced_rank=False)
        self.reference = Reference(base, by_name=base is getattr(contrasts, "base", None))
        return factor.cat.set_categories(sorted(order, key=lambda level: level != base))

    def row_by_row(self, data: pd.DataFrame) -> tuple["Expression", dict[str, Any]]:
        """A copy that reads each row alone, and the further input columns that it needs, on the rows of ``data``.

        Whatever looks at other rows, such as ``x.mean()`` or ``lag(z)``, keeps the value that it has on ``data``.
        """
        if self.is_column:
            return self, {}
        read, rows = self._read(data)
        trial, added = np.random.default_rng(0).integers(len(read), size=_TRIAL_ROWS), {}
        pinned, whole = copy.copy(self), []
        pinned._objects, pinned._aliases = dict(self._objects), dict(self._aliases)

        def pin(code: str) -> str | None:
            name, state = "_pinned_" + f"{self.text} {code}".encode().hex(), dict[str, Any]()
            try:
                value = pinned._evaluate(code, read, state)
                if np.isscalar(value):
                    pinned._objects[name] = value
                    return name
                if not isinstance(value, pd.Series | pd.Index | np.ndarray | dict | pd.DataFrame):
                    return None
                table = self._as_table(value, read.index)
            except Exception:  # a look-up table, say, whose rows are not those of the data
                return None
            with suppress(Exception):  # failing on a few rows is one way of looking at the others
                few = read.iloc[trial].reset_index(drop=True)
                if _same(table.iloc[trial], self._as_table(pinned._evaluate(code, few, state), few.index)):
                    return None
            if table.shape[1] > 1:
                whole.append(code)
                return None
            column = table.iloc[:, 0]
            read[name], added[name] = column.array, column.set_axis(rows).reindex(range(len(data))).array
            pinned._aliases[name] = name
            return name

        tree = _Pinner(pin).visit(ast.parse(self._code, mode="eval"))
        if whole:  # several columns that each look at other rows: no input can move them
            pinned.inputs = ()
            return pinned, {}
        if (code := ast.unparse(tree)) == self._code:
            return self, {}
        left = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        pinned._aliases = {alias: name for alias, name in pinned._aliases.items() if alias in left}
        pinned._code, pinned.inputs, pinned._state = code, tuple(dict.fromkeys(pinned._aliases.values())), {}
        pinned(data.assign(**added))  # formulaic files a transform's state under the text of its call
        return pinned, added
