import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import plmstruct
from plmstruct.sklearn import PLMClassifier, PLMRegressor

pytestmark = pytest.mark.filterwarnings("ignore::plmstruct.PLMWarning")


@pytest.mark.parametrize("estimator", [PLMRegressor(), PLMClassifier()], ids=str)
def test_scikit_learns_own_checks(estimator):
    assert {found["status"] for found in check_estimator(estimator, on_skip=None)} <= {"passed", "skipped"}
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_it_predicts_as_fit_does_with_factors_and_weights(curved):
    X, y = curved
    X, weights = X.assign(g=np.where(X.c > 0, "up", "down")), np.linspace(1, 2, len(y))
    model, res = PLMRegressor().fit(X, y, sample_weight=weights), plmstruct.fit(X, y, weights=weights)
    assert model.nonlinear_ == res.nonlinear == ["b"]
    np.testing.assert_allclose(model.predict(X), res.predict(X))
    labels = np.where(y > 1, "high", "low")
    classifier, res = PLMClassifier().fit(X, labels), plmstruct.fit(X, labels == "low", family="logit")
    np.testing.assert_allclose(classifier.predict_proba(X)[:, 1], res.predict(X))
    assert classifier.score(X, labels) > 0.85
    with pytest.raises(ValueError, match="missing"):
        model.predict(X.assign(a=np.nan))


def test_pipelines_and_model_selection(curved):
    assert cross_val_score(make_pipeline(StandardScaler(), PLMRegressor()), *curved, cv=3).min() > 0.8
    assert GridSearchCV(PLMRegressor(), {"linear": [["b"], ["a"]]}, cv=3).fit(*curved).best_params_ == {"linear": ["a"]}


def test_a_fitted_estimator_keeps_no_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 3))
    model = PLMRegressor().fit(X, np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(size=len(X)))
    saved = pickle.dumps(model)
    assert len(saved) < X[:, 0].nbytes / 2
    np.testing.assert_array_equal(pickle.loads(saved).predict(X[:5]), model.predict(X[:5]))


def test_it_falls_back_with_a_warning_but_not_for_bad_input(curved):
    X, y = curved
    with pytest.warns(plmstruct.PLMWarning, match="separation.*ridge"):
        model = PLMClassifier().fit(pd.DataFrame({"a": X.a, "g": np.where(y > 1, "u", "v")}), y > 1)
    assert model.structure_ is None and model.predict(pd.DataFrame({"a": [0.0], "g": ["u"]})).tolist() == [True]
    with pytest.raises(ValueError, match="no column"):
        PLMRegressor(linear="nothing").fit(X, y)


@pytest.mark.parametrize("family, highest", [("poisson", np.inf), ("logit", 1)])
def test_the_fallback_predicts_within_the_range_of_its_family(family, highest):
    model = PLMRegressor(family=family).fit(np.arange(4.0)[:, None], [0, 0.2, 0.9, 1])
    low, high = model.predict([[-20], [20]])
    assert model.structure_ is None and 0 < low < 0.5 < high < highest


def test_importing_the_package_does_not_import_scikit_learn():
    subprocess.run([sys.executable, "-c", "import sys, plmstruct; assert 'sklearn' not in sys.modules"], check=True)
