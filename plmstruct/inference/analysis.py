"""Estimates with their errors under one covariance, as tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from plmstruct.arrays import TINY, Floats, Mask
from plmstruct.data.columns import read_covariate
from plmstruct.errors import check_number, listing, warn
from plmstruct.inference.covariance import Covariance
from plmstruct.inference.effects import Groups
from plmstruct.inference.model import Model
from plmstruct.inference.reduced_form import ReducedForm
from plmstruct.inference.study import Study
from plmstruct.inference.targets import Estimates
from plmstruct.inference.treatment import ESTIMANDS, MAX_UNMATCHED, overlap_notes

_MAX_GROUPS = 50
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
    return pd.DataFrame(columns, index, ["estimate", "std_err", "ci_lower", "ci_upper"])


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

    def wald(self, values: Floats, covariance: Floats) -> float:
        """The p-value of the F test that all these are zero."""
        errors = np.sqrt(covariance.diagonal()) + TINY
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(errors, errors))
        kept = eigenvalues > 1e-10
        squares = ((values / errors) @ eigenvectors[:, kept]) ** 2 / eigenvalues[kept]
        return float(special.fdtrc(len(squares), min(self.df, 1e9), squares.mean())) if len(squares) else np.nan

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

    @property
    def notes(self) -> list[str]:
        joints = self.slopes, self.nonlinear_slopes
        least = min(_FEW_UNITS, self.df / 2)
        few = [f"{label} ({df:.1f})" for joint in joints for label, df in zip(joint.labels, joint.df) if df < least]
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
        low, high = form.interval(alpha)
        (p_value,) = form.p_values(np.array([[1.0, 0.0]]))
        return pd.Series({"effective_f": form.effective_f, "ar_lower": low, "ar_upper": high, "ar_pvalue": p_value})

    def with_tests(self, joint: Joint, alpha: float) -> pd.DataFrame:
        """``table``, where an instrumented slope gets Anderson and Rubin's test if the instruments are weak."""
        table = self.table(joint, alpha)
        instrumented = self.study.instrumented
        if instrumented and instrumented.label in table.index and self.reduced_form and self.reduced_form.is_weak:
            # An empty set, which is NaN, says that the instruments disagree, and so rules out no slope.
            robust = self.first_stage(alpha).fillna({"ar_lower": -np.inf, "ar_upper": np.inf})
            table.loc[instrumented.label, ["ci_lower", "ci_upper", "p_value"]] = robust.drop("effective_f").to_numpy()
        return table

    def groups(self, by: Any) -> tuple[Groups, str]:
        """The rows in each group of a ``by=`` argument, and its name."""
        column = self.model.source.column(by, "by")
        if column.nunique() > _MAX_GROUPS:
            raise ValueError(
                f"by has {column.nunique():,} values; the limit is {_MAX_GROUPS}. Cut it into groups, as with pd.qcut."
            )
        variable, codes = read_covariate(column, str(column.name), categorical=True)
        return [(level, codes == j) for j, level in enumerate(variable.levels or ())], variable.name

    def _partial_table(self, joint: Joint, is_known: Mask, names: list[str] | None, alpha: float) -> pd.DataFrame:
        """With NaN for what the data cannot give. ``names`` are those of an index by groups."""
        table = self.table(joint, alpha)
        table[~is_known] = np.nan
        return table.set_axis(pd.MultiIndex.from_tuples(joint.labels, names=names)) if names else table

    def average_effects(self, alpha: float, by: Any = None, variables: Sequence[int] | None = None) -> pd.DataFrame:
        model = self.model
        groups, name = (None, "") if by is None else self.groups(by)
        chosen = sorted(model.verdict.nonlinear) if variables is None else variables
        if self.study.instrumented and model.treatment in chosen:
            raise ValueError("The effect of an instrumented treatment is its slope; see params and first_stage.")
        effects = self.study.average_effects([v for v in chosen if model.design.names[v] != name], groups)
        names = [name, "variable"] if groups else None
        table = self._partial_table(self.joint([effects.estimates]), effects.estimable, names, alpha)
        for label in table.index[~effects.estimable]:
            warn(f"{label} has no average effect: it is collinear or absorbed, or no row is left to average over.")
        # The rows run by variable and then by group; the table puts the group first.
        return table.iloc[np.argsort(np.arange(len(table)) % len(groups), kind="stable")] if groups else table

    def _p_equal(self, joint: Joint, positions: list[int]) -> float:
        differences = np.diff(np.eye(len(joint.labels))[positions], axis=0)
        return self.wald(differences @ joint.values, differences @ joint.covariance @ differences.T)

    def treatment_effects(self, alpha: float, by: Any = None) -> pd.DataFrame:
        if self.why_no_treatment_effects:
            raise ValueError(f"treatment_effects needs {self.why_no_treatment_effects}.")
        study = self.study
        arms = study.arms
        groups, name = (None, "") if by is None else self.groups(by)
        joint = self.joint([study.estimate(arms.targets(groups), arms.model.fit, study.adjusting(arms.undersmoothed))])
        unmatched = arms.unmatched(groups)
        is_known = unmatched <= MAX_UNMATCHED
        table = self._partial_table(joint, is_known, [name, "effect"] if groups else None, alpha)
        for note in overlap_notes(joint.labels, unmatched):
            warn(note)
        if groups:
            # The rows run by group and then by estimand.
            known = np.flatnonzero(is_known)
            kinds = range(len(ESTIMANDS))
            p_values = [self._p_equal(joint, known[known % len(ESTIMANDS) == kind].tolist()) for kind in kinds]
            table["p_equal"] = p_values * len(groups)
        return table

    @property
    def why_no_treatment_effects(self) -> str:
        model = self.model
        if model.treatment is None:
            return "treatment= in the fit"
        if self.study.instrumented:
            return "a fit without instruments; with them, the effect is the treatment's slope"
        if "response" not in model.likelihood.scales:
            return "a response that has a mean; under family='cox', the treatment's effect is its slope"
        margin = model.basis.margins[model.treatment]
        if margin.distinct + len(margin.far) != 2:
            return "a treatment with two values; see params and average_effects"
        is_identified = any(slope.variable == model.treatment for slope in model.slopes)
        return "" if is_identified else "a treatment that is identified"
