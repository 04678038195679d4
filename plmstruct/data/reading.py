"""From a table and the options of a fit to a checked design."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from plmstruct import limits
from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.data import columns, label_order, naming, outcome, tables
from plmstruct.data.columns import Variable
from plmstruct.data.design import Design, Source, Strata, check_clusters, compact, ranks
from plmstruct.data.rows import NO_ROW_OPTIONS, RowOptions
from plmstruct.errors import TooLittleInformation, check_choice, positions_of
from plmstruct.likelihoods.base import Likelihood
from plmstruct.likelihoods.least_squares import LEAST_SQUARES

_OF_SEVERAL_COLUMNS = ("groups", "strata", "absorb", "instruments")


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


def _check_rows(rows: int, given: int, coefficients: int, is_grouped: bool) -> None:
    """A row that counts the events in a group says more than a single row, so such a table may be shorter."""
    needed = max(limits.MIN_ROWS, coefficients + limits.MIN_SPARE_ROWS)
    if is_grouped:
        needed = coefficients + 1 + limits.MIN_DF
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


def _dependence(
    labels: dict[str, list[Floats]], time: Floats | None, kept: Mask
) -> tuple[tuple[Ints, ...], Strata | None, Ints | None]:
    """The clusters, any survey's strata, and the rank of each row's time."""
    order = None if time is None else ranks(time[kept])
    if order is not None and order.max() == 0:
        raise ValueError("time has only one value.")
    if not labels["strata"]:
        return check_clusters(tuple(compact(codes[kept]) for codes in labels["groups"]), "groups"), None, order
    if order is not None:
        raise ValueError("strata and time cannot be combined: a survey's errors come from its sampling units.")
    units, strata = _survey(labels["strata"], labels["groups"], kept)
    return check_clusters(units, "groups"), strata, None


def _read_instruments(parts: list[pd.Series], frame: pd.DataFrame) -> list[tuple[Variable, Floats]]:
    for part in parts:
        if isinstance(part.name, str) and part.name in frame.columns:
            raise naming.instrument_in_x(part.name, part.name)
    return [columns.read_covariate(part, _own_name(part, f"z{j + 1}")) for j, part in enumerate(parts)]


def _check_magnitudes(design: Design) -> None:
    """Beyond the limit, a variance or a second derivative would overflow, or round to zero."""
    ranges = np.array([x.max() / 2 - x.min() / 2 or 1 for x in (design.y, *design.values)])
    digits = np.log10(ranges)
    for j in np.flatnonzero(np.maximum(np.abs(digits), np.abs(digits - digits[0])) > limits.MAX_DIGITS):
        name = f"Column {design.names[j - 1]!r}" if j else "The response"
        raise ValueError(f"{name} has a range of about 1e{digits[j]:.0f}, which is too extreme. Change its units.")


def _check_response_is_absent(design: Design, name: str, has_labels: bool) -> None:
    if name in design.names:
        own = design.values[design.names.index(name)]
        if np.array_equal(own, design.y) or (has_labels and np.array_equal(1 - own, design.y)):
            raise ValueError(f"X holds the response {name!r}; drop it from X.")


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
    options = {option: data for option, data in vars(row_options).items() if data is not None and data is not False}
    outcome.check_options(options, likelihood)
    frame = tables.named_frame(X, "X")
    _check_shape(len(frame), frame.shape[1], many_controls)
    check_rows = partial(_check_rows, given=len(frame), is_grouped="trials" in options or "exposure" in options)
    check_rows(len(frame), coefficients=1 if many_controls else frame.shape[1])

    # Read every column on all the rows.
    found, values = _read_covariates(frame, categorical, many_controls)
    aligner = tables.Aligner(X, frame)
    response = aligner.column(y, "y")
    y_name = _own_name(response, "y")
    y_label = "y" if y_name == "y" else f"The response {y_name!r}"
    y_values, event = columns.read_response(response, y_name)
    single: dict[str, pd.Series] = {}
    several: dict[str, list[pd.Series]] = {option: [] for option in _OF_SEVERAL_COLUMNS}
    for option, data in options.items():
        if option in several:
            several[option] = aligner.columns(naming.resolve_in_x(data, frame, option), option)
        else:
            single[option] = aligner.column(naming.resolve_in_x(data, frame, option), option)
    numbers = {}
    for option, column in single.items():
        if option == "event":
            numbers[option], event = columns.read_event(column)
        else:
            numbers[option] = (columns.read_times if option == "time" else columns.read_numbers)(column, option)
    labels = {key: [columns.read_labels(part, key) for part in several[key]] for key in ("groups", "strata", "absorb")}
    excluded = _read_instruments(several["instruments"], frame)

    # Keep the rows that can be used.
    read = [(f"Column {variable.name!r}", row) for variable, row in zip(found, values)]
    read += [(y_label, y_values), *numbers.items()]
    read += [(option, codes) for option, parts in labels.items() for codes in parts]
    read += [(f"The instrument {variable.name!r}", row) for variable, row in excluded]
    complete = _complete_rows(read, missing)
    kept = outcome.rows_with_weight(y_values, numbers, complete)
    check_rows(int(kept.sum()), coefficients=1)
    own = outcome.read_outcome(y_values, numbers, kept, likelihood, y_label)
    informative, stuck_groups = outcome.informative_rows(own, [codes[kept] for codes in labels["absorb"]], likelihood)
    if stuck_groups:
        kept[kept] = informative
        own = outcome.read_outcome(y_values, numbers, kept, likelihood, y_label)
    values = _keep_in_place(values, kept)
    variables = tuple(_without_unused_levels(variable, row) for variable, row in zip(found, values))
    check_rows(len(own.y), coefficients=1 if many_controls else sum(len(variable.labels) for variable in variables))

    groups, strata, order = _dependence(labels, numbers.get("time"), kept)
    time_name = _own_name(single["time"], "time") if "time" in single else None
    if row_options.time is None and not groups and row_options.absorb is None:
        order, time_name = _default_time(variables, values)
    instrument_values, instrument_names = _instruments(excluded, kept, variables, values)
    mean_weight = 1.0 if own.weights is None else float(own.weights.mean())
    design = Design(
        variables,
        values,
        own.y,
        weights=None if own.weights is None else own.weights / mean_weight,
        groups=groups,
        absorb=tuple(compact(codes[kept]) for codes in labels["absorb"]),
        time=order,
        offset=own.offset,
        instruments=instrument_values,
        strata=strata,
        trials=own.trials,
        follow_up=own.follow_up,
    )
    _check_magnitudes(design)
    if y_name == response.name:
        _check_response_is_absent(design, y_name, event is not None)
    return design, Source(
        variables,
        y_name,
        aligner.index,
        kept,
        incomplete_rows=int((~complete).sum()),
        by_position=not tables.has_names(X),
        instrument_names=instrument_names,
        time_name=time_name,
        given=dict.fromkeys(single),
        mean_weight=mean_weight,
        event=event,
        zero_groups=(stuck_groups, int((~informative).sum())),
        inputs={name: (name,) for name in design.names},
        values=values,
        recoded=frame.loc[:, frame.dtypes != np.float64],
        absorb=tuple(part.copy(deep=False) for part in several["absorb"]),
    )


def with_untreated_first(design: Design, source: Source, v: int) -> tuple[Design, Source]:
    """With the level that its label marks as untreated for the reference, unless a formula's ``C()`` chose one."""
    variable = design.variables[v]
    levels = list(variable.levels or ())
    first = label_order.reference_of(levels) if len(levels) > 1 else None
    if not first or re.fullmatch(r"C\(.*,.*\)", variable.name):
        return design, source
    codes = design.values[v]
    codes[:] = np.where(codes == first, 0, codes + (codes < first))
    variables = list(design.variables)
    variables[v] = replace(variable, levels=(levels.pop(first), *levels))
    return replace(design, variables=tuple(variables)), replace(source, variables=tuple(variables))
