"""The checked data that every later step reads."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from plmstruct import limits
from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.data import columns, naming, outcome, tables
from plmstruct.data.columns import Variable
from plmstruct.errors import TooLittleInformation, check_choice, position_of, positions_of


def compact(codes: Any) -> Ints:
    """The same grouping, numbered 0, 1, ... by first appearance."""
    return pd.factorize(codes)[0].astype(np.int64)


def ranks(values: Any) -> Ints:
    """The position of each value among the distinct values, in increasing order."""
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


@dataclass(frozen=True)
class Design:
    """Complete rows only. ``values`` is variables by rows; weights are positive with mean one.

    ``time`` is the rank of each row's time among the distinct times, from 0. ``instruments`` is instruments by rows,
    with factors as dummies.
    """

    variables: tuple[Variable, ...]
    values: Floats
    y: Floats
    weights: Floats | None = None
    groups: tuple[Ints, ...] = ()
    absorb: tuple[Ints, ...] = ()
    time: Ints | None = None
    offset: Floats | None = None
    instruments: Floats | None = None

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
            None if self.time is None else ranks(self.time[rows]),
            None if self.offset is None else self.offset[rows],
            None if self.instruments is None else self.instruments.take(rows, axis=1),
        )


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
    instrument_names: tuple[str, ...] = ()  # one for each row of ``Design.instruments``
    time_name: str | None = None
    offset_name: str | None = None  # None if there is no offset
    mean_weight: float = 1.0
    event: str | None = None  # the label of the response that is coded 1
    zero_groups: tuple[int, int] = (0, 0)  # absorbed groups dropped for a response stuck at a bound, and their rows
    inputs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the raw columns behind each candidate
    values: Floats | None = field(default=None, repr=False)  # the design's own array
    table: pd.DataFrame | None = field(default=None, repr=False)  # a formula's data, on all rows
    absorb: tuple[pd.Series, ...] = field(default=(), repr=False)  # the labels as given, on all rows

    def raw(self) -> pd.DataFrame | None:
        """The columns named in ``inputs``, on the kept rows. Without a formula these are the candidates, decoded."""
        if self.table is not None:
            return self.table.loc[self.kept, list(dict.fromkeys(itertools.chain(*self.inputs.values())))]
        if self.values is None:
            return None
        decoded = {variable.name: variable.decode(row) for variable, row in zip(self.variables, self.values)}
        return pd.DataFrame(decoded, self.index[self.kept])

    def column(self, data: Any, argument: str) -> pd.Series:
        """One column on the kept rows, where it may have missing values.

        ``data`` is values for all rows or for the kept ones, or a name: of a candidate, an index level, or any column
        of a formula's table.
        """
        if not isinstance(data, str):
            found = self._on_kept_rows(data, argument)
            if len(found) != 1:
                raise ValueError(f"{argument} must be one column; it has {len(found)}.")
            return found[0].rename(found[0].name if isinstance(found[0].name, str) else argument)
        table = pd.DataFrame(index=self.index) if self.table is None else self.table
        candidates = [variable.name for variable in self.variables]
        if data in table.columns or data not in candidates:
            position_of(data, [*naming.available(table), *candidates], argument)
            return naming.look_up(data, table, argument)[self.kept]
        v = candidates.index(data)
        assert self.values is not None
        return pd.Series(self.variables[v].decode(self.values[v]), self.index[self.kept], name=data)

    def _on_kept_rows(self, data: Any, argument: str) -> list[pd.Series]:
        """Columns that are given for all the user's rows, or for just those kept."""
        index, found = self.index[self.kept], []
        for part in data if tables.is_list_of_columns(data, len(index)) else [data]:
            every_row = len(tables.as_frame(part, argument)) != len(index)
            blank = pd.DataFrame(index=self.index if every_row else index)
            for column in tables.Aligner(blank, blank).columns(part, argument):
                found.append((column[self.kept] if every_row else column).set_axis(index))
        return found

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
        if self.table is not None:
            data = naming.resolve(data, self.table, argument)[0]
        read = [columns.read_labels(part, argument) for part in self._on_kept_rows(data, argument)]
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
        causes = "missing values, zero weight or no information"
        dropped = f" after dropping {given - rows:,} with {causes}" if given > rows else ""
        raise TooLittleInformation(
            f"Too few rows: {rows}{dropped}. With {coefficients} columns, at least {needed} are needed."
        )


