"""How one column is read: as numbers, as a factor, or not at all."""

import re
import reprlib
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.io.stata import StataMissingValue

from plmstruct import limits
from plmstruct.arrays import Floats, Ints
from plmstruct.data import label_order
from plmstruct.errors import warn

_DAYS = "date, in days"
_DURATION = "duration, in days"
_FEW_NUMBERS = 5
_FIRST_DAY = 19000101
_LAST_DAY = 21000101
_BLANK = {"", "nan", "<na>", "nat"}
# Only among numbers: in a factor, "NA" may be a region and "None" an answer.
_MISSING_NUMBER = _BLANK | {".", "na", "n/a", "#n/a", "null", "none"} | {f".{code}" for code in ascii_lowercase}
_FORMATTED_NUMBER = re.compile(r"[-+\u2212(]?\s*[$€£¥]?\s*-?[\d.,'\s]*\d[\d.,'\s]*[%$€£¥)]?")
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
_DAY_OR_YEAR = r"\d{1,4}(st|nd|rd|th)?"
_BETWEEN = r"([-/.,'\s]|of\s)*"
_DATE = re.compile(
    rf"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,\s]+)?
    ( \d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}([\sT].*)?
    | (19|20)\d\d([-/](0[1-9]|1[0-2])|m\d\d?)
    | {_DAY_OR_YEAR}{_BETWEEN}{_MONTH}({_BETWEEN}{_DAY_OR_YEAR})?
    | {_MONTH}({_BETWEEN}{_DAY_OR_YEAR}){{1,2}}
    )([,\sT:]+(at\s)?\d\d?[:.\d].*)?""",
    re.IGNORECASE | re.VERBOSE,
)


Distinct = tuple[Ints, list[Any]]


@dataclass(frozen=True)
class Variable:
    """A candidate variable. A factor's values are positions in ``levels``; the first level is the reference."""

    name: str
    reading: str = "numeric"  # as the summary describes it
    levels: tuple[Any, ...] | None = None

    @property
    def labels(self) -> list[str]:
        """Names of its linear columns."""
        return [self.name] if self.levels is None else [f"{self.name}[T.{level}]" for level in self.levels[1:]]

    @property
    def is_date(self) -> bool:
        """Whether the values are days since 1970."""
        return self.reading == _DAYS

    @property
    def has_text_levels(self) -> bool:
        return any(isinstance(level, str) for level in self.levels or ())

    @property
    def kind(self) -> str:
        """Of a variable that is no factor."""
        return {_DAYS: "dates", _DURATION: "durations"}.get(self.reading, "numbers")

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


def _distinct(column: pd.Series, name: str) -> Distinct:
    """Each row's code (-1 if missing), and the distinct values, with text stripped and in one Unicode form."""
    try:
        codes, values = pd.factorize(column, sort=isinstance(column.dtype, pd.CategoricalDtype))
    except TypeError:  # a value cannot be hashed
        is_stata_code = column.map(lambda value: isinstance(value, StataMissingValue))
        if is_stata_code.any():
            return _distinct(column.mask(is_stata_code), name)
        raise TypeError(f"Column {name!r} holds lists or other containers; each cell must be one value.") from None
    return codes, [normalize("NFC", value.strip()) if isinstance(value, str) else value for value in values.tolist()]


def _by_row(per_code: Any, codes: Ints) -> Floats:
    """``per_code[codes]``, with NaN for the code -1."""
    return np.append(np.asarray(per_code, dtype=float), np.nan)[codes]


def _is_one_of(value: Any, words: set[str]) -> bool:
    return isinstance(value, str) and value.lower() in words


