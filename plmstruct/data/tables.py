"""Whatever the user passes, as pandas objects on one set of rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from plmstruct import limits
from plmstruct.errors import warn


def _is_foreign(data: Any) -> bool:
    return type(data).__module__.partition(".")[0] in ("polars", "pyarrow")


def _foreign_column(column: Any) -> pd.Series:
    import narwhals as nw

    if column.dtype == nw.Enum:
        return pd.Series(pd.Categorical(column.to_numpy(), categories=column.dtype.categories))
    if column.dtype == nw.Categorical:
        return pd.Series(column.to_list(), dtype="category")
    return pd.Series(column.to_numpy(), copy=False)


def _foreign_frame(data: Any, argument: str) -> pd.DataFrame:
    import narwhals as nw

    table = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy table; call .collect() on it first.")
    if isinstance(table, nw.Series):
        return _foreign_column(table).to_frame(table.name or None)
    if isinstance(table, nw.DataFrame):
        return pd.DataFrame({name: _foreign_column(table[name]) for name in table.columns}, copy=False)
    return data.to_pandas()  # an Arrow array or record batch


def has_names(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | Mapping) or (_is_foreign(data) and hasattr(data, "columns"))


def _array_frame(data: Any, argument: str) -> pd.DataFrame:
    if isinstance(data, str):
        raise TypeError(
            f"{argument} must hold the values, not the text {data!r}. fit_formula takes names and formulas."
        )
    if scipy.sparse.issparse(data):
        raise TypeError(f"{argument} is a sparse matrix; pass {argument}.toarray().")
    if isinstance(data, np.ma.MaskedArray) or getattr(getattr(data, "dtype", None), "names", None):
        return pd.DataFrame(data)
    array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if array.ndim not in (1, 2):
        raise TypeError(f"{argument} must be a table or an array of one or two dimensions; got {type(data).__name__}.")
    return pd.DataFrame(array, copy=False)


def as_frame(data: Any, argument: str) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if _is_foreign(data):
        return pd.DataFrame(_foreign_frame(data, argument))
    if isinstance(data, Mapping) and all(map(np.isscalar, data.values())):
        return pd.DataFrame([data])
    if isinstance(data, pd.Series | pd.Index | pd.api.extensions.ExtensionArray | Mapping):
        return pd.DataFrame(data.to_frame(index=False) if isinstance(data, pd.Index) else data)
    return _array_frame(data, argument)


def named_frame(data: Any, argument: str) -> pd.DataFrame:
    """A table whose columns have distinct text names; those of an array are ``x1``, ``x2``, ..."""
    frame = as_frame(data, argument)
    if not has_names(data) and list(frame.columns) in (list(range(frame.shape[1])), [None]):
        return frame.set_axis([f"x{j + 1}" for j in range(frame.shape[1])], axis=1)
    given = [str(name) for name in frame.columns]
    names: dict[str, None] = {}
    for name in given:
        distinct, copy = name, 0
        while distinct in names or (copy and distinct in given):
            copy += 1
            distinct = f"{name}.{copy}"
        if copy:
            warn(f"{argument} has more than one column named {name!r}; a later one is called {distinct!r} here.")
        names[distinct] = None
    return frame.set_axis(list(names), axis=1)


def check_size(rows: int, columns: int) -> None:
    if columns > limits.MAX_LINEAR_COLUMNS:
        raise ValueError(
            f"X has {columns:,} columns, counting factor levels; the limit is {limits.MAX_LINEAR_COLUMNS:,}. "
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
        self.indexed = isinstance(table, pd.DataFrame | pd.Series)

    def frame(self, data: Any, argument: str) -> pd.DataFrame:
        frame = as_frame(data, argument)
        if len(frame) != len(self.index):
            raise ValueError(f"{argument} has {len(frame):,} rows but X has {len(self.index):,}: the lengths differ.")
        if not isinstance(data, pd.DataFrame | pd.Series):
            return frame
        if not self.indexed:
            self.index, self.indexed = frame.index, True
        if frame.index.equals(self.index):
            return frame
        if frame.index.is_unique and self.index.is_unique and frame.index.isin(self.index).all():
            return frame.reindex(self.index)
        raise ValueError(
            f"The index of {argument} does not match that of the other arguments. Align them, "
            f"or pass {argument}.to_numpy() to match rows by position."
        )

    def column(self, data: Any, argument: str) -> pd.Series:
        frame = self.frame(data, argument)
        if frame.shape[1] != 1:
            raise ValueError(f"{argument} must be one column; it has {frame.shape[1]}.")
        return frame.iloc[:, 0]

    def columns(self, data: Any, argument: str) -> list[pd.Series]:
        """One column, a table, or a list of columns."""
        if isinstance(data, list | tuple) and 0 < len(data) < limits.MIN_ROWS and hasattr(data[0], "__len__"):
            return [self.column(part, argument) for part in data]
        return [column for _, column in self.frame(data, argument).items()]
