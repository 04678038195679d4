"""A formula and its table as a checked design. Formulaic parses it; factors stay whole."""

import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError

from plmstruct.data import naming, tables
from plmstruct.data.design import Design, Source
from plmstruct.data.expansion import Expansion, with_outside
from plmstruct.data.expressions import Expression
from plmstruct.data.reading import read_design
from plmstruct.data.rows import NO_ROW_OPTIONS, RowOptions
from plmstruct.errors import listed, position_of, warn

_QUOTED = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*\"""")
_POWER_OF_ONE_NAME = re.compile(r"([^\W\d]\w*)\s*(?:\^|\*\*)\s*(\d+)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_NO_KEYWORD = "\N{ZERO WIDTH SPACE}"  # formulaic passes a quoted keyword to Python bare, unless it is made another word


def _without_brackets(text: str) -> str:
    """``text`` less everything in brackets, however nested."""
    shorter = re.sub(r"\([^()]*\)|\{[^{}]*\}", "#", text)
    return text if shorter == text else _without_brackets(shorter)


def _parse(formula: str, available: Sequence[str]) -> tuple[str, list[tuple[str, ...]], set[str]]:
    """The response, the factors of each term, and those factors that are plain names."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string; got {type(formula).__name__}.")
    bare = _QUOTED.sub("", formula)
    if bare.count("~") > 1 and re.search(r"[\w)]\s*~", bare.partition("~")[2]):
        raise ValueError(
            "formula: instruments are not written in the formula. List the treatment among the terms and name the "
            'rest, as in fit_formula("y ~ d + x", data, treatment="d", instruments="z"); fixed effects go in absorb=.'
        )
    if power := _POWER_OF_ONE_NAME.search(_without_brackets(bare)):
        warn(f"formula: {power[0]} means {power[1]} crossed with itself. A power is I({power[1]}**{power[2]}).")
    safe = re.sub(r"`(\w+)`", lambda name: f"`{name[1]}{_NO_KEYWORD * keyword.iskeyword(name[1])}`", formula)
    try:
        parsed = Formula.from_spec(safe, ordering="none", context={"__formulaic_variables_available__": available})
    except (FormulaicError, SyntaxError) as error:
        reason = _COLOUR.sub("", str(error)).replace(_NO_KEYWORD, "")
        for name in (name for name in re.findall(r"\w+", bare) if keyword.iskeyword(name) and name in available):
            reason = f"the column {name!r} is a Python keyword, so write it in backticks: `{name}`."
        raise ValueError(f"formula {formula!r} cannot be read: {reason}") from None
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if left is None or isinstance(left, tuple) or isinstance(right, tuple) or [len(t.factors) for t in left] != [1]:
        raise ValueError("formula must be 'y ~ x1 + x2', with one response and no '|'; pass fixed effects as absorb=.")
    if "1" not in map(str, right or ()):
        raise ValueError("formula: the constant belongs to h and cannot be removed.")
    terms = [term.factors for term in (*left, *(right or ())) if str(term) != "1"]
    texts = [tuple(factor.expr.replace(_NO_KEYWORD, "") for factor in term) for term in terms]
    plain = {
        text
        for term, written in zip(terms, texts)
        for factor, text in zip(term, written)
        if factor.eval_method.value == "lookup"
    }
    return texts[0][0], list(dict.fromkeys(texts[1:])), plain


