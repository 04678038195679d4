"""The likelihood that a ``family=`` argument asks for. A new one is added to this list."""

from typing import Any

from plmstruct.likelihoods.base import Likelihood
from plmstruct.likelihoods.binomial import Logit, Probit
from plmstruct.likelihoods.cox import Cox
from plmstruct.likelihoods.least_squares import LEAST_SQUARES
from plmstruct.likelihoods.poisson import Poisson

_LIKELIHOODS = LEAST_SQUARES, Logit(), Probit(), Poisson(), Cox()


def _is_same(given: Any, known: Any) -> bool:
    """For two families of statsmodels, whose links have old names in lower case too."""
    return isinstance(given, type(known)) and type(given.link).__name__.lower() == type(known.link).__name__.lower()


def likelihood_of(family: Any) -> Likelihood:
    """From a name, or from the statsmodels family or its class."""
    given = family() if isinstance(family, type) else family
    for likelihood in _LIKELIHOODS:
        if given == likelihood.name if isinstance(given, str) else _is_same(given, likelihood.statsmodels):
            return likelihood
    names = ", ".join(repr(likelihood.name) for likelihood in _LIKELIHOODS)
    link = getattr(given, "link", None)
    shown = f"{type(given).__name__} with the link {type(link).__name__}" if link else repr(family)
    raise ValueError(f"family must be one of {names}, or its statsmodels family; got {shown}.")
