"""How one column is read: as numbers, as a factor, or not at all."""

import datetime
import re
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.io.stata import StataMissingValue

from plmstruct import limits
from plmstruct.arrays import Floats
from plmstruct.errors import warn

_DAYS = "date, in days"
_DURATION = "duration, in days"
_BLANK = {"", "nan", "<na>", "nat"}
# Only among numbers: in a factor, "NA" may be a region and "None" an answer.
_MISSING_NUMBER = _BLANK | {".", "na", "n/a", "#n/a", "null", "none"} | {f".{code}" for code in ascii_lowercase}
_FORMATTED_NUMBER = re.compile(r"[-+\u2212(]?\s*[$€£¥]?\s*-?[\d.,'\s]*\d[\d.,'\s]*[%$€£¥)]?")
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
_DAY_OR_YEAR, _BETWEEN = r"\d{1,4}(st|nd|rd|th)?", r"([-/.,'\s]|of\s)*"
_DATE = re.compile(
    rf"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,\s]+)?
    ( \d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}([\sT].*)?
    | (19|20)\d\d([-/](0[1-9]|1[0-2])|m\d\d?)
    | {_DAY_OR_YEAR}{_BETWEEN}{_MONTH}({_BETWEEN}{_DAY_OR_YEAR})?
    | {_MONTH}({_BETWEEN}{_DAY_OR_YEAR}){{1,2}}
    )([,\sT:]+(at\s)?\d\d?[:.\d].*)?""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Variable:
    """A candidate variable. A factor's values are positions in ``levels``; the first level is the reference."""

    name: str
    reading: str = "numeric"
    levels: tuple[Any, ...] | None = None

    @property
    def labels(self) -> list[str]:
        """Names of its linear columns."""
        return [self.name] if self.levels is None else [f"{self.name}[T.{level}]" for level in self.levels[1:]]

    @property
    def is_date(self) -> bool:
        """Whether the values are days since 1970."""
        return self.reading == _DAYS

    def decode(self, values: Floats) -> Any:
        """Complete values as the user wrote them: labels, dates (in UTC), durations or numbers."""
        if self.levels is not None:
            return pd.Categorical.from_codes(values.astype(int), pd.Index(self.levels, tupleize_cols=False))
        if self.reading not in (_DAYS, _DURATION):
            return values
        microseconds = np.rint(values * 86_400e6).astype(np.int64)
        return microseconds.view("datetime64[us]" if self.is_date else "timedelta64[us]")

    def linear_columns(self, values: Floats) -> Floats:
        """One row for each of ``labels``."""
        if self.levels is None:
            return values[None]
        return np.where(np.isnan(values), np.nan, values == np.arange(1, len(self.levels))[:, None])


def _distinct(column: pd.Series, name: str) -> tuple[Any, list[Any]]:
    """Codes (-1 where missing) and distinct values, with text stripped and in one Unicode form."""
    try:
        codes, values = pd.factorize(column, sort=isinstance(column.dtype, pd.CategoricalDtype))
    except TypeError:
        if (coded := column.map(lambda value: isinstance(value, StataMissingValue))).any():
            return _distinct(column.mask(coded), name)
        raise TypeError(f"Column {name!r} holds lists or other containers; each cell must be one value.") from None
    return codes, [normalize("NFC", value.strip()) if isinstance(value, str) else value for value in values.tolist()]


def _spread(per_value: Any, codes: Any) -> Floats:
    return np.append(np.asarray(per_value, dtype=float), np.nan)[codes]


def _is_one_of(value: Any, words: set[str]) -> bool:
    return isinstance(value, str) and value.lower() in words


def _read_factor(column: pd.Series, name: str) -> tuple[Variable, Floats]:
    codes, values = _distinct(column, name)
    levels = list(dict.fromkeys(value for value in values if not _is_one_of(value, _BLANK)))
    if not isinstance(column.dtype, pd.CategoricalDtype):
        levels.sort(key=lambda level: (0, level, "") if isinstance(level, int | float) else (1, 0, str(level)))
    position = {level: j for j, level in enumerate(levels)}
    return Variable(name, "factor", tuple(levels)), _spread([position.get(value, np.nan) for value in values], codes)


