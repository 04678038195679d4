"""The treatment's own panel, where a threshold or a staggered start sets it."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from plmstruct.inference.discontinuity import Discontinuity
from plmstruct.inference.imputation import Imputation
from plmstruct.inference.treatment_effects import pre_trends, treatment_effects, why_no_effects
from plmstruct.plots.canvas import INK, PALE, PALETTE, THIN, SpacedTicks, literal
from plmstruct.plots.painter import Drawing, Painter, draw_band
from plmstruct.plots.rulers import APART, Grid
from plmstruct.results.names import short_label

_BINS = 20  # on each side
_REACH = 4  # bandwidths that are shown on each side
_MAX_PERIODS = 50


def _draw_discontinuity(painter: Painter, design: Discontinuity, axes: Any) -> None:
    """The outcome's binned means, the local parabolas, and the jump with its interval."""
    model = design.model
    variable = model.design.variables[design.threshold.score]
    at = design.threshold.at
    width = design.bandwidths[1]
    for side, sign in zip(design.sides(model.fit), (-design.scale, design.scale)):
        shown = side.distance < _REACH * design.bandwidths[0]
        distance = side.distance[shown]
        bins = np.unique(np.searchsorted(distance, distance) * _BINS // len(distance), return_inverse=True)[1]
        weights = side.weights[shown]
        x, y = (np.bincount(bins, weights * own) / np.bincount(bins, weights) for own in (distance, side.y[shown]))
        axes.plot(variable.decode(at + sign * x), y, "o", color="grey", markeredgewidth=0)
        grid = np.linspace(0, min(width, distance[-1]))
        heights = np.polynomial.polynomial.polyval(grid, side.fit(2, width).coefficients)
        axes.plot(variable.decode(at + sign * grid), heights, color=INK)
    axes.axvline(variable.decode(np.array([at]))[0], color="black", linewidth=THIN, alpha=2 * PALE)

    analysis = painter.analysis
    assert model.treatment is not None
    label = model.design.variables[model.treatment].labels[0]
    value, _, low, high, _ = analysis.with_tests(analysis.slopes, painter.alpha).loc[label]
    axes.set_title(literal(f"Effect of {short_label(label)}: {value:.3g} [{low:.3g}, {high:.3g}]", 40), loc="left")
    if not variable.is_date:
        axes.xaxis.set_major_locator(SpacedTicks())
    axes.set(xlabel=literal(variable.name), ylabel=literal(model.likelihood.axis_label(model.source.response)))


def _draw_event_study(painter: Painter, design: Imputation, axes: Any) -> None:
    """The effects by time since the start, and the leads before it."""
    analysis = painter.analysis
    with warnings.catch_warnings(action="ignore"):  # the summary says what is left out
        effects = treatment_effects(analysis, painter.alpha, design.own_column("event_time").array)  # type: ignore[union-attr]
    for table, colour in ((effects.droplevel("effect"), INK), (pre_trends(analysis, painter.alpha), PALETTE[1])):
        if table is not None:
            x = table.index.to_numpy(float)
            band = table[["estimate", "ci_lower", "ci_upper"]].to_numpy().T
            draw_band(axes, x, band, Grid(x, np.full(len(x), APART)), colour)
    axes.axhline(0, color="lightgrey", linewidth=THIN, zorder=0)
    axes.xaxis.set_major_locator(SpacedTicks(whole=True))
    axes.set(xlabel="Periods since the start", ylabel=literal(f"Effect on {painter.model.source.response}"))


def design_panel(painter: Painter) -> Drawing | None:
    study = painter.analysis.study
    threshold = study.instrumented.discontinuity if study.instrumented else study.discontinuity
    if threshold:
        return partial(_draw_discontinuity, painter, threshold)
    if why_no_effects(painter.analysis) or not study.setting_factors:
        return None
    design = study.comparison
    assert isinstance(design, Imputation)
    has_periods = design.timing and 0 < len(np.unique(design.timing.event_times[design.counted])) <= _MAX_PERIODS
    return partial(_draw_event_study, painter, design) if has_periods else None
