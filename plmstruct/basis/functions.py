"""The basis functions of every variable, numbered, and their evaluation.

A *column* of the model is a product of up to five of these functions, and is written as their numbers.
"""

import copy
import functools
import itertools
import threading
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from scipy import special

from plmstruct.arrays import TINY, Floats, Ints, Mask, Rows, correlations_with
from plmstruct.basis.cells import nested_cells
from plmstruct.basis.margin import Margin
from plmstruct.chunks import by_rows, sum_over_rows
from plmstruct.data.columns import Variable
from plmstruct.data.design import Design
from plmstruct.data.sampling import SUBSAMPLE_ROWS, subsample
from plmstruct.kernels import columns as kernels
from plmstruct.kernels.columns import INTERVAL, LINE, LOG, SQUARE, TABLE, VALUE, WAVE
from plmstruct.runtime import thread_map

MAX_ORDER = 5
MAX_DEGREE = 96
END_BENDS = range(MAX_DEGREE + 1, MAX_DEGREE + 5)  # the rows of ``_modes`` that follow the modes
GRID = np.linspace(0, 1, 2049)
_CENTRED_DEGREES = 4  # higher modes average nearly zero as they are
_MANY_GROUPS = 10  # effective ones
_MANY_VALUES = 32
_BOUND = 3.0  # of a line inside a product, so that no corner of the data gets a huge prior variance
_LIGHT_TAILS = 0.65  # the least damping of such a line, if the tails count as light

_numbering = threading.Lock()

Column = tuple[int, ...]  # MAX_ORDER function numbers, padded with zeros


def column_of(*functions: int) -> Column:
    return (*sorted(functions, reverse=True), *(0,) * (MAX_ORDER - len(functions)))


CONSTANT = column_of()


def as_array(columns: Sequence[Column] | Ints) -> Ints:
    if isinstance(columns, np.ndarray):
        return columns
    return np.fromiter(itertools.chain.from_iterable(columns), np.int64).reshape(-1, MAX_ORDER)


@functools.cache
def _modes() -> Floats:
    """Row d is the *mode* of degree d on GRID: the line, then the eigenfunctions of the cubic spline's penalty.

    Those are the vibrations of a free beam, nearly a cosine with an exponential at each end, and orthonormal.
    """
    degree = np.arange(MAX_DEGREE + 1)[:, None]
    rate = np.pi * np.abs(degree - 0.5)
    modes = np.sqrt(2) * np.cos(rate * GRID + np.pi / 4) + np.exp(-rate * GRID)
    modes += (-1.0) ** degree * np.exp(-rate * (1 - GRID))
    modes[1] = np.sqrt(12) * (GRID - 0.5)
    # Modes are straight at both ends; these rows let a curve bend there, gently and then sharply.
    gentle = [np.sqrt(2 * d + 1) * special.eval_sh_legendre(d, GRID) for d in (2, 3)]
    sharp = 2 / (1 + 30 * GRID)
    return np.vstack([modes, *gentle, sharp, sharp[::-1]])


def _precedence(variable: Variable, margin: Margin, correlation: float) -> tuple[float, ...]:
    """Sorts the variables by what they hold, so that neither their positions nor their signs decide anything.

    Of two columns that determine each other, the later is taken for a function of the earlier. So the plainest come
    first: a name before an expression, even steps before their squares, and then the less skewed.
    """
    skewness, strength = np.round([abs(margin.skewness), abs(correlation)], 9)
    return not variable.name.isidentifier(), margin.distinct, not margin.lattice, skewness, -strength


