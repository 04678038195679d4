"""The checked data that every later step reads."""

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.data import columns, naming, tables
from plmstruct.data.columns import Variable
from plmstruct.data.draws import uniform_draws
from plmstruct.errors import position_of


def compact(codes: Any) -> Ints:
    """The same grouping, numbered 0, 1, ... by first appearance."""
    return pd.factorize(codes)[0].astype(np.int64)


def ranks(values: Any) -> Ints:
    """The position of each value among the distinct values, in increasing order."""
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def value_name(variable: Variable, x: float) -> str:
    """As the user wrote it: a date, a label or a number."""
    if variable.is_date:
        return str(pd.Timestamp(variable.decode(np.array([x]))[0]).round("s")).removesuffix(" 00:00:00")
    return str(variable.levels[int(x)]) if variable.levels else f"{x:.6g}"


class Strata(NamedTuple):
    """For each row, its stratum, and the sampling units in that stratum, with those whose rows were all dropped."""

    codes: Ints
    units: Ints


class FollowUp(NamedTuple):
    """A row is at risk after its entry, up to and at its duration y. With no late entry, that is minus infinity."""

    event: Mask
    entry: Floats


class DistinctValues(NamedTuple):
    """A variable's distinct values, in increasing order."""

    codes: Ints  # each row's position among them
    order: Ints  # the rows, sorted by that
    firsts: Ints  # a row for each

    @classmethod
    def of(cls, x: Floats) -> "DistinctValues":
        order = np.argsort(x)
        is_first = np.append(True, np.diff(x[order]) > 0)
        codes = np.empty(len(x), dtype=np.int64)
        codes[order] = is_first.cumsum() - 1
        return cls(codes, order, order[is_first])


class RandomEffect(NamedTuple):
    """The rows that share a value of this variable have errors with this correlation."""

    variable: int
    correlation: float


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
    random_effect: RandomEffect | None = None
    strata: Strata | None = None  # ``groups`` are then the sampling units
    trials: Floats | None = None  # y is then the share of successes, and the weights include the trials
    follow_up: FollowUp | None = None

    @property
    def n(self) -> int:
        return len(self.y)

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @property
    def labels(self) -> list[str]:
        """Of the linear columns, with a factor as its dummies."""
        return [label for variable in self.variables for label in variable.labels]

    @property
    def row_weights(self) -> Floats:
        """``weights``, or ones."""
        return np.ones(self.n) if self.weights is None else self.weights

    @property
    def offsets(self) -> Floats | float:
        """``offset``, or zero."""
        return 0.0 if self.offset is None else self.offset

    @property
    def free_rows(self) -> int:
        """About as many as the absorbed effects leave."""
        return self.n - sum(int(codes.max()) for codes in self.absorb)

    @cached_property
    def informative(self) -> Mask:
        """The rows that are not alone in an absorbed group, which would fit them exactly."""
        informative = np.ones(self.n, dtype=bool)
        for codes in self.absorb:
            informative &= np.bincount(codes)[codes] > 1
        return informative

    @cached_property
    def draws(self) -> Floats:
        event = self.follow_up and self.follow_up.event
        extras = [x.astype(float) for x in (self.weights, self.offset, self.time, event) if x is not None]
        return uniform_draws([self.y, *self.values, *extras])

    @cached_property
    def _levels(self) -> dict[int, DistinctValues]:
        return {}

    def levels(self, v: int) -> DistinctValues:
        return self._levels.get(v) or self._levels.setdefault(v, DistinctValues.of(self.values[v]))

    def linear_columns(self, variables: Sequence[int]) -> tuple[Floats, Ints]:
        """These variables with factors as dummies, columns by rows, and the variable behind each column."""
        parts = [self.variables[v].linear_columns(self.values[v]) for v in variables]
        owners = np.repeat(np.array(variables, dtype=int), [len(part) for part in parts])
        return np.vstack([np.empty((0, self.n)), *parts]), owners

    def _regrouped(self, groups: tuple[Ints, ...], random_effect: RandomEffect | None) -> "Design":
        regrouped = copy.copy(self)  # what is cached does not depend on the groups
        vars(regrouped).update(groups=groups, random_effect=random_effect)
        return regrouped

    def grouped_by(self, v: int) -> "Design":
        """With a cluster for each value of this variable."""
        return self._regrouped((self.levels(v).codes,), None)

    def with_random_effect(self, effect: RandomEffect | None) -> "Design":
        return self._regrouped(self.groups, effect)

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
            self.random_effect,
            self.strata and Strata(compact(self.strata.codes[rows]), self.strata.units[rows]),
            None if self.trials is None else self.trials[rows],
            self.follow_up and FollowUp(self.follow_up.event[rows], self.follow_up.entry[rows]),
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
    # Each option that was given one value for each row, and the column of a formula's table that holds it, if any.
    given: Mapping[str, str | None] = field(default_factory=dict)
    mean_weight: float = 1.0
    event: str | None = None  # the label of the response, or of a duration's event, that is coded 1
    zero_groups: tuple[int, int] = (0, 0)  # absorbed groups dropped for a response stuck at a bound, and their rows
    inputs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the raw columns behind each candidate
    values: Floats | None = field(default=None, repr=False)  # the design's own array
    table: pd.DataFrame | None = field(default=None, repr=False)  # a formula's data, on all rows
    recoded: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)  # the columns of X that were not floats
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

    @property
    def response_label(self) -> str:
        """With the label that is the event, if the response has two."""
        return self.response if self.event is None or "event" in self.given else f"{self.response} = {self.event}"

    @property
    def absorb_names(self) -> list[str]:
        """A combination is written as in pyfixest: ``sector^year``."""
        names = ["^".join(part.name) if isinstance(part.name, tuple) else part.name for part in self.absorb]
        return [name if isinstance(name, str) else f"absorb{j + 1}" for j, name in enumerate(names)]

    def has(self, name: str) -> bool:
        """Whether ``column`` knows the name."""
        table = pd.DataFrame(index=self.index) if self.table is None else self.table
        return name in naming.available(table) or any(variable.name == name for variable in self.variables)

    def absorbed_labels(self) -> list[pd.Series]:
        """On the kept rows, with a combination such as ``sector:year`` as its parts."""
        found = []
        for labels in self.absorb:
            is_combination = isinstance(labels.name, tuple)
            found += [self.column(name, "absorb") for name in labels.name] if is_combination else [labels[self.kept]]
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
        absent = [name for name in names if name not in frame.columns]
        if absent:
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
