"""The figure of the fitted function: which panels it has, and in what order."""

from collections.abc import Iterable
from typing import Any

from plmstruct.errors import position_of
from plmstruct.inference.model import Model
from plmstruct.plots.canvas import STYLE, given_axes, make_room, panels, styled
from plmstruct.plots.curves import index_curve, variable_curve
from plmstruct.plots.interactions import interaction
from plmstruct.plots.joint import term_size
from plmstruct.plots.painter import Drawing, Painter

_MOST_LINES = 12
_PANEL = (3.3, 2.6)  # inches


def _asked(painter: Painter, variables: Any) -> list[Drawing]:
    """A name gives a curve and a tuple an interaction, or the index of just those variables."""
    model, drawings = painter.model, list[Drawing]()
    is_one = isinstance(variables, str | tuple) or not isinstance(variables, Iterable)
    for item in [variables] if is_one else variables:
        names = item if isinstance(item, tuple) else (item,)
        chosen = [position_of(name, model.design.names, "variables") for name in names]
        if not chosen or len(set(chosen)) < len(chosen):
            raise ValueError(f"variables: a tuple must hold different names; got {item!r}.")
        if lacking := [name for name, v in zip(names, chosen) if not _has_effect(painter, v, len(chosen) == 1)]:
            raise ValueError(f"{lacking[0]!r} has no estimate in the fitted function, so it cannot be drawn.")
        indices = [key for key in model.fit.terms if key.kind == "index" and set(key.variables) == set(chosen)]
        if len(chosen) == 1:
            drawings.append(variable_curve(painter, chosen[0]))
        else:
            drawings += [index_curve(painter, key) for key in indices] or interaction(painter, chosen)
    if not drawings:
        raise ValueError("variables is empty; leave it out to draw the nonlinear ones.")
    return drawings


def _has_effect(painter: Painter, v: int, alone: bool) -> bool:
    if painter.analysis.study.instrumented and v == painter.model.verdict.options.treatment:
        return alone
    return len(painter.model.own_columns(v)) > 0


def _clearest_lines(painter: Painter) -> tuple[list[Drawing], str]:
    slopes, variables = painter.analysis.slopes, painter.model.design.variables
    owners = {label: v for v, variable in enumerate(variables) for label in variable.labels}
    order = (-abs(slopes.values) / (slopes.errors + 1e-300)).argsort(kind="stable")
    linear = list(dict.fromkeys(owners[slopes.labels[j]] for j in order))
    note = "Every variable is linear" + f"; these are the {_MOST_LINES} clearest effects" * (len(linear) > _MOST_LINES)
    return [variable_curve(painter, v) for v in linear[:_MOST_LINES]], note


def _products(model: Model) -> list[tuple[float, list[int]]]:
    """Each product's size and its variables, those with the most values first. The largest leads."""
    found = [
        (term_size(model, key), sorted(key.variables, key=lambda v: -model.basis.margins[v].distinct))
        for key in model.fit.terms
        if key.kind == "product"
    ]
    return sorted(found, key=lambda pair: -pair[0])


def _largest_first(painter: Painter, most: int) -> tuple[list[Drawing], str]:
    model = painter.model
    curves = [index_curve(painter, key) for key in model.fit.terms if key.kind == "index"]
    curves += [variable_curve(painter, v) for v in sorted(model.verdict.nonlinear) if _has_effect(painter, v, True)]
    sized: list[tuple[float, list[Drawing]]] = [(curve.size, [curve]) for curve in curves]
    products = _products(model) if most else []
    sized += [(size, interaction(painter, variables)) for size, variables in products[:most]]
    note = f"Interactions shown: the largest {most} of {len(products)}" * (len(products) > most)
    return [drawing for _, own in sorted(sized, key=lambda pair: -pair[0]) for drawing in own], note


def plot_effects(painter: Painter, variables: Any, ax: Any, max_interactions: int) -> Any:
    given = None if ax is None else given_axes(ax)
    if variables is not None:
        drawings, note = _asked(painter, variables), ""
    elif painter.model.verdict.nonlinear:
        drawings, note = _largest_first(painter, max_interactions)
    else:
        drawings, note = _clearest_lines(painter)
    if given is None:
        with styled(STYLE):
            figure, own = panels(max(len(drawings), 1), _PANEL)
            for draw, axes in zip(drawings, own):
                draw(axes)
            make_room(figure)
            if note:
                figure.suptitle(note, color="0.35", fontsize="medium")
        return figure
    if variables is not None and len(given) < len(drawings):
        raise ValueError(f"These variables need {len(drawings)} axes; ax has {len(given)}.")
    for draw, axes in zip(drawings, given):
        draw(axes)
    return given[0].figure.figure  # of a subfigure too
