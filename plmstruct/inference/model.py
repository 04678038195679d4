"""The identified model, y = x_L'b + h(x_N) + e, and which of its slopes the data can tell."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.basis.functions import Basis, Column, as_array
from plmstruct.basis.terms import curve, members
from plmstruct.data.design import Design, Source
from plmstruct.data.moving import Mover
from plmstruct.data.sampling import shuffled, subsample
from plmstruct.discovery.stage import Verdict
from plmstruct.fitting.families import Family, Working, predictor_of
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.resolution import PILOT_ROWS

UNDERSMOOTHING = 10  # times the prior variances, for an estimate's weights: smoothing bias goes straight into it
_ROUGHNESS = 3.0  # and the least t1 of a curve that bends, times the root of the rows


class Slope(NamedTuple):
    label: str
    variable: int
    column: Column
    scale: float  # from the coefficient to the user's units


class Gap(NamedTuple):
    """Why a column has no estimate: a reason for the structure table, and the whole of it."""

    reason: str
    explanation: str


@dataclass(frozen=True, eq=False)
class Model:
    verdict: Verdict
    source: Source
    fit: Fit
    slopes: list[Slope]
    unidentified: dict[str, Gap]
    redundant: dict[int, set[int]]  # each variable that has no slope since it is collinear, and with which others

    @property
    def design(self) -> Design:
        return self.fit.sample.design

    @property
    def basis(self) -> Basis:
        return self.fit.sample.basis

    @property
    def family(self) -> Family:
        return self.verdict.options.family

    @cached_property
    def mover(self) -> Mover:
        return Mover(self.design, self.source, self.verdict.relations)

    @cached_property
    def predictor(self) -> Floats:
        return predictor_of(self.fit)

    @cached_property
    def loose(self) -> Fit:
        """The fit behind an estimate's weights. A jump is unpenalised in it, however faint."""
        jumps = {key: (0.0, 100.0 * self.design.n, 0.0) for key in self.fit.terms if key.kind in ("step", "point")}
        # A rougher curve would mimic a dummy that is cut from its variable.
        cut = {curve(v) for v in self.verdict.relations.cut_from.values()}
        return self.fit.undersmoothed(UNDERSMOOTHING, jumps, cut)

    @cached_property
    def rough(self) -> Fit:
        """That for an average derivative, which leans on the steep end of a curve that REML sees too little of."""
        bending = [key for key in self.fit.terms if key.kind == "curve" and self.fit.term_edf(key) > 1]
        least = dict.fromkeys(bending, (_ROUGHNESS * self.design.n**0.5, 0.0, 0.0))
        return self.loose.undersmoothed(1, least) if bending else self.loose

    @cached_property
    def pilot_rows(self) -> Ints:
        size = PILOT_ROWS + 3 * self.fit.unpenalised
        return subsample(self.design, size if self.design.n > 2 * size else self.design.n)

    @cached_property
    def shuffled_rows(self) -> Ints:
        return shuffled(self.design)

    def own_columns(self, v: int, followers: bool = True) -> Ints:
        """The positions of the columns that change when the variable is set."""
        return np.flatnonzero(
            self.basis.holds(as_array(self.fit.columns), [v, *(self.mover.followers(v) if followers else ())])
        )

    def moved_by(self, v: int) -> list[int]:
        """The variable, and those that cannot be held fixed when it changes."""
        return [v, *self.mover.followers(v), *(w for w, partners in self.redundant.items() if v in partners)]

    def curvature(self, v: int, fit: Fit) -> Ints:
        """The positions of those of a fit's columns that would not be there if the variable were a line and no more.

        They are its terms, and for a nonlinear variable the lines that follow it, such as a product in a formula.
        """
        columns, (_, *followers) = as_array(fit.columns), self.moved_by(v)
        lines = self.basis.holds(columns[: len(fit.fixed)], followers if v in self.verdict.nonlinear else [])
        return np.flatnonzero(np.append(lines, self.basis.holds(columns[len(fit.fixed) :], [v, *followers])))

    def straightened(self, v: int) -> Fit:
        """The fit without those columns."""
        fit, moved = self.fit, set(self.moved_by(v))
        curved = set(self.curvature(v, fit).tolist())
        fixed = [column for j, column in enumerate(fit.fixed) if j not in curved]
        return replace(fit, fixed=fixed).without([key for key in fit.terms if moved.intersection(key.variables)])

    @cached_property
    def control_sources(self) -> list[int]:
        """The variables whose curves and products may serve as controls."""
        verdict = self.verdict
        skipped = verdict.derived.keys() - verdict.nonlinear | self.redundant.keys()
        return [v for v in verdict.order if v not in skipped and self.basis.margins[v].distinct > 1]

    @property
    def omitted_controls(self) -> list[int]:
        """Those that the model leaves out, since there were too many."""
        return sorted(self.verdict.options.omitted - {self.verdict.options.treatment})

    def barred(self, v: int) -> set[int]:
        """The variables that supply no controls for v: they would rebuild it, or the user holds both linear."""
        relations, options = self.verdict.relations, self.verdict.options
        barred = {*self.moved_by(v), *relations.relatives(v)}
        if v == options.treatment:  # its fellow factor in a product is a confounder like any other
            barred -= {a + b - v for a, b, _ in relations.products if v in (a, b) and a != b}
        if v in options.held:
            names, inputs = self.design.names, self.source.inputs
            own_inputs = set(inputs[names[v]])
            barred |= options.held | {w for w, name in enumerate(names) if own_inputs.intersection(inputs[name])}
        return barred

    def pools(self, v: int, rows: Mask) -> bool:
        """Whether these rows share their effect of v with others: no variable that it interacts with marks them."""
        partners = members(key for key in self.fit.terms if v in key.variables) - {v}
        return not rows.all() and all(np.ptp(self.design.values[w][rows]) > 0 for w in partners)

    def with_observed_information(self) -> "Model":
        """For a sandwich, whose bread is the observed information."""
        if self.family.name != "probit":
            return self
        return replace(self, fit=self.fit.on(self.family.sample(self.design, self.basis, self.predictor, True)))