def _check_shape(rows: int, width: int, many_controls: bool) -> None:
    if width == 0 or (width > limits.MAX_VARIABLES and not many_controls):
        raise ValueError(
            f"X has {width:,} columns and {rows:,} rows; it needs at least one column, and the limit is "
            f"{limits.MAX_VARIABLES}, or {limits.MAX_CONTROLS:,} with treatment=. Drop columns, or pass sets of "
            "dummies as one factor or as absorb=."
        )
    tables.check_size(rows, width, many_controls)
    _check_rows(rows, rows, 1 if many_controls else width)


def _read_covariates(frame: pd.DataFrame, categorical: Any, many_controls: bool) -> tuple[list[Variable], Floats]:
    """The variables, and their values as variables by rows, NaN where missing."""
    factors = positions_of(categorical, list(frame.columns), "categorical")
    variables, values = [], np.empty(frame.shape[::-1])
    for j, (name, column) in enumerate(frame.items()):
        variable, values[j] = columns.read_covariate(column, name, j in factors)
        variables.append(variable)
    tables.check_size(len(frame), sum(len(variable.labels) for variable in variables), many_controls)
    return variables, values


def _keep_in_place(values: Floats, kept: Mask) -> Floats:
    """``values[:, kept]``, written over ``values`` so that the data are never held twice."""
    if kept.all():
        return values
    packed = values.reshape(-1)[: len(values) * kept.sum()].reshape(len(values), -1)
    for target, row in zip(packed, values):
        target[:] = row[kept]
    return packed


def _own_name(column: pd.Series, default: str) -> str:
    return column.name if isinstance(column.name, str) and column.name else default


def _instruments(
    read: list[tuple[Variable, Floats]], kept: Mask, variables: Sequence[Variable], values: Floats
) -> tuple[Floats | None, tuple[str, ...]]:
    """The instruments by kept rows, with factors as dummies, and the name of each."""
    parts, labels = [], []
    for instrument, column in read:
        column = column[kept]
        instrument = _without_unused_levels(instrument, column)
        if np.ptp(column) == 0:
            raise ValueError(f"The instrument {instrument.name!r} is constant.")
        for variable, row in zip(variables, values):
            if row[0] == column[0] and np.array_equal(row, column):
                raise naming.instrument_in_x(instrument.name, variable.name)
        parts.append(instrument.linear_columns(column))
        labels += instrument.labels
    return np.vstack(parts) if parts else None, tuple(labels)


def _default_time(variables: Sequence[Variable], values: Floats) -> tuple[Ints | None, str | None]:
    """The ranks and the name of the first date that has no repeats."""
    for variable, row in zip(variables, values):
        if variable.is_date and (order := ranks(row)).max() == len(row) - 1:
            return order, variable.name
    return None, None


