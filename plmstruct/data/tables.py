"""Whatever the user passes, as pandas objects on one set of rows."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from plmstruct import limits
from plmstruct.errors import warn


def _is_foreign(data: Any) -> bool:
    """Whether it comes from polars or Arrow. Neither is imported unless the user has passed one of its objects."""
    return type(data).__module__.startswith(("polars.", "pyarrow."))


def _foreign_column(native: Any) -> Any:
    """A polars Series or an Arrow array as a pandas array. Categories keep their order."""
    import narwhals as nw

    is_arrow = type(native).__module__.startswith("pyarrow.")
    if is_arrow and not hasattr(native, "chunks"):  # narwhals takes only chunked arrays
        native = sys.modules["pyarrow"].chunked_array([native])
    column = nw.from_native(native, series_only=True)
    if column.dtype in (nw.Int128, nw.UInt128):
        return pd.array(column.to_list(), dtype=object)
    if column.dtype.is_integer() and column.null_count():  # floats would merge identifiers of more than 15 digits
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy().copy(), column.is_null().to_numpy().copy())
    if is_arrow:
        return native.to_pandas().array
    if column.dtype == nw.Enum:
        return pd.Categorical(column.to_numpy(), categories=native.dtype.categories)
    return pd.Categorical(column.to_list()) if column.dtype == nw.Categorical else column.to_numpy()


def _foreign_frame(data: Any, argument: str) -> pd.DataFrame:
    if hasattr(data, "collect"):
        raise TypeError(f"{argument} is a lazy table; call .collect() on it first.")
    if hasattr(data, "columns"):
        names = getattr(data, "column_names", data.columns)  # Arrow's, or else polars'
        return pd.DataFrame({name: _foreign_column(data[name]) for name in names}, copy=False)
    return pd.DataFrame({getattr(data, "name", "") or None: _foreign_column(data)}, copy=False)


def _without_arrow(frame: pd.DataFrame) -> pd.DataFrame:
    """Arrow-backed columns as pandas' own types, which tell categories from numbers and count NaN as missing."""
    for j, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            frame = frame.copy(deep=False)
            frame.isetitem(j, _foreign_column(frame.iloc[:, j].array.__arrow_array__()))
    return frame


def has_names(data: Any) -> bool:
    """Whether it is a table with named columns."""
    return isinstance(data, pd.DataFrame | Mapping) or (_is_foreign(data) and hasattr(data, "columns"))


def text_for_values(text: str, argument: str) -> TypeError:
    return TypeError(f"{argument} must hold the values, not the text {text!r}. fit_formula takes names and formulas.")


def _array_frame(data: Any, argument: str) -> pd.DataFrame:
    if isinstance(data, str):
        raise text_for_values(data, argument)
    if scipy.sparse.issparse(data):
        raise TypeError(f"{argument} is a sparse matrix; pass {argument}.toarray().")
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "iu":  # pandas would turn these into floats
        return pd.DataFrame(data.data).convert_dtypes().mask(pd.DataFrame(np.ma.getmaskarray(data)))
    if isinstance(data, np.ma.MaskedArray) or getattr(getattr(data, "dtype", None), "names", None):
        return pd.DataFrame(data)
    array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if array.ndim not in (1, 2):
        raise TypeError(f"{argument} must be a table or an array of one or two dimensions; got {type(data).__name__}.")
    return pd.DataFrame(array, copy=False)


def as_frame(data: Any, argument: str) -> pd.DataFrame:
    """Any table, column or array. ``argument`` is its name in errors."""
    if _is_foreign(data):
        return _foreign_frame(data, argument)
    if isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values())):  # one row
        return pd.DataFrame([data])
    if isinstance(data, Mapping):
        return _without_arrow(pd.DataFrame({name: _exact(column, argument) for name, column in data.items()}))
    if isinstance(data, pd.Index):
        data = data.to_frame(index=False)
    if isinstance(data, pd.DataFrame | pd.Series | pd.api.extensions.ExtensionArray):
        return _without_arrow(pd.DataFrame(data))
    return _array_frame(data, argument)