def read_levels(column: pd.Series, name: str, distinct: Distinct | None = None) -> tuple[tuple[Any, ...], Floats]:
    """The levels that occur, and each row's position among them. They are sorted, unless it is a category."""
    codes, values = distinct or _distinct(column, name)
    levels = list(dict.fromkeys(value for value in values if not _is_one_of(value, _BLANK)))
    if not isinstance(column.dtype, pd.CategoricalDtype):
        levels.sort(key=lambda level: (0, level) if isinstance(level, int | float) else (1, str(level)))
    position = {level: j for j, level in enumerate(levels)}
    return tuple(levels), _by_row([position.get(value, np.nan) for value in values], codes)


def _read_days(column: pd.Series, name: str, is_date: bool) -> tuple[Variable, Floats]:
    """Durations in days, or dates in days since 1970."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if is_date:
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    days = pd.to_timedelta(column) / pd.Timedelta(days=1)
    return Variable(name, _DAYS if is_date else _DURATION), days.to_numpy(float, na_value=np.nan)


def _as_number(value: Any) -> float | None:
    """NaN for a code that means missing, and None for what is no number. Python would read ``1_2`` as twelve."""
    if _is_one_of(value, _MISSING_NUMBER):
        return np.nan
    try:
        return None if isinstance(value, str) and "_" in value else float(value)
    except (TypeError, ValueError):
        return None


def _is_formatted_number(text: str) -> bool:
    return bool(_FORMATTED_NUMBER.fullmatch(text) and not _DATE.fullmatch(text))


def _are_spans_of_years(texts: list[str]) -> bool:
    """``2007-08`` is a month, unless every label spans two years in that way."""
    return all(text[:4].isdigit() and text[5:] == str(int(text[:4]) + 1)[2:] for text in texts)


def _read_objects(
    column: pd.Series, name: str, or_else: str, distinct: Distinct | None
) -> tuple[Variable, Floats] | None:
    """Numbers or dates held as objects or text; ``None`` if the column holds labels."""
    codes, values = distinct or _distinct(column, name)
    kind = types.infer_dtype(values)
    if kind == "boolean":
        return None
    if kind in ("date", "datetime", "timedelta"):
        return _read_days(column, name, is_date=kind != "timedelta")
    numbers = list(map(_as_number, values))
    unread = [value for value, number in zip(values, numbers) if number is None]
    if not unread:
        from_text = any(isinstance(value, str) for value in values)
        return Variable(name, "numeric, from text" if from_text else "numeric"), _by_row(numbers, codes)

    looks_numeric = [
        _is_formatted_number(str(value)) if number is None else not np.isnan(number)
        for value, number in zip(values, numbers)
    ]
    if np.mean(looks_numeric) >= 0.5 or np.nanmean(_by_row(looks_numeric, codes)) > 0.5:  # of the values, or the rows
        raise ValueError(
            f"Column {name!r} looks numeric but holds {unread[0]!r}, which cannot be read safely as a number. "
            f"Clean it (see decimal=, thousands= and na_values= of pd.read_csv){or_else}."
        )
    dates = [str(value) for value in unread if _DATE.fullmatch(str(value))]
    if 2 * len(dates) > len(unread) and not _are_spans_of_years(dates):
        odd = next((f", beside {value!r}" for value in unread if not _DATE.fullmatch(str(value))), "")
        raise ValueError(
            f"Column {name!r} holds dates as text, such as {dates[0]!r}{odd}. Convert it with pd.to_datetime{or_else}."
        )
    return None


def read_quantity(
    column: pd.Series, name: str, or_else: str = "", distinct: Distinct | None = None
) -> tuple[Variable, Floats] | None:
    """Numbers, or dates and durations in days; ``None`` for labels, categories and booleans.

    ``or_else`` ends the advice in an error. ``distinct`` saves finding the distinct values, if they are known.
    """
    kind = column.dtype.kind
    if kind in "fiu":
        return Variable(name), column.to_numpy(float, na_value=np.nan)
    if kind == "c":
        raise TypeError(f"Column {name!r} holds complex numbers.")
    if kind == "b" or isinstance(column.dtype, pd.CategoricalDtype):
        return None
    if kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
        return _read_days(column, name, is_date=kind != "m")
    return _read_objects(column, name, or_else, distinct)


def _check_spellings(levels: tuple[Any, ...], name: str) -> None:
    """Refuse labels that differ only in case, spacing or a final full stop."""
    first_spelled: dict[str, Any] = {}
    for level in levels:
        plain = " ".join(normalize("NFKC", str(level)).casefold().split()).rstrip(".\0")
        if plain in first_spelled:
            raise ValueError(
                f"Column {name!r} has the labels {first_spelled[plain]!r} and {level!r}, which may be one level. "
                "Spell them alike, or list the column in categorical= to keep them apart."
            )
        first_spelled[plain] = level


def _check_is_no_number(levels: tuple[Any, ...], name: str) -> None:
    """pandas reads a Stata number that has a value label as a category."""
    words = [level for level in levels if isinstance(level, str)]
    if words and len(levels) - len(words) > max(len(words), _FEW_NUMBERS) and not name.startswith("C("):
        raise ValueError(
            f"Column {name!r} is a category of numbers with the label {words[0]!r}, as a labelled number from Stata or "
            "SPSS is. Read it with convert_categoricals=False, or list it in categorical= if it is a factor."
        )


def _warn_if_dates(values: Floats, name: str) -> None:
    """Such as 20200301. As numbers, the end of one year lies 8,870 before the start of the next."""
    if _FIRST_DAY <= np.fmin.reduce(values, initial=np.inf) < np.fmax.reduce(values, initial=0) < _LAST_DAY:
        distinct = np.unique(values[~np.isnan(values)])
        texts = distinct.astype(np.int64).astype(str)
        if not (distinct % 1).any() and pd.to_datetime(texts, format="%Y%m%d", errors="coerce").notna().all():
            warn(
                f"Column {name!r} is read as numbers, but {texts[0]} looks like a date. If it is one, convert it with "
                "pd.to_datetime(..., format='%Y%m%d')."
            )


def read_covariate(column: pd.Series, name: str, categorical: bool = False) -> tuple[Variable, Floats]:
    """How a candidate is read, and its values, which are NaN where missing."""
    distinct = _distinct(column, name) if types.is_string_dtype(column.dtype) else None
    quantity = None if categorical else read_quantity(column, name, ", or list it in categorical=", distinct)
    if quantity:
        _warn_if_dates(quantity[1], name)
        return quantity
    levels, codes = read_levels(column, name, distinct)
    if not categorical:
        _check_is_no_number(levels, name)
    declared = categorical or isinstance(column.dtype, pd.CategoricalDtype)
    most = limits.MAX_LEVELS if declared else limits.MAX_UNDECLARED_LEVELS
    if len(levels) > min(most, max(len(column) / 2, 5)):
        advice = (
            "" if declared else f" If it is a factor, list it in categorical= (up to {limits.MAX_LEVELS:,} levels)."
        )
        raise ValueError(
            f"Column {name!r} has {len(levels):,} distinct labels in {len(column):,} rows, such as {levels[0]!r}: too "
            f"many levels for a factor. Drop an identifier or free text, or pass it as absorb= or groups=.{advice}"
        )
    if not declared:
        _check_spellings(levels, name)
    return Variable(name, "factor", levels), codes


def read_numbers(column: pd.Series, name: str) -> Floats:
    """A column that must be numeric. Booleans become 0 and 1, and a category of numbers its values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    quantity = read_quantity(column, name)
    if quantity:
        return quantity[1]
    levels, codes = read_levels(column, name)
    if types.infer_dtype(levels) not in ("boolean", "empty"):
        raise ValueError(f"{name} must be numeric, but it holds text such as {levels[-1]!r}.")
    return codes + all(levels)  # if False does not occur, the code 0 means True


