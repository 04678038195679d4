"""Whether groups and periods together set a treatment, as in a difference in differences; and when it starts."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from plmstruct.arrays import Ints, Mask
from plmstruct.data.design import compact, ranks
from plmstruct.data.outcome import outside_stuck_groups
from plmstruct.inference.model import Model

_MAX_FACTORS = 3  # as in a triple difference; more would set the treatment only by being sparse
_FILLED = 0.8  # share of two factors' cells
_NEARLY = 1.25  # a factor that peels hardly more is not needed
_STAYS_ON = 0.95  # share of the rows since their unit's start


class Factor(NamedTuple):
    """An absorbed factor, or a covariate with few values. Its codes follow its sorted labels."""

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
        is_discrete = model.basis.margins[v].support is not None and v not in model.verdict.options.held
        if is_discrete or not model.basis.can_curve(v):
            variable = design.variables[v]
            values = np.unique(design.values[v])
            found.append(Factor(variable.name, ranks(design.values[v]), pd.Index(variable.decode(values)), v))
    return found


def with_untreated(treated: Mask, factors: Iterable[Ints]) -> Mask:
    """The treated rows whose every level has an untreated row too."""
    return treated & np.all([np.bincount(codes, ~treated)[codes] > 0 for codes in factors], axis=0)


def _are_crossed(a: Factor, b: Factor) -> bool:
    """As groups and periods are. Absorbed factors are taken at the user's word."""
    cells = (a.codes.max() + 1) * (b.codes.max() + 1)
    is_filled = len(np.unique(a.codes * len(b.codes) + b.codes)) >= _FILLED * cells
    return bool(is_filled or (a.variable is None and b.variable is None))


def setting_factors(model: Model, treated: Mask) -> list[Factor]:
    """The fewest factors that set the treatment, if some do.

    Levels with only one arm are peeled away, again and again. A treatment that spreads and stays is peeled to nothing,
    which is to say that these factors would separate it in a logit. Most of the treated rows must go, of those that
    the first peel leaves.
    """

    def left_by(factors: list[Factor]) -> int:
        left, _ = outside_stuck_groups(treated, [factor.codes for factor in factors], (0, 1))
        return int(np.count_nonzero(left & treated))

    needed = _factors(model)
    least = left_by(needed)
    if 2 * least >= np.count_nonzero(treated):
        return []
    for factor in needed[::-1]:
        others = [other for other in needed if other is not factor]
        if left_by(others) <= _NEARLY * least:
            needed = others
    if not 2 <= len(needed) <= _MAX_FACTORS or not all(
        itertools.starmap(_are_crossed, itertools.combinations(needed, 2))
    ):
        return []
    return needed if 2 * least < with_untreated(treated, [factor.codes for factor in needed]).sum() else []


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
        if time is not None and np.array_equal(compact(period.codes), compact(time)):
            labels = period.labels.take(period.codes[np.unique(time, return_index=True)[1]])
            period = period._replace(codes=time, labels=labels)
        first = np.full(unit.codes.max() + 1, len(period.labels))
        np.minimum.at(first, unit.codes[treated], period.codes[treated])
        if treated[period.codes >= first[unit.codes]].mean() >= _STAYS_ON:
            found.append(Timing(unit, period, first[unit.codes]))
    stated = [own for own in found if time is not None and np.array_equal(own.period.codes, time)]
    return min(stated or found, key=lambda own: len(own.period.labels), default=None)
