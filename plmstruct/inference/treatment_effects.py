"""The tables of a two-valued treatment's effects."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Mask
from plmstruct.errors import check_choice, warn
from plmstruct.inference.analysis import COLUMNS, Analysis, Joint, as_ratios
from plmstruct.inference.cov_types import covariance_of
from plmstruct.inference.imputation import Imputation
from plmstruct.inference.treatment import MAX_UNMATCHED, Arms, overlap_notes


def why_no_effects(analysis: Analysis) -> str:
    """What a fit lacks for them, if anything."""
    model = analysis.model
    if model.treatment is None:
        return "treatment= in the fit"
    if analysis.study.instrumented:
        return "a fit without instruments; with them, the effect is the treatment's slope"
    if "response" not in model.likelihood.scales:
        return "a response that has a mean; under family='cox', the treatment's effect is its slope"
    if not model.has_two_values(model.treatment):
        return "a treatment with two values; see params and average_effects"
    if analysis.study.discontinuity:
        return "both arms at the same covariates; where a threshold sets the treatment, the effect is its slope"
    return "" if model.treated is not None else "a treatment that is identified"


def _for_design(analysis: Analysis) -> Analysis:
    """By default a rollout is clustered on its units alone: an effect that changes with time is no error."""
    design = analysis.study.comparison
    covariance = analysis.covariance
    is_two_way = covariance.is_default and len(covariance.dependence.ways) > 1 and not analysis.model.design.groups
    if not (is_two_way and isinstance(design, Imputation)):
        return analysis
    return replace(analysis, covariance=covariance_of(analysis.model, None, {"groups": design.unit.codes}))


def _log_ratios(joint: Joint) -> tuple[Joint, Mask]:
    """From the differences d and then the treated means m: log(m / (m - d)) by the delta method, where it exists."""
    differences, treated = np.split(joint.values, 2)
    untreated = treated - differences
    exists = (treated > 0) & (untreated > 0)
    treated, untreated = np.where(exists, [treated, untreated], 1)
    jacobian = np.hstack([np.diag(1 / untreated), np.diag(1 / treated - 1 / untreated)])
    count = len(differences)
    logs = replace(
        joint,
        labels=joint.labels[:count],
        values=np.log(treated / untreated),
        covariance=jacobian @ joint.covariance @ jacobian.T,
        df=joint.df[:count],
    )
    return logs, exists


def _p_equal(analysis: Analysis, joint: Joint, chosen: Mask) -> float:
    """Hotelling's test, on the typical group's effective units (Pustejovsky and Tipton 2018)."""
    differences: Floats = np.diff(np.eye(len(chosen))[chosen], axis=0)
    if not len(differences):
        return np.nan
    df = min(np.minimum(joint.units[: len(chosen)], joint.df)[chosen].mean(), analysis.model.design.n)
    left = df - len(differences) + 1
    if left < 1:
        warn(f"p_equal is NaN: about {df:.0f} independent units cannot compare {chosen.sum()} groups.")
        return np.nan
    covariance = differences @ joint.covariance @ differences.T * df / left
    return analysis.wald(differences @ joint.values, covariance, left)


def _at_threshold(analysis: Analysis, alpha: float) -> pd.DataFrame:
    """The arms overlap only there, so the jump is the ATO."""
    model = analysis.model
    assert model.treatment is not None
    jump = analysis.table(analysis.slopes, alpha).loc[model.design.variables[model.treatment].labels]
    jump[COLUMNS] *= np.ptp(model.design.values[model.treatment])
    warn("The data cannot give the ATE, ATT: a threshold sets the treatment. The ATO is the effect at that threshold.")
    return jump.set_axis(["ATO"]).reindex(Arms.estimands)


def treatment_effects(analysis: Analysis, alpha: float, by: Any = None, scale: str = "difference") -> pd.DataFrame:
    check_choice(scale, ("difference", "ratio"), "scale")
    is_plain_difference = by is None and scale == "difference" and analysis.model.likelihood.has_identity_link
    if analysis.study.discontinuity and is_plain_difference:
        return _at_threshold(analysis, alpha)
    if why_no_effects(analysis):
        raise ValueError(f"treatment_effects needs {why_no_effects(analysis)}.")
    analysis = _for_design(analysis)
    design = analysis.study.comparison
    masks = [np.ones(analysis.model.design.n, dtype=bool)]
    labels: list = list(design.estimands)
    names = None
    if by is not None:
        own = design.own_column(by) if isinstance(by, str) and not analysis.model.source.has(by) else None
        groups, name = analysis.groups(by if own is None else own.array, len(labels), design.counted)
        masks = [rows for _, rows in groups]
        labels = [(level, estimand) for level, _ in groups for estimand in design.estimands]
        names = [name if own is None else by, "effect"]

    unmatched = design.unmatched(masks)
    is_known = unmatched <= MAX_UNMATCHED
    for note in (*overlap_notes(labels, unmatched), *design.left_out()):
        warn(note)
    if scale == "ratio":
        joint, exists = _log_ratios(
            analysis.joint([design.effects(labels, masks), design.treated_means(labels, masks)])
        )
        if not exists[is_known].all():
            warn("A ratio needs a positive mean response in both arms, so some are NaN.")
        is_known &= exists
    else:
        joint = analysis.joint([design.effects(labels, masks)])
    table = analysis.partial_table(joint, is_known, names, alpha)
    if names:
        kinds = np.arange(len(labels)) % len(design.estimands)
        p_values = [_p_equal(analysis, joint, is_known & (kinds == kind)) for kind in range(len(design.estimands))]
        table["p_equal"] = p_values * len(masks)
    return as_ratios(table) if scale == "ratio" else table


def pre_trends(analysis: Analysis, alpha: float = 0.05) -> pd.DataFrame | None:
    """None unless the design is a difference in differences with periods to compare before the start."""
    design = None if why_no_effects(analysis) else analysis.study.comparison
    leads = design.leads() if isinstance(design, Imputation) else None
    if leads is None:
        return None
    joint = _for_design(analysis).joint([leads])
    table = analysis.table(joint, alpha).drop(columns="p_value").rename_axis("event_time")
    return table.assign(p_joint=analysis.wald(joint.values, joint.covariance, float(joint.df.mean())))
