"""Estimates with their errors under one covariance, as tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from plmstruct.arrays import Floats, Mask
from plmstruct.data.columns import Variable, read_covariate
from plmstruct.errors import check_number, warn
from plmstruct.inference.covariance import Covariance
from plmstruct.inference.effects import Groups
from plmstruct.inference.instruments import ReducedForm
from plmstruct.inference.model import Model
from plmstruct.inference.study import Study
from plmstruct.inference.targets import Estimates
from plmstruct.inference.treatment import ESTIMANDS, MOST_UNMATCHED, overlap_notes

FEW_CLUSTERS = 10
_MOST_GROUPS = 50


@dataclass(frozen=True)
class Joint:
    """Estimates and their covariance. ``order`` gives each one's position among those of ``parts``."""

    labels: list
    values: Floats
    covariance: Floats
    lone: Mask  # whether one or two clusters carry it
    parts: list[Estimates]
    order: list[int]

    @property
    def errors(self) -> Floats:
        return np.sqrt(self.covariance.diagonal().clip(0))


@dataclass(frozen=True, eq=False)
class Analysis:
    study: Study
    covariance: Covariance
    use_t: bool = True

    @property
    def model(self) -> Model:
        return self.study.model

    @property
    def df(self) -> float:
        return self.covariance.df if self.use_t else np.inf

    def joint(self, parts: Sequence[Estimates], in_column_order: bool = False) -> Joint:
        parts = [part for part in parts if part.labels]
        labels, (matrix, lone) = [label for part in parts for label in part.labels], self.covariance.matrix(parts)
        order, start = list(range(len(labels))), 0
        for part in parts:
            own = slice(start, start := start + len(part.labels))
            matrix[own, own] += 0 if part.bias is None else part.bias @ part.bias.T
        if in_column_order:
            places = {
                label: j for j, label in enumerate(name for v in self.model.design.variables for name in v.labels)
            }
            order.sort(key=lambda j: places[labels[j]])
        values = np.concatenate([np.empty(0), *(part.values for part in parts)])[order]
        return Joint([labels[j] for j in order], values, matrix[order][:, order], lone[order], parts, order)

    def critical(self, alpha: float) -> float:
        check_number(alpha, "alpha", 0, 1)
        return float(special.stdtrit(self.df, 1 - alpha / 2) if self.use_t else special.ndtri(1 - alpha / 2))

    def p_values(self, t_values: Any) -> Any:
        return 2 * (special.stdtr(self.df, -np.abs(t_values)) if self.use_t else special.ndtr(-np.abs(t_values)))

    def table(
        self, values: Floats, errors: Floats, index: Any, alpha: float, critical: float | None = None
    ) -> pd.DataFrame:
        margin = (critical or self.critical(alpha)) * errors
        columns = ["estimate", "std_err", "ci_lower", "ci_upper"]
        return pd.DataFrame(np.column_stack([values, errors, values - margin, values + margin]), index, columns)

    def wald(self, values: Floats, covariance: Floats) -> float:
        """The p-value of the test that all these are zero."""
        scales = np.sqrt(covariance.diagonal()) + 1e-300
        sizes, axes = np.linalg.eigh(covariance / np.outer(scales, scales))
        parts = ((values / scales) @ axes)[sizes > 1e-10] ** 2 / sizes[sizes > 1e-10]
        return float(special.fdtrc(len(parts), min(self.df, 1e9), parts.mean())) if len(parts) else np.nan

    @cached_property
    def slopes(self) -> Joint:
        found = self.joint(self.study.slopes, in_column_order=True)
        for note in self._slope_notes(found):
            warn(note)
        return found

    @cached_property
    def nonlinear_slopes(self) -> Joint:
        return self.joint(self.study.nonlinear_slopes, in_column_order=True)

    @cached_property
    def all_slopes(self) -> Joint:
        found = self.joint([*self.study.slopes, *self.study.nonlinear_slopes], in_column_order=True)
        for note in self._slope_notes(found):
            warn(note)
        return found

    def _slope_notes(self, *parts: Joint) -> list[str]:
        notes = []
        if (count := min(self.covariance.counts, default=FEW_CLUSTERS)) < FEW_CLUSTERS:
            notes.append(
                f"Standard errors rest on only {count} clusters. If rows are independent, use fit_plm(cov_type='HC3')."
            )
        elif lone := [label for part in parts for label, is_lone in zip(part.labels, part.lone) if is_lone]:
            notes.append(
                f"One or two clusters carry the evidence on {', '.join(lone)}: the standard error is unreliable."
            )
        if self.study.instrumented and self.reduced_form:
            notes += self.reduced_form.notes(self.study.instrumented.label)
        return notes

    @cached_property
    def reduced_form(self) -> ReducedForm | None:
        return self.study.instrumented.reduced_form(self.covariance) if self.study.instrumented else None

    @property
    def is_weak(self) -> bool:
        return self.reduced_form is not None and self.reduced_form.is_weak

    def first_stage(self, alpha: float = 0.05) -> pd.Series:
        if self.reduced_form is None:
            raise ValueError("first_stage needs instruments= in the fit.")
        low, high = self.reduced_form.interval(alpha)
        p_value = self.reduced_form.p_values(np.array([[1.0, 0.0]]))[0]
        return pd.Series(
            {"effective_f": self.reduced_form.effective_f, "ar_lower": low, "ar_upper": high, "ar_pvalue": p_value}
        )

    def with_tests(self, joint: Joint, alpha: float) -> pd.DataFrame:
        """A table with p-values too. An instrumented slope gets Anderson and Rubin's if the instruments are weak."""
        table = self.table(joint.values, joint.errors, pd.Index(joint.labels, dtype=str), alpha)
        table["p_value"] = self.p_values(joint.values / (joint.errors + 1e-300))
        if self.is_weak and self.study.instrumented and (label := self.study.instrumented.label) in table.index:
            robust = self.first_stage(alpha).fillna({"ar_lower": -np.inf, "ar_upper": np.inf})
            table.loc[label, ["ci_lower", "ci_upper", "p_value"]] = robust[
                ["ar_lower", "ar_upper", "ar_pvalue"]
            ].to_numpy()
        return table

    def groups(self, by: Any) -> tuple[Groups, str]:
        """The rows in each group of a ``by=`` argument, and its name."""
        column = self.model.source.column(by, "by")
        if column.nunique() > _MOST_GROUPS:
            raise ValueError(
                f"by has {column.nunique():,} values; the limit is {_MOST_GROUPS}. Cut it into groups, as with pd.qcut."
            )
        variable: Variable
        variable, codes = read_covariate(column, str(column.name), categorical=True)
        return [(level, codes == j) for j, level in enumerate(variable.levels or ())], variable.name

    @property
    def notes(self) -> list[str]:
        return self._slope_notes(self.slopes, self.nonlinear_slopes)

    def average_effects(self, alpha: float, by: Any = None, variables: Sequence[int] | None = None) -> pd.DataFrame:
        groups, name = (None, "") if by is None else self.groups(by)
        chosen = sorted(self.model.verdict.nonlinear) if variables is None else variables
        if self.study.instrumented and self.model.verdict.options.treatment in chosen:
            raise ValueError("The effect of an instrumented treatment is its slope; see params and first_stage.")
        effects = self.study.average_effects([v for v in chosen if self.model.design.names[v] != name], groups)
        labels = effects.estimates.labels
        index = (
            pd.Index(labels, dtype=str)
            if groups is None
            else pd.MultiIndex.from_tuples(labels, names=[name, "variable"])
        )
        for label in index[~effects.estimable]:
            warn(f"{label} has no average effect: it is collinear or absorbed, or no row is left to average over.")
        joint = self.joint([effects.estimates])
        values, errors = np.where(effects.estimable, [joint.values, joint.errors], np.nan)
        table = self.table(values, errors, index, alpha)
        return table.iloc[np.argsort(np.arange(len(table)) % len(groups), kind="stable")] if groups else table

    def treatment_effects(self, alpha: float, by: Any = None) -> pd.DataFrame:
        if why := self.why_no_treatment_effects:
            raise ValueError(f"treatment_effects needs {why}.")
        arms, (groups, name) = self.study.arms, (None, "") if by is None else self.groups(by)
        targets, unmatched = arms.targets(groups), arms.unmatched(groups)
        supported = unmatched <= MOST_UNMATCHED
        joint = self.joint([self.study.estimate(targets, arms.model.fit, arms.loose)])
        index = (
            pd.Index(joint.labels)
            if groups is None
            else pd.MultiIndex.from_tuples(joint.labels, names=[name, "effect"])
        )
        values, errors = np.where(supported, [joint.values, joint.errors], np.nan)
        table = self.table(values, errors, index, alpha)
        for note in overlap_notes(joint.labels, unmatched):
            warn(note)
        if groups is not None:
            p_values = []
            for first in range(len(ESTIMANDS)):
                at = [j for j in range(first, len(table), len(ESTIMANDS)) if supported[j]]
                gaps = np.diff(np.eye(len(table))[at], axis=0)
                p_values.append(self.wald(gaps @ joint.values, gaps @ joint.covariance @ gaps.T))
            table["p_equal"] = p_values * len(groups)
        return table

    @property
    def why_no_treatment_effects(self) -> str:
        model, v = self.model, self.model.verdict.options.treatment
        if v is None:
            return "treatment= in the fit"
        if self.study.instrumented:
            return "a fit without instruments; with them, the effect is the treatment's slope"
        if model.basis.margins[v].distinct + len(model.basis.margins[v].far) != 2:
            return "a treatment with two values; see params and average_effects"
        return "" if any(slope.variable == v for slope in model.slopes) else "a treatment that is identified"
