"""Arguments that name columns, such as ``absorb=["firm", "sector:year"]``."""

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd

from plmstruct import limits
from plmstruct.data import columns, tables
from plmstruct.errors import position_of

_LABELS = ("groups", "absorb", "instruments", "cov_kwds['groups']")


def available(table: pd.DataFrame) -> list[str]:
    """The names of the columns, then of the index levels."""
    return [*table.columns, *(name for name in table.index.names if isinstance(name, str))]


def look_up(name: str, table: pd.DataFrame, argument: str) -> pd.Series:
    """A column, or else an index level."""
    if position_of(name, available(table), argument) < table.shape[1]:
        return table[name]
    return pd.Series(table.index.get_level_values(name), table.index, name=name)


def _combinations(parts: list[pd.Series], argument: str) -> pd.Series:
    """A label for each combination of the parts' labels, missing where any of them is. Its name is their tuple."""
    codes = pd.DataFrame(np.column_stack([columns.read_labels(part, argument) for part in parts]))
    labels = codes.groupby(list(codes.columns), sort=False).ngroup()
    return labels.set_axis(parts[0].index).rename(tuple(part.name for part in parts))


def _names_by_term(text: str, table: pd.DataFrame, argument: str) -> list[list[str]]:
    """Among labels, ``+`` separates terms and ``:`` or ``^`` combines names. Any other text is one name."""
    if text in available(table) or argument not in _LABELS:
        return [[text]]
    return [[name.strip().strip("`") for name in re.split("[:^]", term)] for term in text.split("+")]


def _entries(data: Any, table: pd.DataFrame) -> list[Any]:
    """The entries of an argument that holds names; none if it holds only values."""
    if isinstance(data, str):
        return [data]
    if not isinstance(data, list | tuple | pd.Index) or len(data) in (0, len(table)):
        return []
    # A long list of text that does not start with a name holds labels, for the wrong number of rows.
    if len(data) >= limits.MIN_ROWS and str(data[0]) not in available(table):
        return []
    return list(data) if any(isinstance(entry, str) for entry in data) else []


def resolve(data: Any, table: pd.DataFrame, argument: str) -> tuple[Any, list[str]]:
    """The argument with each name replaced by its values, and the names that it used."""
    resolved = []
    used = []
    for entry in _entries(data, table):
        if not isinstance(entry, str):
            resolved.append(entry)
            continue
        for names in _names_by_term(entry, table, argument):
            found = [look_up(name, table, argument) for name in names]
            resolved.append(found[0] if len(found) == 1 else _combinations(found, argument))
            used += names
    return resolved or data, used


def resolve_in_x(data: Any, X: pd.DataFrame, argument: str) -> Any:
    """Without a formula every column is a candidate, so only ``time`` may name one. Any argument may name a level."""
    table = X if argument == "time" else X.iloc[:, :0]
    texts = [entry for entry in _entries(data, X) if isinstance(entry, str)]
    for text in texts:
        for name in itertools.chain(*_names_by_term(text, table, argument)):
            if argument == "instruments" and name in X:
                raise instrument_in_x(name, name)
            if name not in available(table):
                raise tables.text_for_values(name, argument)
    return resolve(data, table, argument)[0]


def instrument_in_x(instrument: str, candidate: str) -> ValueError:
    under = "" if candidate == instrument else f", as {candidate!r}"
    return ValueError(
        f"The instrument {instrument!r} is also a covariate{under}. An instrument moves the outcome only through "
        "the treatment: drop it from the covariates or from instruments=."
    )
