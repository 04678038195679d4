"""Estimates as a column of maketables' ``ETable``.

It would read a result as statsmodels', which has no fixed effects or first stage. But it first asks each item for
``to_list()``, and takes what that returns through its plug-in attributes.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from plmstruct.inference.analysis import Analysis
from plmstruct.results.goodness import Goodness

LEVELS = 0.05, 0.1  # of the intervals in a column
_TOKENS = {"estimate": "b", "std_err": "se", "p_value": "p", "ci_lower": "ci95l", "ci_upper": "ci95u"}


@dataclass(frozen=True)
class TableColumn:
    analysis: Analysis
    table: pd.DataFrame  # with 95% intervals
    narrower: pd.DataFrame  # with 90% intervals
    are_ratios: bool = False  # then t is that of the logarithm

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        table = self.table.rename(columns=_TOKENS).assign(ci90l=self.narrower.ci_lower, ci90u=self.narrower.ci_upper)
        labels = [label if isinstance(label, str) else f"{label[1]}, {label[0]}" for label in table.index]
        t = table.b / table.se * (np.log(table.b) if self.are_ratios else 1)
        return table.assign(t=t).set_axis(labels).dropna(subset="b")

    @property
    def __maketables_depvar__(self) -> str:
        return self.analysis.model.source.response_label.removesuffix(" = True")

    @property
    def __maketables_fixef_string__(self) -> str:
        return "+".join(self.analysis.model.source.absorb_names)

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        if self.analysis.study.instrumented:
            return ["N", "fstat_1st"]
        return ["N", "r2"] if self.analysis.model.likelihood.has_identity_link else ["N"]

    @property
    def __maketables_vcov_info__(self) -> dict[str, str]:
        return {"vcov_type": self.analysis.covariance.description}

    def __maketables_stat__(self, key: str) -> object:
        analysis = self.analysis
        goodness = Goodness(analysis)
        statistics = {
            "N": lambda: analysis.model.design.n,
            "se_type": lambda: analysis.covariance.description,
            "r2": lambda: goodness.explained,
            "adj_r2": lambda: goodness.adjusted,
            "ll": lambda: goodness.llf,
            "df_resid": lambda: goodness.df_resid,
            "fstat_1st": lambda: analysis.reduced_form and analysis.reduced_form.effective_f,
        }
        return statistics[key]() if key in statistics else None
