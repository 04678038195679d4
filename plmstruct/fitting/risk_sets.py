"""The baseline hazard of a Cox model, as a nuisance that is absorbed.

A *period* is a time at which events happen, in one stratum. All the strata's periods are numbered in one sequence from
1, and a row is at risk in those with entry < period <= exit. So a stratum is only a late entry.

A row has the risk r = w exp(predictor). In a period with d events, let A be the sum of r x over the rows at risk and B
that over the events, and let S and D be the sums of r. Efron (1977) takes the events one at a time, each with a share
f = 0, 1/d, ... of them gone from the risk set, whose mean of x is then (A - f B) / (S - f D).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import TINY, Floats, Ints, Mask, Rows
from plmstruct.data.design import Design, compact
from plmstruct.errors import TooLittleInformation
from plmstruct.fitting.absorb import Absorber

_FINE_PERIODS = 10_000
_COARSE_PERIODS = 250
_PERIODS_IN_STRATUM = 100
_LARGEST_LOG_RISK = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class RiskSets:
    event: Mask
    entry: Ints
    exit: Ints
    stratum: Ints  # of each row
    times: Floats  # of the periods
    firsts: Ints  # the number of periods before each stratum, and then that of all

    @classmethod
    def of(cls, design: Design) -> "RiskSets":
        assert design.follow_up
        event, entry = design.follow_up
        if not event.any():
            raise TooLittleInformation("There are no events.")
        stratum = np.zeros(design.n, dtype=np.int64)
        for codes in design.absorb:
            stratum = compact(stratum * design.n + codes)

        # A key orders the rows by stratum, and then by the number of durations that have passed.
        durations, at_rows = np.unique(design.y, return_inverse=True)
        width = len(durations) + 1
        exit_keys = stratum * width + at_rows + 1
        entry_keys = stratum * width + np.searchsorted(durations, entry, "right")
        periods = np.unique(exit_keys[event])
        keys, at_keys = np.unique([entry_keys, exit_keys], return_inverse=True)
        entered, left = np.searchsorted(periods, keys, "right")[at_keys].reshape(2, -1)
        return cls(
            event=event,
            entry=entered,
            exit=left,
            stratum=stratum,
            times=durations[periods % width - 1],
            firsts=np.searchsorted(periods, np.arange(stratum.max() + 2) * width),
        )

    @cached_property
    def coarse(self) -> "RiskSets":
        return self._merged(_COARSE_PERIODS)

    @cached_property
    def fine(self) -> "RiskSets":
        return self._merged(_FINE_PERIODS)

    def _merged(self, periods: int) -> "RiskSets":
        """With neighbouring periods merged into ties, until about so many are left. The late ones merge least.

        A column's effects then take little time and memory. Only the information is taken from such sets, never a
        score, so they move no coefficient of a fit.
        """
        counts = np.diff(self.firsts)
        wanted = np.maximum(periods * counts / len(self.times), _PERIODS_IN_STRATUM)
        if (counts <= wanted).all():
            return self
        to_end = np.repeat(self.firsts[1:], counts) - np.arange(1, len(self.times) + 1)
        density = np.repeat(np.where(counts <= wanted, counts, wanted / np.sqrt(counts.clip(1))), counts)
        merged_to_end = np.ceil(density * np.sqrt(to_end))
        is_last = (to_end == 0) | (merged_to_end != np.roll(merged_to_end, -1))
        ended = np.append(0, is_last.cumsum())  # merged periods, by the end of each period
        begun = ended + np.append(False, ~is_last)
        # An entry or a censoring within a merged period goes to the nearer end, unless no time at risk is left.
        bounds = np.append(0, np.flatnonzero(is_last) + 1)
        nearest = np.where(2 * np.arange(len(ended)) > bounds[ended] + bounds[begun], begun, ended)
        left = np.where(self.event, begun[self.exit], nearest[self.exit])
        is_lost = (nearest[self.entry] == left) & (self.entry < self.exit)
        return RiskSets(
            event=self.event,
            entry=np.where(is_lost, ended[self.entry], nearest[self.entry]),
            exit=np.where(is_lost, begun[self.exit], left),
            stratum=self.stratum,
            times=self.times[is_last],
            firsts=ended[self.firsts],
        )

    @cached_property
    def codes(self) -> Ints:
        """Each row's two levels. The levels are four runs of periods: for censored rows, events, entries and means."""
        run = len(self.times) + 1
        return np.array([self.exit + run * self.event, self.entry + 2 * run])

    @cached_property
    def events(self) -> tuple[Ints, Ints, Ints, Floats]:
        """For each event in the order of the periods: its row, its period, that period's d, and Efron's share f."""
        rows = np.flatnonzero(self.event)
        rows = rows[np.argsort(self.exit[rows], kind="stable")]
        periods = self.exit[rows]
        earlier_ties = pd.Series(periods).groupby(periods).cumcount().to_numpy()
        ties = np.bincount(periods)[periods]
        return rows, periods, ties, earlier_ties / ties


