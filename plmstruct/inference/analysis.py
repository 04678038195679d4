"""Estimates with their errors under one covariance, as tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from plmstruct.arrays import TINY, Floats, Mask
from plmstruct.data.columns import read_levels
from plmstruct.errors import check_number, listing, warn
from plmstruct.inference.covariance import Covariance
from plmstruct.inference.effects import Groups
from plmstruct.inference.model import Model
from plmstruct.inference.reduced_form import ReducedForm
from plmstruct.inference.study import Study
from plmstruct.inference.targets import Estimates
from plmstruct.limits import MAX_GROUP_CELLS, MAX_GROUPS

COLUMNS = ["estimate", "std_err", "ci_lower", "ci_upper"]
_LEAST_DF = 2
_FEW_UNITS = 10
_LARGEST_LOG = 300


@dataclass(frozen=True, kw_only=True)
class Joint:
    """Estimates and their covariance. ``order`` gives each one's position among those of ``parts``."""

    labels: list
    values: Floats
    covariance: Floats
    units: Floats  # the effective number of rows or clusters behind each
    df: Floats  # of each one's t test
    parts: list[Estimates]
    order: list[int]

    @property
    def errors(self) -> Floats:
        return np.sqrt(self.covariance.diagonal().clip(0))

    @property
    def p_values(self) -> Floats:
        return 2 * special.stdtr(self.df, -np.abs(self.values) / (self.errors + TINY))


def interval_table(values: Floats, errors: Floats, critical: Any, index: pd.Index) -> pd.DataFrame:
    columns = np.column_stack([values, errors, values - critical * errors, values + critical * errors])
    return pd.DataFrame(columns, index, COLUMNS)