class Basis:
    """A register that only grows: a function gets its number on first use, so a column never changes its meaning.

    Margins past the design's variables are those of indices, whose ``loadings`` are indices by variables.
    """

    def __init__(self, design: Design) -> None:
        self.is_factor = [variable.levels is not None for variable in design.variables]
        self.is_date = [variable.is_date for variable in design.variables]
        self.margins = thread_map(lambda own: Margin.of(*own), list(zip(design.values, self.is_factor)), design.n)
        correlations = correlations_with(design.y, design.values)
        precedence = list(map(_precedence, design.variables, self.margins, correlations))
        self.order = sorted(range(len(precedence)), key=precedence.__getitem__)
        self.falls = [correlation < 0 for correlation in correlations]  # a direction that negating a column reverses
        self.loadings = np.empty((0, len(self.margins)))
        self.listed: dict[Any, Any] = {}  # the columns of terms and of scans, kept once they are worked out
        self.cells: dict[tuple[int, ...], list[tuple[Floats, Floats]]] = {}  # see ``add_cells``
        self._numbers: dict[tuple[float, ...], int] = {}
        self._functions: list[tuple[float, ...]] = [(0.0,) * 6]
        self._plain = {0}  # the numbers of all but the modes and the seasons' waves
        self._of_degree: dict[tuple[int, int], list[int]] = {}
        self._own_tables: list[Floats] = []
        self._arrays: tuple[Floats, ...] | None = None
        self._means = self._mode_means(design)

    def _mode_means(self, design: Design) -> dict[tuple[int, int], float]:
        curved = filter(self.can_curve, range(len(self.margins)))
        modes = [(v, degree) for v in curved for degree in range(1, _CENTRED_DEGREES + 1)]
        columns = as_array([column_of(self.function(TABLE, *mode)) for mode in modes])
        sums, _ = self.moments(design.values, columns, np.ones(design.n))
        return dict(zip(modes, (sums / design.n).tolist()))

    def analytic(self) -> "Basis":
        """The same functions of analytic warps, for second derivatives."""
        other = copy.deepcopy(self)
        count = self.loadings.shape[1]
        other.margins[:count] = [margin.analytic() for margin in self.margins[:count]]
        return other

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_arrays": None, "listed": {}}

    def function(self, form: int, v: int, a: float = 0, b: float = 0, shift: float = 0, scale: float = 1) -> int:
        """The number of (f(v; a, b) - shift) * scale, where f has one of the forms in ``kernels.columns``."""
        key = (form, v, a, b, shift, scale)
        if key not in self._numbers:
            with _numbering:
                self._functions.append(key)
                self._numbers[key] = len(self._functions) - 1
                if form not in (TABLE, WAVE):
                    self._plain.add(self._numbers[key])
        return self._numbers[key]

    def can_curve(self, v: int) -> bool:
        return self.margins[v].distinct > 2 and not self.is_factor[v]

    def is_continuous(self, v: int) -> bool:
        """Whether it has enough values for waves and surfaces."""
        return self.can_curve(v) and self.margins[v].distinct >= _MANY_VALUES

    def can_mark_groups(self, v: int) -> bool:
        """Whether most rows share its values, and those are too many for a level each to be simply its curve."""
        margin = self.margins[v]
        return self.can_curve(v) and margin.distinct >= 2 * _MANY_GROUPS and margin.groups >= _MANY_GROUPS

    def has_levels(self, v: int) -> bool:
        """Whether it is a factor of three or more levels."""
        return self.margins[v].distinct > 2 and self.is_factor[v]

    def varies(self, v: int) -> bool:
        return self.margins[v].distinct > 1

    def mode(self, v: int, degree: int) -> int:
        return self.function(TABLE, v, degree, shift=self._means.get((v, degree), 0.0))

    def _damping(self, v: int) -> float:
        """The factor, at most one, that keeps the standardised value within the bound."""
        margin = self.margins[v]
        farthest = max(margin.high - margin.centre, margin.centre - margin.low) / margin.scale
        return min(1.0, _BOUND / (farthest + TINY))

    def has_light_tails(self, v: int) -> bool:
        return self._damping(v) > _LIGHT_TAILS

    def damped_line(self, v: int) -> int:
        return self.function(LINE, v, scale=self._damping(v))

    def square(self, v: int) -> int:
        return self.function(SQUARE, v, shift=1.0, scale=self._damping(v) ** 2 / 2)

    def logarithm(self, v: int) -> list[int]:
        """For a skewed variable, its logarithm from just beyond the crowded end. Modes are too straight there."""
        origin = self.margins[v].log_origin
        return [self.function(LOG, v, origin, (1 - self.margins[v].ends / origin).min())] if origin else []

    def indicator(self, v: int, low: float, high: float, share: float = 0.0) -> int:
        """Of the values from ``low`` to ``high``, less ``share``."""
        return self.function(INTERVAL, v, low, high, share)

    def of_degree(self, v: int, degree: int) -> list[int]:
        """The variable's functions of one degree, for products. Every level of a factor has one, of degree 1."""
        if (v, degree) not in self._of_degree:
            self._of_degree[v, degree] = self._new_of_degree(v, degree)
        return self._of_degree[v, degree]

    def _new_of_degree(self, v: int, degree: int) -> list[int]:
        margin = self.margins[v]
        if degree >= margin.distinct or (degree > 1 and self.is_factor[v]):
            return []
        if self.can_curve(v):
            return [self.mode(v, degree)]
        if self.has_levels(v):
            levels = zip(margin.repeated.tolist(), margin.shares.tolist())
            return [self.indicator(v, level, level, share) for level, share in levels]
        return [self.damped_line(v)]

    def lines(self, v: int, whole: bool = False) -> list[Column]:
        """The linear columns: a factor's dummies, or the standardised value, zero at far values unless ``whole``."""
        if self.is_factor[v]:
            return [column_of(self.indicator(v, level, level)) for level in range(1, int(self.margins[v].high) + 1)]
        return [column_of(self.function(VALUE if whole else LINE, v))]

    def far_levels(self, v: int) -> list[Column]:
        """A dummy for each far value. Each reaches to the next on its side, so that values between have a level too."""
        far = self.margins[v].far.tolist()
        low = self.margins[v].low
        columns = []
        for x, following in zip(far, far[1:] + far[-1:]):
            is_same_side = (x < low) == (following < low)
            columns.append(column_of(self.indicator(v, x, np.nextafter(following, x) if is_same_side else x)))
        return columns

    def add_index(self, loadings: Floats, values: Floats) -> int:
        """The number of a new variable, ``loadings @ values``."""
        self.loadings = np.vstack([self.loadings, loadings])
        self.margins.append(Margin.of(loadings @ values))
        self.is_factor.append(False)
        self.falls.append(False)
        self._arrays = None
        return len(self.margins) - 1

    def add_cells(self, variables: tuple[int, ...], design: Design) -> None:
        """Keep the nested cells of these variables' standardised values, unless they are known already."""
        if variables in self.cells:
            return
        # The cuts are made in an order and a direction that do not depend on how the columns came.
        axes = sorted(variables, key=self.order.index)
        signs = np.array([[-1.0 if self.falls[v] else 1.0] for v in axes])
        lines = self.evaluate(design.values, [self.lines(v)[0] for v in axes], subsample(design, SUBSAMPLE_ROWS))
        at = [axes.index(v) for v in variables]
        self.cells[variables] = [((signs * centres)[at], widths[at]) for centres, widths in nested_cells(signs * lines)]

    def add_table(self, v: int, table: Floats) -> int:
        """The number of the function that has these values on the grid of the warped variable."""
        self._own_tables.append(table)
        self._arrays = None
        return self.function(TABLE, v, len(_modes()) - 1 + len(self._own_tables))

    def arrays(self) -> tuple[Floats, ...]:
        """The kernels' ``shapes``, ``loadings``, ``functions`` and ``tables``."""
        if self._arrays is None:
            shapes = np.array([margin.shape for margin in self.margins])
            tables = np.vstack([_modes(), *self._own_tables]) if self._own_tables else _modes()
            self._arrays = shapes, self.loadings, np.array(self._functions, dtype=float), tables
        shapes, loadings, functions, tables = self._arrays
        if len(functions) < len(self._functions):
            functions = np.vstack([functions, self._functions[len(functions) :]])
            self._arrays = shapes, loadings, functions, tables
        return shapes, loadings, functions, tables

    def is_plain(self, column: Column) -> bool:
        """Whether it is free of modes and of the waves of a season."""
        return self._plain.issuperset(column)

    def variables_of(self, columns: Sequence[Column] | Ints) -> Ints:
        """Columns by MAX_ORDER: the variable or index behind each function, and -1 for padding."""
        numbers = as_array(columns)
        return np.where(numbers > 0, self.arrays()[2][numbers, 1], -1).astype(int)

    def incidence(self, columns: Sequence[Column] | Ints) -> Mask:
        """The design's variables by columns: whether the column depends on the variable, if only through an index."""
        owners = self.variables_of(columns)
        found = np.zeros((len(self.margins) + 1, len(owners)), dtype=bool)  # the last row is the padding's
        found[owners.T, np.arange(len(owners))] = True
        count = self.loadings.shape[1]
        return found[:count] | ((self.loadings.T != 0) @ found[count:-1])

    def holds(self, columns: Sequence[Column] | Ints, variables: Collection[int]) -> Mask:
        """Whether each column depends on any of these variables."""
        return np.logical_or.reduce(self.incidence(columns)[list(variables)])

    def changes(self, columns: Ints, v: int, levels: Floats) -> Mask:
        """Whether each column can differ between these levels of a factor: it holds no dummy of some other level."""
        form, variable, level, *_ = np.moveaxis(self.arrays()[2][columns], 2, 0)
        return ~((form == INTERVAL) & (variable == v) & ~np.isin(level, levels)).any(axis=1)

    def evaluate(
        self, values: Floats, columns: Sequence[Column] | Ints, rows: Rows = slice(None), weights: Floats | None = None
    ) -> Floats:
        """Columns by ``rows``, each row times its weight. ``values`` is variables by rows."""
        if not isinstance(rows, slice):
            return self.evaluate(values.take(rows, axis=1), columns, weights=weights)
        start, stop, _ = rows.indices(values.shape[1])
        out = np.empty((len(columns), stop - start))
        weights = np.ones(stop - start) if weights is None else weights
        kernels.fill_columns(
            np.ascontiguousarray(values), start, *self.arrays(), as_array(columns), weights, False, out
        )
        return out

    def combine(self, values: Floats, columns: Sequence[Column] | Ints, coefficients: Floats) -> Floats:
        """``coefficients @ columns`` at these values."""
        numbers = as_array(columns)
        values = np.ascontiguousarray(values)

        def combined(rows: slice) -> Floats:
            return coefficients @ self.evaluate(values, numbers, rows)

        return by_rows(coefficients.shape[:-1], values.shape[1], len(numbers), combined)

    def moments(self, values: Floats, columns: Ints, weights: Floats) -> Floats:
        """Of each column times the weights, the sum over the rows and the sum of squares."""
        arrays = self.arrays()
        values = np.ascontiguousarray(values)

        def on_chunk(rows: slice) -> Floats:
            out = np.zeros((len(columns), 2))
            kernels.fill_columns(values, rows.start, *arrays, columns, weights[rows], True, out)
            return out.T

        return sum_over_rows(len(weights), len(columns) // 8, on_chunk)  # no column is stored, so chunks can be long

    def gram(self, values: Floats, columns: Sequence[Column] | Ints) -> Floats:
        """The columns' inner products at these values, with no weights and no absorbed effects."""
        numbers = as_array(columns)

        def products(rows: slice) -> Floats:
            matrix = self.evaluate(values, numbers, rows)
            return matrix @ matrix.T

        return sum_over_rows(values.shape[1], len(numbers), products)
