"""The variables of a fit as code for a patsy formula, and the table on which that code runs.

A formula is Python code. Column names and labels enter it only as plain identifiers or as string literals.
All code here is an *operand*: a name, a call, or an expression that is wholly in brackets.
"""

import ast
import keyword
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy

from plmstruct.arrays import Floats
from plmstruct.data.columns import Variable, encode, read_labels
from plmstruct.data.design import Design, Source
from plmstruct.data.expressions import Expression, with_quoted_names

_NAMESPACE = patsy.EvalEnvironment([{"np": np, "pd": pd}])  # what a formula may use beside patsy's own functions
_TOLERANCE = 1e-8  # of a column's range, within which code must give the fit's own values


def quoted(name: str) -> str:
    """The code of the column that has this name."""
    is_identifier = name.isidentifier() and not keyword.iskeyword(name) and unicodedata.is_normalized("NFKC", name)
    is_reserved = name.lower() in ("intercept", "inf", "infinity", "nan")
    return name if is_identifier and not is_reserved else f"Q({str.__repr__(name)})"


def _literal(label: Any) -> str | None:
    """A text or a finite number as code. Other labels, such as dates, have no such code."""
    if isinstance(label, str):
        return str.__repr__(label)  # a subclass might write itself as anything
    if isinstance(label, int | float) and abs(label) < np.inf:
        return repr(np.asarray(label).item())
    return None


def dummies(code: str, labels: Sequence) -> str:
    """The code of a column for each label, which is 1 where ``code`` has that label and 0 elsewhere."""
    literals: list[Any] = [_literal(label) for label in labels]
    is_mixed = len({isinstance(label, str) for label in labels}) > 1
    if is_mixed or None in literals:
        return dummies(f"{code}.map(str)", [str(label) for label in labels])
    if len(labels) == 1:
        return f"(1 * ({code} == {literals[0]}))"
    return f"(1 * (np.c_[{code}] == [{', '.join(literals)}]))"


class _ForPatsy(ast.NodeTransformer):
    """Writes ``log(x)`` as ``np.log(x)``, ``C(x, ...)`` and ``I(x)`` as ``x``, and each column by its own code."""

    def __init__(self, codes: Mapping[str, str]) -> None:
        self._codes = codes

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.parse(self._codes.get(node.id, node.id), mode="eval").body

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = node.func
        self.generic_visit(node)
        if not isinstance(function, ast.Name):
            return node
        if function.id in ("C", "I") and node.args:
            return node.args[0]
        is_numpys = isinstance(vars(np).get(function.id), np.ufunc)
        node.func = ast.Attribute(ast.Name("np"), function.id) if is_numpys else function
        return node


def _as_read(code: str, column: pd.Series, is_number: bool, in_expression: bool = False) -> str:
    """The code of a column of the user's table, cleaned as the fit cleaned it.

    patsy takes no text for numbers and no ``pd.NA``. In an expression, a narrow number would overflow or be rounded.
    """
    dtype = column.dtype
    is_nullable = getattr(dtype, "na_value", None) is pd.NA
    if isinstance(dtype, pd.PeriodDtype):
        return f"{code}.astype('M8[ns]')" if is_number else code
    if dtype.kind in "mM":
        return code
    if is_number and dtype.kind == "O":
        return f"pd.to_numeric({code}, errors='coerce').astype(float)"
    if is_number:
        return f"{code}.astype(float)" if is_nullable or (in_expression and dtype not in (float, int)) else code
    if in_expression:
        return code
    if any(isinstance(label, str) and label != label.strip() for label in column.unique()):
        code += ".str.strip()"
    return f"{code}.astype('category')" if is_nullable else code


def _in_days(code: str, variable: Variable) -> str:
    """Dates and durations as the numbers that the fit reads them as. Other code is left as it is."""
    if variable.is_date:
        return f"(({code}.to_numpy('M8[us]') - np.datetime64('1970')) / np.timedelta64(1, 'D'))"
    if variable.kind == "durations":
        return f"({code}.to_numpy('m8[us]') / np.timedelta64(1, 'D'))"
    return code


def _without_empty_levels(column: pd.Series) -> Any:
    """An empty level would be a column of zeros in the design."""
    return column.cat.remove_unused_categories().array if column.dtype == "category" else column.array