def _collinear_with(fit: Fit, position: int) -> set[int]:
    """The variables whose earlier columns add up to this one."""
    sample = fit.sample
    gram = sample.gram(fit.columns[: position + 1])[1:, 1:]
    root = fit.root[:position, :position]
    parts = np.abs(root.T @ (root @ gram[:position, position])) * np.sqrt(gram.diagonal()[:position].clip(0))
    size = sample.squares([fit.columns[position]], gram[position, position, None])[0]
    owners = sample.basis.variables_of(as_array(fit.columns[:position]))[parts > 1e-5 * np.sqrt(size), 0]
    return set(owners.tolist()) - {-1}


def _collinearity(design: Design, partners: set[int]) -> Gap:
    if names := ", ".join(design.names[v] for v in sorted(partners)):
        reason = f"collinear with {names}{' and the absorbed effects' * bool(design.absorb)}"
        return Gap(reason, f"is {reason}, whose estimates include its effect")
    reason = "constant within, or explained by, the absorbed groups"
    return Gap(reason, f"is {reason}")


def _separated(fit: Fit, slopes: list[Slope]) -> list[Slope]:
    """The slopes that rest on rows which are predicted perfectly."""
    sample = fit.sample
    if not isinstance(sample, Working) or sample.informative.all() or not slopes:
        return []
    loadings = fit.root[:, [fit.columns.index(slope.column) for slope in slopes]].T @ fit.root
    perfect = np.square(loadings @ sample.reader(fit.columns)(np.flatnonzero(~sample.informative))).sum(axis=1)
    whole = np.einsum("sk,sk->s", loadings @ sample.gram(fit.columns)[1:, 1:], loadings)
    return [slope for slope, share in zip(slopes, perfect / whole) if share > 0.5]


def _slopes_of(verdict: Verdict, v: int) -> list[Slope]:
    sample = verdict.fit.sample
    basis, labels = sample.basis, sample.design.variables[v].labels
    scale = sample.unit if basis.is_factor[v] else sample.unit / basis.margins[v].scale
    return [Slope(label, v, column, scale) for label, column in zip(labels, basis.lines(v, v in verdict.whole))]


def identify(verdict: Verdict, source: Source) -> Model:
    fit = verdict.fit
    design, basis = fit.sample.design, fit.sample.basis
    places = {column: j for j, column in enumerate(fit.fixed)}
    slopes: list[Slope] = []
    lost: list[Slope] = []
    gaps: dict[str, Gap] = {}
    collinear: dict[int, set[int]] = {}
    for v, variable in enumerate(design.variables):
        if v in verdict.options.omitted:
            continue
        if basis.margins[v].distinct < 2:
            gaps[variable.name] = Gap("constant", "is constant")
            lost += _slopes_of(verdict, v)
        elif v not in verdict.order:
            reason = f"a function of {design.names[verdict.derived[v]]}"
            gaps |= dict.fromkeys(variable.labels, Gap(reason, f"is {reason}, whose estimates include its effect"))
        else:
            for slope in _slopes_of(verdict, v):
                if fit.edf[places[slope.column]]:
                    slopes.append(slope)
                    continue
                partners = _collinear_with(fit, places[slope.column])
                gaps[slope.label] = _collinearity(design, partners)
                collinear[v] = collinear.get(v, set()) | partners
                lost.append(slope)
    # A curve keeps its collinear line, by which its average effect is known to have no estimate either.
    if dropped := {slope.column for slope in lost if slope.variable not in verdict.nonlinear}:
        fit = replace(fit, fixed=[column for column in fit.fixed if column not in dropped]).without(())
    for slope in _separated(fit, slopes):
        slopes.remove(slope)
        gaps[slope.label] = Gap("separation", "predicts the response perfectly on some rows (separation)")
    estimated = {slope.variable for slope in slopes}
    redundant = {v: partners for v, partners in collinear.items() if v not in estimated}
    return Model(verdict, source, fit, slopes, gaps, redundant)
