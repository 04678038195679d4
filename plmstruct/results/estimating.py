"""The methods that the result of a fit and the result of stage 2 share."""

from typing import Any

import numpy as np
import pandas as pd

from plmstruct.data import columns, naming, tables
from plmstruct.errors import check_choice, position_of, positions_of
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.bands import PartialEffect
from plmstruct.results.layout import Summary
from plmstruct.results.summary import summarise
from plmstruct.runtime import serial_blas
from plmstruct.terms.index import indices_among


class Estimating:
    _analysis: Analysis

    @serial_blas()
    def predict(self, X: Any = None, *, offset: Any = None) -> Any:
        """The mean response, without absorbed effects. A Series for a pandas table, else an array.

        A fit with an offset needs one here too, unless ``X`` holds the column that it was named after.
        """
        study = self._analysis.study
        source = study.model.source
        design = study.model.design
        if X is None:
            own = design.offsets
            v = study.model.treatment
            if study.instrumented and v is not None:  # the structural model has the treatment in its offset
                own = own - study.instrumented.slope * design.variables[v].linear_columns(design.values[v])[0]
            return pd.Series(study.predictor(design.values, own, quiet=True), source.index[source.kept])
        values, index = source.encode(X)
        if offset is None and source.offset_name is not None:
            if not tables.has_names(X) or source.offset_name not in tables.named_frame(X, "X").columns:
                raise ValueError("The model has an offset, so predict needs offset=; give 0 for a rate.")
            offset = source.offset_name
        if offset is not None and not isinstance(offset, int | float):
            given = naming.resolve(offset, tables.named_frame(X, "X"), "offset")[0]
            offset = columns.read_numbers(
                tables.Aligner(X, pd.DataFrame(index=index)).column(given, "offset"), "offset"
            )
        out = study.predictor(values, 0.0 if offset is None else offset)
        return pd.Series(out, index) if isinstance(X, pd.DataFrame) else out

    @serial_blas()
    def average_effects(self, alpha: float = 0.05, *, by: Any = None, variables: Any = None) -> pd.DataFrame:
        """On the scale of the response: the mean derivative, steps included, or for a dummy or level the mean contrast.

        The rows at a mass point with a jump are left out, and so are far values that were set aside.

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
        scale : ``"link"`` or ``"response"``.
        """
        check_choice(scale, ("link", "response"), "scale")
        model = self._analysis.model
        effect = PartialEffect(
            analysis=self._analysis,
            v=position_of(name, model.design.names, "name"),
            reference=reference,
            derivative=derivative,
            uniform=uniform,
            on_response=scale == "response" and not model.likelihood.has_identity_link,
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
