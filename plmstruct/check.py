"""Is a parametric model enough? The search of ``fit``, run against the user's own terms.

The terms are held fixed, and the raw variables behind them are the candidates. The search needs every candidate's
line, so a line that the formula lacks is tested first, with a share of alpha.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.api import callers_names
from plmstruct.arrays import Floats
from plmstruct.basis.functions import Basis
from plmstruct.data.columns import Variable, read_covariate
from plmstruct.data.design import Design, Source
from plmstruct.data.relations import Relations, find_relations
from plmstruct.data.rows import RowOptions
from plmstruct.discovery.evidence import Errors, Remainder
from plmstruct.discovery.roles import Options
from plmstruct.discovery.search import ENTRY
from plmstruct.discovery.shares import RESOLUTION_PRICES
from plmstruct.discovery.stage import discover
from plmstruct.discovery.start import linear_fit
from plmstruct.errors import check_count, check_number
from plmstruct.fitting.families import EXACTLY, Family
from plmstruct.inference.model import Model, identify
from plmstruct.results.layout import Summary, Table
from plmstruct.results.names import blocks_of, term_name
from plmstruct.runtime import progress_bar, serial_blas

_LINES_SHARE = 0.2  # of alpha, if any line is absent


@dataclass(frozen=True, eq=False, repr=False)
class FormulaCheck:
    """The result of ``check_formula``.

    Attributes
    ----------
    pvalue : of the hypothesis that the formula is enough; the least in ``table``. Values above 0.5 are given as 1.
    table : for each variable, its ``p_value``, adjusted for the whole search, and the terms that it ``lacks``.
    """

    formula: str
    nobs: int
    alpha: float
    table: pd.DataFrame

    @property
    def pvalue(self) -> float:
        return float(self.table["p_value"].min())

    def _verdict(self) -> str:
        found = "The formula is not enough" if self.pvalue <= self.alpha else "No evidence against the formula"
        return f"{found} (p {'= ' * (self.pvalue <= ENTRY)}{_shown(self.pvalue)})"

    def summary(self) -> Summary:
        """With ``as_text()``, ``as_html()`` and ``as_latex()``."""
        rows = [[str(name), _shown(row.p_value), ", ".join(row.lacks)] for name, row in self.table.iterrows()]
        table = Table(f"{self._verdict()}, on {self.nobs:,} rows", ["variable", "p-value", "lacks"], rows, "lrl")
        notes = [
            f"P-values are adjusted for the whole search; terms are listed at alpha = {self.alpha:g}. Variables that "
            "are not in the formula were not tried."
        ]
        notes += ["h() is a smooth function; a bare name is the variable's line."] * any(map(len, self.table["lacks"]))
        return Summary("Formula Check", self.formula, [table], notes)

    def __repr__(self) -> str:
        return f"<FormulaCheck: {self._verdict()}>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def _shown(p_value: float) -> str:
    return f"> {ENTRY}" if p_value > ENTRY else f"{p_value:.2g}"


def _behind(design: Design, source: Source, outcome: set[str]) -> Iterator[tuple[Variable, Floats]]:
    """The raw variables behind the terms. One that is no usable covariate is stood in for by the terms that hold it."""
    raw = source.raw()
    assert raw is not None
    for name, column in raw.items():
        users = [(v, x) for v, x in zip(design.variables, design.values) if name in source.inputs[v.name]]
        same = [
            (v, x)
            for v, x in users
            if v.name == name or (source.inputs[v.name] == (name,) and len(v.levels or ()) == column.nunique())
        ]
        if not same and name not in outcome:
            with suppress(ValueError, TypeError):
                variable, values = read_covariate(column, name)
                same = [(variable, values)] if np.isfinite(values).all() else []
        yield from same[:1] or users


def _with_candidates(design: Design, source: Source) -> tuple[Design, list[int]]:
    """The design with the candidates first, then the other terms, and the positions of the candidates."""
    from plmstruct.data.expressions import Expression

    assert source.table is not None
    outcome = Expression(source.response, source.response in source.table, source.table.columns, {}).inputs
    raw = {variable.name: (variable, x) for variable, x in _behind(design, source, set(outcome))}
    variables, values = zip(*(raw | {v.name: (v, x) for v, x in zip(design.variables, design.values)}).values())
    whole = replace(design, variables=variables, values=np.array(values))
    # A column such as a square that was computed beforehand is a term, and its parent is the candidate.
    computed = find_relations(replace(whole, variables=variables[: len(raw)], values=whole.values[: len(raw)])).parent
    return whole, [v for v in range(len(raw)) if v not in computed]


def _absent_lines(
    design: Design, basis: Basis, terms: list[int], absent: list[int], family: Family
) -> dict[int, float]:
    """The p-value of each line that the terms do not span."""
    if not absent:
        return {}
    null = family.settle(linear_fit(design, basis, terms, Options(frozenset(terms), family=family)), EXACTLY)[0]
    lines = {v: columns for v in absent if (columns := basis.lines(v, whole=True))}
    scores = {v: Remainder.of(null, columns).in_turn([(0, [len(columns)])])[0] for v, columns in lines.items()}
    scores = {v: score for v, score in scores.items() if len(score.effects)}
    found = Errors(null, null.residual, null.scale, null.df).test(list(scores.values()))
    # A line has one resolution, so it pays nothing for the choice of one.
    return {v: 1.0 if null.is_exact else e.p_value / math.exp(RESOLUTION_PRICES[0]) for v, e in zip(scores, found)}


def _lacking(model: Model, v: int) -> list[str]:
    """The variable's terms, less those that only came along with the others and have been shrunk away."""
    fit, blocks = model.fit, blocks_of(model)
    keys = [key for key in blocks + [k for k in fit.terms if k.kind not in ("curve", "product")] if v in key.variables]
    keys = [key for key in keys if key in fit.terms and fit.term_edf(key) > 0.5] or keys[:1]
    return list(dict.fromkeys(term_name(model, key) for key in keys))