def _as_days(column: pd.Series) -> Floats:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind != "m":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    return (pd.to_timedelta(column) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def _parse(value: Any) -> float | None:
    if _is_one_of(value, _MISSING_NUMBER):
        return np.nan
    try:
        return None if isinstance(value, str) and "_" in value else float(value)
    except (TypeError, ValueError):
        return None


def _are_dates(texts: list[str]) -> bool:
    """``2007-08`` is a month, unless every label spans two years in that way."""
    if not all(map(_DATE.fullmatch, texts)):
        return False
    return not all(text[:4].isdigit() and text[5:] == f"{(int(text[:4]) + 1) % 100:02}" for text in texts)


def _read_objects(column: pd.Series, name: str, or_else: str) -> tuple[Variable, Floats] | None:
    """Numbers or dates held as objects or text; ``None`` if the column holds labels."""
    codes, values = _distinct(column, name)
    if values and all(isinstance(value, bool | np.bool_) for value in values):
        return None
    if values and all(isinstance(value, datetime.date) for value in values):
        return Variable(name, _DAYS), _as_days(column)
    if values and all(isinstance(value, datetime.timedelta) for value in values):
        return Variable(name, _DURATION), _as_days(pd.to_timedelta(column))
    numbers = [_parse(value) for value in values]
    unread = [value for value, number in zip(values, numbers) if number is None]
    if not unread:
        from_text = any(isinstance(value, str) for value in values)
        return Variable(name, "numeric, from text" if from_text else "numeric"), _spread(numbers, codes)
    if _are_dates([str(value) for value in unread]):
        raise ValueError(
            f"Column {name!r} holds dates as text, such as {unread[0]!r}. Convert it with pd.to_datetime{or_else}."
        )
    numeric = [
        bool(_FORMATTED_NUMBER.fullmatch(str(value))) if number is None else number == number
        for value, number in zip(values, numbers)
    ]
    if np.mean(numeric) >= 0.5 or np.nanmean(_spread(numeric, codes)) > 0.5:
        raise ValueError(
            f"Column {name!r} looks numeric but holds {unread[0]!r}, which cannot be read safely as a number. "
            f"Clean it (see decimal=, thousands= and na_values= of pd.read_csv){or_else}."
        )
    return None


def read_quantity(column: pd.Series, name: str, or_else: str = "") -> tuple[Variable, Floats] | None:
    """Numbers, or dates and durations in days; ``None`` for labels. ``or_else`` ends the advice in an error."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu":
        return Variable(name), column.to_numpy(float)
    if types.is_complex_dtype(column):
        raise TypeError(f"Column {name!r} holds complex numbers.")
    if types.is_numeric_dtype(column):
        return Variable(name), column.to_numpy(float, na_value=np.nan)
    if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        return Variable(name, _DURATION if column.dtype.kind == "m" else _DAYS), _as_days(column)
    return _read_objects(column, name, or_else)


def read_covariate(column: pd.Series, name: str, categorical: bool = False) -> tuple[Variable, Floats]:
    """Values are NaN where missing."""
    declared = categorical or isinstance(column.dtype, pd.CategoricalDtype)
    may_be_numbers = not declared and column.dtype.kind != "b"
    if may_be_numbers and (quantity := read_quantity(column, name, ", or list it in categorical=")):
        return quantity
    variable, codes = _read_factor(column, name)
    levels = variable.levels or ()
    most = limits.MAX_LEVELS if declared else limits.MAX_UNDECLARED_LEVELS
    if len(levels) > min(most, max(len(column) / 2, 5)):
        declare = (
            "" if declared else f" If it is a factor, list it in categorical= (up to {limits.MAX_LEVELS:,} levels)."
        )
        raise ValueError(
            f"Column {name!r} has {len(levels):,} distinct labels in {len(column):,} rows, such as {levels[0]!r}: too "
            f"many levels for a factor. Drop an identifier or free text, or pass it as absorb= or groups=.{declare}"
        )
    spellings: dict[str, Any] = {}
    for level in () if declared else levels:
        plain = " ".join(normalize("NFKC", str(level)).casefold().split()).rstrip(".\0")
        if (twin := spellings.setdefault(plain, level)) is not level:
            raise ValueError(
                f"Column {name!r} has the labels {twin!r} and {level!r}, which may be one level. Spell them alike, "
                "or list the column in categorical= to keep them apart."
            )
    return variable, codes


def read_numbers(column: pd.Series, name: str) -> Floats:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if quantity := read_quantity(column, name):
        return quantity[1]
    variable, codes = _read_factor(column, name)
    levels = variable.levels or ()
    if all(isinstance(level, bool | np.bool_) for level in levels):
        return codes + float(levels[0])
    raise ValueError(f"{name} must be numeric, but it holds text such as {levels[-1]!r}.")


def read_response(column: pd.Series, name: str) -> tuple[Floats, str | None]:
    """The values and, for booleans or two labels, which become 0 and 1, the label that is coded 1."""
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if not declared and column.dtype.kind != "b" and (quantity := read_quantity(column, name)):
        return quantity[1], None
    variable, codes = _read_factor(column, name)
    levels = variable.levels or ()
    spellings = [str(level).casefold() for level in levels]
    if len(levels) == 1:
        return codes, None
    if len(set(spellings)) == len(levels) == 2:
        event = 1 if declared else spellings.index(max(spellings))
        return (codes if event else 1 - codes), str(levels[event])
    if quantity := read_quantity(column.astype(object), name):
        return quantity[1], None
    shown = ", ".join(map(repr, levels[:4])) + ", ..." * (len(levels) > 4)
    raise ValueError(f"{name} must be numeric or have two different labels, but it holds {shown}.")


def read_labels(column: pd.Series, name: str) -> Floats:
    """Cluster or fixed-effect labels of any type as codes, NaN where missing."""
    if not types.is_numeric_dtype(column):
        return _read_factor(column, name)[1]
    codes, labels = pd.factorize(column)
    if labels.dtype.kind == "f" and (np.spacing(np.abs(np.asarray(labels))) > 1).any():
        warn(
            f"{name} holds floating-point labels too long to be exact, such as {labels.max():.0f}, so different "
            'labels may have merged. Read them as text or as dtype="Int64".'
        )
    return np.where(codes < 0, np.nan, codes)


def read_times(column: pd.Series, name: str) -> Floats:
    """Numbers in the order of the times, NaN where missing. An ordered category keeps its own order."""
    exact = column.dtype.kind in "iumM" or getattr(column.dtype, "ordered", False)
    if not exact:
        return read_numbers(column, name)
    codes = pd.factorize(column, sort=True)[0]
    return np.where(codes < 0, np.nan, codes)


def encode(column: pd.Series, variable: Variable, unseen: float | None = None) -> Floats:
    """New rows of a variable, read as it was for the fit. A new level is an error, or gets the code ``unseen``."""
    if variable.levels is None:
        if column.dtype.kind == "M" and not variable.is_date:
            raise ValueError(f"{variable.name!r} is given as dates, but the model was fitted on numbers.")
        return read_numbers(column, variable.name)
    seen, codes = _read_factor(column, variable.name)
    position = {str(level): j for j, level in enumerate(variable.levels)} | {
        level: j for j, level in enumerate(variable.levels)
    }
    known = [position.get(level, position.get(str(level), unseen)) for level in seen.levels or ()]
    if None in known:
        new = (seen.levels or ())[known.index(None)]
        raise ValueError(f"Column {variable.name!r} has the level {new!r}, which the fit did not see.")
    return _spread(known, np.nan_to_num(codes, nan=-1).astype(int))


def check_finite(values: Floats, name: str) -> None:
    if np.isinf(values).any():
        raise ValueError(
            f"{name} holds an infinite value, first in row {np.isinf(values).argmax()} (counting from 0). "
            "Set it to NaN to drop the row."
        )