def read_response(column: pd.Series, name: str, is_event: bool = False) -> tuple[Floats, str | None]:
    """The values and, for booleans or two labels, which become 0 and 1, the label that is coded 1."""
    quantity = read_quantity(column, name)
    if quantity:
        return quantity[1], None
    levels, codes = read_levels(column, name)
    if len(levels) == 1:
        return codes, None
    spellings = [str(level).casefold() for level in levels]
    if len(set(spellings)) == len(levels) == 2:
        reference = label_order.reference_of(levels, is_event)
        if reference is None and is_event:
            raise ValueError(
                f"event has the labels {levels[0]!r} and {levels[1]!r}. Say which is the event, as in "
                f"event=(status == {levels[0]!r})."
            )
        if reference is None:
            reference = 0 if isinstance(column.dtype, pd.CategoricalDtype) or spellings[0] < spellings[1] else 1
        return np.abs(codes - reference), str(levels[1 - reference])
    quantity = read_quantity(column.astype(object), name)  # a category of numbers
    if quantity:
        return quantity[1], None
    raise ValueError(f"{name} must be numeric or have two different labels, but it holds {reprlib.repr(levels)[1:-1]}.")


def read_event(column: pd.Series) -> tuple[Floats, str | None]:
    """Likewise. Unlike a response, it may be true in every row."""
    values, label = read_response(column, "event", is_event=True)
    return (values, label) if label else (read_numbers(column, "event"), None)


