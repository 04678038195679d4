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


def _arrow_column(array: Any) -> pd.Series:
    """An Arrow array, with a dictionary as a category in the same order, and integers exact beside nulls."""
    import pyarrow as pa

    if pa.types.is_integer(array.type) and array.null_count:
        return _nullable(array.fill_null(0).to_numpy(zero_copy_only=False), np.asarray(array.is_null()))
    return array.to_pandas()


def _nullable(integers: Any, missing: Any) -> pd.Series:
    """Floats, which hold NaN, would merge identifiers of more than 15 digits."""
    return pd.Series(pd.arrays.IntegerArray(np.array(integers), np.array(missing, dtype=bool)))


def _polars_column(column: Any) -> pd.Series:
    import narwhals as nw

    if column.dtype == nw.Enum:
        return pd.Series(pd.Categorical(column.to_numpy(), categories=column.dtype.categories))
    if column.dtype == nw.Categorical:
        return pd.Series(column.to_list(), dtype="category")
    if column.dtype in (nw.Int128, nw.UInt128):
        return pd.Series(column.to_list(), dtype=object)
    if column.dtype.is_integer() and column.null_count():
        return _nullable(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    return pd.Series(column.to_numpy(), copy=False)


def _foreign_column(column: Any) -> pd.Series:
    return _arrow_column(column.to_native()) if column.implementation.is_pyarrow() else _polars_column(column)


def _without_arrow(frame: pd.DataFrame) -> pd.DataFrame:
    """Arrow-backed columns as pandas' own types, which tell categories from numbers and count NaN as missing."""
    backed = [j for j, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.ArrowDtype)]
    if backed:
        frame = frame.copy(deep=False)
    for j in backed:
        frame.isetitem(j, _arrow_column(frame.iloc[:, j].array.__arrow_array__()).array)
    return frame


def _foreign_frame(data: Any, argument: str) -> pd.DataFrame:
    import narwhals as nw

    table = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy table; call .collect() on it first.")
    if isinstance(table, nw.Series):
        return _foreign_column(table).to_frame(table.name or None)
    if isinstance(table, nw.DataFrame):
        return pd.DataFrame({name: _foreign_column(table[name]) for name in table.columns}, copy=False)
    if hasattr(data, "columns"):  # an Arrow record batch
        return pd.DataFrame(dict(zip(data.schema.names, map(_arrow_column, data.columns))), copy=False)
    return _arrow_column(data).to_frame(None)


def has_names(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | Mapping) or (_is_foreign(data) and hasattr(data, "columns"))


def text_for_values(text: str, argument: str) -> TypeError:
    return TypeError(f"{argument} must hold the values, not the text {text!r}. fit_formula takes names and formulas.")


def _array_frame(data: Any, argument: str) -> pd.DataFrame:
    if isinstance(data, str):
        raise text_for_values(data, argument)
    if scipy.sparse.issparse(data):
        raise TypeError(f"{argument} is a sparse matrix; pass {argument}.toarray().")
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "iu":
        return pd.DataFrame(data.data).convert_dtypes().mask(pd.DataFrame(np.ma.getmaskarray(data)))
    if isinstance(data, np.ma.MaskedArray) or getattr(getattr(data, "dtype", None), "names", None):
        return pd.DataFrame(data)
    array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if array.ndim not in (1, 2):
        raise TypeError(f"{argument} must be a table or an array of one or two dimensions; got {type(data).__name__}.")
    return pd.DataFrame(array, copy=False)


def as_frame(data: Any, argument: str) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return _without_arrow(data)
    if _is_foreign(data):
        return _foreign_frame(data, argument)
    if isinstance(data, Mapping) and all(map(np.isscalar, data.values())):
        return pd.DataFrame([data])
    if isinstance(data, Mapping):
        return _without_arrow(pd.DataFrame({name: _exact(column, argument) for name, column in data.items()}))
    if isinstance(data, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _without_arrow(data.to_frame(index=False) if isinstance(data, pd.Index) else pd.DataFrame(data))
    return _array_frame(data, argument)


def _exact(column: Any, argument: str) -> Any:
    """One column of a dictionary, in a form that pandas does not turn into floats."""
    has_gaps = isinstance(column, list | tuple) and any(value is None for value in column)
    return as_frame(column, argument).iloc[:, 0].array if has_gaps or _is_foreign(column) else column


def _renamed(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """``set_axis`` without the copy of the data that pandas 2 makes."""
    frame = frame.copy(deep=False)
    frame.columns = names
    return frame


def named_frame(data: Any, argument: str) -> pd.DataFrame:
    """A table whose columns have distinct text names; those of an array are ``x1``, ``x2``, ..."""
    frame = as_frame(data, argument)
    if not has_names(data) and list(frame.columns) in (list(range(frame.shape[1])), [None]):
        return _renamed(frame, [f"x{j + 1}" for j in range(frame.shape[1])])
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
    return _renamed(frame, list(names))


def check_size(rows: int, columns: int, many_controls: bool = False) -> None:
    most = limits.MAX_CONTROLS if many_controls else limits.MAX_LINEAR_COLUMNS
    if columns > most + many_controls:  # the treatment is not a control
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
        found = self.columns(data, argument)
        if len(found) != 1:
            raise ValueError(f"{argument} must be one column; it has {len(found)}.")
        return found[0]

    def columns(self, data: Any, argument: str) -> list[pd.Series]:
        """One column, a table, or a list of those."""
        if is_list_of_columns(data, len(self.index)):
            return [column for part in data for column in self.columns(part, argument)]
        own = isinstance(data, pd.Series) and isinstance(data.dtype, np.dtype)
        if own and self.indexed and data.index.equals(self.index):  # the usual case, without building a table
            return [data]
        return [column for _, column in self.frame(data, argument).items()]


def is_list_of_columns(data: Any, rows: int) -> bool:
    """Tells a list of columns, or of their names, from a list with an entry for each row."""
    if not isinstance(data, list | tuple) or len(data) in (0, rows):
        return False
    if len(data) < limits.MIN_ROWS:
        return hasattr(data[0], "__len__")
    return any(not isinstance(part, str) and hasattr(part, "__len__") and len(part) == rows for part in data)
