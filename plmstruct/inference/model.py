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
    redundant: frozenset[int]  # variables that were dropped as collinear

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
        return shuffled(self.design, np.random.default_rng(0))

    def own_columns(self, v: int, followers: bool = True) -> Ints:
        """The positions of the columns that change when the variable is set."""
        return np.flatnonzero(
            self.basis.holds(as_array(self.fit.columns), [v, *(self.mover.followers(v) if followers else ())])
        )

    def pools(self, v: int, rows: Mask) -> bool:
        """Whether these rows share their effect of v with others: no variable that it interacts with marks them."""
        partners = members(key for key in self.fit.terms if v in key.variables) - {v}
        return not rows.all() and all(np.ptp(self.design.values[w][rows]) > 0 for w in partners)

    def with_observed_information(self) -> "Model":
        """For a sandwich, whose bread is the observed information."""
        if self.family.name != "probit":
            return self
        return replace(self, fit=self.fit.on(self.family.sample(self.design, self.basis, self.predictor, True)))


def _collinearity(fit: Fit, position: int) -> Gap:
    sample, names = fit.sample, fit.sample.design.names
    gram = sample.gram(fit.columns[: position + 1])[1:, 1:]
    root = fit.root[:position, :position]
    parts = np.abs(root.T @ (root @ gram[:position, position])) * np.sqrt(gram.diagonal()[:position].clip(0))
    size = sample.squares([fit.columns[position]], gram[position, position, None])[0]
    owners = sample.basis.variables_of(as_array(fit.columns[:position]))[parts > 1e-5 * np.sqrt(size), 0]
    if partners := ", ".join(names[v] for v in sorted(set(owners.tolist()) - {-1})):
        reason = f"collinear with {partners}{' and the absorbed effects' * bool(sample.absorber)}"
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


def slopes_of(design: Design, basis: Basis, v: int, unit: float, held: bool) -> list[Slope]:
    scale = unit if basis.is_factor[v] else unit / basis.margins[v].scale
    return [Slope(label, v, column, scale) for label, column in zip(design.variables[v].labels, basis.lines(v, held))]


def identify(verdict: Verdict, source: Source) -> Model:
    fit, options = verdict.fit, verdict.options
    design, basis = fit.sample.design, fit.sample.basis
    places, slopes, gaps = {column: j for j, column in enumerate(fit.fixed)}, [], {}
    dropped: dict[Column, int] = {}
    for v, variable in enumerate(design.variables):
        if v in options.omitted or (v in verdict.nonlinear and v != options.treatment):
            continue
        own = slopes_of(design, basis, v, fit.sample.unit, v in options.held)
        if basis.margins[v].distinct < 2:
            gaps[variable.name] = Gap("constant", "is constant")
            dropped |= {slope.column: v for slope in own}
        elif v not in verdict.order:
            reason = f"a function of the nonlinear variable {design.names[verdict.derived[v]]}"
            gaps |= dict.fromkeys(variable.labels, Gap(reason, f"is {reason}"))
        else:
            for slope in own:
                if fit.edf[places[slope.column]]:
                    slopes.append(slope)
                else:
                    gaps[slope.label], dropped[slope.column] = _collinearity(fit, places[slope.column]), v
    if dropped:
        fit = replace(fit, fixed=[column for column in fit.fixed if column not in dropped]).without(())
    for slope in _separated(fit, slopes):
        slopes.remove(slope)
        gaps[slope.label] = Gap("separation", "predicts the response perfectly on some rows (separation)")
    redundant = frozenset(dropped.values()) - {slope.variable for slope in slopes}
    return Model(verdict, source, fit, slopes, gaps, redundant)