@serial_blas()
def _table(design: Design, source: Source, options: Options) -> pd.DataFrame:
    whole, candidates = _with_candidates(design, source)
    if not candidates:
        raise ValueError("formula: its terms use no column of data, so there is nothing to search.")
    basis, terms = Basis(whole), [whole.names.index(name) for name in design.names]
    lines = _absent_lines(whole, basis, terms, [v for v in candidates if v not in terms], options.family)
    share, others = 1 - _LINES_SHARE * bool(lines), frozenset(range(len(whole.variables))) - set(candidates)
    roles = replace(options, held=others & set(terms), omitted=others - set(terms), alpha=share * options.alpha)
    model, rows = identify(discover(whole, roles, basis, Relations()), source), []
    for v in candidates:
        of_line = lines.get(v, np.inf) * max(len(lines), 1) / _LINES_SHARE
        p_value = min(model.verdict.p_values.get(v, 1.0) / share, of_line)
        lacks = (
            _lacking(model, v) if v in model.verdict.nonlinear else [whole.names[v]] * bool(of_line <= options.alpha)
        )
        rows.append((p_value if p_value <= ENTRY else 1.0, lacks))
    return pd.DataFrame(rows, pd.Index([whole.names[v] for v in candidates], name="variable"), ["p_value", "lacks"])


def check_formula(
    formula: str,
    data: Any,
    *,
    alpha: float = Options.alpha,
    categorical: Any = None,
    weights: Any = None,
    groups: Any = None,
    absorb: Any = None,
    time: Any = None,
    family: Any = "gaussian",
    offset: Any = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> FormulaCheck:
    """Test a parametric model, such as ``"lwage ~ educ + exper + I(exper**2)"``, against any function of its variables.

    ``alpha``, below 0.5, is the level at which lacking terms are listed. The other options are those of
    ``fit_formula``. A formula runs as Python code, so never build one from text that you do not trust.
    """
    from plmstruct.data.formula import read_formula

    check_number(alpha, "alpha", 0, ENTRY)
    check_count(seed, "seed", 0)
    options = Options(alpha=float(alpha), seed=int(seed), family=Family.of(family), held_are_terms=True)
    row_options = RowOptions(weights=weights, groups=groups, absorb=absorb, time=time, offset=offset)
    design, source, *_ = read_formula(
        formula,
        data,
        callers_names(),
        row_options,
        categorical=categorical,
        missing=missing,
        family=options.family.name,
    )
    with progress_bar(progress, "plmstruct: checking the formula"):
        return FormulaCheck(formula, design.n, options.alpha, _table(design, source, options))
