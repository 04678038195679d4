"""The methods that the result of a fit and the result of stage 2 share."""

from typing import Any

import numpy as np
import pandas as pd

from plmstruct.errors import position_of, positions_of
from plmstruct.inference.analysis import Joint
from plmstruct.inference.bands import PartialEffect
from plmstruct.inference.sensitivity import sensitivity
from plmstruct.inference.survival import proportional_hazards
from plmstruct.inference.treatment_effects import pre_trends, treatment_effects
from plmstruct.results.etable import LEVELS, TableColumn
from plmstruct.results.layout import Summary
from plmstruct.results.predicting import Predicting
from plmstruct.results.summary import summarise
from plmstruct.results.treatment_notes import contrast_of
from plmstruct.runtime import serial_blas
from plmstruct.terms.index import indices_among


class Estimating(Predicting):
    @property
    def _joint(self) -> Joint:
        """The estimates that are in ``params``."""
        return self._analysis.slopes

    @serial_blas()
    def average_effects(self, alpha: float = 0.05, *, by: Any = None, variables: Any = None) -> pd.DataFrame:
        """On the scale of the response: the mean derivative, steps included, or for a dummy or level the mean contrast.

        Under ``"cox"`` it is on the scale of the log hazard. The rows at a mass point with a jump are left out, and
        so are far values that were set aside.

        Parameters
        ----------
        by : a column name or an array, within whose groups the means are taken.
        variables : names, linear or not. Default: the nonlinear variables.
        """
        model = self._analysis.model
        chosen = None if variables is None else sorted(positions_of(variables, model.design.names, "variables"))
        return self._analysis.average_effects(alpha, by, chosen).drop(columns="p_value")

    @serial_blas()
    def partial_effect(
        self,
        name: str,
        grid: Any = None,
        alpha: float = 0.05,
        *,
        by: Any = None,
        derivative: bool = False,
        uniform: bool = False,
        reference: Any = None,
        scale: str = "link",
    ) -> pd.DataFrame:
        """One variable's curve with a band, indexed by its values. It averages zero over the data.

        Where the variable interacts, the curve accumulates its local effect among the rows near each value. A factor's
        levels are measured from the first.

        Parameters
        ----------
        by : a column name or an array; each of its groups gets a curve.
        derivative : give the curve's slope.
        uniform : make the band hold at every point of the grid at once.
        reference : the value or level at which the curve is zero.
        scale : ``"link"``, ``"response"``, or ``"ratio"`` for odds, rate or hazard ratios against the reference.
        """
        model = self._analysis.model
        effect = PartialEffect(
            analysis=self._analysis,
            v=position_of(name, model.design.names, "name"),
            reference=reference,
            derivative=derivative,
            uniform=uniform,
            scale=model.likelihood.scale_named(scale),
        )
        return effect.table(grid, alpha, by)

    @serial_blas()
    def treatment_effects(self, alpha: float = 0.05, *, by: Any = None, scale: str = "difference") -> pd.DataFrame:
        """The doubly robust ATE, ATT and overlap-weighted effect (ATO) of a two-valued treatment.

        Where groups and periods set the treatment, it is the ATT alone, by imputation from the untreated rows.

        Parameters
        ----------
        by : a column name or an array, within whose groups the effects are taken; ``p_equal`` tests that they are
            equal. For a treatment that starts and stays on, also ``"event_time"`` or ``"cohort"``.
        scale : ``"difference"`` or ``"ratio"`` of the two mean responses.
        """
        analysis = self._analysis
        table = treatment_effects(analysis, alpha, by, scale).drop(columns="p_value")

        @serial_blas()
        def to_list() -> list[TableColumn]:
            wider, narrower = (treatment_effects(analysis, level, by, scale) for level in LEVELS)
            return [TableColumn(analysis, wider, narrower, are_ratios=scale == "ratio")]

        model = analysis.model
        if model.treatment is not None and model.design.variables[model.treatment].has_text_levels:
            table.columns.name = contrast_of(model, model.treatment)
        object.__setattr__(table, "to_list", to_list)  # on a plain DataFrame, pandas would take it for a column
        return table

    @property
    @serial_blas()
    def pre_trends(self) -> pd.DataFrame:
        """For a treatment that starts and stays on, the gaps in the last periods before it; ``p_joint`` tests all."""
        table = pre_trends(self._analysis)
        if table is None:
            raise ValueError("pre_trends needs a treatment that units and periods set, with periods before its start.")
        return table

    @serial_blas()
    def sensitivity(self, q: float = 1.0, alpha: float = 0.05, *, benchmark: Any = None, k: float = 1.0) -> pd.Series:
        """How strong an omitted confounder must be to take the share ``q`` off the treatment's slope.

        With ``benchmark``, a control's name, also the slope that a confounder ``k`` times as strong would leave.
        """
        return sensitivity(self._analysis, q, alpha, benchmark, k)

    @property
    @serial_blas()
    def first_stage(self) -> pd.Series:
        """The effective F, Anderson and Rubin's 95% interval, Hansen's J, and each instrument's coefficient."""
        return self._analysis.first_stage()

    @serial_blas()
    def to_list(self) -> list[TableColumn]:
        """For maketables' ``ETable``, which calls it: the slopes, with the absorbed effects and any first stage."""
        wider, narrower = (self._analysis.with_tests(self._joint, level) for level in LEVELS)
        return [TableColumn(self._analysis, wider, narrower)]

    @property
    @serial_blas()
    def proportional_hazards(self) -> pd.DataFrame:
        """Under ``"cox"``, each variable's test that its effect does not change with time. A positive z: it grows."""
        if not self._analysis.model.design.follow_up:
            raise ValueError("proportional_hazards needs a fit with family='cox'.")
        return proportional_hazards(self._analysis.model)

    @property
    @serial_blas()
    def controls(self) -> dict[str, list[str]]:
        """For each variable, the selected terms that its estimates were adjusted for, beside the standing ones."""
        model = self._analysis.model
        selected = [term for term in self._analysis.study.controls.terms if term not in model.fit.terms]
        found = {}
        for v in sorted(model.verdict.nonlinear | {slope.variable for slope in model.slopes}):
            barred = model.barred(v)
            found[model.design.names[v]] = [t.label(model.fit) for t in selected if barred.isdisjoint(t.variables)]
        instrumented = self._analysis.study.instrumented
        if instrumented and model.treatment is not None:
            found[model.design.names[model.treatment]] = instrumented.equations.labels
        return found

    @property
    @serial_blas()
    def jumps(self) -> pd.DataFrame:
        """The height of each step, and of each mass point above its curve, on the scale of the link."""
        joint = self._analysis.joint([self._analysis.study.jumps])
        return self._analysis.table(joint, 0.05).drop(columns="p_value")

    @property
    @serial_blas()
    def indices(self) -> list[pd.DataFrame]:
        """For each index, its loadings in the variables' units, scaled so that ``standardised`` has length one."""
        analysis = self._analysis
        found = []
        for index in indices_among(analysis.model.fit.terms):
            joint = analysis.joint([analysis.study.loadings(index)])
            scales = index.scales(analysis.model.basis)
            table = analysis.table(joint, 0.05).drop(columns="p_value").div(scales, axis=0).rename_axis("variable")
            found.append(table.rename(columns={"estimate": "loading"}).assign(standardised=np.asarray(joint.values)))
        return found

    @serial_blas()
    def summary(self, alpha: float = 0.05, *, full: bool = False) -> Summary:
        """The structure, then the estimates with intervals at level ``1 - alpha``. Long tables fold unless ``full``."""
        return summarise(self._analysis, alpha, full)
