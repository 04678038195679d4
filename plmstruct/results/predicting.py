"""Predictions for the user's rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Ints
from plmstruct.data import columns, naming, tables
from plmstruct.data.design import Source
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.bands import prediction_errors
from plmstruct.inference.survival import survival
from plmstruct.runtime import serial_blas


@dataclass(frozen=True)
class _NewRows:
    """A table to predict for, and the options that go with its rows."""

    X: Any
    index: pd.Index

    def _columns(self, data: Any, option: str) -> list[pd.Series]:
        resolved = naming.resolve(data, tables.named_frame(self.X, "X"), option)[0]
        return tables.Aligner(self.X, pd.DataFrame(index=self.index)).columns(resolved, option)

    def has(self, name: Any) -> bool:
        return tables.has_names(self.X) and name in naming.available(tables.named_frame(self.X, "X"))

    def numbers(self, data: Any, option: str) -> Floats:
        if np.isscalar(data) and not isinstance(data, str):
            return np.full(len(self.index), data, dtype=float)
        return columns.read_numbers(self._columns(data, option)[0], option)

    def offsets(self, source: Source, given: dict[str, Any]) -> Floats:
        """What is given replaces all of the fit's own. Otherwise those come from the columns that the fit named."""
        if not given:
            given = {option: name for option, name in source.given.items() if option in ("offset", "exposure")}
            for option in (option for option, name in given.items() if not self.has(name)):
                neutral = 0 if option == "offset" else 1
                raise ValueError(f"The model has an {option}, so predict needs {option}=; give {neutral} for a rate.")
        total = self.numbers(given.get("offset", 0), "offset")
        if "exposure" not in given:
            return total
        exposure = self.numbers(given["exposure"], "exposure")
        if (exposure < 0).any():
            raise ValueError("exposure must not be negative.")
        with np.errstate(divide="ignore"):
            return total + np.log(exposure)

    def like_rows(self, source: Source, absorb: Any) -> Ints:
        """For each row, one of the fit's that has the same absorbed labels."""
        if not source.absorb:
            return np.zeros(len(self.index), dtype=np.int64)
        fitted = source.absorbed_labels()
        names = [part.name for part in fitted]
        if absorb is None and not (source.table is not None and all(map(self.has, names))):
            raise ValueError("Each absorbed group has its own baseline, so predict needs absorb=, the rows' labels.")
        if absorb is None:
            new = [self._columns(name, "absorb")[0] for name in names]
        elif np.isscalar(absorb) and not self.has(absorb):
            new = [pd.Series(absorb, self.index)]
        else:
            new = self._columns(absorb, "absorb")
        if len(new) != len(fitted):
            raise ValueError(f"absorb has {len(new)} columns, but the model was fitted with {len(fitted)}.")
        known = pd.MultiIndex.from_arrays(fitted)
        firsts = np.flatnonzero(~known.duplicated())
        found = known[firsts].get_indexer(pd.MultiIndex.from_arrays(new))
        if (found < 0).any():
            labels = ", ".join(str(part.iloc[found.argmin()]) for part in new)
            raise ValueError(f"absorb has the label {labels}, which the fit did not see.")
        return firsts[found]


@dataclass(frozen=True, repr=False)
class Prediction:
    """The result of ``get_prediction``. Intervals are formed on the scale of the link."""

    _analysis: Analysis
    _link: Floats
    _errors: Floats
    row_labels: pd.Index

    @property
    def predicted_mean(self) -> Floats:
        return self._analysis.model.likelihood.mean(self._link)

    @property
    def se_mean(self) -> Floats:
        return self._errors * self._analysis.model.likelihood.slope(self._link)

    def conf_int(self, alpha: float = 0.05) -> Floats:
        margins = np.outer(self._errors, [-1, 1]) * self._analysis.critical(alpha)
        return self._analysis.model.likelihood.mean(self._link[:, None] + margins)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        table = np.column_stack([self.predicted_mean, self.se_mean, self.conf_int(alpha)])
        return pd.DataFrame(table, self.row_labels, ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"])


class Predicting:
    _analysis: Analysis

    def _predictor(self, X: Any, **offsets: Any) -> tuple[Floats, Floats, pd.Index]:
        """The rows' values, their linear predictor and their labels."""
        study = self._analysis.study
        source = study.model.source
        given = {option: data for option, data in offsets.items() if data is not None}
        if "exposure" in given and "exposure" not in study.model.likelihood.row_options:
            raise ValueError("exposure needs a fit with family='poisson'.")
        if X is not None:
            values, index = source.encode(X)
            return values, study.predictor.link(values) + _NewRows(X, index).offsets(source, given), index
        values, index = study.model.design.values, source.index[source.kept]
        own = _NewRows(pd.DataFrame(index=index), index).offsets(source, given) if given else study.offsets
        return values, study.predictor.link(values, quiet=True) + own, index

    @serial_blas()
    def predict(
        self, X: Any = None, *, offset: Any = None, exposure: Any = None, times: Any = None, absorb: Any = None
    ) -> Any:
        """The mean response, without absorbed effects. A Series for a pandas table, else an array.

        Under ``"cox"`` it is the hazard ratio, against a row with the mean log hazard.

        Parameters
        ----------
        offset, exposure : needed if the fit had one, unless it was a column of the formula's table that ``X`` has too.
        times : under ``"cox"``, give the chance of surviving to each of these, as rows by times.
        absorb : with ``times``, the rows' labels, if each group has its own baseline and ``X`` lacks their columns.
        """
        model = self._analysis.model
        _, link, index = self._predictor(X, offset=offset, exposure=exposure)
        mean = model.likelihood.mean(link)
        is_pandas = X is None or isinstance(X, pd.DataFrame)
        if times is None:
            return pd.Series(mean, index) if is_pandas else mean
        if not model.design.follow_up:
            raise ValueError("times needs a fit with family='cox'.")
        labels = pd.Series(times)
        at = columns.read_numbers(labels, "times")
        if np.isnan(at).any():
            raise ValueError("times has missing values.")
        new = _NewRows(pd.DataFrame(index=index) if X is None else X, index)
        like_rows = np.arange(len(index)) if X is None and absorb is None else new.like_rows(model.source, absorb)
        chances = survival(model, mean, like_rows, at)
        return pd.DataFrame(chances, index, pd.Index(labels, name="time")) if is_pandas else chances

    @serial_blas()
    def get_prediction(self, X: Any = None, *, offset: Any = None, exposure: Any = None) -> Prediction:
        """``predict`` with standard errors and intervals for the mean, as in statsmodels: see ``summary_frame()``."""
        if self._analysis.study.instrumented:
            raise ValueError("get_prediction needs a fit without instruments; use predict or partial_effect.")
        values, link, index = self._predictor(X, offset=offset, exposure=exposure)
        return Prediction(self._analysis, link, prediction_errors(self._analysis, values), index)
