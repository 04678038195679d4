"""The basis functions of every variable, numbered, and their evaluation."""

import copy
import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from plmstruct.arrays import Floats, Ints, correlations_with
from plmstruct.basis.margin import Margin
from plmstruct.data.columns import Variable
from plmstruct.data.design import Design
from plmstruct.kernels import columns as kernels
from plmstruct.kernels.columns import INTERVAL, LINE, LOG, SQUARE, TABLE, VALUE, WAVE

MAX_ORDER = 5
MAX_DEGREE = 96
END_BENDS = range(MAX_DEGREE + 1, MAX_DEGREE + 5)
GRID = np.linspace(0, 1, 2049)
_CENTRED_DEGREES = 4  # higher modes average nearly zero as they are
_BOUND = 3.0  # of a line inside a product, so that no corner of the data gets a huge prior variance
_LIGHT_TAILS = 0.65  # tameness

_numbering = threading.Lock()

Column = tuple[int, ...]  # MAX_ORDER function numbers, padded with zeros


def column_of(*functions: int) -> Column:
    return (*sorted(functions, reverse=True), *(0,) * (MAX_ORDER - len(functions)))


CONSTANT = column_of()


def as_array(columns: Sequence[Column] | Ints) -> Ints:
    return np.asarray(columns, dtype=np.int64).reshape(-1, MAX_ORDER)


@functools.cache
def _modes() -> Floats:
    """Row d is the mode of degree d on GRID: the line, then the eigenfunctions of the cubic spline's penalty.

    Those are the vibrations of a free beam, nearly a cosine with an exponential at each end, and orthonormal.
    """
    degree = np.arange(MAX_DEGREE + 1)[:, None]
    rate = np.pi * np.abs(degree - 0.5)
    modes = np.sqrt(2) * np.cos(rate * GRID + np.pi / 4) + np.exp(-rate * GRID)
    modes += (-1.0) ** degree * np.exp(-rate * (1 - GRID))
    modes[1] = np.sqrt(12) * (GRID - 0.5)
    # Modes are straight at both ends; these rows let a curve bend there, gently and then sharply.
    gentle = [np.sqrt(2 * d + 1) * special.eval_sh_legendre(d, GRID) for d in (2, 3)]
    return np.vstack([modes, *gentle, 2 / (1 + 30 * GRID), 2 / (1 + 30 * GRID[::-1])])


def _precedence(variable: Variable, margin: Margin, correlation: float) -> tuple[float, ...]:
    """Sorts the variables by what they hold, so that neither their positions nor their signs decide anything.

    Of two columns that determine each other, the later is taken for a function of the earlier. So the plainest come
    first: a name before an expression, even steps before their squares, and then the less skewed.
    """
    return (
        not variable.name.isidentifier(),
        margin.distinct,
        not margin.lattice,
        round(abs(margin.skewness), 9),
        -round(abs(correlation), 9),
    )


