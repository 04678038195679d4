"""Warnings, and the checks of arguments that several entry points share."""

import difflib
import inspect
import math
import numbers
import warnings
from collections.abc import Iterable, Sequence
from typing import Any


class PLMWarning(UserWarning):
    """Something about the data or the fit that affects how the results should be read."""


class ConvergenceWarning(PLMWarning):
    """The solver stopped before it reached the optimum."""


class ExtrapolationWarning(PLMWarning):
    """A nonlinear variable was evaluated outside the range it was fitted on."""


class TooLittleInformation(ValueError):
    """The input is valid, but cannot support a fit: too few rows, a constant response, or complete separation."""


def warn(message: str, category: type[Warning] = PLMWarning) -> None:
    """Warn at the user's own line, however deep the call."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("plmstruct.", "functools", "contextlib")):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def position_of(name: object, names: Sequence[str], argument: str) -> int:
    """Where ``name`` is among ``names``. The error for an unknown name suggests the nearest."""
    if str(name) in names:
        return names.index(str(name))
    by_case = {known.lower(): known for known in names}
    nearest = difflib.get_close_matches(str(name).lower(), by_case, n=1, cutoff=0)
    hint = f" The nearest is {by_case[nearest[0]]!r}." if nearest else ""
    raise ValueError(f"{argument}: there is no column {name!r}.{hint}")


def listed(chosen: Any) -> list[str]:
    """One name, several or none, as a list."""
    if chosen is None:
        return []
    if isinstance(chosen, str) or not isinstance(chosen, Iterable):
        return [str(chosen)]
    return list(map(str, chosen))


def positions_of(chosen: Any, names: Sequence[str], argument: str) -> frozenset[int]:
    return frozenset(position_of(name, names, argument) for name in listed(chosen))


def check_choice(value: object, choices: Sequence[object], argument: str) -> None:
    if value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_number(value: Any, argument: str, low: float = 0, high: float = math.inf, *, closed: bool = False) -> None:
    """Require ``low < value < high``; ``closed`` also admits ``low``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{argument} must be a number; got {value!r}.")
    if not (low < float(value) < high or (closed and value == low)):
        raise ValueError(f"{argument} must lie in {'[' if closed else '('}{low}, {high}); got {value!r}.")


def check_count(value: Any, argument: str, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{argument} must be a whole number; got {value!r}.")
    check_number(value, argument, least, closed=True)


def warn_if_outside(values: Any, span: tuple[float, float], name: str, consequence: str) -> None:
    low, high = span
    count = ((values < low) | (values > high)).sum()
    if count:
        where = f"{count:,} value(s) of {name!r} lie outside the fitted range [{low:g}, {high:g}]"
        warn(f"Extrapolation: {where}; {consequence}.", ExtrapolationWarning)


def listing(names: list[str], most: int = 8) -> str:
    return ", ".join(names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"])
