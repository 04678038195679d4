"""The text of a formula as its response and its terms. Formulaic parses it; this file names the common mistakes."""

import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from formulaic import Formula
from formulaic.errors import FormulaicError

from plmstruct.errors import warn

_QUOTED = r"""`[^`]*`|'[^']*'|"[^"]*\""""
_INNERMOST_BRACKETS = r"\([^()]*\)|\{[^{}]*\}"
_SECOND_TILDE = r"(?s)~.*[\w)]\s*~"
_POWER_OF_ONE_NAME = r"([^\W\d]\w*)\s*(?:\^|\*\*)\s*(\d+)"
_TERMINAL_COLOUR = r"\x1b\[[\d;]*m"
_MISREAD_NAME = "|".join([*keyword.kwlist, r"\d+"])
# A name that is called, indexed or passed to map() is a function or a look-up table, whatever its length.
_NAME_OF_VALUES = r"(?<![\w.])(?<!map\()[^\W\d]\w*\b(?!\s*[(\[]|\.i?loc)"
_TRIALS = "Make the successes the response, and pass trials= (or, for a share, weights=)."
_CURVES = "Write the plain variable: curves and interactions are found, or asked for with nonlinear=."
# Functions of R's formulas, and what takes their place.
_OPTIONS = {
    "Surv": "Make the duration the response, and pass family='cox', event= and any entry=.",
    "cbind": _TRIALS,
    "offset": "Pass offset=, or exposure= for what is not yet a logarithm.",
    "strata": "Pass absorb= for separate baselines, or strata= for a survey's strata.",
    "cluster": "Pass groups=.",
    **dict.fromkeys(["s", "ti", "pspline", "rcs", "fp"], _CURVES),
}
_MARK = "\N{ZERO WIDTH SPACE}"


@dataclass(frozen=True)
class Parsed:
    """The text of each expression in a formula."""

    response: str
    terms: list[tuple[str, ...]]  # without the constant; a product has several expressions
    column_names: set[str]  # the expressions that are plain names
    value_names: list[str]  # the unquoted names that may stand for a column, inside expressions too


def _warn_of_powers(unquoted: str) -> None:
    """Outside brackets, ``x^2`` is the formula's own operator."""
    while re.search(_INNERMOST_BRACKETS, unquoted):
        unquoted = re.sub(_INNERMOST_BRACKETS, "#", unquoted)
    power = re.search(_POWER_OF_ONE_NAME, unquoted)
    if power:
        warn(power.expand(r"formula: \g<0> means \1 crossed with itself. A power is I(\1**\2)."))


def parse(formula: str, available: Sequence[str], namespace: Mapping[str, Any]) -> Parsed:
    """``available`` holds the columns for which ``.`` stands, and ``namespace`` the user's own functions."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string; got {type(formula).__name__}.")
    unquoted = re.sub(_QUOTED, "", formula)
    if re.search(_SECOND_TILDE, unquoted):
        raise ValueError(
            "formula: instruments are not written in the formula. List the treatment among the terms and name the "
            'rest, as in fit_formula("y ~ d + x", data, treatment="d", instruments="z"); fixed effects go in absorb=.'
        )
    for name in re.findall(r"(?<![\w.])(\w+)\s*\(", unquoted):
        if name in _OPTIONS and not callable(namespace.get(name)):
            raise ValueError(f"formula: {name}() is not written in the formula. {_OPTIONS[name]}")
    _warn_of_powers(unquoted)

    # Formulaic drops the backticks around a Python keyword, and takes the name 1 for the constant. An invisible mark
    # makes them plain names.
    marked = re.sub(f"`({_MISREAD_NAME})`", rf"`\1{_MARK}`", formula)
    names = [name + _MARK * bool(re.fullmatch(_MISREAD_NAME, name)) for name in available]
    try:
        sides = Formula.from_spec(marked, ordering="none", context={"__formulaic_variables_available__": names})
    except (FormulaicError, SyntaxError) as error:
        reason = re.sub(f"{_TERMINAL_COLOUR}|{_MARK}", "", str(error))
        for name in filter(keyword.iskeyword, re.findall(r"\w+", unquoted)):
            if name in available:
                reason = f"the column {name!r} is a Python keyword, so write it in backticks: `{name}`."
        raise ValueError(f"formula {formula!r} cannot be read: {reason}") from None

    left = getattr(sides, "lhs", ())
    right = getattr(sides, "rhs", ())
    if isinstance(left, tuple) or isinstance(right, tuple) or [len(term.factors) for term in left] != [1]:
        raise ValueError(
            "formula must be 'y ~ x1 + x2', with one response and no '|'. Compute a response inside I(), pass fixed "
            "effects as absorb=, and for successes out of trials pass trials=."
        )
    if "1" not in map(str, right):
        raise ValueError("formula: the constant belongs to h and cannot be removed.")

    terms = [term.factors for term in (*left, *right) if str(term) != "1"]
    text_of = {factor: factor.expr.replace(_MARK, "") for term in terms for factor in term}
    response, *regressors = [tuple(text_of[factor] for factor in term) for term in terms]
    return Parsed(
        response=response[0],
        terms=regressors,
        column_names={text for factor, text in text_of.items() if factor.eval_method.value == "lookup"},
        value_names=re.findall(_NAME_OF_VALUES, unquoted),
    )