class Baseline(Absorber):
    """A row's column loses its mean over the risk sets that the row was in, each weighted by its hazard.

    The information times x is then ``expected`` times what is left of x. ``tilt`` multiplies each period's part in the
    score and the information, as a function of time that interacts with x does.
    """

    def __init__(self, sets: RiskSets, predictor: Floats, weights: Floats, tilt: Any = 1.0) -> None:
        self.sets = sets
        self.codes = sets.codes
        self.rank = len(sets.firsts) - 1
        self._run = len(sets.times) + 1
        # Sums run across the strata, so their risks are kept alike. That changes no likelihood.
        self.centres = np.bincount(sets.stratum, predictor) / np.bincount(sets.stratum)
        log_risk = (predictor - self.centres[sets.stratum]).clip(-_LARGEST_LOG_RISK, _LARGEST_LOG_RISK)
        self.weights = weights * np.exp(log_risk)

        rows, periods, ties, shares = sets.events
        self._observed = np.bincount(periods, weights[rows], self._run)
        self.level_weights = np.append(np.zeros(3 * self._run), self._observed)
        at_risk, of_events = (total[0, periods] for total in self._totals(self.sums(np.ones(len(weights)))))
        self._left = np.maximum(at_risk, of_events) - shares * of_events
        self._mean_weights = self._observed[periods] / ties
        self._event_terms = weights[rows] @ log_risk[rows]
        self._tilt = tilt

        self._hazards = self._by_period(self._mean_weights / self._left, 2)
        exposure = self.over_follow_up(self._accumulated(tilt * self._hazards[0], tilt * self._hazards[1]))
        self.factors = np.divide(1, exposure, out=np.zeros(len(exposure)), where=exposure != 0)
        self.expected = self.weights * exposure
        self.observed = weights * sets.event * np.broadcast_to(tilt, self._run)[sets.exit]

    @property
    def log_likelihood(self) -> float:
        return float(self._event_terms - self._mean_weights @ np.log(self._left))

    @cached_property
    def cumulative_hazard(self) -> Floats:
        return self._hazards[0].cumsum()

    def _by_period(self, terms: Floats, powers: int) -> list[Any]:
        """For m = 0, 1, ..., the sums over each period's events of f^m times their terms."""
        _, periods, _, shares = self.sets.events
        return [np.bincount(periods, terms * shares**m, self._run) for m in range(powers)]

    @cached_property
    def _squares(self) -> list[Floats]:
        """The sums of f^m / (S - f D)^2, as ``_hazards`` holds those of f^m / (S - f D)."""
        return [self._tilt * sums for sums in self._by_period(self._mean_weights / self._left**2, 3)]

    def _totals(self, sums: Floats) -> tuple[Floats, Floats]:
        """A and B, as columns by periods."""
        censored, events, entries, _ = np.hsplit(sums, 4)
        return (censored + events - entries)[:, ::-1].cumsum(axis=1)[:, ::-1], events

    def _accumulated(self, by_period: Floats, missed_by_events: Floats) -> Floats:
        """By level, so that a row's two levels add up to the sum over its periods."""
        total = by_period.cumsum(axis=-1)
        return np.concatenate([total, total - missed_by_events, -total], axis=-1)

    def effects(self, sums: Floats) -> Floats:
        """The risk sets' means, accumulated with their hazards; and in the last run, those means themselves."""
        at_risk, events = self._totals(sums)
        plain, by_share, by_square = self._squares
        means = (self._hazards[0] * at_risk - self._hazards[1] * events) / (self._observed + TINY)
        accumulated = self._accumulated(plain * at_risk - by_share * events, by_share * at_risk - by_square * events)
        return np.hstack([accumulated, means])

    def over_follow_up(self, effects: Floats, rows: Rows = slice(None)) -> Floats:
        return effects[..., self.codes[0, rows]] + effects[..., self.codes[1, rows]]

    def at_exit(self, effects: Floats, rows: Rows = slice(None)) -> Floats:
        return effects[..., 3 * self._run + self.sets.exit[rows]]

    def applied_to(self, x: Floats) -> tuple[Floats, Floats]:
        """The information times x, and each row's score for x (Lin and Wei 1989)."""
        effects = self.effects(self.sums(x))[0]
        informed = self.expected * x - self.weights * self.over_follow_up(effects)
        return informed, self.observed * (x - self.at_exit(effects)) - informed
