"""The checked data that every later step reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from plmstruct import limits
from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.data import columns, tables
from plmstruct.data.columns import Variable
from plmstruct.errors import check_choice, positions_of

_UNITS_IN_SUBSAMPLE = 200


def compact(codes: Any) -> Ints:
    """The same grouping, numbered 0, 1, ... by first appearance."""
    return pd.factorize(codes)[0].astype(np.int64)


@dataclass(frozen=True)
class Design:
    """Complete rows only. ``values`` is variables by rows; weights are positive with mean one."""

    variables: tuple[Variable, ...]
    values: Floats
    y: Floats
    weights: Floats | None = None
    groups: tuple[Ints, ...] = ()
    absorb: tuple[Ints, ...] = ()

    @property
    def n(self) -> int:
        return len(self.y)

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @property
    def clusters(self) -> tuple[Ints, ...]:
        return self.groups or self.absorb[:1]

    def linear_columns(self, variables: Sequence[int]) -> tuple[Floats, Ints]:
        """These variables with factors as dummies, columns by rows, and the variable behind each column."""
        parts = [self.variables[v].linear_columns(self.values[v]) for v in variables]
        owners = np.repeat(np.array(variables, dtype=int), [len(part) for part in parts])
        return np.vstack([np.empty((0, self.n)), *parts]), owners

    def take(self, rows: Ints) -> "Design":
        return Design(
            self.variables,
            self.values.take(rows, axis=1),
            self.y[rows],
            None if self.weights is None else self.weights[rows] / self.weights[rows].mean(),
            tuple(compact(codes[rows]) for codes in self.groups),
            tuple(compact(codes[rows]) for codes in self.absorb),
        )

    def subsample(self, size: int, rng: np.random.Generator) -> "Design":
        """About ``size`` rows: whole clusters, unless that leaves too few to test on; then every cluster is thinned."""
        if self.n <= size:
            return self
        for units in (*self.groups[:1], *self.absorb[:1]):
            if (units.max() + 1) * size / self.n >= _UNITS_IN_SUBSAMPLE:
                return self.take(np.flatnonzero((rng.random(units.max() + 1) < size / self.n)[units]))
        return self.take(np.sort(rng.choice(self.n, size, replace=False)))


@dataclass(frozen=True)
class ProductPart:
    """One factor of a written product: the column ``parent``, or the dummy of its ``level``."""

    label: str
    parent: str
    level: Any
    inputs: list[str]  # the columns of the data that it is computed from
    values: Floats


@dataclass(frozen=True)
class Source:
    """Where a design came from: what it takes to label results, and to read further data the same way."""

    variables: tuple[Variable, ...]
    response: str
    index: pd.Index
    kept: Mask
    incomplete_rows: int
    by_position: bool
    expand: Callable[[pd.DataFrame], pd.DataFrame] | None = field(default=None, repr=False)
    products: Mapping[str, Sequence[ProductPart]] = field(default_factory=dict)

    def encode(self, X: Any) -> tuple[Floats, pd.Index]:
        """New rows as variables by rows, NaN where missing."""
        names = [variable.name for variable in self.variables]
        if isinstance(X, pd.Series) and X.index.inferred_type == "string" and (len(names) > 1 or names[0] in X.index):
            X = X.to_frame().T  # one row
        frame = tables.named_frame(X, "X")
        if self.expand is not None:
            frame = self.expand(frame)
        elif not tables.has_names(X) or (self.by_position and not set(names) & set(frame.columns)):
            if frame.shape == (len(names), 1) and len(names) > 1:  # one row, given as a vector
                frame = frame.T.loc[:, names] if set(names) == set(frame.index) else frame.T
            if frame.shape[1] != len(names):
                raise ValueError(f"X has {frame.shape[1]} columns, but the model was fitted on {len(names)}.")
            frame = frame.set_axis(names, axis=1)
        if absent := [name for name in names if name not in frame.columns]:
            raise ValueError(f"X lacks the column {absent[0]!r}, which the model was fitted on.")
        values = np.array([columns.encode(frame[variable.name], variable) for variable in self.variables])
        for name, row in zip(names, values):
            columns.check_finite(row, f"Column {name!r}")
        return values, frame.index

    def labels(self, data: Any, argument: str) -> tuple[Ints, ...]:
        """Cluster labels given for all the user's rows, or for just those used."""
        several = isinstance(data, list | tuple) and len(data) == 2
        every_row = len(data[0] if several else data) == len(self.index)
        blank = pd.DataFrame(index=self.index if every_row else self.index[self.kept])
        read = [columns.read_labels(part, argument) for part in tables.Aligner(blank, blank).columns(data, argument)]
        read = [codes[self.kept] if every_row else codes for codes in read]
        if any(np.isnan(codes).any() for codes in read):
            raise ValueError(f"{argument} has missing labels. Pass them to fit(groups=...), which drops those rows.")
        return check_clusters(tuple(map(compact, read)), argument)