def read_labels(column: pd.Series, name: str) -> Floats:
    """Cluster or fixed-effect labels of any type as codes, NaN where missing."""
    if not types.is_numeric_dtype(column):
        return read_levels(column, name)[1]
    codes, labels = pd.factorize(column)
    if labels.dtype.kind == "f" and are_inexact(labels.to_numpy()):
        warn(
            f"{name} holds floating-point labels too long to be exact, such as {labels.max():.0f}, so different "
            'labels may have merged. Read them as text or as dtype="Int64".'
        )
    return np.where(codes < 0, np.nan, codes)


def read_times(column: pd.Series, name: str) -> Floats:
    """Numbers in the order of the times, NaN where missing. An ordered category keeps its own order."""
    if column.dtype.kind in "iumM" or getattr(column.dtype, "ordered", False):  # as floats, close times could merge
        codes = pd.factorize(column, sort=True)[0]
        return np.where(codes < 0, np.nan, codes)
    return read_numbers(column, name)


def encode(column: pd.Series, variable: Variable, unseen: float | None = None) -> Floats:
    """New rows of a variable, read as it was for the fit. A new level is an error, or gets the code ``unseen``."""
    if variable.levels is None:
        given, values = read_quantity(column, variable.name) or (variable, read_numbers(column, variable.name))
        if given.kind != variable.kind and not np.isnan(values).all():
            raise ValueError(
                f"{variable.name!r} is given as {given.kind}, but the model was fitted on {variable.kind}."
            )
        return values

    # A level may come back as text, or as a number where it was text.
    position = {str(level): j for j, level in enumerate(variable.levels)}
    position |= {level: j for j, level in enumerate(variable.levels)}
    levels, codes = read_levels(column, variable.name)
    fitted_codes = [position.get(level, position.get(str(level), unseen)) for level in levels]
    if None in fitted_codes:
        new = levels[fitted_codes.index(None)]
        raise ValueError(f"Column {variable.name!r} has the level {new!r}, which the fit did not see.")
    return _by_row(fitted_codes, np.nan_to_num(codes, nan=-1).astype(int))


def check_finite(values: Floats, name: str) -> None:
    if np.isinf(values).any():
        raise ValueError(
            f"{name} holds an infinite value, first in row {np.isinf(values).argmax()} (counting from 0). "
            "Set it to NaN to drop the row."
        )


def are_inexact(numbers: Any) -> bool:
    """Whether any is so large that floating point cannot tell it from the next whole number."""
    return bool((np.spacing(np.abs(numbers)) > 1).any())