class Basis:
    """Functions get their numbers on first use and keep them, so a column never changes its meaning.

    Margins past the design's variables are those of indices.
    """

    def __init__(self, design: Design) -> None:
        self.is_factor = [variable.levels is not None for variable in design.variables]
        self.margins = [Margin.of(x, factor) for x, factor in zip(design.values, self.is_factor)]
        correlations = correlations_with(design.y, design.values)
        precedence = list(map(_precedence, design.variables, self.margins, correlations))
        self.order = sorted(range(len(precedence)), key=precedence.__getitem__)
        self.falls = [correlation < 0 for correlation in correlations]  # a direction that negating a column reverses
        self.loadings = np.empty((0, len(self.margins)))
        self.turns: dict[int, list[Column]] = {}  # for each index, the derivatives of its curve in its loadings
        self.terms: dict[Any, Any] = {}
        self._numbers: dict[tuple[float, ...], int] = {}
        self._functions: list[tuple[float, ...]] = [(0.0,) * 6]
        self._plain = {0}  # the numbers of lines, squares, logarithms and dummies
        self._of_degree: dict[tuple[int, int], list[int]] = {}
        self._own_tables = np.empty((0, len(GRID)))
        self._arrays: tuple[Floats, ...] | None = None
        self._means: dict[tuple[int, int], float] = {}
        self._centre(design.values, [v for v in range(len(self.margins)) if self.can_curve(v)])

    def _centre(self, values: Floats, variables: list[int]) -> None:
        pairs = [(v, degree) for v in variables for degree in range(1, _CENTRED_DEGREES + 1)]
        columns = [column_of(self.function(TABLE, v, degree)) for v, degree in pairs]
        sums = np.zeros((2, len(pairs)))
        kernels.column_scores(values, 0, *self.arrays(), as_array(columns), np.ones(values.shape[1]), sums)
        self._means |= dict(zip(pairs, (sums[0] / values.shape[1]).tolist()))

    def analytic(self) -> "Basis":
        """The same functions of analytic warps, for second derivatives."""
        other, count = copy.deepcopy(self), self.loadings.shape[1]
        other.margins[:count], other._arrays = [margin.analytic() for margin in self.margins[:count]], None
        return other

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_arrays": None, "terms": {}}

    def function(self, kind: int, v: int, a: float = 0, b: float = 0, shift: float = 0, scale: float = 1) -> int:
        key = (kind, v, a, b, shift, scale)
        if (number := self._numbers.get(key)) is None:
            with _numbering:
                self._functions.append(key)
                number = self._numbers[key] = len(self._functions) - 1
                if kind not in (TABLE, WAVE):
                    self._plain.add(number)
        return number

    def can_curve(self, v: int) -> bool:
        return self.margins[v].distinct > 2 and not self.is_factor[v]

    def has_levels(self, v: int) -> bool:
        return self.margins[v].distinct > 2 and self.is_factor[v]

    def mode(self, v: int, degree: int) -> int:
        return self.function(TABLE, v, degree, shift=self._means.get((v, degree), 0.0))

    def tameness(self, v: int) -> float:
        """The factor, at most one, that keeps the standardised value within the bound."""
        margin = self.margins[v]
        return min(1.0, _BOUND * margin.scale / max(margin.high - margin.centre, margin.centre - margin.low, 1e-300))

    def has_light_tails(self, v: int) -> bool:
        return self.tameness(v) > _LIGHT_TAILS

    def tame_line(self, v: int) -> int:
        return self.function(LINE, v, scale=self.tameness(v))

    def square(self, v: int) -> int:
        return self.function(SQUARE, v, shift=1.0, scale=self.tameness(v) ** 2 / 2)

    def logarithm(self, v: int) -> list[int]:
        """For a skewed variable, its logarithm from just beyond the crowded end. Modes are too straight there."""
        if not (origin := self.margins[v].log_origin):
            return []
        return [self.function(LOG, v, origin, (1 - self.margins[v].ends / origin).min())]

    def indicator(self, v: int, low: float, high: float, share: float = 0.0) -> int:
        return self.function(INTERVAL, v, low, high, share)

    def of_degree(self, v: int, degree: int) -> list[int]:
        """The variable's functions of one degree, for products. Every level of a factor has one, of degree 1."""
        if (found := self._of_degree.get((v, degree))) is None:
            found = self._of_degree[v, degree] = self._new_of_degree(v, degree)
        return found

    def _new_of_degree(self, v: int, degree: int) -> list[int]:
        margin = self.margins[v]
        if self.can_curve(v):
            return [self.mode(v, degree)] if degree < margin.distinct else []
        if degree > 1 or margin.distinct < 2:
            return []
        if self.has_levels(v):
            return [
                self.indicator(v, x, x, share) for x, share in zip(margin.repeated.tolist(), margin.shares.tolist())
            ]
        return [self.tame_line(v)]

    def lines(self, v: int, whole: bool = False) -> list[Column]:
        """The linear columns: a factor's dummies, or the standardised value, zero at far values unless ``whole``."""
        margin = self.margins[v]
        if self.is_factor[v]:
            return [column_of(self.indicator(v, level, level)) for level in range(1, int(margin.high) + 1)]
        return [column_of(self.function(VALUE if whole else LINE, v))]

    def far_levels(self, v: int) -> list[Column]:
        """A dummy for each far value. Each reaches to the next, so that values between two have a level too."""
        margin, ends = self.margins[v], self.margins[v].far.tolist()
        return [
            column_of(self.indicator(v, x, np.nextafter(after, x) if (x < margin.low) == (after < margin.low) else x))
            for x, after in zip(ends, ends[1:] + ends[-1:])
        ]

    def add_index(self, loadings: Floats, values: Floats) -> int:
        """The number of a new variable, ``loadings @ values``."""
        self.loadings = np.vstack([self.loadings, loadings])
        self.margins.append(Margin.of(loadings @ values))
        self.is_factor.append(False)
        self._arrays = None
        return len(self.margins) - 1

    def add_table(self, v: int, table: Floats) -> int:
        """The number of the function that has these values on the grid of the warped variable."""
        self._own_tables, self._arrays = np.vstack([self._own_tables, table]), None
        return self.function(TABLE, v, len(_modes()) - 1 + len(self._own_tables))

    def arrays(self) -> tuple[Floats, ...]:
        """The kernels' ``shapes``, ``loadings``, ``functions`` and ``tables``."""
        if (arrays := self._arrays) is None:
            tables = np.vstack([_modes(), self._own_tables]) if len(self._own_tables) else _modes()
            arrays = np.array([margin.shape for margin in self.margins]), self.loadings, np.empty((0, 6)), tables
        if len(arrays[2]) < len(self._functions):
            functions = np.vstack([arrays[2], np.array(self._functions[len(arrays[2]) :], dtype=float)])
            self._arrays = arrays = (*arrays[:2], functions, arrays[3])
        return arrays

    def is_plain(self, column: Column) -> bool:
        """Whether it is made of lines, squares, logarithms and dummies alone."""
        return self._plain.issuperset(column)

    def variables_of(self, columns: Ints) -> Ints:
        """Columns by MAX_ORDER: the variable or index behind each function, and -1 for padding."""
        return np.where(columns > 0, self.arrays()[2][columns, 1], -1).astype(int)

    def holds(self, columns: Ints, variables: Sequence[int]) -> Floats:
        """Whether each column depends on any of these variables, if only through an index."""
        touched = np.zeros(len(self.margins) + 1, dtype=bool)
        touched[list(variables)] = True
        touched[self.loadings.shape[1] : -1] = self.loadings[:, list(variables)].any(axis=1)
        return touched[self.variables_of(columns)].sum(axis=1) > 0

    def changes(self, columns: Ints, v: int, levels: Floats) -> Floats:
        """Whether each column can differ between these levels of a factor: it holds no dummy of some other level."""
        kind, variable, level = np.moveaxis(self.arrays()[2][columns, :3], 2, 0)
        return ~((kind == INTERVAL) & (variable == v) & ~np.isin(level, levels)).any(axis=1)

    def evaluate(
        self, values: Floats, columns: Ints, rows: slice | None = None, weights: Floats | None = None
    ) -> Floats:
        """Columns by rows, each row times its weight. ``values`` is variables by rows."""
        start, stop, _ = (rows or slice(None)).indices(values.shape[1])
        out = np.empty((len(columns), stop - start))
        weights = np.ones(stop - start) if weights is None else weights
        kernels.fill_columns(np.ascontiguousarray(values), start, *self.arrays(), columns, weights, out)
        return out
