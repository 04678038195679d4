"""A formula and its table as a checked design. Factors stay whole: only products are expanded into dummies."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.data import naming, tables
from plmstruct.data.design import Design, Source
from plmstruct.data.expansion import Expansion, covers, list_candidates
from plmstruct.data.expressions import Expression
from plmstruct.data.parsing import parse
from plmstruct.data.reading import read_design
from plmstruct.data.rows import NO_ROW_OPTIONS, RowOptions
from plmstruct.errors import listed, position_of, warn
from plmstruct.likelihoods.base import Likelihood
from plmstruct.likelihoods.least_squares import LEAST_SQUARES

_FOLLOWS_ORDER = re.compile(r"\b(lag|shift|diff|pct_change|rolling|expanding|ewm|[bf]fill|cum(sum|prod|max|min))\(")


def _outside_columns(names: list[str], table: pd.DataFrame, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Copies of the caller's arrays and Series that the formula names and that have a value for each row."""
    found = {}
    for name in names:
        value: Any = namespace.get(name)
        if name not in table and getattr(value, "shape", None) == (len(table),) and covers(value, table):
            column = value if isinstance(value, pd.Series) else tables.as_frame(value, name).iloc[:, 0].array
            found[name] = column.copy()
    return found


def _spelled(candidates: Collection[str], chosen: Any) -> list[str]:
    """Names as the candidates have them: spaces do not matter, and ``region`` stands for ``C(region)``."""
    spellings = {name[2:].split(",")[0].removesuffix(")"): name for name in candidates if name.startswith("C(")}
    spellings |= {name.replace(" ", ""): name for name in candidates}
    return [name if name in candidates else spellings.get(name.replace(" ", ""), name) for name in listed(chosen)]


def _check_references(expansion: Expansion, design: Design) -> None:
    """A reference level that ``C()`` asked for may have no rows left."""
    variables = dict(zip(design.names, design.variables)) | expansion.variables
    for text, expression in expansion.expressions.items():
        wanted = expression.reference
        if wanted is None or text not in variables or not variables[text].levels:
            continue
        used = variables[text].levels[0]  # type: ignore[index]
        if wanted.level != used and str(wanted.level).strip() != str(used):
            problem = f"formula: the reference level {wanted.level!r} of {text} does not occur in the rows used"
            if wanted.by_name:
                raise ValueError(f"{problem}. Choose another.")
            warn(f"{problem}, so the reference is {used!r}.")


def _column_that_holds(data: Any, table: pd.DataFrame) -> str | None:
    """The name alone does not tell: a Series keeps its name through a logarithm."""
    column = tables.Aligner(table, table).column(data, "")
    name = str(column.name)
    is_same = name in naming.available(table) and naming.look_up(name, table, "").array.equals(column.array)
    return name if is_same else None


def _check_order(expressions: Collection[str], design: Design) -> None:
    """A lag, a difference or a running sum follows the order of the rows, which must then be that of one series."""
    for text in filter(_FOLLOWS_ORDER.search, expressions):
        advice = "Compute it beforehand, as in data.sort_values(time).groupby(unit)[x].shift()."
        is_by_unit = ".groupby(" in text
        if design.time is not None and not is_by_unit and (np.diff(design.time) <= 0).any():
            raise ValueError(
                f"formula: {text} follows the order of the rows, but they are not one series in the order of time. "
                f"{advice}"
            )
        if design.time is None and not is_by_unit and (design.absorb or design.groups):
            warn(f"formula: {text} follows the order of the rows, and crosses from one group to the next. {advice}")


def read_formula(
    formula: str,
    data: Any,
    namespace: Mapping[str, Any],
    row_options: RowOptions = NO_ROW_OPTIONS,
    *,
    categorical: Any = None,
    missing: str = "drop",
    likelihood: Likelihood = LEAST_SQUARES,
    many_controls: bool = False,
) -> tuple[Design, Source, list[str], Callable[[Any], list[str]]]:
    """``read_design`` for the candidates of a formula, whose options may name columns or index levels of ``data``.

    Also returns the candidates that are held linear, and a function from names as a user spells them to candidates.
    """
    table = tables.named_frame(data, "data")
    options = {}
    named_by = {}
    for argument, value in vars(row_options).items():
        options[argument], named_by[argument] = naming.resolve(value, table, argument)
    reserved = set().union(*named_by.values())
    parsed = parse(formula, [name for name in table if name not in reserved], namespace)

    outside = _outside_columns(parsed.value_names, table, namespace)
    table = table.assign(**outside)  # a copy too, so that the user's later edits do not reach the result
    for name in sorted(parsed.column_names):
        position_of(name, list(table.columns), "formula")

    def compiled(text: str) -> Expression:
        return Expression(text, text in parsed.column_names, table.columns, namespace)

    y = compiled(parsed.response)(table)
    expressions = {text: compiled(text) for term in parsed.terms for text in term}
    evaluated = {text: expression(table) for text, expression in expressions.items()}
    parts = {name: part for of_expression in evaluated.values() for name, part in of_expression.items()}
    inputs = {name for expression in expressions.values() for name in expression.inputs}
    candidates_on = partial(list_candidates, parsed.terms, evaluated, many_controls=many_controls)
    variables, candidates = candidates_on(np.ones(len(table), dtype=bool), categorical=_spelled(parts, categorical))
    expansion = Expansion(
        expressions=expressions,
        expression_of={name: text for text in evaluated for name in evaluated[text]},
        variables=variables,
        candidates=candidates,
        outside={name: outside[name] for name in inputs & outside.keys()},
    )

    instruments = named_by["instruments"]
    for name, candidate in zip(instruments, _spelled(candidates, instruments)):
        if candidate in candidates:
            raise naming.instrument_in_x(name, candidate)
    # A name in categorical= may be an instrument, or a column that appears only in products.
    declared = listed(categorical)
    if instruments:
        options["instruments"] = [
            column.astype("category") if getattr(column, "name", None) in declared else column
            for column in options["instruments"]
        ]
    not_candidates = {*variables, *instruments} - candidates.keys()
    read = partial(
        read_design,
        y=y,
        row_options=RowOptions(**options),
        categorical=[name for name in _spelled(candidates, declared) if name not in not_candidates],
        missing=missing,
        likelihood=likelihood,
        many_controls=many_controls,
    )
    design, source = read(expansion.table(parts, table.index))

    # A level that occurs only in dropped rows would leave a column of zeros in each of its products.
    factors = [name for name, variable in variables.items() if variable.levels]
    if factors and not source.kept.all():
        variables, candidates = candidates_on(source.kept, categorical=factors)
        if variables != expansion.variables:
            expansion = replace(expansion, variables=variables, candidates=candidates)
            design, source = read(expansion.table(parts, table.index, unseen=0))
    _check_references(expansion, design)
    _check_order([parsed.response, *expressions], design)

    inputs_of = {name: expansion.inputs(name) for name in design.names}
    given = {option: _column_that_holds(options[option], table) for option in source.given}
    source = replace(source, expand=expansion, inputs=inputs_of, table=table, recoded=table, given=given)
    return design, source, expansion.held, partial(_spelled, design.names)
