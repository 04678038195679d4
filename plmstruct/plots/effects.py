"""The figure of the fitted function: which panels it has, and in what order."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from plmstruct.arrays import TINY
from plmstruct.errors import position_of
from plmstruct.plots.calendar import calendar_panel
from plmstruct.plots.canvas import given_axes, heighten, panels, styled
from plmstruct.plots.curves import index_curve, variable_curve
from plmstruct.plots.designs import design_panel
from plmstruct.plots.interactions import interaction
from plmstruct.plots.joint import term_size
from plmstruct.plots.painter import Drawing, Painter
from plmstruct.terms.calendar import calendars_among
from plmstruct.terms.index import indices_among

_MOST_LINES = 12


def _has_effect(painter: Painter, v: int, alone: bool) -> bool:
    """An instrumented treatment has a line, but it is outside the fitted function and so in no interaction."""
    if painter.analysis.study.instrumented and v == painter.model.verdict.options.treatment:
        return alone
    model = painter.model
    return len(model.own_columns(v)) > 0 and not model.is_separated(v)


def _named(painter: Painter, item: Any) -> list[Drawing]:
    """A name gives a curve. A tuple gives the index of just those variables, or else their interaction."""
    names = item if isinstance(item, tuple) else (item,)
    chosen = [position_of(name, painter.model.design.names, "variables") for name in names]
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"variables: a tuple must hold different names; got {item!r}.")
    for name, v in zip(names, chosen):
        if not _has_effect(painter, v, alone=len(chosen) == 1):
            raise ValueError(f"{name!r} has no estimate in the fitted function, so it cannot be drawn.")
    if len(chosen) == 1:
        calendars = calendars_among(painter.model.fit.holding(chosen))
        own = design_panel(painter) if chosen[0] == painter.model.treatment else None
        return [own or variable_curve(painter, chosen[0]), *(calendar_panel(painter, term) for term in calendars)]
    indices = [term for term in indices_among(painter.model.fit.terms) if set(term.variables) == set(chosen)]
    return [index_curve(painter, term) for term in indices] or interaction(painter, chosen)


def _asked(painter: Painter, variables: Any) -> list[Drawing]:
    if isinstance(variables, str | tuple) or not isinstance(variables, Iterable):
        return _named(painter, variables)
    drawings = [drawing for item in variables for drawing in _named(painter, item)]
    if not drawings:
        raise ValueError("variables is empty; leave it out to draw the nonlinear ones.")
    return drawings


def _clearest_lines(painter: Painter) -> tuple[list[Drawing], str]:
    """The linear variables with the largest t values, and a note for the title."""
    slopes = painter.analysis.slopes
    owners = {label: v for v, variable in enumerate(painter.model.design.variables) for label in variable.labels}
    order = (-abs(slopes.values) / (slopes.errors + TINY)).argsort(kind="stable")
    linear = list(dict.fromkeys(owners[slopes.labels[j]] for j in order))
    note = "Every variable is linear"
    if len(linear) > _MOST_LINES:
        note += f"; these are the {_MOST_LINES} clearest effects"
    return [variable_curve(painter, v) for v in linear[:_MOST_LINES]], note


def _interaction_of(painter: Painter, variables: tuple[int, ...]) -> list[Drawing]:
    """The variable with the most values runs across."""
    return interaction(painter, sorted(variables, key=lambda v: -painter.model.basis.margins[v].distinct))


def _largest_first(painter: Painter, max_interactions: int) -> tuple[list[Drawing], str]:
    """The curves and the largest interactions, by their variance over the rows, and a note for the title."""
    model = painter.model
    curves = [index_curve(painter, term) for term in indices_among(model.fit.terms)]
    curves += [variable_curve(painter, v) for v in sorted(model.verdict.nonlinear) if _has_effect(painter, v, True)]
    sized: list[tuple[float, list[Drawing]]] = [(curve.size, [curve]) for curve in curves]
    sized += [(term_size(model, term), [calendar_panel(painter, term)]) for term in calendars_among(model.fit.terms)]
    sizes: dict[tuple[int, ...], float] = defaultdict(float)
    for term in model.fit.terms:
        if len(term.curved_variables) > 1:
            sizes[term.variables] += term_size(model, term)
    for variables in sorted(sizes, key=sizes.__getitem__, reverse=True)[:max_interactions]:
        sized.append((sizes[variables], _interaction_of(painter, variables)))
    sized.sort(key=lambda pair: -pair[0])
    note = ""
    if 0 < max_interactions < len(sizes):
        note = f"Interactions shown: the largest {max_interactions} of {len(sizes)}"
    return [drawing for _, own in sized for drawing in own], note


def _of_treatment(painter: Painter, v: int, max_interactions: int) -> list[Drawing]:
    """Its own panel and its interactions. The controls are drawn only when they are named."""
    panel = design_panel(painter)
    if panel:
        return [panel]
    model = painter.model
    terms = [term for term in model.fit.holding([v]) if len(term.curved_variables) > 1]
    largest_first = dict.fromkeys(term.variables for term in sorted(terms, key=lambda term: -term_size(model, term)))
    interactions = [_interaction_of(painter, variables) for variables in list(largest_first)[:max_interactions]]
    return [variable_curve(painter, v), *itertools.chain(*interactions)]


@styled()
def _own_figure(drawings: list[Drawing], note: str) -> Any:
    figure, own = panels(max(len(drawings), 1))
    for draw, axes in zip(drawings, own):
        draw(axes)
    heighten(figure)
    if note:
        figure.suptitle(note, color="dimgrey", fontsize="medium")
    return figure


def plot_effects(painter: Painter, variables: Any, ax: Any, max_interactions: int) -> Any:
    note = ""
    if variables is not None:
        drawings = _asked(painter, variables)
    elif painter.model.treatment is not None and _has_effect(painter, painter.model.treatment, alone=True):
        drawings = _of_treatment(painter, painter.model.treatment, max_interactions)
    elif painter.model.verdict.nonlinear:
        drawings, note = _largest_first(painter, max_interactions)
    else:
        drawings, note = _clearest_lines(painter)
    if ax is None:
        return _own_figure(drawings, note)
    given = given_axes(ax)
    if variables is not None and len(given) < len(drawings):
        raise ValueError(f"These variables need {len(drawings)} axes; ax has {len(given)}.")
    for draw, axes in zip(drawings, given):
        draw(axes)
    return given[0].figure.figure  # of a subfigure too
