"""The identified model as one unpenalised regression of full rank."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats
from plmstruct.basis.functions import Column
from plmstruct.fitting.sample import Sample
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.model import Model
from plmstruct.results.spelling import Spelling, equals
from plmstruct.results.splines import Factors, Splines

_NEW, _NEEDED = 3e-5, 1e-9  # the least singular value that a stand-in may bring, and a column that the fit has kept
_LEAST_LENGTH = 10.0  # that a stand-in is taken to have
_ROWS_PER_COLUMN = 2  # at least, where the columns are stand-ins
_BRACKETED = 100  # terms; patsy's parser recurses once for each term of a sum


@dataclass(frozen=True)
class _Regression:
    """Terms whose columns, each over its length, are Q R. Q is kept in blocks, columns by rows."""

    terms: tuple[str, ...] = ()
    q: tuple[Floats, ...] = ()
    inverse: Floats = field(default_factory=lambda: np.empty((0, 0)))  # of R
    lengths: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def width(self) -> int:
        return len(self.lengths)

    def plus(self, term: str, columns: Floats, lengths: Floats, least: float) -> "_Regression | None":
        """None if the columns bring a singular value below about ``least``."""
        above, columns = [np.empty((0, len(columns)))], columns / lengths[:, None]
        for block in self.q:
            above.append(block @ columns.T)
            columns = columns - above[-1].T @ block
        q, r = np.linalg.qr(columns.T)
        if len(r) < len(columns) or not (np.abs(r.diagonal()) > least).all():
            return None
        added = np.vstack([-self.inverse @ np.vstack(above), np.eye(len(r))]) @ np.linalg.inv(r)
        if least * np.linalg.norm(added, axis=0).max() > 1:
            return None
        inverse = np.hstack([np.pad(self.inverse, ((0, len(r)), (0, 0))), added])
        return _Regression((*self.terms, term), (*self.q, q.T.copy()), inverse, np.append(self.lengths, lengths))


@dataclass(frozen=True)
class Ordinary:
    formula: str
    table: pd.DataFrame
    precomputed: list[str]


class _Builder:
    """Adds terms in turn, and leaves out each that those before it span. The largest absorbed factor stays absorbed."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.spelling = Spelling(model.design, model.source)
        self.splines, sample = Splines(model, self.spelling), model.fit.sample
        self.absorbed = sorted(range(len(model.design.absorb)), key=lambda j: -model.design.absorb[j].max())
        largest = tuple(model.design.absorb[j] for j in self.absorbed[:1]) or (np.zeros(sample.n, dtype=np.int64),)
        self.sample = Sample(replace(model.design, absorb=largest), model.basis, sample.response, sample.roots**2)
        self.regression, self._tried = _Regression(), set[frozenset[str]]()

    def _add(self, term: str, columns: Floats, needed: bool = False) -> bool:
        """Unless the fit has shown that they are ``needed``, the columns are stand-ins, with values of order one."""
        within, roots = np.array([self.sample.within(column) for column in columns]), self.sample.roots
        # What absorbing leaves of a constant column is rounding, and a spline's corner may barely touch the data.
        floor = 1e-6 * np.linalg.norm(columns * roots, axis=1) + (0 if needed else _LEAST_LENGTH * roots.mean())
        lengths = np.maximum(np.linalg.norm(within, axis=1), floor)
        larger = self.regression.plus(term, within, lengths, _NEEDED if needed else _NEW)
        self.regression = larger or self.regression
        return larger is not None

    def _add_product(self, factors: Factors, needed: bool = False) -> bool:
        if frozenset(factors) in self._tried:
            return False
        self._tried.add(frozenset(factors))
        n = self.sample.n
        parts = (np.asarray(self.spelling.evaluate(code), dtype=float).reshape(n, -1).T for code in factors)
        columns = reduce(lambda left, right: (left[:, None] * right).reshape(-1, n), parts)
        if not needed and _ROWS_PER_COLUMN * (self.regression.width + len(columns)) > n - self.sample.absorbed:
            return False
        return self._add(":".join(factors), columns, needed)

    def _add_columns(self, columns: Iterable[Column]) -> None:
        for column in columns:
            self._add_product(self.splines.of_column(column))

    def _add_either(self, choices: Iterable[tuple[Factors, Sequence[Factors]]]) -> None:
        for whole, singles in choices:
            for factors in () if self._add_product(whole) else singles:
                self._add_product(factors)

    def _add_factor(self, code: str, expected: Floats | None = None, reference: Any = None) -> bool:
        """As one term, if it has no empty level and, where its dummies are ``expected``, the same reference."""
        term, codes, count = self.spelling.factor(code, reference)
        dummies = (codes == np.arange(1, count)[:, None]) * 1.0
        if expected is None:
            return count > 1 and self._add(term, dummies)
        return count - 1 == len(expected) and not expected[:, codes == 0].any() and self._add(term, expected)

    def _add_absorbed(self, j: int) -> None:
        code = self.spelling.absorbed(j)
        if not self._add_factor(code):
            for level in pd.unique(self.spelling.evaluate(code)).tolist():
                self._add_product((self.spelling.number(f"(1 * {equals(code, level)})"),))

    def _add_lines(self, v: int) -> None:
        """Those of the variable's linear columns that the fit has kept."""
        model, variable = self.model, self.model.design.variables[v]
        lines = dict(zip(variable.labels, model.basis.lines(v, v in model.verdict.whole)))
        kept = {label: column for label, column in lines.items() if column in model.fit.fixed}
        is_linear, code = v not in model.verdict.nonlinear, self.spelling.code(v) if kept else ""
        whole = variable.linear_columns(model.design.values[v])
        if variable.levels and kept and kept == lines and self._add_factor(code, whole, variable.levels[0]):
            return
        for column in kept.values():
            factors = self.splines.of_column(column) if variable.levels else (self.spelling.number(code),)
            self._add_product(factors, needed=is_linear)

    def terms(self) -> list[str]:
        model, fit, verdict = self.model, self.model.fit, self.model.verdict
        for j in self.absorbed[1:]:
            self._add_absorbed(j)
        start = len(self.regression.terms)
        for v in sorted(verdict.order):
            if v not in verdict.nonlinear or not model.basis.can_curve(v):
                self._add_lines(v)
        self._add_columns(c for v in verdict.order for c in model.basis.far_levels(v) if c in fit.fixed)
        for kind in ("curve", "index"):
            self._add_either(self.splines.curve(key) for key in fit.terms if key.kind == kind)
        for v in sorted(verdict.nonlinear):  # a member of an index has no curve to hold its line
            if model.basis.can_curve(v):
                self._add_lines(v)
        for key, term in fit.terms.items():
            self._add_columns(() if key.kind in ("curve", "band", "index", "product") else term.columns)
        self._add_either(self.splines.products())
        first = [self.spelling.factor(self.spelling.absorbed(j))[0] for j in self.absorbed[:1]]
        return [*self.regression.terms[start:], *first, *self.regression.terms[:start]]


def _sum(terms: list[str]) -> str:
    if len(terms) <= 2 * _BRACKETED:
        return " + ".join(terms) or "1"
    return " + ".join(f"({_sum(terms[j : j + _BRACKETED])})" for j in range(0, len(terms), _BRACKETED))


def ordinary_model(analysis: Analysis) -> Ordinary:
    model = analysis.model
    if analysis.study.instrumented:
        raise ValueError(
            "A fit with instruments has no ordinary formula: least squares would treat the treatment as exogenous, "
            "and give a biased slope. Use res.effects for tables."
        )
    builder = _Builder(model)
    spelling, terms = builder.spelling, builder.terms()
    response = spelling.response()
    if model.family.is_linear and model.design.offset is not None:
        response = f"({response} - {spelling.offset()})"
    elif model.design.offset is not None:
        spelling.offset()
    return Ordinary(f"{spelling.number(response)} ~ {_sum(terms)}", spelling.table, spelling.precomputed)
