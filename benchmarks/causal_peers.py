"""DoubleML, and the double lasso, on a table whose treatment is ``d``."""

import os

import numpy as np
from doubleml import DoubleMLData, DoubleMLIRM, DoubleMLPLR
from joblib import Memory
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import norm
from sklearn.linear_model import Lasso, LassoCV, LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from statsmodels.api import OLS, add_constant

from benchmarks.common import seconds

cached = Memory(os.environ.get("PEER_CACHE"), verbose=0).cache


def _learners(kind):
    if kind == "trees":
        settings = {"n_estimators": 200, "learning_rate": 0.03, "num_leaves": 8, "n_jobs": 1, "verbose": -1}
        return LGBMRegressor(**settings), LGBMClassifier(**settings)
    logit = LogisticRegressionCV(
        Cs=np.logspace(-2, 0, 5), cv=3, l1_ratios=(1,), solver="liblinear", scoring="neg_log_loss", tol=1e-2
    )
    fits = LassoCV(alphas=20, cv=3, eps=1e-2), logit
    return [make_pipeline(StandardScaler(), PolynomialFeatures(2), StandardScaler(), fit) for fit in fits]


def _data(X, y):
    np.random.seed(0)  # noqa: NPY002  (DoubleML draws its folds from it)
    return DoubleMLData(X.assign(y=np.asarray(y)), "y", "d")


@cached
def doubleml_effects(X, y, kind):
    """The ATE and the ATT, each with its error, and the seconds that the first took. The lasso has all pairs."""
    data = _data(X, y)
    ate, att = (DoubleMLIRM(data, *_learners(kind), score=score) for score in ("ATE", "ATTE"))
    time = seconds(ate.fit)
    att.fit(external_predictions={"d": {name: values[:, :, 0] for name, values in ate.predictions.items()}})
    return [[model.coef[0], model.se[0]] for model in (ate, att)], time


@cached
def doubleml_slope(X, y):
    model = DoubleMLPLR(_data(X, y), *(LassoCV(alphas=20, cv=3, eps=0.03) for _ in range(2))).fit()
    return model.coef[0], model.se[0]


def _selected(x, y):
    """By the lasso at Belloni, Chernozhukov and Hansen's penalty, with the noise estimated by turns."""
    (n, p), residual = x.shape, y - y.mean()
    chosen = np.argsort(-np.abs(residual @ x))[:5]
    for _ in range(5):
        residual = OLS(y, add_constant(x[:, chosen], has_constant="add")).fit().resid
        penalty = 1.1 * residual.std() * norm.isf(0.1 / np.log(n) / (2 * p)) / np.sqrt(n)
        chosen = np.flatnonzero(Lasso(penalty).fit(x, y).coef_)
    return chosen


@cached
def double_lasso(X, y):
    d, x = X.d.to_numpy(), StandardScaler().fit_transform(X.drop(columns="d"))
    chosen = np.union1d(_selected(x, y), _selected(x, d))
    found = OLS(y, add_constant(np.column_stack([d, x[:, chosen]]))).fit(cov_type="HC1")
    return found.params[1], found.bse[1]
