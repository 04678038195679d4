"""Whether groups and periods together set a treatment, as in a difference in differences; and when it starts."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from plmstruct.arrays import Ints, Mask
from plmstruct.data.design import ranks
from plmstruct.data.outcome import outside_stuck_groups
from plmstruct.inference.model import Model

_MAX_FACTORS = 3  # as in a triple difference; more would set the treatment only by being sparse


class Factor(NamedTuple):
    """An absorbed factor, or a covariate that is a factor or a dummy. Its codes follow its sorted labels."""

    name: str
    codes: Ints
    labels: pd.Index
    variable: int | None = None


def _factors(model: Model) -> list[Factor]:
    design = model.design
    found = []
    for j, labels in enumerate(model.source.absorb):
        codes, levels = pd.factorize(labels[model.source.kept], sort=True)
        is_same = len(levels) == design.absorb[j].max() + 1  # unless labels that differ by spaces were merged
        found.append(Factor(model.source.absorb_names[j], codes if is_same else design.absorb[j], pd.Index(levels)))
    assert model.treatment is not None
    for v in set(model.verdict.order) - {model.treatment} - model.built_from(model.treatment):
        if not model.basis.can_curve(v):
            variable = design.variables[v]
            values = np.unique(design.values[v])
            found.append(Factor(variable.name, ranks(design.values[v]), pd.Index(variable.decode(values)), v))
    return found


def setting_factors(model: Model, treated: Mask) -> list[Factor]:
    """The fewest factors that set the treatment, if some do.

    Levels with only one arm are peeled away, again and again. A treatment that spreads and stays is peeled to nothing,
    which is to say that these factors would separate it in a logit. Most of the treated rows must go.
    """

    def are_enough(factors: list[Factor]) -> bool:
        left, _ = outside_stuck_groups(treated, [factor.codes for factor in factors], (0, 1))
        return bool(left[treated].mean() < 0.5)

    needed = _factors(model)
    if len(needed) < 2 or not are_enough(needed):
        return []
    for factor in needed[::-1]:
        others = [other for other in needed if other is not factor]
        if are_enough(others):
            needed = others
    return needed if 2 <= len(needed) <= _MAX_FACTORS else []


@dataclass(frozen=True)
class Timing:
    unit: Factor
    period: Factor
    starts: Ints  # for each row, the first period in which its unit is treated; past the last if it never is

    @property
    def is_ever_treated(self) -> Mask:
        return self.starts < len(self.period.labels)

    @property
    def event_times(self) -> Ints:
        """In periods since the start."""
        return self.period.codes - self.starts


def timing_of(factors: list[Factor], treated: Mask, time: Ints | None) -> Timing | None:
    """Time is the factor along whose sorted labels a treatment stays on: ``time=``, or else that with fewest levels."""
    found = []
    for unit, period in itertools.permutations(factors, 2):
        first = np.full(unit.codes.max() + 1, len(period.labels))
        np.minimum.at(first, unit.codes[treated], period.codes[treated])
        if np.array_equal(period.codes >= first[unit.codes], treated):
            found.append(Timing(unit, period, first[unit.codes]))
    stated = [own for own in found if time is not None and np.array_equal(own.period.codes, time)]
    return min(stated or found, key=lambda own: len(own.period.labels), default=None)
