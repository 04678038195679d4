"""Setting one variable to new values, and recomputing the variables that are built from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Rows
from plmstruct.data import columns
from plmstruct.data.design import Design, Source
from plmstruct.data.interpolation import Interpolant
from plmstruct.data.relations import Relations, find_functions

if TYPE_CHECKING:  # formulaic is imported only for formulas
    from plmstruct.data.expansion import Expansion
    from plmstruct.data.expressions import Expression


@dataclass(frozen=True)
class _Plan:
    """What to recompute when one variable is set, in this order."""

    raw: dict[str, Callable[[Floats], Any]] = field(default_factory=dict)  # raw columns, as functions of the variable
    curves: dict[str, Interpolant] = field(default_factory=dict)  # candidates and factors of products, likewise
    expressions: dict[str, "Expression"] = field(default_factory=dict)  # evaluated on the moved raw columns
    evaluated: frozenset[str] = frozenset()  # the columns of those expressions that follow
    products: tuple[str, ...] = ()

    @property
    def changed(self) -> set[str]:
        return {*self.curves, *self.evaluated, *self.products}


def _decoded(variable: columns.Variable, curve: Callable[[Floats], Floats], new: Floats) -> Any:
    return variable.decode(curve(new))


def _nearest_observed(knots: Floats, observed: Any, new: Floats) -> Any:
    return observed.take(np.searchsorted((knots[1:] + knots[:-1]) / 2, new))


class Mover:
    """Rows of a design with one variable set to new values. It may be called from several threads.

    A formula's terms follow by evaluating the formula, and columns that are a function of the variable by
    interpolation. Dummies cut from the variable, products made outside a formula, and lags stay as they are.
    """

    def __init__(self, design: Design, source: Source, relations: Relations) -> None:
        self._design, self._source, self._relations = design, source, relations
        self._positions = {name: v for v, name in enumerate(design.names)}
        self._parents = set(relations.parent.values())
        self._plans: dict[int, _Plan] = {}
        expansion = cast("Expansion | None", source.expand)
        if expansion is not None and all(source.inputs[name] == (name,) for name in design.names):
            expansion = None  # a list of plain columns
        self._formula = None if expansion is None else _Formula(design, source, relations, expansion)

    def _plan(self, v: int) -> _Plan:
        if v not in self._plans:  # two threads would only build the same plan twice
            plan = _Plan() if self._formula is None else self._formula.plan(v)
            values, names = self._design.values, self._design.variables
            for child, parent in self._relations.parent.items():
                if parent == v and names[child].name not in plan.changed:
                    plan.curves[names[child].name] = Interpolant(values[v], values[child])
            self._plans[v] = plan
        return self._plans[v]

    def followers(self, v: int) -> list[int]:
        """The other variables whose values change when ``v`` is set."""
        if self._formula is None and v not in self._parents:
            return []
        return sorted(self._positions[name] for name in self._plan(v).changed if name in self._positions)

    def moved(self, v: int, rows: Rows, new: Floats) -> Floats:
        """``values[:, rows]``, variables by rows, with ``v`` set to ``new`` (codes, for a factor)."""
        values = self._design.values
        moved = values[:, rows].copy() if isinstance(rows, slice) else values.take(rows, axis=1)
        moved[v] = new
        if not self.followers(v):
            return moved
        plan = self._plan(v)
        changed = {name: curve(moved[v]) for name, curve in plan.curves.items()}
        if self._formula is not None:
            changed |= self._formula.recompute(plan, rows, changed | {self._design.variables[v].name: moved[v]}, v)
        for name in changed.keys() & self._positions.keys():
            moved[self._positions[name]] = changed[name]
        return moved


class _Formula:
    """The formula's part of a move. A *part* is one evaluated column: a candidate, or a factor of a product."""

    def __init__(self, design: Design, source: Source, relations: Relations, expansion: "Expansion") -> None:
        assert source.table is not None
        self.design, self.expansion = design, expansion
        self.raw = cast(pd.DataFrame, source.raw())
        self.variables = {variable.name: variable for variable in design.variables} | expansion.variables
        self.fixed = {design.variables[v].name for v in relations.cut_from}
        self.observed = dict(zip(design.names, design.values))
        for name, variable in expansion.variables.items():
            if name not in self.observed:
                column = expansion.expressions[expansion.expression_of[name]](source.table)[name]
                self.observed[name] = columns.encode(column[source.kept], variable)
        self.numbers = {name: found for name, column in self.raw.items() if (found := _as_numbers(column, name))}
        # Raw columns and parts that are no candidates may be functions of a candidate too.
        hidden = {name: values for name, (_, values) in self.numbers.items()} | self.observed
        self.names = [*design.names, *(name for name in hidden if name not in design.names)]
        self.parent = relations.parent
        if len(self.names) > len(design.variables):
            levels = [len(self.variables[name].levels or ()) if name in self.variables else 0 for name in self.names]
            self.parent = find_functions(np.array([hidden[name] for name in self.names]), np.array(levels))[0]
        self.expressions: dict[str, Expression] = {}
        self.inputs = {name: column.array for name, column in self.raw.items()}
        for text, expression in expansion.expressions.items():
            self.expressions[text], added = expression.row_by_row(source.table)
            self.inputs |= {name: column[source.kept] for name, column in added.items()}

    def _inverse(self, v: int, name: str) -> Callable[[Floats], Any] | None:
        """The raw column ``name`` as a function of the candidate computed from it, if it is one."""
        variable, x = self.design.variables[v], self.design.values[v]
        if variable.name == name and variable.levels is None and name in self.numbers:
            return partial(_decoded, self.numbers[name][0], np.asarray)
        knots, first, position = np.unique(x, return_index=True, return_inverse=True)
        if variable.levels is not None or name not in self.numbers or len(knots) < 2:
            codes = columns.read_labels(self.raw[name], name)
            one_to_one = np.array_equal(codes[first][position], codes)
            return partial(_nearest_observed, knots, self.raw[name].array.take(first)) if one_to_one else None
        reading, raw = self.numbers[name]
        steps = np.diff(raw[first])
        if not np.allclose(raw[first][position], raw, rtol=1e-12, atol=0) or steps.min() < 0 < steps.max():
            return None
        return partial(_decoded, reading, Interpolant(x, raw))

    def plan(self, v: int) -> _Plan:
        expansion, own, x = self.expansion, self.names[v], self.design.values[v]
        raw: dict[str, Callable[[Floats], Any]] = {}
        roots = {v}
        if own in self.expressions and len(inputs := self.expressions[own].inputs) == 1 and inputs[0] in self.raw:
            shared = any(inputs[0] in other.inputs for text, other in self.expressions.items() if text != own)
            if shared and (inverse := self._inverse(v, inputs[0])):
                raw[inputs[0]] = inverse
                roots |= {self.names.index(inputs[0])} if inputs[0] in self.names else set()
        children = [self.names[b] for b, a in self.parent.items() if a in roots and b != v]
        for name in children:
            if name in self.numbers and name not in raw:
                raw[name] = partial(_decoded, self.numbers[name][0], Interpolant(x, self.numbers[name][1]))
        expressions, evaluated = {}, set()
        for name, text in expansion.expression_of.items():
            if name != own and name not in self.fixed and raw.keys() & set(self.expressions[text].inputs):
                expressions[text] = self.expressions[text]
                evaluated.add(name)
        rest = [name for name in children if name in expansion.expression_of and name not in evaluated]
        moving = {own, *evaluated, *rest}
        return _Plan(
            raw,
            {name: Interpolant(x, self.observed[name]) for name in rest},
            expressions,
            frozenset(evaluated),
            tuple(label for label in expansion.products if moving.intersection(expansion.parts(label))),
        )

    def _evaluate(self, plan: _Plan, rows: Rows, new: Floats) -> dict[str, Floats]:
        """The parts that follow; NaN where the formula has no value, or gives a level that the fit did not see."""
        moved = {name: function(new) for name, function in plan.raw.items()}
        inputs = {name for expression in plan.expressions.values() for name in expression.inputs}
        table = pd.DataFrame({name: moved[name] if name in moved else self.inputs[name][rows] for name in inputs})
        return {
            name: columns.encode(column, self.variables[name], unseen=np.nan)
            for expression in plan.expressions.values()
            for name, column in expression(table).items()
            if name in plan.evaluated
        }

    def recompute(self, plan: _Plan, rows: Rows, known: dict[str, Floats], v: int) -> dict[str, Floats]:
        """The plan's evaluated parts and products on ``rows``, given the new values of ``v`` and of its curves."""
        new, x = known[self.names[v]], self.design.values[v]
        try:
            parts = self._evaluate(plan, rows, new) if plan.expressions else {}
        except ValueError:  # a spline refuses values beyond its knots
            parts = {name: np.full(len(new), np.nan) for name in plan.evaluated}
        if not all(np.isfinite(values).all() for values in parts.values()):
            # A part with no value is held at the end of the observed range or, failing that, as observed.
            for name, held in self._evaluate(plan, rows, np.clip(new, x.min(), x.max())).items():
                held = np.where(np.isfinite(held), held, self.observed[name][rows])
                parts[name] = np.where(np.isfinite(parts[name]), parts[name], held)
        factors = {name for label in plan.products for name in self.expansion.parts(label)}
        encoded = {name: self.observed[name][rows] for name in factors} | known | parts
        return parts | {label: self.expansion.product(label, encoded) for label in plan.products}


def _as_numbers(column: pd.Series, name: str) -> tuple[columns.Variable, Floats] | None:
    """A raw column's reading and values, unless it holds labels or has gaps."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b":
        return None
    try:
        quantity = columns.read_quantity(column, name)
    except ValueError:  # text that the formula parses itself
        return None
    return quantity if quantity and np.isfinite(quantity[1]).all() else None