def as_ratios(table: pd.DataFrame) -> pd.DataFrame:
    """The exponentials of the estimates and of their limits. The errors are by the delta method."""
    ratios = np.exp(table[["estimate", "ci_lower", "ci_upper"]].clip(upper=_LARGEST_LOG))
    return table.assign(**ratios, std_err=ratios["estimate"] * table["std_err"])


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
        """The covariance is the sandwich, plus that of each part's smoothing bias."""
        parts = [part for part in parts if part.labels]
        labels = [label for part in parts for label in part.labels]
        matrix, units = np.empty((0, 0)), np.empty(0)
        if parts:
            matrix, units = self.covariance.with_few_units(parts)
            biases = [np.zeros((len(part.labels), 1)) if part.bias is None else part.bias for part in parts]
            matrix += linalg.block_diag(*(bias @ bias.T for bias in biases))
        df = (
            units.clip(_LEAST_DF, self.df)
            if self.use_t and self.covariance.has_own_df
            else np.full(len(units), self.df)
        )
        order = list(range(len(labels)))
        if in_column_order:
            places = {label: j for j, label in enumerate(self.model.design.labels)}
            order.sort(key=lambda j: places[labels[j]])
        return Joint(
            labels=[labels[j] for j in order],
            values=np.concatenate([np.empty(0), *(part.values for part in parts)])[order],
            covariance=matrix[order][:, order],
            units=units[order],
            df=df[order],
            parts=parts,
            order=order,
        )

    def critical(self, alpha: float, df: Floats | None = None) -> Any:
        """Of a t test; on infinite degrees of freedom, of the normal one."""
        check_number(alpha, "alpha", 0, 1)
        return special.stdtrit(self.df if df is None else df, 1 - alpha / 2)

    def table(self, joint: Joint, alpha: float) -> pd.DataFrame:
        """With p-values too."""
        index = pd.Index(joint.labels, dtype=None if joint.labels else str)
        table = interval_table(joint.values, joint.errors, self.critical(alpha, joint.df), index)
        return table.assign(p_value=joint.p_values)

    def wald(self, values: Floats, covariance: Floats, df: float) -> float:
        """The p-value of the F test that all these are zero."""
        errors = np.sqrt(covariance.diagonal()) + TINY
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(errors, errors))
        kept = eigenvalues > 1e-10
        squares = ((values / errors) @ eigenvectors[:, kept]) ** 2 / eigenvalues[kept]
        return float(special.fdtrc(len(squares), min(df, 1e9), squares.mean())) if len(squares) else np.nan

    def _with_warnings(self, parts: Sequence[Estimates]) -> Joint:
        found = self.joint(parts, in_column_order=True)
        for note in self._slope_notes(found):
            warn(note)
        return found

    @cached_property
    def slopes(self) -> Joint:
        return self._with_warnings(self.study.slopes)

    @cached_property
    def nonlinear_slopes(self) -> Joint:
        return self.joint(self.study.nonlinear_slopes, in_column_order=True)

    @cached_property
    def all_slopes(self) -> Joint:
        return self._with_warnings([*self.study.slopes, *self.study.nonlinear_slopes])

    def _slope_notes(self, *joints: Joint) -> list[str]:
        notes = list(self.covariance.dependence.caveats)
        labels = np.concatenate([joint.labels for joint in joints])
        fragile = labels[self.covariance.rests_on_two_clusters(np.concatenate([joint.units for joint in joints]))]
        if len(fragile) and not notes:
            names = ", ".join(fragile)
            notes.append(f"One or two clusters carry the evidence on {names}: the standard error is unreliable.")
        if self.study.instrumented and self.reduced_form:
            notes += self.reduced_form.notes(self.study.instrumented.label)
        return notes

    def notes(self, shown: list | None = None) -> list[str]:
        """On all the slopes, or on those ``shown`` of ``slopes``."""
        joints = (self.slopes, self.nonlinear_slopes) if shown is None else (self.slopes,)
        least = min(_FEW_UNITS, self.df / 2)
        by_label = {label: df for joint in joints for label, df in zip(joint.labels, joint.df)}
        few = [f"{label} ({by_label[label]:.1f})" for label in shown or by_label if by_label[label] < least]
        notes = self._slope_notes(*joints)
        if few:
            notes.append(f"A few rows or clusters carry these slopes, so their t tests have few df: {listing(few)}.")
        return notes

    @cached_property
    def reduced_form(self) -> ReducedForm | None:
        return self.study.instrumented.reduced_form(self.covariance) if self.study.instrumented else None

    def first_stage(self, alpha: float = 0.05) -> pd.Series:
        form = self.reduced_form
        if form is None:
            raise ValueError("first_stage needs instruments= in the fit.")
        assert self.study.instrumented
        low, high = form.interval(alpha)
        (p_value,) = form.p_values(np.array([[1.0, 0.0]]))
        found = {"effective_f": form.effective_f, "ar_lower": low, "ar_upper": high, "ar_pvalue": p_value}
        found |= dict(zip(["hansen_j", "hansen_pvalue"], form.hansen()))
        for name, row in self.stage(1, alpha).iterrows():
            found |= {f"coef[{name}]": row.estimate, f"std_err[{name}]": row.std_err}
        return pd.Series(found)

    def stage(self, equation: int, alpha: float) -> pd.DataFrame:
        """The instruments' coefficients: for 0 in the reduced form, and for 1 in the first stage."""
        instrumented = self.study.instrumented
        assert instrumented and self.reduced_form
        whitener = instrumented.whitener
        values = self.reduced_form.coefficients[equation] @ whitener
        covariance = whitener.T @ self.reduced_form.sandwiches[equation] @ whitener
        names = list(self.model.source.instrument_names)
        df = np.full(len(names), self.df)
        joint = Joint(labels=names, values=values, covariance=covariance, units=df, df=df, parts=[], order=[])
        return self.partial_table(joint, np.count_nonzero(whitener, axis=0) > 0, None, alpha)

    def with_tests(self, joint: Joint, alpha: float) -> pd.DataFrame:
        """``table``, where an instrumented slope gets Anderson and Rubin's test if the instruments are weak."""
        table = self.table(joint, alpha)
        instrumented = self.study.instrumented
        if instrumented and instrumented.label in table.index and self.reduced_form and self.reduced_form.is_weak:
            # An empty set, which is NaN, says that the instruments disagree, and so rules out no slope.
            form = self.reduced_form
            limits = np.where(np.isnan(form.interval(alpha)), [-np.inf, np.inf], form.interval(alpha))
            p_value = form.p_values(np.array([[1.0, 0.0]]))
            table.loc[instrumented.label, ["ci_lower", "ci_upper", "p_value"]] = np.append(limits, p_value)
        return table

    def groups(self, by: Any, count: int = 0, among: Mask | None = None) -> tuple[Groups, str]:
        """The rows in each group of a ``by=`` argument, and its name. Several names give their combinations.

        Each group will get ``count`` estimates at once.
        """
        source = self.model.source
        if isinstance(by, list) and by and all(isinstance(name, str) and source.has(name) for name in by):
            parts = pd.concat([source.column(name, "by") for name in by], axis=1)
            column = parts.astype(str).agg(", ".join, axis=1).where(parts.notna().all(axis=1)).rename(", ".join(by))
        else:
            column = source.column(by, "by")
        rows = np.arange(len(column)) if among is None else np.flatnonzero(among)
        column = column.iloc[rows]
        if not 0 < column.nunique() <= MAX_GROUPS:
            raise ValueError(
                f"by has {column.nunique():,} values; the limit is {MAX_GROUPS}. Cut it into groups, as with pd.qcut."
            )
        cells = count * column.nunique() * self.model.design.n
        if cells > MAX_GROUP_CELLS:
            raise ValueError(
                f"by asks for {count * column.nunique():,} estimates on {self.model.design.n:,} rows, and their "
                f"product is limited to {MAX_GROUP_CELLS:,}. Take a few groups at a time, with NaN for the others."
            )
        levels, codes = read_levels(column, str(column.name))
        on_all_rows = np.full(self.model.design.n, np.nan)
        on_all_rows[rows] = codes
        return [(level, on_all_rows == j) for j, level in enumerate(levels)], str(column.name)

    def partial_table(self, joint: Joint, is_known: Mask, names: list[str] | None, alpha: float) -> pd.DataFrame:
        """With NaN for what the data cannot give. ``names`` are those of an index by groups."""
        table = self.table(joint, alpha)
        table[~is_known] = np.nan
        return table.set_axis(pd.MultiIndex.from_tuples(joint.labels, names=names)) if names else table

    def average_effects(self, alpha: float, by: Any = None, variables: Sequence[int] | None = None) -> pd.DataFrame:
        model = self.model
        chosen = sorted(model.verdict.nonlinear) if variables is None else variables
        count = sum(len(model.design.variables[v].labels) for v in chosen)
        groups, name = (None, "") if by is None else self.groups(by, count)
        if self.study.instrumented and model.treatment in chosen:
            raise ValueError("The effect of an instrumented treatment is its slope; see params and first_stage.")
        effects = self.study.average_effects([v for v in chosen if model.design.names[v] != name], groups)
        names = [name, "variable"] if groups else None
        table = self.partial_table(self.joint([effects.estimates]), effects.estimable, names, alpha)
        for label in table.index[~effects.estimable]:
            warn(f"{label} has no average effect: it is collinear, absorbed or separated, or has no rows.")
        # The rows run by variable and then by group; the table puts the group first.
        return table.iloc[np.argsort(np.arange(len(table)) % len(groups), kind="stable")] if groups else table
