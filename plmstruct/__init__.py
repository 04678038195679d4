"""Find which variables of a partially linear model are linear, then fit it with valid standard errors."""

from plmstruct.api import fit, fit_formula
from plmstruct.check import FormulaCheck, check_formula
from plmstruct.errors import ConvergenceWarning, ExtrapolationWarning, PLMWarning
from plmstruct.learn import learn_hessian
from plmstruct.results.hessian import HessianResults
from plmstruct.results.plm import PLMResults
from plmstruct.results.structure import StructureResults

__version__ = "0.4.0"
__all__ = [
    "ConvergenceWarning",
    "ExtrapolationWarning",
    "FormulaCheck",
    "HessianResults",
    "PLMResults",
    "PLMWarning",
    "StructureResults",
    "check_formula",
    "fit",
    "fit_formula",
    "learn_hessian",
]
