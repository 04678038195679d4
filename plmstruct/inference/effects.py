"""Slopes, average effects and jumps as targets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from plmstruct.arrays import TINY, Floats, Ints, Mask
from plmstruct.basis.functions import as_array
from plmstruct.basis.margin import Margin
from plmstruct.chunks import sum_over_rows
from plmstruct.fitting.reml import Fit
from plmstruct.inference.model import Model, Slope
from plmstruct.inference.targets import Targets
from plmstruct.terms.base import Term

_SPAN = 0.1  # on each side of a row's value, in an average effect; in interquartile ranges

Groups = Sequence[tuple[Any, Mask]]  # each group's name and rows


def slope_targets(fit: Fit, slopes: Sequence[Slope]) -> Targets:
    places = {column: j for j, column in enumerate(fit.fixed)}
    functionals = np.zeros((len(slopes), len(fit.columns)))
    for functional, slope in zip(functionals, slopes):
        functional[places[slope.column]] = slope.scale
    targets = Targets.linear([slope.label for slope in slopes], [slope.variable for slope in slopes], functionals, fit)
    return replace(targets, straight=True)


def jumps_of(fit: Fit) -> list[Term]:
    return sorted((term for term in fit.terms if term.section == "jumps"), key=astuple)


def jump_targets(fit: Fit) -> Targets:
    """The height of each step, and of each mass point above its curve."""
    jumps = jumps_of(fit)
    functionals = fit.sample.unit * np.eye(len(fit.columns))[[fit.spans[term].start for term in jumps]]
    return Targets.linear([term.label(fit) for term in jumps], [term.variables[0] for term in jumps], functionals, fit)


def _own_columns_except(model: Model, v: int, is_skipped: Callable[[Term], bool]) -> Ints:
    is_kept = np.ones(len(model.fit.columns), dtype=bool)
    for term in filter(is_skipped, model.fit.terms):
        is_kept[model.fit.spans[term]] = False
    own = model.own_columns(v)
    return own[is_kept[own]]


def smooth_columns(model: Model, v: int) -> Ints:
    """The positions of those of the variable's columns that have a derivative."""
    return _own_columns_except(model, v, lambda term: not term.is_smooth)


def curve_columns(model: Model, v: int) -> Ints:
    """Likewise of those that its curve shows."""
    return _own_columns_except(model, v, lambda term: term.has_own_panel)


def neighbours(margin: Margin, x: Floats, reach: float) -> tuple[Floats, Floats]:
    """The ends of a difference: ``reach`` to either side, and on to a value that the variable can take."""
    x = x.clip(margin.low, margin.high)
    if margin.support is not None:
        below = np.searchsorted(margin.support, x - reach, "right") - 1
        above = np.searchsorted(margin.support, x + reach)
        return margin.support.take(below, mode="clip"), margin.support.take(above, mode="clip")
    if margin.lattice:
        reach = np.ceil(reach / margin.lattice) * margin.lattice
    return (x - reach).clip(min=margin.low), (x + reach).clip(max=margin.high)


