"""The variables of a fit as code for a statsmodels formula, and the table on which that code runs.

A formula is Python code. Column names and labels enter it only as plain identifiers or through ``literal``.
"""

import ast
import itertools
import keyword
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from plmstruct.arrays import Floats, Ints
from plmstruct.data.columns import Variable, encode, read_labels, read_response
from plmstruct.data.design import Design, Source
from plmstruct.data.expansion import Expansion
from plmstruct.data.expressions import Expression

_SCOPE = {"np": np, "pd": pd} | {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
_TRIAL_ROWS = 50
_MOST_POWER = 6


def literal(value: Any) -> str:
    """Of text or a number. The tilde is escaped, since other tools split a formula at it."""
    return str.__repr__(value).replace("~", r"\x7e") if isinstance(value, str) else repr(np.asarray(value).item())


def quoted(name: str) -> str:
    is_plain = name.isidentifier() and not keyword.iskeyword(name) and name == unicodedata.normalize("NFKC", name)
    return name if is_plain and name.lower() not in ("intercept", "inf", "infinity", "nan") else f"Q({literal(name)})"


def minus(code: str, x: float) -> str:
    return f"({code} {'-' if x > 0 else '+'} {literal(abs(x))})" if x else code


def _has_literal(level: Any) -> bool:
    return isinstance(level, str) or (isinstance(level, int | float) and abs(level) < np.inf)


def equals(code: str, level: Any) -> str:
    return f"({code} == {literal(level)})" if _has_literal(level) else f"({code}.map(str) == {literal(str(level))})"


class _ForPatsy(ast.NodeTransformer):
    """``log(x)`` as ``np.log(x)``, and ``C(x, ...)`` and ``I(x)`` as ``x``."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = getattr(node.func, "id", "")
        if name in ("C", "I") and node.args:
            return node.args[0]
        if isinstance(vars(np).get(name), np.ufunc):
            node.func = ast.Attribute(ast.Name("np"), name)
        return node


def _translated(text: str) -> str:
    """A factor of the user's own formula, which is code already."""
    tree = _ForPatsy().visit(ast.parse(re.sub("`([^`]+)`", lambda name: quoted(name[1]), text), mode="eval"))
    return ast.unparse(tree) if isinstance(tree.body, ast.Name | ast.Call) else f"({ast.unparse(tree)})"


def b_spline(code: str, knots: list[float], degree: int, low: float, high: float) -> str:
    """Constant beyond its bounds, where patsy's own would raise an error."""
    held = f"{code}.clip({low}, {high})" if re.match(r"\w+$|Q\(", code) else f"np.clip({code}, {low}, {high})"
    return f"bs({held}, knots={knots}{f', degree={degree}' * (degree != 3)}, lower_bound={low}, upper_bound={high})"


def _with_knots(code: str, expression: Expression) -> Iterator[str]:
    """A spline of the user's, with the knots that formulaic chose."""
    call = ast.parse(code, mode="eval").body
    for state in expression._state.values():
        if isinstance(call, ast.Call) and call.args and (knots := [float(x) for x in state.get("knots", ())]):
            ends, operand = knots.count(knots[0]), _translated(ast.unparse(call.args[0]))
            yield b_spline(operand, knots[ends:-ends], ends - 1, knots[0], knots[-1])


def _in_days(code: str, variable: Variable) -> str:
    if variable.is_date:
        return f"(({code}.to_numpy('M8[us]') - np.datetime64('1970')) / np.timedelta64(1, 'D'))"
    return f"({code}.to_numpy('m8[us]') / np.timedelta64(1, 'D'))" if "days" in variable.reading else code


def _polynomials(code: str, x: Floats, values: Floats) -> Iterator[str]:
    """The polynomials in x that come nearest the values, by degree."""
    for degree in range(1, min(_MOST_POWER + 1, len(np.unique(x)))):
        unit = np.polynomial.polynomial.polyfit((x - x.mean()) / x.std(), values, degree)
        constant, *rest = (
            np.where(np.abs(unit) > 1e-12 * np.ptp(values), unit, 0) / x.std() ** np.arange(degree + 1)
        ).tolist()
        centred = minus(code, float(f"{x.mean():.12g}"))
        powers = (f"{b:+.12g} * {centred}{f' ** {j}' * (j > 1)}" for j, b in enumerate(rest, 1) if b)
        yield f"({constant:.12g} {' '.join(powers)})"


def _as_used(column: pd.Series) -> pd.Series:
    """Labels as a category with no empty level, which would be a column of zeros. marginaleffects refuses text."""
    is_text = pd.api.types.infer_dtype(column) in ("string", "categorical")
    return column.astype("category").cat.remove_unused_categories() if is_text else column


class Spelling:
    """``table`` holds the rows used. Code is returned as an operand, which needs no brackets around it."""

    def __init__(self, design: Design, source: Source) -> None:
        self.design, self.source = design, source
        self.expansion = source.expand if isinstance(source.expand, Expansion) else None
        self.precomputed: list[str] = []  # factors of the user's formula that have become columns of the table
        self._codes: dict[int, str] = {}
        given = {} if source.table is None else dict(source.table[source.kept].items())
        inputs = set(itertools.chain(*source.inputs.values()))
        columns = {name: (_as_used(x) if name in inputs else x).array for name, x in given.items()}
        for variable, values in zip(design.variables, design.values):
            if source.table is None or variable.name in given:
                columns[variable.name] = variable.decode(values)
        self.table = pd.DataFrame(columns, source.index[source.kept])

    def evaluate(self, code: str, rows: Any = slice(None)) -> Any:
        table = self.table.iloc[rows]
        try:
            return eval(code, _SCOPE | {"Q": table.__getitem__}, table)  # as patsy will
        except (TypeError, AttributeError):
            if hidden := [name for name in ("Q", "np", "bs") if name in table and re.search(rf"\b{name}[(.]", code)]:
                raise ValueError(
                    f"The column {hidden[0]!r} hides a function that the formula needs. Rename it."
                ) from None
            raise

    def number(self, code: str) -> str:
        """The code as a numeric factor of the formula."""
        body = ast.parse(code, mode="eval").body
        if isinstance(body, ast.Name | ast.Call):
            return code
        bare = ast.unparse(body).replace("~", r"\x7e") if "\\x7e" in code else ast.unparse(body)
        return f"np.array({bare})" if "I" in self.table else f"I({bare})"

    def factor(self, code: str, reference: Any = None) -> tuple[str, Ints, int]:
        """The code as a categorical factor, each row's level (0 is the reference), and their count."""
        read = pd.Categorical(self.evaluate(code))
        levels, first = read.categories.tolist(), 0
        if "C" in self.table:
            text = f"pd.Categorical({code})" if code[0] == "(" else f"{code}.astype('category')"
        elif _has_literal(reference) and reference in levels[1:]:
            text, first = f"C({code}, Treatment({literal(reference)}))", levels.index(reference)
        else:
            text = code if code[0] != "(" and isinstance(levels[0], str | bool) else f"C({code})"
        return text, (read.codes.astype(int) - first) % len(levels), len(levels)

    def column(self, name: str, values: Any) -> str:
        """The code of a column with these values: that of this name if it has them, or else a new one."""
        while name in self.table and not np.array_equal(self.table[name].to_numpy(), np.asarray(values)):
            name += "_"
        self.table[name] = values
        return quoted(name)

    def _spellings(self, name: str, variable: Variable, values: Floats) -> list[str]:
        """Ways in which patsy might compute one column of an expression."""
        assert self.expansion
        text = self.expansion.expression_of.get(name, name)
        found, expression = [_in_days(_translated(text), variable)], self.expansion.expressions.get(text)
        if expression and text != name:
            j = [other for other, its in self.expansion.expression_of.items() if its == text].index(name)
            found = [f"np.asarray({code})[:, {j}]" for code in (*_with_knots(found[0], expression), *found)]
        inputs = expression.inputs if expression else ()
        if len(inputs) == 1 and variable.levels is None and self.table[inputs[0]].dtype.kind in "fiu":
            x = self.table[inputs[0]].to_numpy(float)
            found += _polynomials(quoted(inputs[0]), x, values) if np.isfinite(x).all() else ()
        return found

    def _of_expression(self, name: str, variable: Variable, values: Floats) -> str:
        if self.expansion is None or name in self.source.table:  # type: ignore[operator]
            return _in_days(self.column(name, variable.decode(values)), variable)
        spellings, tolerance = self._spellings(name, variable, values), 1e-8 * np.ptp(values)
        # Code that reads each row alone comes first: some tools evaluate a formula afresh on new rows.
        for rows in (np.random.default_rng(0).integers(len(values), size=_TRIAL_ROWS), slice(None)):
            for code in spellings:
                with suppress(Exception):  # patsy may lack a function that the user's formula calls
                    read = Variable(name, levels=variable.levels)
                    found = (
                        encode(pd.Series(self.evaluate(code, at)), read) - values[at] for at in (rows, slice(None))
                    )
                    if all(np.abs(gaps).max() <= tolerance for gaps in found):
                        return code
        self.precomputed.append(name)
        return _in_days(self.column(name, variable.decode(values)), variable)

    @cached_property
    def _pieces(self) -> dict[str, str]:
        """The code of each evaluated column that is inside a product."""
        assert self.expansion and self.source.table is not None
        evaluated = self.expansion.evaluate(self.source.table)
        return {
            name: self._of_expression(name, variable, encode(evaluated[name][self.source.kept], variable))
            for name, variable in self.expansion.variables.items()
        }

    def code(self, v: int) -> str:
        """Of a variable's labels if it is a factor, or else of its numbers."""
        if v not in self._codes:
            variable = self.design.variables[v]
            if self.expansion and variable.name in self.expansion.products:
                parts = []
                for piece in self.expansion.products[variable.name]:
                    code, levels = self._pieces[piece.name], self.expansion.variables[piece.name].levels or ()
                    parts.append(code if piece.code is None else equals(code, levels[piece.code]))
                self._codes[v] = f"(1.0 * {' * '.join(parts)})"
            else:
                self._codes[v] = self._of_expression(variable.name, variable, self.design.values[v])
        return self._codes[v]

    def response(self) -> str:
        name, event, y = self.source.response, self.source.event, self.design.y
        if event is None:
            return self._of_expression(name, Variable(name), y)
        if self.expansion and name not in self.source.table:  # type: ignore[operator]
            return f"(1 * {self._of_expression(name, Variable(name), y)})"
        if self.expansion:
            labels = self.table[name]
            return f"(1 * {equals(quoted(name), labels[read_response(labels, name)[0] == 1].tolist()[0])})"
        if event == "True":
            return f"(1 * {self.column(name, y == 1)})"
        labels = pd.Categorical(np.where(y == 1, event, f"not {event}"))
        return f"(1 * ({self.column(name, labels)}.astype(str) == {literal(event)}))"

    def offset(self) -> str:
        """A Series keeps its name through a logarithm, so the name alone does not say which column it is."""
        name = self.source.offset_name
        is_column = name in self.table and np.array_equal(self.table[name], np.asarray(self.design.offset))
        return self.column(str(name) if is_column else "offset", self.design.offset)

    def absorbed(self, j: int) -> str:
        labels = self.source.absorb[j][self.source.kept]
        if isinstance(labels.name, tuple):  # a combination of columns or index levels
            parts = [self.column(name, self.source.column(name, "absorb").array) for name in labels.name]
            return "(" + " + ':' + ".join(f"{part}.astype(str)" for part in parts) + ")"
        name = labels.name if isinstance(labels.name, str) else f"absorb{j + 1}"
        if labels.nunique() != len(np.unique(codes := read_labels(labels, "absorb"))):  # they are read without spaces
            labels = pd.Series(codes.astype(int))
        return self.column(name, _as_used(labels).array)
