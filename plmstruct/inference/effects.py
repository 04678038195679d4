"""Slopes, average effects and jumps as targets."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.basis.functions import as_array
from plmstruct.basis.margin import Margin
from plmstruct.basis.terms import Key
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.sample import sum_over_rows
from plmstruct.inference.model import Model, Slope
from plmstruct.inference.targets import Targets

_SPAN = 0.1  # on each side of a row's value, in an average effect; in interquartile ranges

Groups = Sequence[tuple[Any, Mask]]


def slope_targets(fit: Fit, slopes: Sequence[Slope]) -> Targets:
    places, functionals = {column: j for j, column in enumerate(fit.fixed)}, np.zeros((len(slopes), len(fit.columns)))
    for row, slope in zip(functionals, slopes):
        row[places[slope.column]] = slope.scale
    targets = Targets.linear([slope.label for slope in slopes], [slope.variable for slope in slopes], functionals, fit)
    return replace(targets, straight=True)


def jump_targets(fit: Fit) -> Targets:
    """The height of each step, and of each mass point above its curve. The labels are the terms' keys."""
    keys = sorted((key for key in fit.terms if key.kind in ("step", "point")), key=lambda key: key[1:])
    functionals = fit.sample.unit * np.eye(len(fit.columns))[[fit.spans[key].start for key in keys]]
    return Targets.linear(keys, [key.variables[0] for key in keys], functionals, fit)


def columns_except(model: Model, v: int, kinds: Collection[str]) -> Ints:
    """The positions of the variable's columns, without those of these kinds of term."""
    own, fit = model.own_columns(v), model.fit
    skipped = [j for key, span in fit.spans.items() if key.kind in kinds for j in range(span.start, span.stop)]
    return own[~np.isin(own, skipped)]


def neighbours(margin: Margin, x: Floats, reach: float) -> tuple[Floats, Floats]:
    """The ends of a difference: ``reach`` to either side, and on to a value that the variable can take."""
    x = x.clip(margin.low, margin.high)
    if (support := margin.support) is not None:
        below = np.searchsorted(support, x - reach, "right") - 1
        above = np.searchsorted(support, x + reach)
        return support.take(below, mode="clip"), support.take(above, mode="clip")
    if margin.lattice:
        reach = np.ceil(reach / margin.lattice) * margin.lattice
    return (x - reach).clip(margin.low), (x + reach).clip(None, margin.high)


@dataclass(frozen=True)
class Contrast:
    """For each row, the change in the mean response as a variable goes from ``low`` to ``high``, over ``length``."""

    variable: int
    columns: Ints  # those that change
    low: Floats
    high: Floats
    length: Floats
    rows: Mask  # over which it is averaged

    def targets(self, model: Model, labels: list, shares: Floats, on_link: bool = False) -> Targets:
        """Its means under ``shares``, targets by rows, each of which sums to one."""
        fit, family, basis, n = model.fit, model.family, model.basis, model.design.n
        columns, linear = as_array(fit.columns)[self.columns], family.is_linear or on_link
        coefficients, changes = fit.sample.unit * fit.coefficients[self.columns], np.empty(n)
        predictor, shifts = None if linear else model.predictor, np.empty(0 if linear else n)

        def total(rows: slice) -> Floats:
            low, high = (
                basis.evaluate(model.mover.moved(self.variable, rows, x[rows]), columns) for x in (self.low, self.high)
            )
            if predictor is None:
                high -= low
                changes[rows] = coefficients @ high
            else:
                seen = basis.evaluate(model.design.values, columns, rows)
                below, above = (predictor[rows] + coefficients @ (side - seen) for side in (low, high))
                changes[rows] = family.mean(above) - family.mean(below)
                below, above = family.slope(below), family.slope(above)
                high, shifts[rows] = (high - seen) * above - (low - seen) * below, above - below
            return (shares[:, rows] / self.length[rows]) @ high.T

        functionals = np.zeros((len(labels), len(fit.columns)))
        functionals[:, self.columns] = fit.sample.unit * sum_over_rows(n, len(columns), total)
        changes /= self.length
        values, diffuse = shares @ changes, None if linear else shares * (shifts / self.length / fit.sample.roots)
        owners = np.full(len(labels), self.variable)
        return Targets(labels, owners, values, functionals, diffuse, None, shares * (changes - values[:, None]))


def level_contrast(model: Model, v: int, level: float, rows: Mask) -> Contrast:
    """From the reference to this level. A dummy that is a number counts for each unit, as its slope would."""
    margin, basis, n = model.basis.margins[v], model.basis, model.design.n
    own, ends = model.own_columns(v), np.array([margin.low, level])
    if basis.has_levels(v):  # most of its columns belong to the other levels
        own = own[basis.changes(as_array(model.fit.columns)[own], v, ends)]
    length = 1.0 if basis.is_factor[v] else level - margin.low or 1.0
    low, high, lengths = (np.broadcast_to(x, n) for x in (*ends, length))
    return Contrast(v, own, low, high, lengths, rows)


def contrasts(model: Model, v: int) -> Iterator[Contrast]:
    """One for each of the variable's labels. Steps count; a value with a level of its own has no slope."""
    margin, x = model.basis.margins[v], model.design.values[v]
    rows = np.ones(len(x), dtype=bool) if v in model.verdict.whole else ~margin.is_far(x)
    if not model.basis.can_curve(v):
        for level in margin.repeated[1:] if model.basis.is_factor[v] else [margin.high]:
            yield level_contrast(model, v, level, rows)
        return
    points = [key.at for key in model.fit.terms if key == Key("point", (v,), key.at)]
    low, high = neighbours(margin, x, _SPAN * margin.spread)
    yield Contrast(v, columns_except(model, v, ("point", "heaps")), low, high, high - low, rows & ~np.isin(x, points))


def stack(parts: Sequence[Targets]) -> Targets:
    def joined(name: str) -> Any:
        return None if getattr(parts[0], name) is None else np.concatenate([getattr(part, name) for part in parts])

    arrays = {name: joined(name) for name in vars(parts[0]) if name not in ("labels", "straight")}
    return replace(parts[0], labels=[label for part in parts for label in part.labels], **arrays)


def average_targets(
    model: Model, variables: Sequence[int], groups: Groups | None = None, on_link: bool = False
) -> Targets:
    """Each label's average effect, in each of any groups."""
    design, parts = model.design, []
    for v in variables:
        for label, contrast in zip(design.variables[v].labels, contrasts(model, v)):
            masks = np.array([contrast.rows & rows for _, rows in groups] if groups else [contrast.rows])
            shares = masks * (1.0 if design.weights is None else design.weights)
            shares /= shares.sum(axis=1, keepdims=True) + 1e-300
            parts.append(
                contrast.targets(model, [(name, label) for name, _ in groups] if groups else [label], shares, on_link)
            )
    return stack(parts) if parts else slope_targets(model.fit, [])
