"""The methods that the result of a fit and the result of stage 2 share."""

from typing import Any

import numpy as np
import pandas as pd

from plmstruct.errors import position_of, positions_of
from plmstruct.inference.bands import PartialEffect
from plmstruct.inference.survival import proportional_hazards
from plmstruct.results.layout import Summary
from plmstruct.results.predicting import Predicting
from plmstruct.results.summary import summarise
from plmstruct.runtime import serial_blas
from plmstruct.terms.index import indices_among


class Estimating(Predicting):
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
    def treatment_effects(self, alpha: float = 0.05, *, by: Any = None) -> pd.DataFrame:
        """The doubly robust ATE, ATT and overlap-weighted effect (ATO) of a two-valued treatment.

        With ``by``, a column name or an array, within its groups; ``p_equal`` then tests that the groups' are equal.
        """
        return self._analysis.treatment_effects(alpha, by).drop(columns="p_value")

    @property
    @serial_blas()
    def first_stage(self) -> pd.Series:
        """The instruments' effective F, and the Anderson-Rubin 95% interval and p-value for the treatment's slope."""
        return self._analysis.first_stage()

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
