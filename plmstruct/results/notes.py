"""What the summary's notes say."""

from collections.abc import Iterator, Sequence

import pandas as pd
from scipy import special

from plmstruct.arrays import Floats
from plmstruct.data.columns import Variable
from plmstruct.data.design import value_name
from plmstruct.errors import listing
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.discontinuity import held_score
from plmstruct.inference.model import Model
from plmstruct.results.names import straightness

NOT_CONVERGED = "The fit did not converge: its estimates and their errors are unreliable."
_POOR_FIT = 0.001
_STANDING = {
    "lines": "the lines of the controls that it leaves out",
    "curves": "a curve of each other variable",
    "pairs": "the product of each pair of them",
}


def _values(variable: Variable, values: Floats) -> str:
    return listing([value_name(variable, x) for x in values], 4)


def far_value_notes(model: Model) -> Iterator[tuple[str, bool]]:
    """A sentence on each column with far values, and whether it is a warning."""
    verdict = model.verdict
    for v in sorted(verdict.order):
        margin = model.basis.margins[v]
        if not margin.far_rows:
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
        remote = model.basis.margins[v].remote
        if len(remote) and straightness(model, v) < 0.5:
            variable = model.design.variables[v]
            yield (
                f"Many rows of {variable.name} lie far from the others, at {_values(variable, remote)}, and off their "
                "line. They are taken as data, and its estimates rest on them. If that is a code, set it to NaN."
            )


def _dispersion(model: Model) -> float:
    """Pearson's, for a table of counts."""
    return float(model.fit.residual @ model.fit.residual) / model.fit.df * model.source.mean_weight


def warnings_of(model: Model) -> Iterator[str]:
    """What the user must hear even without reading the summary."""
    verdict = model.verdict
    for label, why in model.unidentified.items():
        yield f"No estimate for {label}: it {why.explanation}."
    yield from (note for note, is_alarming in far_value_notes(model) if is_alarming)
    yield from remote_value_notes(model)
    if verdict.marker is not None:
        name = model.design.names[verdict.marker]
        yield (
            f"Rows that share a value of {name} also share part of their error, so its "
            f"{model.design.groups[0].max() + 1:,} values are taken as clusters, and their own levels are no part of "
            "its curve. If they stand for places, families or the like, pass those labels as groups=."
        )
    if verdict.wild_rows:
        yield (
            f"Outlier: {model.source.response} has {verdict.wild_rows} value(s) far beyond all the others. Those rows "
            "are left out of the search for structure but kept in the estimates, which may rest on them."
        )
    if model.design.follow_up and model.design.strata and "weights" not in model.source.given:
        yield "strata= are a survey's strata, and share one baseline hazard. For separate baselines, pass absorb=."
    score = held_score(model) if verdict.options.held else None
    if score:
        yield (
            f"A threshold in {score} sets the treatment, so its slope rests on the form that {score} is held to. For "
            f"the local jump, give {score} as a plain variable that is not held linear."
        )
    if model.is_short_table and special.chdtrc(model.fit.df, _dispersion(model) * model.fit.df) < _POOR_FIT:
        yield (
            f"The counts vary {_dispersion(model):.3g} times as much about the model as independent events would. That "
            "may be a curve or an interaction that so few rows cannot show: plot the rows."
        )
    if not verdict.converged:
        yield NOT_CONVERGED


def structure_notes(model: Model) -> Iterator[str]:
    verdict = model.verdict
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
        close = ", ".join(model.design.names[v] for v in group)
        yield f"{close} are too closely related to tell whose curvature they share, so each is nonlinear."
    yield from (note for note, is_alarming in far_value_notes(model) if not is_alarming)
    details = [term.label(model.fit) for term in model.fit.terms if term.is_pattern]
    if details:
        yield f"The model also holds {listing(details)}."
    yield from filter(None, [model.likelihood.scale_note(model.fit, model.source.response)])


def hazards_note(p_values: pd.Series, alpha: float) -> str:
    failing = list(p_values.index[p_values <= alpha])
    test = "PH p tests that a variable's effect stays the same over time, adjusted for the number of variables."
    if not failing:
        return f"Proportional hazards: no variable fails. {test}"
    return (
        f"Proportional hazards fail for {', '.join(failing)}. {test} A ratio that fails is an average over the "
        "follow-up. To give a factor's levels their own baselines, pass it as absorb=."
    )


def adjusted_for(first: list[str], kinds: list[str], last: Sequence[str] = ()) -> str:
    """These things, and the standing controls of these kinds, as a list in words."""
    parts = [*first, *(_STANDING[kind] for kind in kinds), *last]
    if len(parts) > 1:
        parts[-1] = f"and {parts[-1]}"
    return (", " if len(parts) > 2 else " ").join(parts)


def _adjustment_note(analysis: Analysis) -> str:
    model = analysis.model
    controls = analysis.study.controls
    selected = [term.label(model.fit) for term in controls.terms if term not in model.fit.terms]
    last = [f"terms that predict a variable (see .controls): {listing(selected, 5)}"] if selected else []
    parts = adjusted_for(["the model's other terms"], controls.kinds, last)
    note = f"Every {'other ' * analysis.study.has_own_slope}estimate is adjusted for {parts}."
    if controls.kinds and len(model.verdict.options.held) > 1:
        note += " Variables that are held linear supply no such controls for one another."
    return note


def _has_following_lines(model: Model, v: int) -> bool:
    return any(slope.variable in model.mover.followers(v) for slope in model.slopes)


def slope_notes(analysis: Analysis) -> Iterator[str]:
    if analysis.nonlinear_slopes.labels:
        yield (
            "A nonlinear variable's slope is that of the model in which it is linear: a weighted mean of its slopes. "
            "straight: the share of its effect that this line carries. Where that is low, read its plot too."
        )
    model = analysis.model
    names = [model.design.names[v] for v in sorted(model.verdict.nonlinear) if _has_following_lines(model, v)]
    if names:
        yield f"The slope of {listing(names)} includes the other terms that hold it: do not add their coefficients."


def adjustment_notes(analysis: Analysis) -> Iterator[str]:
    yield _adjustment_note(analysis)
    if analysis.covariance.cov_type == "quasi":
        yield (
            f"Errors are those of independent events, or larger by the rows' own dispersion, which is "
            f"{_dispersion(analysis.model):.3g} on few degrees of freedom. For the textbook errors, use "
            "fit_plm('nonrobust', use_t=False)."
        )
    if analysis.model.design.strata:
        yield (
            "The survey is taken to have no sampling units but those in the table. For a subgroup, keep every row and "
            "give the others the weight 0: a unit that the table lacks is not counted, which can shrink the errors."
        )