def read_design(
    X: Any,
    y: Any,
    *,
    categorical: Any = None,
    weights: Any = None,
    groups: Any = None,
    absorb: Any = None,
    missing: str = "drop",
    time: Any = None,
    offset: Any = None,
    instruments: Any = None,
    family: str = "gaussian",
    many_controls: bool = False,
) -> tuple[Design, Source]:
    """The arguments of ``fit`` as checked arrays on the rows that can be used.

    ``time=None`` takes the first date in ``X`` that has no repeats, unless there are clusters; ``False`` takes none.
    ``many_controls`` lifts the limit on columns, and lets them outnumber the rows.
    """
    check_choice(missing, ("drop", "raise"), "missing")
    check_choice(family, list(outcome.RANGES), "family")
    frame = tables.named_frame(X, "X")
    _check_shape(len(frame), frame.shape[1], many_controls)
    found, values = _read_covariates(frame, categorical, many_controls)
    aligner = tables.Aligner(X, frame)
    response = aligner.column(y, "y")
    y_name = _own_name(response, "y")
    y_values, event = columns.read_response(response, y_name)

    single, single_names = {}, {}
    for argument, data, reader in (
        ("weights", weights, columns.read_numbers),
        ("offset", offset, columns.read_numbers),
        ("time", None if time is False else time, columns.read_times),
    ):
        if data is not None:
            column = aligner.column(naming.resolve_in_x(data, frame, argument), argument)
            single[argument], single_names[argument] = reader(column, argument), _own_name(column, argument)
    several = {
        argument: [] if data is None else aligner.columns(naming.resolve_in_x(data, frame, argument), argument)
        for argument, data in (("groups", groups), ("absorb", absorb), ("instruments", instruments))
    }
    labels = {key: [columns.read_labels(part, key) for part in several[key]] for key in ("groups", "absorb")}
    excluded = []
    for j, part in enumerate(several["instruments"]):
        if isinstance(part.name, str) and part.name in frame.columns:
            raise naming.instrument_in_x(part.name, part.name)
        excluded.append(columns.read_covariate(part, _own_name(part, f"z{j + 1}")))

    y_label = "y" if y_name == "y" else f"The response {y_name!r}"
    read = [(f"Column {variable.name!r}", row) for variable, row in zip(found, values)]
    read += [(y_label, y_values), *single.items()]
    read += [(argument, codes) for argument, parts in labels.items() for codes in parts]
    read += [(f"The instrument {variable.name!r}", row) for variable, row in excluded]
    complete = kept = _complete_rows(read, missing)
    if (weight := single.get("weights")) is not None:
        if (weight < 0).any():
            raise ValueError(f"weights must not be negative; the least is {np.nanmin(weight):g}.")
        kept = complete & (weight > 0)
    _check_rows(int(kept.sum()), len(frame), 1)
    outcome.check_values(y_values[kept], family, y_label)
    kept, zero_groups = outcome.informative_rows(y_values, labels["absorb"], kept, family)

    values = _keep_in_place(values, kept)
    variables = tuple(_without_unused_levels(variable, row) for variable, row in zip(found, values))
    width = 1 if many_controls else sum(len(variable.labels) for variable in variables)
    _check_rows(values.shape[1], len(frame), width)
    order, time_name = (ranks(single["time"][kept]), single_names["time"]) if "time" in single else (None, None)
    if order is not None and order.max() == 0:
        raise ValueError("time has only one value.")
    if time is None and groups is None and absorb is None:
        order, time_name = _default_time(variables, values)
    instrument_values, instrument_names = _instruments(excluded, kept, variables, values)
    design = Design(
        variables,
        values,
        y_values[kept],
        None if weight is None else weight[kept] / weight[kept].mean(),
        check_clusters(tuple(compact(codes[kept]) for codes in labels["groups"]), "groups"),
        tuple(compact(codes[kept]) for codes in labels["absorb"]),
        order,
        single["offset"][kept] if "offset" in single else None,
        instrument_values,
    )
    if design.clusters and design.clusters[0].max() == 0:
        raise ValueError("absorb: the first factor has only one level, so there is only one cluster.")
    if y_name == response.name and y_name in design.names:
        own = values[design.names.index(y_name)]
        if np.array_equal(own, design.y) or (event is not None and np.array_equal(1 - own, design.y)):
            raise ValueError(f"X holds the response {y_name!r}; drop it from X.")
    return design, Source(
        variables,
        y_name,
        aligner.index,
        kept,
        incomplete_rows=int((~complete).sum()),
        by_position=not tables.has_names(X),
        instrument_names=instrument_names,
        time_name=time_name,
        offset_name=single_names.get("offset"),
        mean_weight=1.0 if weight is None else float(weight[kept].mean()),
        event=event,
        zero_groups=zero_groups,
        inputs={name: (name,) for name in design.names},
        values=values,
        absorb=tuple(part.copy(deep=False) for part in several["absorb"]),
    )
