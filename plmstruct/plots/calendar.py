"""The panel of a date's levels in a cycle of the calendar."""

from typing import Any

import numpy as np

from plmstruct.plots.canvas import INK, SpacedTicks, literal
from plmstruct.plots.joint import sample_of
from plmstruct.plots.painter import Drawing, Painter, draw_band
from plmstruct.plots.rulers import APART, MONTHS, WEEKDAYS, Grid
from plmstruct.terms.calendar import Calendar

_MOST_POINTS = 31  # more levels are drawn as a line
# By the length of a cycle: the levels at which its named parts begin, and their names.
_TICKS = {
    7: (range(7), WEEKDAYS),
    168: (range(0, 168, 24), WEEKDAYS),
    12: (range(12), [name[0] for name in MONTHS]),
    366: (np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30]), [name[0] for name in MONTHS]),
}


def calendar_panel(painter: Painter, term: Calendar) -> Drawing:
    """The effect at each level that the data have, less its mean over the rows."""
    model = painter.model
    fit = model.fit
    levels, first_rows, at_rows = np.unique(term.levels(model.design), return_index=True, return_inverse=True)
    shares = np.bincount(at_rows, model.design.row_weights) / model.design.n
    columns = model.basis.evaluate(model.design.values, fit.terms[term].columns, first_rows).T
    functionals = np.zeros((len(levels), len(fit.columns)))
    functionals[:, fit.spans[term]] = fit.sample.unit * (columns - shares @ columns)
    on_link = painter.band(term.variables[0], functionals)
    band = painter.scaled(on_link, on_link[0][at_rows[sample_of(model)[0]]])
    x = levels + (term.length == _MOST_POINTS)  # the days of a month count from 1
    grid = Grid(x.astype(float), np.full(len(x), APART if term.length <= _MOST_POINTS else 0))

    def draw(axes: Any) -> None:
        draw_band(axes, grid.values, band, grid, INK)
        painter.finish(axes)
        axes.set_xlabel(literal(term.label(fit)))
        if term.length in _TICKS:
            places, names = _TICKS[term.length]
            axes.set_xticks(places, [name[:3].title() for name in names])
        else:
            axes.xaxis.set_major_locator(SpacedTicks(whole=True))

    return draw