def check_clusters(groups: tuple[Ints, ...], argument: str) -> tuple[Ints, ...]:
    if len(groups) > 2:
        raise ValueError(f"{argument} has {len(groups)} columns; clustering is one-way or two-way.")
    if any(codes.max() == 0 for codes in groups):
        raise ValueError(f"{argument} has only one cluster; at least two are needed.")
    return groups


def _complete_rows(read: list[tuple[str, Floats]], missing: str) -> Mask:
    complete = np.ones(len(read[0][1]), dtype=bool)
    for name, values in read:
        if np.isfinite(values).all():
            continue
        columns.check_finite(values, name)
        absent = np.isnan(values)
        if absent.all():
            raise ValueError(f"{name} has no values: every row is missing.")
        if missing == "raise":
            raise ValueError(f"{name} has {absent.sum():,} missing values, and missing='raise'.")
        complete &= ~absent
    return complete


def _without_unused_levels(variable: Variable, codes: Floats) -> Variable:
    """Renumbers ``codes`` in place."""
    if variable.levels is None:
        return variable
    used = np.bincount(codes.astype(int), minlength=len(variable.levels)) > 0
    codes[:] = (np.cumsum(used) - 1)[codes.astype(int)]
    return replace(variable, levels=tuple(level for level, seen in zip(variable.levels, used) if seen))


def _check_rows(rows: int, given: int, coefficients: int) -> None:
    needed = max(limits.MIN_ROWS, coefficients + limits.MIN_SPARE_ROWS)
    if rows < needed:
        dropped = f" after dropping {given - rows:,} with missing values or zero weight" if given > rows else ""
        raise ValueError(f"Too few rows: {rows}{dropped}. With {coefficients} columns, at least {needed} are needed.")


def read_design(
    X: Any,
    y: Any,
    *,
    categorical: Any = None,
    weights: Any = None,
    groups: Any = None,
    absorb: Any = None,
    missing: str = "drop",
) -> tuple[Design, Source]:
    check_choice(missing, ("drop", "raise"), "missing")
    frame = tables.named_frame(X, "X")
    if not 0 < frame.shape[1] <= limits.MAX_VARIABLES:
        raise ValueError(
            f"X has {frame.shape[1]:,} columns and {len(frame):,} rows; it needs at least one column, and the limit "
            f"is {limits.MAX_VARIABLES}. Drop columns, or pass sets of dummies as one factor or as absorb=."
        )
    tables.check_size(*frame.shape)
    _check_rows(len(frame), len(frame), frame.shape[1])
    names, aligner = list(frame.columns), tables.Aligner(X, frame)
    factors = positions_of(categorical, names, "categorical")
    covariates = [columns.read_covariate(frame[name], name, j in factors) for j, name in enumerate(names)]
    width = sum(len(variable.labels) for variable, _ in covariates)
    tables.check_size(len(frame), width)

    response = aligner.column(y, "y")
    outcome = columns.read_numbers(response, "y")
    weight = None if weights is None else columns.read_numbers(aligner.column(weights, "weights"), "weights")
    labels = {
        argument: [columns.read_labels(part, argument) for part in aligner.columns(data, argument)]
        for argument, data in (("groups", groups), ("absorb", absorb))
        if data is not None
    }
    read = [(f"Column {variable.name!r}", values) for variable, values in covariates] + [("y", outcome)]
    read += [] if weight is None else [("weights", weight)]
    read += [(argument, codes) for argument, parts in labels.items() for codes in parts]
    complete = kept = _complete_rows(read, missing)
    if weight is not None:
        if (weight < 0).any():
            raise ValueError(f"weights must not be negative; the least is {np.nanmin(weight):g}.")
        kept = complete & (weight > 0)
    _check_rows(int(kept.sum()), len(frame), 1)

    values = np.empty((len(covariates), kept.sum()))
    for row, (_, column) in zip(values, covariates):
        row[:] = column if len(row) == len(column) else column[kept]
    variables = tuple(_without_unused_levels(variable, row) for (variable, _), row in zip(covariates, values))
    _check_rows(values.shape[1], len(frame), sum(len(variable.labels) for variable in variables))
    design = Design(
        variables,
        values,
        outcome[kept],
        None if weight is None else weight[kept] / weight[kept].mean(),
        check_clusters(tuple(compact(codes[kept]) for codes in labels.get("groups", ())), "groups"),
        tuple(compact(codes[kept]) for codes in labels.get("absorb", ())),
    )
    if np.ptp(design.y) == 0:
        raise ValueError("y is constant: there is nothing to explain.")
    if design.clusters and design.clusters[0].max() == 0:
        raise ValueError("absorb: the first factor has only one level, so there is only one cluster.")
    name = response.name if isinstance(response.name, str) else "y"
    if name == response.name and name in names and np.array_equal(values[names.index(name)], design.y):
        raise ValueError(f"X holds the response {name!r}; drop it from X.")
    return design, Source(variables, name, aligner.index, kept, int((~complete).sum()), not tables.has_names(X))
