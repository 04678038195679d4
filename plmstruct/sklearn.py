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
from plmstruct.discovery.options import Options
from plmstruct.errors import TooLittleInformation, check_choice, listed, warn
from plmstruct.likelihoods.choice import likelihood_of
from plmstruct.runtime import serial_blas

_TOTAL_WEIGHT = 30  # against a penalty of one; so neither the weights' scale nor repeating the rows changes a fallback


def _name_at(frame: pd.DataFrame, name: str) -> str:
    is_position = name not in frame and name.isdigit() and int(name) < frame.shape[1]
    return frame.columns[int(name)] if is_position else name


class _Ridge:
    """A linear model with a ridge penalty on standardised columns, for data that ``fit`` refuses.

    ``values`` is variables by rows. Calling it gives the mean of the response.
    """

    def __init__(self, variables: list[Variable], values: Floats, y: Floats, weights: Floats, family: str) -> None:
        weights = _TOTAL_WEIGHT * weights / weights.sum()
        self.variables = variables
        self.scaler = StandardScaler()
        with np.errstate(invalid="ignore"):  # it rounds a constant's variance below zero, and then copes
            X = self.scaler.fit_transform(self._columns(values), sample_weight=weights)
        if family == "gaussian":
            self.model = Ridge().fit(X, y, weights)
        elif family == "poisson":
            self.model = PoissonRegressor(alpha=1 / weights.sum(), solver="newton-cholesky").fit(X, y, weights)
        else:  # each row counts both as an event and as none, so that shares work too
            self.model = LogisticRegression(solver="newton-cholesky")
            self.model.fit(np.vstack([X, X]), np.repeat([1, 0], len(y)), np.append(weights * y, weights * (1 - y)))

    def _columns(self, values: Floats) -> Floats:
        constant = np.ones(values.shape[1])  # or factors of one level would leave no column
        return np.vstack([constant, *map(Variable.linear_columns, self.variables, values)]).T

    def __call__(self, values: Floats) -> Floats:
        X = self.scaler.transform(self._columns(values))
        return self.model.predict_proba(X)[:, 1] if hasattr(self.model, "predict_proba") else self.model.predict(X)


@dataclass(kw_only=True, eq=False, repr=False)
class _PLM(BaseEstimator):
    """What the regressor and the classifier share."""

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

    def _values(self, frame: pd.DataFrame) -> Floats:
        """Variables by rows, read as for the fit."""
        values = np.array([columns.encode(frame[variable.name], variable) for variable in self._variables])
        for name, row in zip(frame, values):
            if not np.isfinite(row).all():
                raise ValueError(
                    f"Column {name!r} has missing (NaN) or infinite values. Impute them, or drop the rows."
                )
        return values

    def _fit(self, X: Any, y: Floats, sample_weight: Any) -> Self:
        self.__dict__.pop("linear_", None)
        frame = self._table(X, reset=True)
        if sample_weight is not None:
            sample_weight = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
            if not column_or_1d(sample_weight).any():
                raise ValueError("Every sample weight is zero.")
        check_consistent_length(frame, y, sample_weight)
        # As elsewhere in scikit-learn, a whole number is a column's position.
        options = self.get_params()
        for role in ("linear", "nonlinear", "categorical"):
            options[role] = [_name_at(frame, name) for name in listed(options[role])]
        try:
            res = api.fit(frame, y, weights=sample_weight, missing="raise", progress=False, **options)
        except TooLittleInformation as error:
            warn(f"{error} The estimator falls back on a linear model with a ridge penalty.")
            weights = np.ones(len(y)) if sample_weight is None else sample_weight
            self._fit_ridge(frame, y, weights, options["categorical"])
            return self
        self._variables = list(res._study.model.design.variables)
        with serial_blas():
            self._mean: Any = res._study.predictor
        self.linear_ = res.linear
        self.nonlinear_ = res.nonlinear
        self.interactions_ = res.interactions
        self.structure_: pd.DataFrame | None = res.structure
        return self

    def _fit_ridge(self, frame: pd.DataFrame, y: Floats, weights: Floats, factors: list[str]) -> None:
        self._variables = [columns.read_covariate(frame[name], name, name in factors)[0] for name in frame]
        self._mean = _Ridge(self._variables, self._values(frame), y, weights, likelihood_of(self.family).name)
        self.linear_ = list(frame.columns)
        self.nonlinear_ = []
        self.interactions_ = []
        self.structure_ = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "linear_")

    @serial_blas()
    def _predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self._mean(self._values(self._table(X, reset=False)))


class PLMRegressor(RegressorMixin, _PLM):
    """``plmstruct.fit`` as a regressor. The parameters are its options; an array's columns are ``x1``, ``x2``, ...

    With too few rows for a fit, or a constant response, it warns and fits a linear model with a ridge penalty.

    Attributes
    ----------
    linear_, nonlinear_, interactions_, structure_ : as on the result of ``fit``. The last is None after a fallback.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = likelihood_of(self.family).bounds[0] >= 0
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """``sample_weight`` holds sampling weights: their scale does not matter, and a row counts once."""
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")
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
        check_choice(likelihood_of(self.family).name, ("logit", "probit"), "family")
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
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
