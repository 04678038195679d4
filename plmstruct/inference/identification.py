"""Which slopes the data can tell, and why not the others."""

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.data.design import Design, Source
from plmstruct.discovery.stage import Verdict
from plmstruct.fitting.reml import Fit
from plmstruct.inference.model import Model, Slope, Unidentified
from plmstruct.likelihoods.glm import DIVERGING

_NEGLIGIBLE_PART = 1e-5  # of a collinear column's length


def _slopes_of(verdict: Verdict, v: int) -> list[Slope]:
    sample = verdict.fit.sample
    basis = sample.basis
    scale = sample.unit if basis.is_factor[v] else sample.unit / basis.margins[v].scale
    lines = basis.lines(v, whole=v in verdict.whole)
    return [Slope(label, v, column, scale) for label, column in zip(sample.design.variables[v].labels, lines)]


def _collinear_with(fit: Fit, position: int) -> set[int]:
    """The variables whose earlier columns add up to this one."""
    sample = fit.sample
    columns = fit.columns[: position + 1]
    gram = sample.gram(columns)[1:, 1:]
    root = fit.root[:position, :position]
    coefficients = root.T @ (root @ gram[:-1, -1])
    parts = np.abs(coefficients) * np.sqrt(gram.diagonal()[:-1].clip(0))
    length = np.sqrt(sample.raw_squares(columns, gram.diagonal())[-1])
    owners = sample.basis.variables_of(columns[:-1])[parts > _NEGLIGIBLE_PART * length, 0]
    return set(owners.tolist()) - {-1}


def _carried_by_others(reason: str) -> Unidentified:
    return Unidentified(reason, f"is {reason}, whose estimates include its effect")


def _collinearity(design: Design, partners: set[int]) -> Unidentified:
    if not partners:
        reason = "constant within, or explained by, the absorbed groups"
        return Unidentified(reason, f"is {reason}")
    names = ", ".join(design.names[v] for v in sorted(partners))
    return _carried_by_others(f"collinear with {names}" + (" and the absorbed effects" if design.absorb else ""))


def _divergence(fit: Fit) -> Floats:
    """How far one more Newton step moves each coefficient, once the likelihood has stopped rising.

    That is next to nothing, except under separation (Lesaffre and Albert 1989).
    """
    sample = fit.sample.next_step(fit, 0) if fit.sample.is_diverging(fit) else None
    return fit.on(sample).coefficients - fit.coefficients if sample else np.zeros(len(fit.columns))


def _separated(fit: Fit, slopes: list[Slope], divergence: Floats) -> list[Slope]:
    sample = fit.sample
    steps = dict(zip(fit.columns, divergence))

    def across_range(slope: Slope) -> float:
        margin = sample.basis.margins[slope.variable]
        span = 1 if sample.basis.is_factor[slope.variable] else margin.high - margin.low
        return abs(steps[slope.column]) * slope.scale * span

    return [slope for slope in slopes if across_range(slope) > DIVERGING]


def _separation(fit: Fit, slope: Slope, separated: list[Slope]) -> Unidentified:
    variable = fit.sample.design.variables[slope.variable]
    explanation = "predicts the response perfectly on some rows, alone or with other columns (separation)"
    if variable.levels and sum(other.variable == slope.variable for other in separated) == len(variable.labels) > 1:
        explanation = (
            f"is measured from the reference level {variable.levels[0]!r}, which predicts the response perfectly "
            "(separation). Make another level the first, or drop that level's rows"
        )
    return Unidentified("separation", explanation)


def identify(verdict: Verdict, source: Source) -> Model:
    fit = verdict.fit
    design = fit.sample.design
    places = {column: j for j, column in enumerate(fit.fixed)}
    slopes: list[Slope] = []
    lost: list[Slope] = []
    unidentified: dict[str, Unidentified] = {}
    partners_of: dict[int, set[int]] = {}
    for v, variable in enumerate(design.variables):
        if v in verdict.options.omitted:
            continue
        if not fit.sample.basis.varies(v):
            unidentified[variable.name] = Unidentified("constant", "is constant")
            lost += _slopes_of(verdict, v)
        elif v not in verdict.order:
            parent = design.names[verdict.derived[v]]
            unidentified |= dict.fromkeys(variable.labels, _carried_by_others(f"a function of {parent}"))
        else:
            for slope in _slopes_of(verdict, v):
                if fit.edf[places[slope.column]]:
                    slopes.append(slope)
                    continue
                partners = _collinear_with(fit, places[slope.column])
                unidentified[slope.label] = _collinearity(design, partners)
                partners_of.setdefault(v, set()).update(partners)
                lost.append(slope)

    # A curve keeps its collinear line, by which its average effect is known to have no estimate either.
    dropped = {slope.column for slope in lost if slope.variable not in verdict.nonlinear}
    if dropped:
        fit = fit.without(fixed=dropped)
    divergence = _divergence(fit)
    separated = _separated(fit, slopes, divergence)
    unidentified |= {slope.label: _separation(fit, slope, separated) for slope in separated}
    slopes = [slope for slope in slopes if slope not in separated]
    estimated = {slope.variable for slope in slopes}
    collinear = {v: partners for v, partners in partners_of.items() if v not in estimated}
    return Model(
        verdict=verdict,
        source=source,
        fit=fit,
        slopes=slopes,
        unidentified=unidentified,
        collinear=collinear,
        divergence=divergence,
        separated=separated,
    )