@dataclass(frozen=True, kw_only=True)
class Contrast:
    """For each row, the change in the mean response as a variable goes from ``low`` to ``high``, over ``length``."""

    variable: int
    columns: Ints  # the positions of those that change
    low: Floats
    high: Floats
    length: Floats
    rows: Mask  # over which it is averaged
    less_low: bool = True  # if not, it is the mean response at ``high`` itself

    def targets(self, model: Model, labels: list, shares: Floats, on_link: bool = False) -> Targets:
        """Its means under ``shares``, targets by rows, each of which sums to one.

        Under a link a row's change is mean(p + b'(x_high - x)) - mean(p + b'(x_low - x)), with p its linear predictor.
        That has derivatives both in the coefficients b and in p.
        """
        fit = model.fit
        likelihood = model.likelihood
        n = model.design.n
        predictor = None if (likelihood.has_identity_link and self.less_low) or on_link else fit.predictor
        columns = as_array(fit.columns)[self.columns]
        coefficients = fit.sample.unit * fit.coefficients[self.columns]
        changes = np.empty(n)
        by_predictor = np.empty(n)

        def by_coefficients(rows: slice) -> Floats:
            """It fills in ``changes`` and ``by_predictor`` too."""
            low = model.basis.evaluate(model.mover.moved(self.variable, rows, self.low[rows]), columns)
            high = model.basis.evaluate(model.mover.moved(self.variable, rows, self.high[rows]), columns)
            if predictor is None:
                derivatives = high - low
                changes[rows] = coefficients @ derivatives
            else:
                seen = model.basis.evaluate(model.design.values, columns, rows)
                at_low = predictor[rows] + coefficients @ (low - seen)
                at_high = predictor[rows] + coefficients @ (high - seen)
                slope_low = likelihood.slope(at_low) * self.less_low
                slope_high = likelihood.slope(at_high)
                changes[rows] = likelihood.mean(at_high) - likelihood.mean(at_low) * self.less_low
                by_predictor[rows] = fit.sample.unit * (slope_high - slope_low)
                derivatives = (high - seen) * slope_high - (low - seen) * slope_low
            return (shares[:, rows] / self.length[rows]) @ derivatives.T

        functionals = np.zeros((len(labels), len(fit.columns)))
        functionals[:, self.columns] = fit.sample.unit * sum_over_rows(n, len(columns), by_coefficients)
        effects = changes / self.length
        values = shares @ effects
        return Targets(
            labels=labels,
            owners=np.full(len(labels), self.variable),
            values=values,
            functionals=functionals,
            by_predictor=None if predictor is None else shares * (by_predictor / self.length / fit.sample.roots),
            sampling=shares * (effects - values[:, None]),
        )


def level_contrast(model: Model, v: int, level: float, rows: Mask) -> Contrast:
    """From the reference to this level. A dummy that is a number counts for each unit, as its slope would."""
    basis = model.basis
    reference = basis.margins[v].low
    own = model.own_columns(v)
    if basis.has_levels(v):  # most of its columns belong to the other levels
        own = own[basis.changes(as_array(model.fit.columns)[own], v, np.array([reference, level]))]
    length = 1.0 if basis.is_factor[v] else level - reference or 1.0
    low, high, lengths = (np.broadcast_to(x, model.design.n) for x in (reference, level, length))
    return Contrast(variable=v, columns=own, low=low, high=high, length=lengths, rows=rows)


def contrasts(model: Model, v: int) -> Iterator[Contrast]:
    """One for each of the variable's labels. Steps count; a value with a level of its own has no slope."""
    basis = model.basis
    margin = basis.margins[v]
    x = model.design.values[v]
    rows = np.ones(len(x), dtype=bool) if v in model.verdict.whole else ~margin.is_far(x)
    if not basis.can_curve(v):
        for level in margin.repeated[1:] if basis.is_factor[v] else [margin.high]:
            yield level_contrast(model, v, level, rows)
        return
    points = [at for term in jumps_of(model.fit) if v in term.variables for at in term.own_levels(basis)]
    columns = _own_columns_except(model, v, lambda term: term.is_level)
    low, high = neighbours(margin, x, _SPAN * margin.spread)
    yield Contrast(variable=v, columns=columns, low=low, high=high, length=high - low, rows=rows & ~np.isin(x, points))


def stack(parts: Sequence[Targets]) -> Targets:
    """Several sets of targets of one kind, as one."""
    names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return replace(parts[0], labels=[label for part in parts for label in part.labels], **arrays)


def normalised(weights: Floats) -> Floats:
    """With each row's sum made one."""
    return weights / (weights.sum(axis=1, keepdims=True) + TINY)


def average_targets(
    model: Model, variables: Sequence[int], groups: Groups | None = None, on_link: bool = False
) -> Targets:
    """Each label's average effect, in each of any groups."""
    design = model.design
    parts = []
    for v in variables:
        for label, contrast in zip(design.variables[v].labels, contrasts(model, v)):
            labels = [(name, label) for name, _ in groups] if groups else [label]
            masks = np.array([contrast.rows & rows for _, rows in groups] if groups else [contrast.rows])
            parts.append(contrast.targets(model, labels, normalised(masks * design.row_weights), on_link))
    return stack(parts) if parts else slope_targets(model.fit, [])
