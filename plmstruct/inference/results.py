"""What stage 2 returns: the slopes, with predictions and the effects of the nonlinear variables."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats
from plmstruct.data.columns import encode
from plmstruct.errors import position_of, warn, warn_if_outside
from plmstruct.inference.effects import Dependence
from plmstruct.inference.slopes import SlopeResults
from plmstruct.runtime import serial_blas
from plmstruct.sieve.basis import NumericBasis

if TYPE_CHECKING:
    from plmstruct.report.layout import Summary

_GRID_POINTS = 100
_HELD = "its curve is held at the nearest end"


class AverageEffects(NamedTuple):
    values: Floats
    errors: Floats
    labels: pd.Index
    notes: list[str]


class PLMResults(SlopeResults):
    """The slopes of ``y = x_L'b + h(x_N) + e``. Residuals, fit statistics and predictions describe the whole model.

    ``unidentified`` maps each column without an estimate to the reason.
    """

    def predict(self, exog: Any = None) -> Any:
        """Without absorbed effects. A Series for pandas input, else an array; NaN where a value is missing."""
        identified, dictionary = self._identified, self._identified.sample.dictionary
        with serial_blas():
            if exog is None:
                return self._on_rows(identified.predict(identified.sample.design.values))
            values, index = self._source.encode(exog)
            complete = ~np.isnan(values).any(axis=0)
            values = values if complete.all() else values.compress(complete, axis=1)
            for v in sorted(identified.verdict.nonlinear):
                warn_if_outside(values[v], dictionary.bases[v].span, self._source.variables[v].name, _HELD)
            out = np.full(len(index), np.nan)
            out[complete] = identified.predict(values)
        return pd.Series(out, index) if isinstance(exog, pd.DataFrame) else out

    @cached_property
    def _average_effects(self) -> AverageEffects:
        identified, variables = self._identified, self._source.variables
        nonlinear = sorted(identified.verdict.nonlinear)
        labels = pd.Index([label for v in nonlinear for label in variables[v].labels], dtype=str)
        if not nonlinear:
            return AverageEffects(np.empty(0), np.empty(0), labels, [])
        owners = np.repeat(nonlinear, [len(variables[v].labels) for v in nonlinear])
        sampling, starts = np.empty((len(labels), identified.sample.n)), np.searchsorted(owners, nonlinear)
        with identified.sample.lock, serial_blas():
            dependences = [Dependence(identified, v, self._source.products) for v in nonlinear]
            functionals = np.vstack([each.average_effects(sampling[at:]) for each, at in zip(dependences, starts)])
            estimable = identified.fit.is_estimable(functionals) & functionals.any(axis=1)
        found = self._estimate(functionals, owners, sampling)
        notes = [
            f"{label} has no average effect: it is collinear or absorbed, or has an empty cell with a partner."
            for label in labels[~estimable]
        ]
        notes += filter(None, (each.mass_point_note() for each in dependences))
        for note in notes:
            warn(note)
        values, errors = np.where(estimable, [found.values, np.sqrt(found.covariance.diagonal())], np.nan)
        return AverageEffects(values, errors, labels, notes)

    def average_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """For each nonlinear variable, the average derivative; for a dummy or factor level, the average contrast."""
        effects = self._average_effects
        return self._table(effects.values, effects.errors, effects.labels, alpha)

    def partial_effect(self, name: str, grid: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """The response as one variable moves, averaged over the others, with a pointwise band; indexed by its values.

        The curve averages zero over the data. A factor's levels are measured from the reference.
        """
        identified = self._identified
        v = position_of(name, identified.sample.design.names, "name")
        variable, basis = self._source.variables[v], identified.sample.dictionary.bases[v]
        with serial_blas():
            dependence = Dependence(identified, v, self._source.products)
        if not len(dependence.columns):
            raise ValueError(f"{name!r} has no estimate; see the attribute unidentified.")
        if isinstance(basis, NumericBasis):
            default = np.linspace(*basis.span, _GRID_POINTS) if basis.support is None else basis.support
            given = pd.Series(default if grid is None else grid if np.ndim(grid) == 1 else np.ravel(grid))
            points = encode(given, variable)
            labels: Any = points if given.dtype.kind in "iub" else given
            if not np.isfinite(points).all():
                raise ValueError("grid must hold finite numbers.")
            if v in identified.verdict.nonlinear or not all(carrier.is_straight for carrier in dependence.carriers):
                warn_if_outside(points, basis.span, variable.name, _HELD)
        elif grid is not None:
            raise ValueError(f"grid does not apply to the factor {name!r}.")
        else:
            points, labels = np.arange(basis.width + 1.0), variable.levels
        with identified.sample.lock, serial_blas():
            loadings, functionals = dependence.profile(points)
            if v in identified.verdict.nonlinear and not identified.fit.is_estimable(loadings @ functionals).all():
                warn(f"The linear part of {name!r} is not identified: the curve is known only up to a straight line.")
        found = self._estimate(functionals, np.full(len(functionals), v))
        errors = np.sqrt(np.maximum(((loadings @ found.covariance) * loadings).sum(axis=1), 0))
        return self._table(loadings @ found.values, errors, pd.Index(labels, name=variable.name), alpha)

    def summary(self, alpha: float = 0.05) -> "Summary":
        from plmstruct.report.summary import summarise

        return summarise(self, alpha)
