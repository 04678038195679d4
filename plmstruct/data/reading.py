"""From a table and the options of a fit to a checked design."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from plmstruct import limits
from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.data import columns, naming, outcome, tables
from plmstruct.data.columns import Variable
from plmstruct.data.design import Design, Source, Strata, check_clusters, compact, ranks
from plmstruct.data.rows import NO_ROW_OPTIONS, RowOptions
from plmstruct.errors import TooLittleInformation, check_choice, positions_of
from plmstruct.likelihoods.base import Likelihood
from plmstruct.likelihoods.least_squares import LEAST_SQUARES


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
        if variable.is_date and len(np.unique(row)) == len(row):
            return ranks(row), variable.name
    return None, None


def _survey(strata: list[Floats], groups: list[Floats], kept: Mask) -> tuple[tuple[Ints, ...], Strata]:
    """The sampling units, which may be numbered within strata, and the strata. With no groups, each row is a unit."""
    if len(strata) > 1 or len(groups) > 1:
        raise ValueError("With strata, both strata and groups must be one column: the strata and their sampling units.")
    labels = pd.DataFrame({"stratum": strata[0], "unit": groups[0] if groups else np.arange(len(kept))})
    units = labels.groupby(["stratum", "unit"], sort=False).ngroup().to_numpy()
    counts = labels.groupby("stratum").unit.transform("nunique").to_numpy()
    return (compact(units[kept]),), Strata(compact(strata[0][kept]), counts[kept].astype(np.int64))


def read_design(
    X: Any,
    y: Any,
    row_options: RowOptions = NO_ROW_OPTIONS,
    *,
    categorical: Any = None,
    missing: str = "drop",
    likelihood: Likelihood = LEAST_SQUARES,
    many_controls: bool = False,
) -> tuple[Design, Source]:
    """The arguments of ``fit`` as checked arrays on the rows that can be used.

    ``time=None`` takes the first date in ``X`` that has no repeats, unless there are clusters; ``False`` takes none.
    ``many_controls`` lifts the limit on columns, and lets them outnumber the rows.
    """
    check_choice(missing, ("drop", "raise"), "missing")
    frame = tables.named_frame(X, "X")
    _check_shape(len(frame), frame.shape[1], many_controls)
    found, values = _read_covariates(frame, categorical, many_controls)
    aligner = tables.Aligner(X, frame)
    response = aligner.column(y, "y")
    y_name = _own_name(response, "y")
    y_values, event = columns.read_response(response, y_name)

    single, single_names = {}, {}
    for argument, data, reader in (
        ("weights", row_options.weights, columns.read_numbers),
        ("offset", row_options.offset, columns.read_numbers),
        ("time", None if row_options.time is False else row_options.time, columns.read_times),
    ):
        if data is not None:
            column = aligner.column(naming.resolve_in_x(data, frame, argument), argument)
            single[argument], single_names[argument] = reader(column, argument), _own_name(column, argument)
    several = {
        argument: [] if data is None else aligner.columns(naming.resolve_in_x(data, frame, argument), argument)
        for argument, data in vars(row_options).items()
        if argument in ("groups", "strata", "absorb", "instruments")
    }
    labels = {key: [columns.read_labels(part, key) for part in several[key]] for key in ("groups", "strata", "absorb")}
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
    weight = single.get("weights")
    if weight is not None:
        if (weight < 0).any():
            raise ValueError(f"weights must not be negative; the least is {np.nanmin(weight):g}.")
        kept = complete & (weight > 0)
    _check_rows(int(kept.sum()), len(frame), 1)
    outcome.check_values(y_values[kept], likelihood, y_label)
    kept, zero_groups = outcome.informative_rows(y_values, labels["absorb"], kept, likelihood)

    values = _keep_in_place(values, kept)
    variables = tuple(_without_unused_levels(variable, row) for variable, row in zip(found, values))
    width = 1 if many_controls else sum(len(variable.labels) for variable in variables)
    _check_rows(values.shape[1], len(frame), width)
    order, time_name = (ranks(single["time"][kept]), single_names["time"]) if "time" in single else (None, None)
    if order is not None and order.max() == 0:
        raise ValueError("time has only one value.")
    groups = tuple(compact(codes[kept]) for codes in labels["groups"])
    strata = None
    if labels["strata"]:
        if order is not None:
            raise ValueError("strata and time cannot be combined: a survey's errors come from its sampling units.")
        groups, strata = _survey(labels["strata"], labels["groups"], kept)
    if row_options.time is None and not groups and row_options.absorb is None:
        order, time_name = _default_time(variables, values)
    instrument_values, instrument_names = _instruments(excluded, kept, variables, values)
    design = Design(
        variables,
        values,
        y_values[kept],
        None if weight is None else weight[kept] / weight[kept].mean(),
        check_clusters(groups, "groups"),
        tuple(compact(codes[kept]) for codes in labels["absorb"]),
        order,
        single["offset"][kept] if "offset" in single else None,
        instrument_values,
        strata=strata,
    )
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
