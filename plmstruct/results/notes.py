"""What the summary's notes say."""

from collections.abc import Iterator

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import as_array
from plmstruct.basis.terms import edges
from plmstruct.data.columns import Variable
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.model import Model
from plmstruct.results.names import straightness, term_name, value_name

NOT_CONVERGED = "The fit did not converge: its estimates and their errors are unreliable."
_STANDING = {
    "lines": "the lines of the controls that it leaves out",
    "curves": "a curve of each other variable",
    "pairs": "the product of each pair of them",
}
_ALONG_THE_FIT = 0.75  # share of the curvature that one curve of the linear fit explains


def listing(names: list[str], most: int = 8) -> str:
    return ", ".join(names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"])


def _values(variable: Variable, values: Floats) -> str:
    return listing([value_name(variable, x) for x in values], 4)


def far_value_notes(model: Model) -> Iterator[tuple[str, bool]]:
    """A sentence on each column with far values, and whether it is a warning."""
    verdict = model.verdict
    for v in sorted(verdict.order):
        if not (margin := model.basis.margins[v]).far_rows:
            continue
        variable = model.design.variables[v]
        values = _values(variable, margin.far)
        where = f"{margin.far_rows:,} row(s) of {variable.name} lie far from the others, at {values}."
        if v in verdict.options.held:
            yield f"Outlier: {where} It is held linear, so its slope may rest on them.", True
        elif v in verdict.whole:
            yield f"{where} They lie on the line of the others, so they count, and its slope may rest on them.", False
        else:
            fate = (
                "They seem to lie off the line of the others, so they are set aside: its estimates describe the rest."
            )
            yield f"Outlier: {where} {fate}", True


def remote_value_notes(model: Model) -> Iterator[str]:
    """A value that many rows hold is data, however far out. But if the line then fits badly, it may be a code."""
    for v in sorted(model.verdict.nonlinear):
        if len(remote := model.basis.margins[v].remote) and straightness(model, v) < 0.5:
            variable = model.design.variables[v]
            yield (
                f"Many rows of {variable.name} lie far from the others, at {_values(variable, remote)}, and off their "
                "line. They are taken as data, and its estimates rest on them. If that is a code, set it to NaN."
            )


def warnings_of(model: Model) -> Iterator[str]:
    """What the user must hear even without reading the summary."""
    verdict = model.verdict
    for label, gap in model.unidentified.items():
        yield f"No estimate for {label}: it {gap.explanation}."
    yield from (note for note, is_alarming in far_value_notes(model) if is_alarming)
    yield from remote_value_notes(model)
    if verdict.wild_rows:
        yield (
            f"Outlier: {model.source.response} has {verdict.wild_rows} value(s) far beyond all the others. Those rows "
            "are left out of the search for structure but kept in the estimates, which may rest on them."
        )
    if not verdict.converged:
        yield NOT_CONVERGED


def _follows_the_linear_fit(model: Model) -> bool:
    """Whether the interactions and curves are mostly one curve of the best plane, as if the scale of y were wrong."""
    fit, linked = model.fit, {v for pair in edges(model.fit.terms) for v in pair}
    if not linked:
        return False
    numbers, sample = as_array(fit.columns), fit.sample.take(model.pilot_rows)
    web = model.basis.holds(numbers, sorted(linked)) & (np.arange(len(numbers)) >= len(fit.fixed))
    matrix = sample.reader(fit.columns)(slice(None))
    plane = np.linalg.qr(matrix[: len(fit.fixed)].T)[0]
    line = plane @ (plane.T @ (fit.coefficients @ matrix)) / sample.roots
    line = np.tanh((line - line.mean()) / (4 * line.std() + 1e-300))
    both = np.column_stack([fit.coefficients[web] @ matrix[web], *(sample.within(line**power) for power in (2, 3, 4))])
    both -= plane @ (plane.T @ both)
    left = both[:, 0] - both[:, 1:] @ np.linalg.lstsq(both[:, 1:], both[:, 0])[0]
    return bool(left @ left < (1 - _ALONG_THE_FIT) * (both[:, 0] @ both[:, 0]))


def structure_notes(model: Model) -> Iterator[str]:
    verdict, names, response = model.verdict, model.design.names, model.source.response
    if verdict.p_values:
        yield (
            f"adj. p tests linearity, adjusted for the whole search (alpha = {verdict.options.alpha:g}). 'linear' "
            "means that no curvature or interaction was detected, not that there is none."
        )
    if verdict.nonlinear:
        yield (
            "edf: the degrees of freedom of the variable's terms. share: the part of the variance of y due to its "
            "curvature and interactions."
        )
    for group in verdict.groups:
        close = ", ".join(names[v] for v in group)
        yield f"{close} are too closely related to tell whose curvature they share, so each is nonlinear."
    yield from (note for note, is_alarming in far_value_notes(model) if not is_alarming)
    if details := [term_name(model, key) for key in model.fit.terms if key.kind in ("season", "heaps", "band")]:
        yield f"The model also holds {listing(details)}."
    if not model.family.is_linear:
        yield f"The verdict and the slopes are on the scale of the {model.family.link_name} link."
    elif len(np.unique(model.design.y)) == 2:
        yield (
            "The response has two values, so the verdict is about probabilities, which bend near 0 and 1. "
            'For log odds, use family="logit".'
        )
    elif _follows_the_linear_fit(model):
        yield (
            f"The interactions are mostly one curve along the linear fit, so the scale of {response} may be their "
            'cause. Try its logarithm, or a family such as "poisson".'
        )


def _adjustment_note(analysis: Analysis) -> str:
    model, controls = analysis.model, analysis.study.controls
    parts = ["the model's other terms", *(_STANDING[kind] for kind in controls.kinds)]
    if selected := [term_name(model, key) for key in controls.terms if key not in model.fit.terms]:
        parts.append(f"terms that predict a variable (see .controls): {listing(selected, 5)}")
    if len(parts) > 1:
        parts[-1] = f"and {parts[-1]}"
    note = f"Every estimate is adjusted for {(', ' if len(parts) > 2 else ' ').join(parts)}."
    if controls.kinds and len(model.verdict.options.held) > 1:
        note += " Variables that are held linear supply no such controls for one another."
    return note


def _has_following_lines(model: Model, v: int) -> bool:
    return any(slope.variable in model.mover.followers(v) for slope in model.slopes)


def estimate_notes(analysis: Analysis) -> Iterator[str]:
    if analysis.nonlinear_slopes.labels:
        yield (
            "A nonlinear variable's slope is that of the model in which it is linear: a weighted mean of its slopes. "
            "straight: the share of its effect that this line carries. Where that is low, read its plot too."
        )
    model = analysis.model
    if names := [model.design.names[v] for v in sorted(model.verdict.nonlinear) if _has_following_lines(model, v)]:
        yield f"The slope of {listing(names)} includes the other terms that hold it: do not add their coefficients."
    yield _adjustment_note(analysis)
    yield from analysis.notes
