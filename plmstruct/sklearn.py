"""scikit-learn estimators. A fitted one holds the fitted function and the structure, and none of the rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
except ImportError as error:
    raise ImportError("plmstruct.sklearn needs scikit-learn: pip install 'plmstruct[sklearn]'.") from error
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from plmstruct import api
from plmstruct.arrays import Floats
from plmstruct.data import columns, tables
from plmstruct.data.columns import Variable
from plmstruct.discovery.roles import Options
from plmstruct.errors import TooLittleInformation, check_choice, positions_of, warn
from plmstruct.fitting.families import Family
from plmstruct.runtime import serial_blas


@dataclass(frozen=True)
class _Shrunk:
    """A linear model with a ridge penalty, for data on which no structure can be found."""

    variables: list[Variable]
    scaler: StandardScaler
    model: Any

    @staticmethod
    def _columns(variables: list[Variable], values: Floats) -> Floats:
        return np.vstack([np.ones(values.shape[1]), *(v.linear_columns(x) for v, x in zip(variables, values))]).T

    @classmethod
    def of(cls, variables: list[Variable], values: Floats, y: Floats, weights: Floats, family: Family) -> "_Shrunk":
        X, scaler = cls._columns(variables, values), StandardScaler()
        X = scaler.fit_transform(X, sample_weight=weights)
        if family.is_binomial:  # each row as an event and as none, so that shares work too
            X, y, weights = np.vstack([X, X]), np.repeat([1, 0], len(y)), np.append(weights * y, weights * (1 - y))
            model = LogisticRegression(solver="newton-cholesky", tol=1e-10)
        else:
            model = Ridge() if family.is_linear else PoissonRegressor(alpha=1 / weights.sum(), solver="newton-cholesky")
        return cls(variables, scaler, model.fit(X, y, sample_weight=weights))

    def __call__(self, values: Floats) -> Floats:
        X = self.scaler.transform(self._columns(self.variables, values))
        return self.model.predict_proba(X)[:, 1] if hasattr(self.model, "predict_proba") else self.model.predict(X)


@dataclass(kw_only=True, eq=False, repr=False)
class _PLM(BaseEstimator):
    family: Any = "gaussian"
    alpha: float = Options.alpha
    min_effect: float = Options.min_effect
    linear: Any = None
    nonlinear: Any = None
    categorical: Any = None
    method: str = Options.method
    seed: int = Options.seed

    def _table(self, X: Any, reset: bool) -> pd.DataFrame:
        """A table keeps its text, categories and dates. Columns are named as in the fit."""
        if isinstance(X, dict) or not tables.has_names(X):
            frame = pd.DataFrame(validate_data(self, X, reset=reset, dtype=float))
        else:
            frame = tables.as_frame(validate_data(self, X, reset=reset, skip_check_array=True), "X")
        names = getattr(self, "feature_names_in_", [f"x{j + 1}" for j in range(frame.shape[1])])
        return frame.set_axis(list(names), axis=1).reset_index(drop=True)

    @staticmethod
    def _complete(variables: list[Variable], values: Floats) -> Floats:
        for variable, row in zip(variables, values):
            columns.check_finite(row, f"Column {variable.name!r}")
            if np.isnan(row).any():
                raise ValueError(f"Column {variable.name!r} has missing values (NaN). Impute them, or drop the rows.")
        return values

    def _fit(self, X: Any, y: Floats, sample_weight: Any) -> Self:
        frame, family = self._table(X, reset=True), Family.of(self.family)
        if sample_weight is not None:
            sample_weight = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
            if not column_or_1d(sample_weight).any():
                raise ValueError("Every sample weight is zero.")
        check_consistent_length(frame, y, sample_weight)
        options = self.get_params()
        try:
            res = api.fit(frame, y, weights=sample_weight, missing="raise", progress=False, **options)
        except TooLittleInformation as error:
            warn(f"{error} The estimator falls back on a linear model with a ridge penalty.")
            factors = positions_of(self.categorical, list(frame), "categorical")
            read = [columns.read_covariate(x, name, j in factors) for j, (name, x) in enumerate(frame.items())]
            self._variables = [variable for variable, _ in read]
            values = self._complete(self._variables, np.array([row for _, row in read]))
            weights = np.ones(len(y)) if sample_weight is None else sample_weight
            self._mean: Any = _Shrunk.of(self._variables, values, y, weights, family)
            self.linear_, self.nonlinear_, self.interactions_, self.structure_ = list(frame), [], [], None
            return self
        with serial_blas():
            self._variables, self._mean = list(res._study.model.design.variables), res._study.predictor
        self.linear_, self.nonlinear_, self.interactions_ = res.linear, res.nonlinear, res.interactions
        self.structure_ = res.structure
        return self

    @serial_blas()
    def _predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        frame = self._table(X, reset=False)
        values = np.array([columns.encode(frame[variable.name], variable) for variable in self._variables])
        return self._mean(self._complete(self._variables, values))


class PLMRegressor(RegressorMixin, _PLM):
    """``plmstruct.fit`` as a regressor. The parameters are its options; an array's columns are ``x1``, ``x2``, ...

    With too few rows for a fit, or a constant response, it warns and fits a linear model with a ridge penalty.

    Attributes
    ----------
    linear_, nonlinear_, interactions_, structure_ : as on the result of ``fit``. The last is None after a fallback.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """``sample_weight`` holds sampling weights: their scale does not matter, and a row counts once."""
        y = column_or_1d(check_array(_required(y), ensure_2d=False, dtype=float, input_name="y"), warn=True)
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any) -> Floats:
        return self._predict(X)


@dataclass(kw_only=True, eq=False, repr=False)
class PLMClassifier(ClassifierMixin, _PLM):
    """``plmstruct.fit`` as a classifier of two classes, with ``family`` ``"logit"`` or ``"probit"``.

    Its parameters and attributes are those of ``PLMRegressor``. It falls back under complete separation too.
    """

    family: Any = "logit"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """``sample_weight`` holds sampling weights: their scale does not matter, and a row counts once."""
        check_choice(Family.of(self.family).name, ("logit", "probit"), "family")
        y = column_or_1d(check_array(_required(y), ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_classification_targets(y)
        if type_of_target(y) != "binary":
            raise ValueError("Only binary classification is supported. Wrap the estimator in OneVsRestClassifier.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class; two are needed.")
        return self._fit(X, codes.astype(float), sample_weight)

    def predict_proba(self, X: Any) -> Floats:
        event = self._predict(X)
        return np.column_stack([1 - event, event])

    def predict(self, X: Any) -> Any:
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]


def _required(y: Any) -> Any:
    if y is None:
        raise ValueError("The estimator requires y to be passed, but the target y is None.")
    return y