def _outside_columns(formula: str, table: pd.DataFrame, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The caller's arrays and Series that the formula uses and that have a value for each row of the table."""
    found = {}
    # A name that is indexed, or passed to map(), is a look-up table whatever its length.
    for name in re.findall(r"(?<![\w.])(?<!map\()[^\W\d]\w*\b(?!\s*[(\[]|\.i?loc)", _QUOTED.sub("", formula)):
        value = None if name in table.columns else namespace.get(name)
        if isinstance(value, pd.Series):
            same = len(value) == len(table) and value.index.is_unique and table.index.isin(value.index).all()
            if same or value.index.equals(table.index):
                found[name] = value.copy()
        elif getattr(value, "shape", None) == (len(table),):
            found[name] = tables.as_frame(value, name).iloc[:, 0].array.copy()
    return found


def _spelled(candidates: Sequence[str], chosen: Any) -> list[str]:
    """Names as the candidates have them: spaces do not matter, and ``region`` stands for ``C(region)``."""
    spellings = {name[2:].split(",")[0].removesuffix(")"): name for name in candidates if name.startswith("C(")}
    spellings |= {name.replace(" ", ""): name for name in candidates}
    return [name if name in candidates else spellings.get(name.replace(" ", ""), name) for name in listed(chosen)]


def _check_references(expansion: Expansion, design: Design) -> None:
    for variable in ({variable.name: variable for variable in design.variables} | expansion.variables).values():
        expression = expansion.expressions.get(variable.name)
        wanted = expression and expression.reference
        if not wanted or not variable.levels or str(wanted.level).strip() == str(variable.levels[0]):
            continue
        problem = f"formula: the reference level {wanted.level!r} of {variable.name} does not occur in the rows used"
        if wanted.by_name and wanted.level != variable.levels[0]:
            raise ValueError(f"{problem}. Choose another.")
        if wanted.level != variable.levels[0]:
            warn(f"{problem}, so the reference is {variable.levels[0]!r}.")


def read_formula(
    formula: str,
    data: Any,
    namespace: Mapping[str, Any],
    row_options: RowOptions = NO_ROW_OPTIONS,
    *,
    categorical: Any = None,
    missing: str = "drop",
    family: str = "gaussian",
    many_controls: bool = False,
) -> tuple[Design, Source, list[str], Callable[[Any], list[str]]]:
    """``read_design`` for the candidates of a formula, whose options may name columns or index levels of ``data``.

    Also returns the candidates that are held linear, and a function from names as a user spells them to candidates.
    """
    table = tables.named_frame(data, "data")
    resolved = {argument: naming.resolve(value, table, argument) for argument, value in vars(row_options).items()}
    reserved = {name for _, used in resolved.values() for name in used}
    response, terms, plain = _parse(formula, [name for name in table.columns if name not in reserved])
    outside = _outside_columns(formula, table, namespace)
    table = with_outside(table, outside)
    for name in plain - set(table.columns):
        position_of(name, list(table.columns), "formula")

    def expression(text: str) -> Expression:
        return Expression(text, text in plain, table.columns, namespace)

    expressions = {text: expression(text) for term in terms for text in term}
    used = {name for found in expressions.values() for name in found.inputs}
    expansion = Expansion(terms, expressions, {name: outside[name] for name in outside if name in used})
    y, evaluated = expression(response)(table), expansion.evaluate(table)
    expansion.fit(evaluated, _spelled(list(evaluated), categorical), many_controls)
    candidates, extras = expansion.candidates, {argument: value for argument, (value, _) in resolved.items()}
    for name in resolved["instruments"][1]:
        if (candidate := _spelled(candidates, name)[0]) in candidates:
            raise naming.instrument_in_x(name, candidate)
    # A name in categorical= may be an instrument, or a column that appears only in products.
    declared = listed(categorical)
    if resolved["instruments"][1]:
        extras["instruments"] = [
            part.astype("category") if getattr(part, "name", None) in declared else part
            for part in extras["instruments"]
        ]
    elsewhere = (expansion.variables.keys() | set(resolved["instruments"][1])) - set(candidates)
    factors = [name for name in _spelled(candidates, declared) if name not in elsewhere]
    read = partial(
        read_design,
        y=y,
        row_options=RowOptions(**extras),
        categorical=factors,
        missing=missing,
        family=family,
        many_controls=many_controls,
    )
    design, source = read(X=expansion.table(evaluated, table.index))
    if not source.kept.all() and expansion.drop_unused_levels(evaluated, source.kept):
        design, source = read(X=expansion.table(evaluated, table.index, unseen=0))
    _check_references(expansion, design)
    source = replace(
        source,
        expand=expansion,
        inputs={name: expansion.inputs(name) for name in design.names},
        table=table.assign(),  # safe from later edits: a copy under pandas 2, and copy-on-write under pandas 3
    )
    return design, source, expansion.held, partial(_spelled, design.names)
