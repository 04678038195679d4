"""Is a parametric model enough? The search of ``fit``, run against the user's own terms.

The terms are held fixed, and the raw variables behind them are the candidates. The search needs every candidate's
line, so a line that the formula lacks is tested first, with a share of alpha.
"""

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
from plmstruct.discovery.options import Options
from plmstruct.discovery.scores import Remainder
from plmstruct.discovery.selector import ENTRY
from plmstruct.discovery.stage import discover
from plmstruct.discovery.start import linear_fit
from plmstruct.discovery.testing import weigh_evidence
from plmstruct.errors import check_count, check_number
from plmstruct.fitting.reml import Fit
from plmstruct.inference.identification import identify
from plmstruct.inference.model import Model
from plmstruct.likelihoods.choice import likelihood_of
from plmstruct.results.layout import Summary, Table
from plmstruct.results.names import shown_terms
from plmstruct.runtime import progress_bar, serial_blas
from plmstruct.terms.line import Line
from plmstruct.terms.multiplicity import RESOLUTION_SHARES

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


def _absent_lines(null: Fit, absent: list[int]) -> dict[int, float]:
    """The p-value of each of these variables' lines that the fit does not span."""
    blocks = [block for block in (Line((v,)).block(null.sample.basis) for v in absent) if block.columns]
    scores = [Remainder.of(null, [block]).alone(block) for block in blocks]
    scores = [own for own in scores if len(own.effects)]
    p_values = {}
    for own, evidence in zip(scores, weigh_evidence(null, scores)):
        # A line has one resolution, so it pays nothing for the choice of one.
        p_values[own.block.term.variables[0]] = 1.0 if null.is_exact else evidence.p_value * RESOLUTION_SHARES[0]
    return p_values


def _lacking(model: Model, v: int) -> list[str]:
    """The variable's terms, less those that only came along with the others and have been shrunk away."""
    fit = model.fit
    terms = shown_terms(model) + [term for term in fit.terms if term.section != "model"]
    own = [term for term in terms if v in term.variables]
    in_use = [term for term in own if term in fit.terms and fit.term_edf(term) > 0.5]
    return list(dict.fromkeys(term.label(fit) for term in in_use or own[:1]))


@serial_blas()
def _table(design: Design, source: Source, options: Options) -> pd.DataFrame:
    whole, candidates = _with_candidates(design, source)
    if not candidates:
        raise ValueError("formula: its terms use no column of data, so there is nothing to search.")
    basis = Basis(whole)
    terms = [whole.names.index(name) for name in design.names]
    null = linear_fit(whole, basis, terms, replace(options, held=frozenset(terms))).exactly_converged()
    lines = _absent_lines(null, [v for v in candidates if v not in terms])

    share = 1 - _LINES_SHARE if lines else 1.0
    others = frozenset(range(len(whole.variables))) - set(candidates)
    roles = replace(options, held=others & set(terms), omitted=others - set(terms), alpha=share * options.alpha)
    model = identify(discover(whole, roles, basis, Relations()), source)
    rows = []
    for v in candidates:
        of_line = lines[v] * len(lines) / _LINES_SHARE if v in lines else np.inf
        p_value = min(model.verdict.p_values.get(v, 1.0) / share, of_line)
        lacks = [whole.names[v]] if of_line <= options.alpha else []
        rows.append(
            (p_value if p_value <= ENTRY else 1.0, _lacking(model, v) if v in model.verdict.nonlinear else lacks)
        )
    return pd.DataFrame(rows, pd.Index([whole.names[v] for v in candidates], name="variable"), ["p_value", "lacks"])


def check_formula(
    formula: str,
    data: Any,
    *,
    alpha: float = Options.alpha,
    categorical: Any = None,
    weights: Any = None,
    groups: Any = None,
    strata: Any = None,
    absorb: Any = None,
    time: Any = None,
    family: Any = "gaussian",
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    event: Any = None,
    entry: Any = None,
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
    options = Options(alpha=float(alpha), seed=int(seed), likelihood=likelihood_of(family), held_are_terms=True)
    row_options = RowOptions.among(locals())
    design, source, *_ = read_formula(
        formula,
        data,
        callers_names(),
        row_options,
        categorical=categorical,
        missing=missing,
        likelihood=options.likelihood,
    )
    with progress_bar(progress, "plmstruct: checking the formula"):
        return FormulaCheck(formula, design.n, options.alpha, _table(design, source, options))
