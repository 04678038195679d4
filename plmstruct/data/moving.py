"""Setting one variable to new values, and recomputing the variables that are built from it."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Rows
from plmstruct.data import columns
from plmstruct.data.columns import Variable
from plmstruct.data.design import Design, Source
from plmstruct.data.interpolation import Interpolant
from plmstruct.data.relations import Relations, find_relations

if TYPE_CHECKING:  # formulaic is imported only for formulas
    from plmstruct.data.expansion import Expansion
    from plmstruct.data.rowwise import RowWise


@dataclass(frozen=True)
class _Plan:
    """What follows one variable. The words are those of ``expansion.py``; without a formula there are only curves."""

    curves: dict[str, Interpolant]  # parts that are functions of the variable
    raw: dict[str, Callable[[Floats], Any]]  # raw columns that are
    evaluated: list[str]  # parts whose expressions read those raw columns
    products: list[str]  # products that hold the variable, or one of the parts above


class Mover:
    """Rows of a design with one variable set to new values. It may be called from several threads.

    A formula's terms follow by evaluating the formula, and columns that are a function of the variable by
    interpolation. Dummies cut from the variable, products made outside a formula, and lags stay as they are.
    """

    def __init__(self, design: Design, source: Source, relations: Relations) -> None:
        self._values = design.values
        self._names = design.names
        self._parent = relations.parent
        self._plans: dict[int, _Plan] = {}
        has_terms = any(inputs != (name,) for name, inputs in source.inputs.items())
        self._formula = _Formula(design, source, relations) if has_terms else None

    def _plan(self, v: int) -> _Plan:
        if v not in self._plans:  # two threads would only build the same plan twice
            children = [child for child, parent in self._parent.items() if parent == v]
            curves = {self._names[child]: Interpolant(self._values[v], self._values[child]) for child in children}
            self._plans[v] = self._formula.plan(self._names[v], curves) if self._formula else _Plan(curves, {}, [], [])
        return self._plans[v]

    def followers(self, v: int) -> list[int]:
        """The other variables whose values change when ``v`` is set."""
        plan = self._plan(v)
        changed = {*plan.curves, *plan.evaluated, *plan.products}
        return sorted(self._names.index(name) for name in changed if name in self._names)

    def moved(self, v: int, rows: Rows, new: Floats) -> Floats:
        """``values[:, rows]``, variables by rows, with ``v`` set to ``new`` (codes, for a factor)."""
        moved = self._values[:, rows].copy()
        moved[v] = new
        plan = self._plan(v)
        changed = {name: curve(moved[v]) for name, curve in plan.curves.items()}
        if self._formula:
            changed[self._names[v]] = moved[v]
            changed = self._formula.recompute(plan, self._names[v], rows, changed)
        for follower in self.followers(v):
            moved[follower] = changed[self._names[follower]]
        return moved


class _Formula:
    """The formula's share of a move: from the variable to raw columns, from those to parts, and on to products."""

    def __init__(self, design: Design, source: Source, relations: Relations) -> None:
        self.expansion = cast("Expansion", source.expand)
        self.table = cast(pd.DataFrame, source.table)
        self.kept = source.kept
        self.cut = {design.names[v] for v in relations.cut_from}
        self._row_wise: dict[str, RowWise] = {}

        # Everything that may be a function of a candidate: the candidates, the other parts, and numeric raw columns.
        found = dict(zip(design.names, zip(design.variables, design.values)))
        for name, variable in self.expansion.variables.items():
            if name not in found:
                part = self.expansion.expressions[self.expansion.expression_of[name]](self.table)[name]
                found[name] = variable, columns.encode(part[self.kept], variable)
        for name, column in cast(pd.DataFrame, source.raw()).items():
            with suppress(ValueError):  # text that the formula parses itself
                quantity = columns.read_quantity(column, name)
                if quantity and np.isfinite(quantity[1]).all():
                    found.setdefault(name, quantity)
        self.variables = {name: variable for name, (variable, _) in found.items()}
        self.observed = {name: values for name, (_, values) in found.items()}

        names = list(found)
        if len(names) > len(design.names):
            variables, values = zip(*found.values())
            relations = find_relations(replace(design, variables=variables, values=np.array(values)))
        self.parent = {names[child]: names[root] for child, root in relations.parent.items()}

    def row_wise(self, part: str) -> "RowWise":
        from plmstruct.data.rowwise import RowWise

        text = self.expansion.expression_of[part]
        if text not in self._row_wise:
            self._row_wise[text] = RowWise(self.expansion.expressions[text], self.table, self.kept)
        return self._row_wise[text]

    def readers(self, raw: Collection[str], name: str) -> list[str]:
        """The parts that change with these raw columns, apart from ``name`` and from dummies that stay fixed."""
        return [
            part
            for part, text in self.expansion.expression_of.items()
            if part != name and part not in self.cut
            if set(raw) & set(self.expansion.expressions[text].inputs) and set(raw) & set(self.row_wise(part).inputs)
        ]

    def plan(self, name: str, curves: dict[str, Interpolant]) -> _Plan:
        """``curves`` holds the candidates that are known to be functions of the candidate ``name``."""
        inverse = self._invert(name)
        for child, parent in self.parent.items():
            if child != name and parent in (name, *inverse):
                curves[child] = Interpolant(self.observed[name], self.observed[child])
        raw = {child: partial(_decoded, self.variables[child], curves[child]) for child in curves} | inverse
        evaluated = self.readers(raw, name)
        moving = {name, *curves, *evaluated}
        products = [
            label for label, pieces in self.expansion.products.items() if any(piece.name in moving for piece in pieces)
        ]
        return _Plan(curves, raw, evaluated, products)

    def _invert(self, name: str) -> dict[str, Callable[[Floats], Any]]:
        """The raw column behind a candidate as a function of it, as ``x`` is of ``log(x)``. Empty if there is none."""
        expression = self.expansion.expressions.get(name)
        inputs = expression.inputs if expression else ()
        if len(inputs) != 1 or not self.readers(inputs, name) or not self.row_wise(name).inputs:
            return {}
        column = inputs[0]
        x = self.observed[name]
        is_number = self.variables[name].levels is None
        if is_number and column == name:
            return {column: self.variables[name].decode}

        knots, first, knot_of_row = np.unique(x, return_index=True, return_inverse=True)
        if is_number and column in self.observed and self.variables[column].levels is None and len(knots) > 1:
            values = self.observed[column]
            steps = np.diff(values[first])
            if steps.min() < 0 < steps.max() or not np.allclose(values[first][knot_of_row], values, rtol=1e-12, atol=0):
                return {}
            return {column: partial(_decoded, self.variables[column], Interpolant(x, values))}

        given = self.table[column][self.kept]
        labels = columns.read_labels(given, column)
        if not np.array_equal(labels[first][knot_of_row], labels):
            return {}
        return {column: partial(_nearest_observed, knots, given.array.take(first))}

    def recompute(self, plan: _Plan, name: str, rows: Rows, known: dict[str, Floats]) -> dict[str, Floats]:
        """The parts and products on ``rows``, given the new values of the candidate ``name`` and of its curves."""
        parts = {part: self.observed[part][rows] for part in self.expansion.variables.keys() | plan.evaluated} | known

        # A part that has no value, as log(x) has none below zero, is held at the end of the observed range.
        new = known[name]
        inside = np.clip(new, self.observed[name].min(), self.observed[name].max())
        self._evaluate_into(parts, plan, rows, inside)
        if (inside != new).any():
            with suppress(ValueError):  # a spline refuses values beyond its knots
                self._evaluate_into(parts, plan, rows, new)
        return parts | {label: self.expansion.product(label, parts) for label in plan.products}

    def _evaluate_into(self, parts: dict[str, Floats], plan: _Plan, rows: Rows, new: Floats) -> None:
        """Replace the evaluated parts, except where they have no value or take a level that the fit did not see."""
        moved = {column: function(new) for column, function in plan.raw.items()}
        for expression in set(map(self.row_wise, plan.evaluated)):
            for part, column in expression(rows, moved).items():
                if part in plan.evaluated:
                    values = columns.encode(column, self.variables[part], unseen=np.nan)
                    parts[part] = np.where(np.isfinite(values), values, parts[part])


def _decoded(variable: Variable, curve: Interpolant, new: Floats) -> Any:
    return variable.decode(curve(new))


def _nearest_observed(knots: Floats, observed: Any, new: Floats) -> Any:
    midpoints = (knots[1:] + knots[:-1]) / 2
    return observed.take(np.searchsorted(midpoints, new))
