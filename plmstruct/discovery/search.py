"""What the steps of the search share."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct.sieve.dictionary import CONSTANT, Model, Term, members, subterms
from plmstruct.sieve.regression import Regression
from plmstruct.sieve.sample import Sample
from plmstruct.sieve.scan import Catalogue


@dataclass(frozen=True)
class Search:
    sample: Sample
    regressors: tuple[int, ...]  # variables with a linear column in every model
    candidates: tuple[int, ...]  # those of them that may be nonlinear
    forced: frozenset[int]
    alpha: float
    seed: int = 0

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @property
    def entry_level(self) -> float:
        """Terms enter more easily than they stay, since one can hide another."""
        return min(2 * self.alpha, 0.999)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.sample.dictionary, self.candidates, 700 if self.sample.is_large else 6_000)

    @cached_property
    def linear_fit(self) -> Regression:
        return Regression.on(self.sample, np.append(CONSTANT, self.sample.dictionary.linear(self.regressors)))

    @property
    def respellings(self) -> set[Term]:
        """Products of a redundant sum with its own parts. They hold the parts' curves, and would hide them."""
        fit, dictionary, terms = self.linear_fit, self.sample.dictionary, set()
        for column in fit.columns[~fit.kept].tolist():
            if dictionary.can_curve(total := int(dictionary.slot_owner[column])):
                parts = fit.variables_behind(column)
                subsets = itertools.chain(itertools.combinations(parts, 1), itertools.combinations(parts, 2))
                terms |= {tuple(sorted((total, *subset))) for subset in subsets}
        return terms

    @property
    def forced_curves(self) -> Model:
        return {(v,): 1 for v in sorted(self.forced) if self.sample.dictionary.can_curve(v)}

    def fit(self, model: Model) -> Regression:
        return self.linear_fit.extend(self.sample.dictionary.columns(model))

    def nonlinear(self, model: Model) -> set[int]:
        return members(model) | self.forced

    def without(self, model: Model, claim: Term, generous: bool = True) -> Model:
        """The model in which a variable is linear, or a pair does not interact. Other members keep their part.

        ``generous`` makes that part rough enough to take over what a shared term explained on their behalf.
        """
        dictionary = self.sample.dictionary
        reduced = {term: level for term, level in model.items() if not set(claim) <= set(term)}
        for term in sorted(model.keys() - reduced.keys()):
            for part in subterms(term):
                if len(part) == len(term) - 1 and not set(claim) <= set(part):
                    square = 3 + dictionary.bases[part[0]].line
                    level = min(max(model[term] + 1, square), 5) if len(part) == 1 else min(model[term], 2)
                    reduced[part] = min(
                        max(reduced.get(part, 0), level if generous else 1), dictionary.ladder(part).top
                    )
        return {term: level for term, level in reduced.items() if level}
