"""What the summary says of a treatment, by design."""

from collections.abc import Iterator

import numpy as np

from plmstruct.data.design import value_name
from plmstruct.errors import listing
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.imputation import NO_TIMING, Imputation
from plmstruct.inference.instruments import Instrumented
from plmstruct.inference.model import Model
from plmstruct.inference.treatment import Arms, overlap_notes
from plmstruct.inference.treatment_effects import pre_trends, why_no_effects
from plmstruct.results.names import short_label, straightness
from plmstruct.results.notes import adjusted_for
from plmstruct.results.numbers import p_text


def contrast_of(model: Model, v: int) -> str:
    """Such as ``arm = drug against placebo``; the name alone unless it has two values."""
    variable = model.design.variables[v]
    name = short_label(variable.name)
    if not model.has_two_values(v):
        return name
    x = model.design.values[v]
    return f"{name} = {value_name(variable, x.max())} against {value_name(variable, x.min())}"


def _of_instruments(analysis: Analysis, instrumented: Instrumented, alpha: float) -> Iterator[str]:
    model = analysis.model
    first = analysis.first_stage(alpha)
    interval = "empty" if np.isnan(first.ar_lower) else f"[{first.ar_lower:.4g}, {first.ar_upper:.4g}]"
    overidentified = ""
    if not np.isnan(first.hansen_j):
        overidentified = f" Hansen's J is {first.hansen_j:.2f}, with the p-value {p_text(first.hansen_pvalue)}."
    yield (
        f"Instruments: {listing(list(model.source.instrument_names))}. Their effective F is {first.effective_f:.1f}, "
        f"and the Anderson-Rubin interval for {instrumented.label} is {interval}.{overidentified}"
    )
    if instrumented.discontinuity:
        yield f"The instrument is a threshold, so both stages are {instrumented.discontinuity.description}."
        return
    equations = instrumented.equations
    terms = [f"what any of the equations shows: {listing(equations.labels)}"] if equations.labels else []
    yield (
        f"The instrumented slope is adjusted for {adjusted_for(['the lines of the controls', *terms], equations.kinds)}"
        f". With the lines alone, two-stage least squares gives {instrumented.plain_slope:.4g}."
    )
    for variables in equations.held_out:
        names = " and ".join(model.design.names[w] for w in sorted(variables))
        what = "a cut" if len(variables) == 1 else "the product"
        rest = "only its line is adjusted for" if len(variables) == 1 else "their interaction is not adjusted for"
        yield f"An instrument is {what} of {names}, so {rest}. It must have no effect of its own on the outcome."


def _of_arms(arms: Arms) -> Iterator[str]:
    treated = arms.treated
    yield "ATE is the effect on all rows, ATT on the treated, and ATO on those that could have been in either arm."
    overlap = (
        f"Overlap: {np.sum(arms.overlapping & treated):,} of {treated.sum():,} treated rows and "
        f"{np.sum(arms.overlapping & ~treated):,} of {np.sum(~treated):,} untreated ones have counterparts in the "
        "other arm."
    )
    yield " ".join([overlap, *overlap_notes(list(arms.estimands), arms.unmatched([arms.counted]))])


def _of_imputation(analysis: Analysis, design: Imputation) -> Iterator[str]:
    yield (
        f"{' and '.join(factor.name for factor in design.factors)} set the treatment, as in a difference in "
        "differences. The ATT compares each treated row with what the untreated rows predict for it. That assumes "
        "parallel trends, and no effect before the start. The two-way slope assumes also that the effect is the same "
        "for all; if it is not, that slope may be no mean of the effects."
    )
    yield from design.left_out()
    leads = pre_trends(analysis)
    if leads is None:
        cause = "there are no earlier periods to compare" if design.timing else NO_TIMING
        yield f"Trends before the start cannot be tested: {cause}."
    else:
        p_value = p_text(leads.p_joint.iloc[0])
        yield f"The test of parallel trends in the {len(leads)} period(s) before the start has the p-value {p_value}."


def treatment_notes(analysis: Analysis, v: int, alpha: float) -> Iterator[str]:
    model = analysis.model
    study = analysis.study
    name = short_label(model.design.names[v])
    if study.instrumented:
        yield from _of_instruments(analysis, study.instrumented, alpha)
    elif study.discontinuity:
        yield f"A threshold sets {name}, so its slope is {study.discontinuity.description}."
    elif not why_no_effects(analysis):
        design = study.comparison
        yield from _of_imputation(analysis, design) if isinstance(design, Imputation) else _of_arms(design)
    if model.omitted_controls:
        yield (
            f"The model's controls were selected for predicting {model.source.response} or {name}. Only the "
            "treatment's intervals allow for that selection. With as many controls as rows, they assume that few of "
            "the controls matter."
        )
    if v in model.verdict.nonlinear and not (study.has_own_slope or study.setting_factors):
        yield (
            f"The effect of {name} varies, so its slope is a weighted mean of the effects. A straight line carries "
            f"{straightness(model, v):.0%} of what it explains."
        )