def _exact(column: Any, argument: str) -> Any:
    """One column of a dictionary, in a form that pandas does not turn into floats."""
    has_gaps = isinstance(column, list | tuple) and any(value is None for value in column)
    return as_frame(column, argument).iloc[:, 0].array if has_gaps or _is_foreign(column) else column


def _distinct_names(given: list[str], argument: str) -> list[str]:
    """A repeated name gets the first suffix that is free, as in ``age.1``."""
    names: dict[str, None] = {}
    for name in given:
        distinct = name
        suffix = 0
        while distinct in names or (suffix and distinct in given):
            suffix += 1
            distinct = f"{name}.{suffix}"
        if suffix:
            warn(f"{argument} has more than one column named {name!r}; a later one is called {distinct!r} here.")
        names[distinct] = None
    return list(names)


def named_frame(data: Any, argument: str) -> pd.DataFrame:
    """A table whose columns have distinct text names; those of an array are ``x1``, ``x2``, ..."""
    frame = as_frame(data, argument).copy(deep=False)
    positions = list(range(frame.shape[1]))
    if not has_names(data) and list(frame.columns) in (positions, [None]):
        frame.columns = [f"x{j + 1}" for j in positions]
    else:
        frame.columns = _distinct_names(list(map(str, frame.columns)), argument)
    return frame


def check_size(rows: int, columns: int, many_controls: bool = False) -> None:
    """Refuse a table that would be too large, before it is built. ``columns`` counts each factor's dummies."""
    most = limits.MAX_CONTROLS if many_controls else limits.MAX_LINEAR_COLUMNS
    if columns - int(many_controls) > most:  # the treatment is not a control
        raise ValueError(
            f"X has {columns:,} columns, counting factor levels; the limit is {most:,}. "
            "Drop columns, or pass large factors as absorb=."
        )
    if rows * columns > limits.MAX_CELLS:
        raise ValueError(
            f"X has {rows:,} rows and {columns:,} columns, counting factor levels; the limit is {limits.MAX_CELLS:,} "
            "cells. Sample the rows, drop columns, or pass large factors as absorb=."
        )


class Aligner:
    """Brings each further argument onto the rows of the table: by index between pandas objects, else by position."""

    def __init__(self, table: Any, frame: pd.DataFrame) -> None:
        self.index = frame.index
        self.indexed = isinstance(table, pd.DataFrame | pd.Series)  # if not, the first pandas argument sets the index

    def frame(self, data: Any, argument: str) -> pd.DataFrame:
        frame = as_frame(data, argument)
        if len(frame) != len(self.index):
            raise ValueError(f"{argument} has {len(frame):,} rows but X has {len(self.index):,}: the lengths differ.")
        if not isinstance(data, pd.DataFrame | pd.Series):
            return frame
        if not self.indexed:
            self.index = frame.index
            self.indexed = True
        if frame.index.equals(self.index):
            return frame
        if frame.index.is_unique and self.index.is_unique and frame.index.isin(self.index).all():
            return frame.reindex(self.index)
        raise ValueError(
            f"The index of {argument} does not match that of the other arguments. Align them, "
            f"or pass {argument}.to_numpy() to match rows by position."
        )

    def column(self, data: Any, argument: str) -> pd.Series:
        found = self.columns(data, argument)
        if len(found) != 1:
            raise ValueError(f"{argument} must be one column; it has {len(found)}.")
        return found[0]

    def columns(self, data: Any, argument: str) -> list[pd.Series]:
        """One column, a table, or a list of those."""
        if is_list_of_columns(data, len(self.index)):
            return [column for part in data for column in self.columns(part, argument)]
        return [column for _, column in self.frame(data, argument).items()]


def is_list_of_columns(data: Any, rows: int) -> bool:
    """Tells a list of columns, or of their names, from a list with an entry for each row."""
    if not isinstance(data, list | tuple) or len(data) in (0, rows):
        return False
    if len(data) < limits.MIN_ROWS:  # too short to be one column
        return hasattr(data[0], "__len__")
    return any(not isinstance(part, str) and hasattr(part, "__len__") and len(part) == rows for part in data)
