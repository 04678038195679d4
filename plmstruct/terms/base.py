"""The Term interface.

A *term* is one part of h, such as the curve of age or a step at 65. Its columns come in nested sets, its *resolutions*,
with the smooth columns first. A *block* is a term at one resolution. Each column has a *frequency* r, about the mean
square of its degrees, and the prior variance t1 r^-1.25 + t2 r^-3, where REML sets t1 and t2 for each term. A square,
a logarithm, a dummy or a plain product has t3 besides, so that it can be large without letting the rest wiggle.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import Basis, Column
from plmstruct.terms.multiplicity import Candidates

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit
    from plmstruct.results.writer import FormulaWriter

_DECAYS = np.array([[1.25], [3.0]])

Band = list[tuple[Column, float]]  # the columns that one resolution adds, each with its frequency


@dataclass(frozen=True, eq=False)
class Block:
    term: "Term"
    columns: list[Column]
    priors: Floats  # 3 by columns: the multipliers of t1, t2 and t3
    ends: list[int]  # the number of columns at each resolution up to this one
    free: list[Column]  # unpenalised columns that come with it

    @property
    def resolution(self) -> int:
        return len(self.ends) - 1


@dataclass(frozen=True)
class Term(ABC):
    variables: tuple[int, ...]

    section: ClassVar[str] = "model"  # the summary shows it in the "model" line, among the "jumps" or in the "notes"
    is_smooth: ClassVar[bool] = True  # whether derivatives count it
    is_level: ClassVar[bool] = False  # whether it only lifts single values off the curve, so that it has no slope
    is_flexible: ClassVar[bool] = False  # whether it can mimic simpler terms, and so is tried after them
    goes_first: ClassVar[bool] = False  # whether it is tried before the curves, which could mimic it
    has_own_panel: ClassVar[bool] = False  # whether it is drawn apart from its variable's curve
    max_columns: ClassVar[int] = 400  # in a block
    min_wald: ClassVar[float] = 4.0  # below this it is redundant
    roughness: ClassVar[float] = 0.0  # see ``Fit.undersmoothed``
    column_cost: ClassVar[float] = 5e-5  # the share of the residual variance that a finer column must save

    @abstractmethod
    def bands(self, basis: Basis) -> Iterator[Band]:
        """The columns of each resolution in turn."""

    @abstractmethod
    def multiplicity(self, candidates: Candidates) -> float:
        """The factor on its p-value for all the terms that the search could have tried: 1 over its share of alpha."""

    @abstractmethod
    def label(self, fit: "Fit") -> str:
        """Its name in a summary."""

    @property
    def curved_variables(self) -> tuple[int, ...]:
        """Those whose curves enter the model with it, so that it does not get the credit for them."""
        return self.variables

    @property
    def is_pattern(self) -> bool:
        """Whether it is detail of many columns, which the summary's notes name."""
        return self.section == "notes"

    def free_columns(self) -> list[Column]:
        return []

    def is_among(self, terms: Collection["Term"], basis: Basis) -> bool:
        """Whether it is one of these, or so near to one that no data could tell them apart."""
        return self in terms

    def is_redundant(self, fit: "Fit", candidates: Candidates) -> bool:
        """Whether later terms, or finer ones, have taken over what it explained when it entered."""
        return self.min_wald > 0 and fit.wald(self) < self.min_wald

    def relocated(self, fit: "Fit") -> "Term":
        """With any position of its own moved to where this fit puts it."""
        return self

    def substitutes(self, basis: Basis, old: int, new: int) -> list["Term"]:
        """The terms that would say the same of the variable ``new`` as it says of ``old``."""
        return []

    def contains(self, other: "Term") -> bool:
        """Whether its label stands for that other term too."""
        return False

    def with_spare_columns(self, fit: "Fit") -> Block:
        """Its block in the final fit."""
        return fit.terms[self]

    def hides_detail(self, basis: Basis) -> bool:
        """Whether its finer resolutions have so many columns that each holds too little to be seen, as on a map.

        Together they can still hold a bias, so tests and estimates allow for them.
        """
        return False

    def write(self, fit: "Fit", writer: "FormulaWriter") -> None:  # noqa: B027
        """Add what stands for it to an ordinary formula."""

    def breaks(self) -> list[float]:
        """The values of its variable at which a drawn curve breaks off and starts again."""
        return []

    def own_levels(self, basis: Basis) -> list[float]:
        """The values of its variable that it lifts off the curve."""
        return []

    def turns(self, fit: "Fit") -> float:
        """About how often it turns over its variable's range, which a drawing must resolve."""
        return 0.0

    def block(self, basis: Basis, resolution: int = 0) -> Block:
        """At this resolution, or at the finest that it has. It has no columns if even the coarsest is too large."""
        key = self, resolution
        return basis.listed.get(key) or basis.listed.setdefault(key, self._new_block(basis, resolution))

    def _new_block(self, basis: Basis, resolution: int) -> Block:
        found: Band = []
        ends = []
        for band in itertools.islice(self.bands(basis), resolution + 1):
            if not band or len(found) + len(band) > self.max_columns:
                break
            found += band
            ends.append(len(found))
        columns = [column for column, _ in found]
        decaying = np.array([frequency for _, frequency in found]) ** -_DECAYS
        priors = np.array([*decaying, list(map(basis.is_plain, columns))])
        return Block(self, columns, priors, ends, self.free_columns())

    def _names(self, fit: "Fit") -> str:
        return ", ".join(fit.sample.design.variables[v].name for v in self.variables)


class Proposal(NamedTuple):
    """A term that a scan suggests for one of several residuals, with a rough p-value that is not yet adjusted."""

    residual: int
    term: Term
    log_p: float
    resolution: int = 0


def members(terms: Iterable[Term]) -> set[int]:
    return {v for term in terms for v in term.variables}


def edges(terms: Iterable[Term]) -> set[tuple[int, int]]:
    """The pairs of variables that interact."""
    return {pair for term in terms for pair in itertools.combinations(term.variables, 2)}


def connected_groups(sets: Iterable[Iterable[int]]) -> list[set[int]]:
    """The unions of the sets of variables that overlap."""
    groups: list[set[int]] = []
    for variables in map(set, sets):
        joined = variables.union(*(group for group in groups if group & variables))
        groups = [group for group in groups if not group & variables] + [joined]
    return groups
