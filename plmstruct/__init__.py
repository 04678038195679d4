"""Find which variables of a partially linear model are linear, then fit it with valid standard errors."""

from plmstruct.api import fit, fit_formula
from plmstruct.errors import ConvergenceWarning, ExtrapolationWarning, PLMWarning
from plmstruct.hessian.results import HessianResults
from plmstruct.inference.results import PLMResults
from plmstruct.learn import learn_hessian
from plmstruct.report.results import StructureResults

__version__ = "0.2.0"
__all__ = [
    "ConvergenceWarning",
    "ExtrapolationWarning",
    "HessianResults",
    "PLMResults",
    "PLMWarning",
    "StructureResults",
    "fit",
    "fit_formula",
    "learn_hessian",
]
