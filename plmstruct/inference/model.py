"""The identified model, y = x_L'b + h(x_N) + e, and which of its slopes the data can tell."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.discovery.dependence import LEVEL_BESIDE_STEPS
from plmstruct.discovery.verdict import Options, Verdict
from plmstruct.sieve.controls import find_controls, variance_ratio
from plmstruct.sieve.dictionary import CONSTANT, Model
from plmstruct.sieve.growth import refine, room_for
from plmstruct.sieve.regression import Regression
from plmstruct.sieve.sample import Sample
from plmstruct.sieve.scan import Catalogue

_DETERMINED = 1e-4  # share of a column's own variation, below which what h leaves of it is approximation error
_ENTANGLED = 10.0  # inflation of the variance
_SEARCHED_FUNCTIONALS = 8


def _generous(fit: Regression, verdict: Verdict) -> Model:
    """Curves somewhat rougher than the best fit, since smoothing bias goes straight into the estimates."""
    model, dictionary, room = dict(verdict.model), fit.sample.dictionary, room_for(fit)
    for v in sorted(verdict.nonlinear):
        ladder, level = dictionary.ladder((v,)), model.get((v,), 0)
        # An average derivative leans on the steep end of a skewed variable, which only rough levels resolve.
        least = (5 if dictionary.bases[v].line else 3) if level else 2
        raised = min(max(level + (level < 4), least), LEVEL_BESIDE_STEPS if v in verdict.steps.values() else ladder.top)
        if raised > level and (room := room - len(ladder.between(level, raised))) >= 0:
            model[v,] = raised
    return model


@dataclass(frozen=True)
class Slope:
    label: str
    variable: int
    column: int
    scale: float


class IdentifiedModel:
    """``slopes`` are the linear columns that get an estimate; ``unidentified`` says why each of the others does not."""

    def __init__(self, sample: Sample, verdict: Verdict, options: Options, progress: bool | None) -> None:
        self.sample, self.verdict, self.options, self.progress = sample, verdict, options, progress
        dictionary, variables = sample.dictionary, sample.design.variables
        self.unidentified = {v.name: "is constant" for v in variables if not v.labels}
        self.slopes = [
            Slope(label, v, int(column), float(scale))
            for v, variable in enumerate(variables)
            if v not in verdict.nonlinear
            for label, column, scale in zip(variable.labels, dictionary.linear([v]), dictionary.bases[v].scales)
        ]
        self.terms = verdict.model
        self._collinear_with: dict[int, set[int]] = {}  # curves in a dropped sum would rebuild its parts
        derived = {s: verdict.determined_by[s.variable] for s in self.slopes if s.variable in verdict.determined_by}
        for slope, parent in derived.items():
            if parent in verdict.nonlinear:
                self._set_aside(slope, f"is a function of the nonlinear variable {variables[parent].name}")
        self._set_aside_collinear()
        count = len(self.slopes)
        self.terms = _generous(self._fit(), verdict)
        self.fit = self._fit()
        self._set_aside_determined()
        if len(self.slopes) < count or any(a in verdict.nonlinear for a in derived.values()):
            self.terms = refine(self._fit(), self.terms)[1]  # h takes over what the dropped columns explained
            self.fit = self._fit()

    def _set_aside(self, slope: Slope, reason: str) -> None:
        self.slopes = [other for other in self.slopes if other != slope]
        self.unidentified[slope.label] = reason

    def _slope_columns(self) -> Ints:
        return np.array([slope.column for slope in self.slopes], dtype=np.int64)

    def _fit(self) -> Regression:
        dictionary = self.sample.dictionary
        lines = [dictionary.bounded_linear(v) for v in sorted(self.verdict.nonlinear)]
        curved = np.concatenate([[CONSTANT], *lines, dictionary.columns(self.terms)])
        curved = curved[np.sort(np.unique(curved, return_index=True)[1])]
        return Regression.on(self.sample, np.concatenate([curved, self._slope_columns()]))

    def _set_aside_collinear(self) -> None:
        """Of columns that are collinear, the last goes; those of nonlinear variables come first."""
        sample, dictionary = self.sample, self.sample.dictionary
        leading = np.append(CONSTANT, dictionary.linear(sorted(self.verdict.nonlinear)))
        plane = Regression.on(sample, np.concatenate([leading, self._slope_columns()]))
        self._pivots = dict(zip(plane.columns.tolist(), plane.whitener.diagonal()))
        for slope in [slope for slope in self.slopes if not self._pivots[slope.column]]:
            owners = plane.variables_behind(slope.column)
            partners = ", ".join(sample.design.names[v] for v in owners)
            for v in owners:
                self._collinear_with.setdefault(v, set()).add(slope.variable)
            if np.ptp(sample.design.values[slope.variable]) == 0:
                self._set_aside(slope, "is constant")
            elif partners:
                effects = " and the absorbed effects" if sample.absorber else ""
                self._set_aside(slope, f"is collinear with {partners}{effects}, whose estimates include its effect")
            else:
                self._set_aside(slope, "is constant within, or explained by, the absorbed groups")

    def _set_aside_determined(self) -> None:
        pivots = dict(zip(self.fit.columns.tolist(), self.fit.whitener.diagonal()))
        for slope in self.slopes:
            if not pivots[slope.column] or (self._pivots[slope.column] / pivots[slope.column]) ** 2 < _DETERMINED:
                self._set_aside(slope, "is a function of the nonlinear variables")

    @cached_property
    def slope_functionals(self) -> Floats:
        """Slopes by the fit's columns: each slope, in the user's units, as a combination of the coefficients."""
        scales = np.array([self.sample.y_scale / slope.scale for slope in self.slopes])
        return (self._slope_columns()[:, None] == self.fit.columns) * scales[:, None]

    @cached_property
    def _pilot_fit(self) -> Regression:
        """Controls are picked on a subsample: one too faint to show there cannot move an estimate."""
        if not self.sample.is_large:
            return self.fit
        return Regression.on(self.sample.pilot(self.options.seed), self.fit.columns)

    def _search_controls(
        self, variable: int, functionals: Floats, catalogue: Catalogue, avoided: set[int]
    ) -> Regression:
        verdict, dictionary, fit, terms = self.verdict, self.sample.dictionary, self._pilot_fit, self.terms
        parent = verdict.steps.get(variable, variable)
        barred = np.zeros(len(self.sample.design.variables), dtype=bool)
        barred[[variable, parent, verdict.determined_by.get(variable, variable), *avoided]] = True
        # A search would go on until it had rebuilt a step from its parent, so a smooth curve is taken unseen.
        if parent != variable and parent not in self.options.held:
            fit = fit.extend(dictionary.ladder((parent,)).between(terms.get((parent,), 0), LEVEL_BESIDE_STEPS))
        return find_controls(fit, terms, functionals, catalogue.shelves, lambda found: barred[found].max(axis=1))[0]

    def _catalogue(self) -> Catalogue:
        # The user's word that a variable is linear holds here too.
        excluded = self.options.held | self.verdict.determined_by.keys()
        sources = [v for v in range(len(self.sample.design.variables)) if v not in excluded]
        return Catalogue(
            self.sample.dictionary, sources, budget=min(300, 3_000_000 // self._pilot_fit.sample.n), orders=3
        )

    def controls(self, functionals: dict[int, Floats]) -> dict[int, Ints]:
        """For each variable's estimates, the further columns to control for. None of them involves that variable."""
        base = self._pilot_fit
        searched = {}
        for v, rows in functionals.items():  # of a factor's many levels, the best measured
            precision = np.argsort(np.square(rows @ base.whitener.T).sum(axis=1), kind="stable")
            searched[v] = rows[np.sort(precision[:_SEARCHED_FUNCTIONALS])]
        catalogue, sources = self._catalogue(), self.sample.dictionary.variables_in

        def search(v: int, barred: Iterable[int] = ()) -> tuple[Ints, float]:
            fit = self._search_controls(v, searched[v], catalogue, {*barred, *self._collinear_with.get(v, ())})
            return fit.columns[len(base.columns) :], variance_ratio(base, fit, searched[v])

        found = {v: search(v) for v in searched}
        # A column that its controls reproduce is a product or ratio that the user built. It and its parents then supply
        # no controls for one another, but still do for everything else.
        parents = {v: sources(added) for v, (added, ratio) in found.items() if ratio > 1 / _DETERMINED}
        for v in set(parents).union(*parents.values()) & found.keys():
            if found[v][1] > _ENTANGLED:
                added, ratio = search(v, {*parents, *parents.get(v, ())})
                found[v] = (added, ratio) if ratio <= 1 / _DETERMINED else (added[:0], 1.0)
        return {v: added for v, (added, _) in found.items()}

    def predict(self, values: Floats) -> Floats:
        return self._level + self.sample.y_scale * self.sample.dictionary.evaluate(
            values, self.fit.columns, self.fit.coefficients
        )

    @cached_property
    def _level(self) -> float:
        """Fixed effects are left out of predictions, as deviations around a weighted mean of zero."""
        sample = self.sample
        if not sample.absorber:
            return sample.y_centre
        rest = sample.dictionary.evaluate(sample.design.values, self.fit.columns, self.fit.coefficients)
        return float(np.average(sample.design.y - sample.y_scale * rest, weights=sample.design.weights))
