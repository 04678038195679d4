"""What a likelihood asks of the response, and of the columns that go with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.data.design import FollowUp
from plmstruct.errors import TooLittleInformation
from plmstruct.likelihoods.base import Likelihood

_FAMILIES = {"exposure": "'poisson'", "trials": "'logit' or 'probit'", "event": "'cox'", "entry": "'cox'"}
_FIRST_EVENTS = 0.1  # share of all the events
_ABSURD_RATIO = 1000  # of rates


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """As in a Design, but the weights keep the user's scale."""

    y: Floats
    weights: Floats | None
    offset: Floats | None
    trials: Floats | None
    follow_up: FollowUp | None


def check_options(given: Mapping[str, object], likelihood: Likelihood) -> None:
    for option, families in _FAMILIES.items():
        if option in given and option not in likelihood.row_options:
            raise ValueError(f"{option} needs family={families}, not family={likelihood.name!r}.")
    if "event" in likelihood.row_options and "event" not in given:
        raise ValueError("family='cox' needs event=, which says whether each duration in y ended in the event.")


def rows_with_weight(y: Floats, given: Mapping[str, Floats], complete: Mask) -> Mask:
    """The complete rows, less those with a weight, an exposure or a number of trials of zero."""
    kept = complete.copy()
    for option in filter(given.__contains__, ("weights", "exposure", "trials")):
        sizes = given[option]
        if (sizes < 0).any():
            raise ValueError(f"{option} must not be negative; the least is {np.nanmin(sizes):g}.")
        if option != "weights" and y[kept & (sizes == 0)].any():
            raise ValueError(f"{option} is zero in a row that has events.")
        kept &= sizes > 0
    return kept


def _check_values(y: Floats, likelihood: Likelihood, label: str) -> None:
    low, high = likelihood.bounds
    if y.min() < low or y.max() > high:
        value = y.min() if y.min() < low else y.max()
        raise ValueError(
            f"{label} holds {value:.15g}, but family={likelihood.name!r} needs values {likelihood.allowed_values}."
        )
    if y.min() == y.max() and "event" not in likelihood.row_options:
        raise TooLittleInformation(f"{label} is constant: there is nothing to explain.")


def _shares(successes: Floats, trials: Floats, label: str) -> Floats:
    if (successes > trials).any():
        at = np.argmax(successes > trials)
        raise ValueError(f"{label} counts {successes[at]:g} successes in a row with only {trials[at]:g} trials.")
    if successes.max() <= 1 and (successes % 1).any():
        raise ValueError(f"{label} holds shares, but with trials= it must count the successes.")
    return successes / trials


def _check_is_logarithm(offset: Floats, y: Floats) -> None:
    """An exposure that is taken for its logarithm leaves next to no exposure to rows that have many of the events."""
    order = np.argsort(offset)
    reached = np.searchsorted(y[order].cumsum(), _FIRST_EVENTS * y.sum())
    exposure = np.exp(offset - offset.max())
    share = exposure[offset <= offset[order[reached]]].sum() / exposure.sum()
    if offset.min() >= 0 and share < _FIRST_EVENTS / _ABSURD_RATIO:
        raise ValueError(
            f"offset runs from {offset.min():g} to {offset.max():g}, and seems not to be a logarithm: rates would "
            "differ more than a thousandfold. Pass person-time or population as exposure=. If it is a logarithm, "
            "pass exposure=np.exp(offset)."
        )


def _follow_up(duration: Floats, event: Floats, entry: Floats | None) -> FollowUp:
    if not np.isin(event, (0, 1)).all():
        codes = ", ".join(f"{code:g}" for code in np.unique(event)[:5])
        raise ValueError(
            f"event is coded {codes}, but it must be 1 for the event and 0 for a censored row. Say which code is the "
            f"event, as in event=(status == {event.max():g})."
        )
    if not event.any():
        raise TooLittleInformation("There are no events: event is 0 in every row.")
    if entry is None:
        return FollowUp(event > 0, np.full(len(event), -np.inf))
    is_late = (entry > duration) | ((entry == duration) & (event > 0))
    if is_late.any():
        at = np.argmax(is_late)
        raise ValueError(
            f"entry is after the exit, or at the event, in {is_late.sum():,} row(s), such as {entry[at]:g} for an exit "
            f"at {duration[at]:g}. y is the time of the exit on the same clock as entry, not the time since entry."
        )
    return FollowUp(event > 0, entry)


def read_outcome(y: Floats, given: Mapping[str, Floats], kept: Mask, likelihood: Likelihood, label: str) -> Outcome:
    """On the kept rows. ``given`` holds the options that have one value for each row."""
    y = y[kept]
    own = {option: values[kept] for option, values in given.items()}
    weights = own.get("weights")
    trials = own.get("trials")
    if trials is not None:
        y = _shares(y, trials, label)
        weights = trials * own.get("weights", 1)
    _check_values(y, likelihood, label)
    offset = own.get("offset")
    if offset is not None and "exposure" in likelihood.row_options:
        _check_is_logarithm(offset, y)
    if "exposure" in own:
        offset = np.log(own["exposure"]) + own.get("offset", 0)
    follow_up = _follow_up(y, own["event"], own.get("entry")) if "event" in own else None
    return Outcome(y=y, weights=weights, offset=offset, trials=trials, follow_up=follow_up)


def _check_group_sizes(absorb: Sequence[Floats], trials: float, likelihood: Likelihood) -> None:
    mean = min(trials / len(np.unique(codes)) for codes in absorb)
    if mean < likelihood.min_group_rows:
        raise ValueError(
            f"absorb has groups of {mean:.3g} rows on average, and family={likelihood.name!r} needs "
            f"{likelihood.min_group_rows}: with short groups its slopes are biased (the incidental parameters "
            "problem). Use family='gaussian' for a linear probability model, or pass the labels as groups= to cluster "
            "without absorbing. For matched sets, a conditional logit is family='cox' with a constant y and event=."
        )


def outside_stuck_groups(y: Any, factors: Sequence[Any], bounds: Sequence[float]) -> tuple[Mask, int]:
    """The rows left once every group whose responses all lie at one bound is dropped, and the number of such groups."""
    left = np.ones(len(y), dtype=bool)
    groups = 0
    while True:  # dropping one factor's groups can leave another's at a bound
        before = groups
        for labels in factors:
            codes = labels[left].astype(np.int64)
            sizes = np.bincount(codes)
            at_a_bound = np.any([np.bincount(codes, y[left] == bound) == sizes for bound in bounds], axis=0)
            groups += int(np.count_nonzero(sizes[at_a_bound]))
            left[left] = ~at_a_bound[codes]
        if groups == before:
            return left, groups


def informative_rows(outcome: Outcome, absorb: Sequence[Floats], likelihood: Likelihood) -> tuple[Mask, int]:
    """Likewise for the absorbed groups. A stuck group's effect is infinite, and its rows say nothing of the slopes."""
    y = outcome.y
    if not likelihood.stuck_groups or not absorb:
        return np.ones(len(y), dtype=bool), 0
    _check_group_sizes(absorb, len(y) if outcome.trials is None else outcome.trials.sum(), likelihood)
    informative, groups = outside_stuck_groups(y, absorb, list(filter(np.isfinite, likelihood.bounds)))
    if not informative.any():
        raise ValueError("The response does not vary within the groups of absorb: there is nothing to explain.")
    return informative, groups
