"""The parts of our dependencies that we lean on and that they do not document. Each test pins one."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from formulaic import Formula
from formulaic.transforms import TRANSFORMS
from maketables import ETable
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.stats import sandwich_covariance

X = pd.Series([1.0, 2.0, 4.0, 8.0, 9.0])


def test_formulaic_expands_a_dot_to_the_names_in_its_context():
    formula = Formula.from_spec("y ~ .", ordering="none", context={"__formulaic_variables_available__": ["y", "a"]})
    assert [str(term) for term in formula.rhs] == ["1", "a"]


def test_a_stateful_transform_fills_its_state_once():
    centre = TRANSFORMS["center"]
    state = {}
    centre(X, _state=state)
    assert centre.__is_stateful_transform__
    np.testing.assert_allclose(centre(X + 1, _state=state), X + 1 - X.mean())


def test_a_transform_wraps_its_value_and_says_its_kind():
    hashed = TRANSFORMS["hashed"](X, levels=3)
    assert hashed.__formulaic_metadata__.kind.value == "categorical" and len(hashed.__wrapped__) == len(X)
    columns = TRANSFORMS["bs"](X, df=4, _state={}).__wrapped__
    assert sum(not str(key).startswith("__") for key in columns) == 4


def test_statsmodels_sandwiches_read_the_pseudoinverse_and_the_unwrapped_result():
    fitted = sm.OLS(X**2, X).fit()
    before = sandwich_covariance.cov_hc0(fitted._results)
    fitted.model.pinv_wexog = 2 * fitted.model.pinv_wexog
    np.testing.assert_allclose(sandwich_covariance.cov_hc0(fitted._results), 4 * before)
    assert isinstance(fitted._results.params, np.ndarray)


def test_phreg_counts_a_row_at_risk_at_its_entry():
    def log_likelihood(entry):
        return PHReg(X, X.to_frame(), np.ones(5), entry=np.array([0, 0, entry, 0, 0])).loglike(np.zeros(1))

    assert log_likelihood(2.0) == log_likelihood(1.5) != log_likelihood(2.1)


def test_etable_asks_an_item_for_a_list():
    class Item:
        def to_list(self):
            return [sm.OLS(X**2, X.rename("x")).fit()] * 2

    assert ETable([Item()]).df.shape[1] == 2