class Spelling:
    """``table`` holds the rows used, as the user gave them. ``precomputed`` names what had to become new columns."""

    def __init__(self, design: Design, source: Source) -> None:
        self.design = design
        self.source = source
        self.expansion: Any = source.expand  # the Expansion of a fit from a formula, and otherwise None
        self.precomputed: list[str] = []
        self._codes: dict[int, str] = {}
        self._given = dict(source.recoded[source.kept].items())
        columns = {name: _without_empty_levels(column) for name, column in self._given.items()}
        for variable, values in zip(design.variables, design.values):
            if self.expansion is None and variable.name not in columns:
                columns[variable.name] = variable.decode(values)
        self.table = pd.DataFrame(columns, source.index[source.kept])

    def _is_expression(self, name: str) -> bool:
        return self.expansion is not None and name not in self._given

    def evaluate(self, code: str, rows: slice = slice(None)) -> Any:
        """As patsy does when it predicts: a transform learns its state from the table, and is applied to the rows."""
        factor = patsy.EvalFactor(code)
        state: dict[str, Any] = {}
        try:
            for step in range(factor.memorize_passes_needed(state, _NAMESPACE)):
                factor.memorize_chunk(state, step, self.table)
                factor.memorize_finish(state, step)
            return factor.eval(state, self.table.iloc[rows])
        except patsy.PatsyError:
            for name in ("Q", "np"):
                if name in self.table and re.search(rf"\b{name}[(.]", code):
                    raise ValueError(
                        f"The column {name!r} hides a function that the formula needs. Rename it."
                    ) from None
            raise

    def number(self, code: str) -> str:
        """The code as a numeric factor of a formula."""
        if not code.startswith("("):
            return code
        return f"np.array{code}" if "I" in self.table else f"I{code}"

    def categorical(self, code: str, reference: Any = None) -> str:
        """The code as a categorical factor of a formula. By default, its first level is the reference.

        It is empty if the reference cannot be named.
        """
        levels = pd.Categorical(self.evaluate(code)).categories.tolist()
        if reference in levels[1:]:
            can_be_named = "C" not in self.table and _literal(reference)
            return f"C({code}, Treatment({_literal(reference)}))" if can_be_named else ""
        if isinstance(levels[0], str | bool) and not code.startswith("("):
            return code
        return f"pd.Categorical({code})" if "C" in self.table else f"C({code})"

    def column(self, name: str, values: Any) -> str:
        """The code of a column with these values: the one of this name if it has them, or else a new one."""
        while name in self.table and not np.array_equal(self.table[name], values):
            name += "_"
        self.table[name] = values
        return quoted(name)

    def _gives(self, code: str, variable: Variable, values: Floats) -> bool:
        """Whether the code gives these values. Each half of the rows is read alone, as new rows would be."""
        found = np.empty(len(values))
        for half in (slice(0, None, 2), slice(1, None, 2)):
            own = pd.Series(self.evaluate(code, half))
            found[half] = own if variable.levels is None else pd.Index(variable.levels, object).get_indexer(own)
        return bool(np.abs(found - values).max() <= _TOLERANCE * np.ptp(values))

    def _position(self, name: str) -> int:
        """Of a column among those of its transform, such as ``bs(x, df=4)``."""
        texts = self.expansion.expression_of
        return [other for other in texts if texts[other] == texts[name]].index(name)

    def _translated(self, text: str) -> str:
        """An expression of the user's own formula, which is code already, from formulaic's dialect to patsy's."""
        expression = Expression(text, False, self.table.columns, {})
        codes = {}
        for python_name, name in expression.column_of.items():
            column = self.table[name]
            is_number = isinstance(expression.as_input(column, name), np.ndarray)
            codes[python_name] = _as_read(quoted(name), column, is_number, in_expression=not text.startswith("C("))
        tree = _ForPatsy(codes).visit(ast.parse(with_quoted_names(text, expression.python_name), mode="eval"))
        code = ast.unparse(tree)
        return code if isinstance(tree.body, ast.Name | ast.Call) else f"({code})"

    def _translation(self, variable: Variable, values: Floats) -> str:
        text = self.expansion.expression_of.get(variable.name, variable.name)
        if text == variable.name:
            return _in_days(self._translated(text), variable)
        return f"np.asarray({self._translated(text)})[:, {self._position(variable.name)}]"

    def _plain(self, variable: Variable, values: Floats) -> str:
        column = self.table[variable.name]
        return _in_days(_as_read(quoted(variable.name), column, variable.levels is None), variable)

    def _polynomial(self, variable: Variable, values: Floats) -> str:
        """For ``poly``, which patsy lacks, and for ``center`` or ``scale`` that saw rows which were dropped."""
        (name,) = self.expansion.inputs(variable.name)
        x = self.table[name].to_numpy(float)
        coefficients = np.polyfit(x - x.mean(), values, self._position(variable.name) + 1)
        return f"np.polyval({coefficients.tolist()}, {quoted(name)} - {x.mean()})"

    def _code_of(self, variable: Variable, values: Floats) -> str:
        """The first spelling that gives these values on the user's table; or else a column of its own."""
        name = variable.name
        if self.expansion or name in self.table:
            for spell in (self._translation, self._polynomial) if self._is_expression(name) else (self._plain,):
                with suppress(Exception):  # the expression is the user's, and may call what patsy does not have
                    code = spell(variable, values)
                    if self._gives(code, variable, values):
                        return code
            self.precomputed.append(name)
        return _in_days(self.column(name, variable.decode(values)), variable)

    @cached_property
    def _pieces(self) -> dict[str, str]:
        """The code of each column that is inside a product of the user's formula."""
        evaluated = self.expansion.evaluate(self.source.table)
        return {
            name: self._code_of(variable, encode(evaluated[name][self.source.kept], variable))
            for name, variable in self.expansion.variables.items()
        }

    def _product(self, name: str) -> str:
        parts = []
        for piece in self.expansion.products[name]:
            code = self._pieces[piece.name]
            levels = self.expansion.variables[piece.name].levels
            parts.append(code if piece.code is None else dummies(code, [levels[piece.code]]))
        return f"(1.0 * {' * '.join(parts)})"

    def code(self, v: int) -> str:
        """The code of a variable's labels if it is a factor, or else of its numbers."""
        if v not in self._codes:
            variable = self.design.variables[v]
            if self.expansion and variable.name in self.expansion.products:
                self._codes[v] = self._product(variable.name)
            else:
                self._codes[v] = self._code_of(variable, self.design.values[v])
        return self._codes[v]

    def response(self) -> str:
        """The code of the response as numbers. Of two labels, the event is 1."""
        name = self.source.response
        event = self.source.event
        y = self.design.y
        if self.design.trials is not None:
            successes = (y * self.design.trials).round(9)
            code = self._code_of(Variable(name), successes) if self.expansion else self.column(name, successes)
            trials = self.column(self.source.given["trials"] or "trials", self.design.trials)
            return f"{self.number(code)} + {self.number(f'({trials} - {code})')}"
        if event is None or self.design.follow_up:
            return self._code_of(Variable(name), y) if self.expansion else self.column(name, y)
        if self._is_expression(name):
            return f"(1 * {self._code_of(Variable(name), y)})"
        if self.expansion:
            code = _as_read(quoted(name), self.table[name], is_number=False)
            return dummies(code, self.evaluate(code)[y == 1].tolist()[:1])
        if event == "True":
            return f"(1 * {self.column(name, y == 1)})"
        return dummies(self.column(name, np.where(y == 1, event, f"not {event}")) + ".astype(str)", [event])

    def offset(self) -> str:
        return self.column(self.source.given.get("offset") or "offset", self.design.offset)

    def absorbed(self, j: int) -> str:
        """The code of the labels of the j-th absorbed factor."""
        labels = self.source.absorb[j][self.source.kept]
        if isinstance(labels.name, tuple):  # a combination of columns or index levels
            parts = [self.column(name, self.source.column(name, "absorb").array) for name in labels.name]
            return "(" + " + ':' + ".join(f"{part}.astype(str)" for part in parts) + ")"
        name = self.source.absorb_names[j]
        groups = read_labels(labels, "absorb")
        if labels.nunique() != len(np.unique(groups)):  # the fit has merged labels that differ only in their spaces
            return self.column(name, groups)
        return self.column(name, _without_empty_levels(labels))
