"""Every estimate is a target: a linear functional l of the fit, corrected by a weighted sum of the residuals.

The weights w = X (G + 1/D)^-1 l reproduce the functional on the model's columns, as far as their penalties allow, and
almost exactly on the target's controls. For a slope they are its variable's own residual.
An estimate's influence values are its weights times the residuals.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.basis.functions import Column
from plmstruct.basis.terms import Key
from plmstruct.discovery.evidence import Remainder
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.sample import Sample, by_rows, sum_over_rows

Controls = Mapping[int, Mapping[Key, Sequence[Column]]]  # for each variable, the columns of each further term


@dataclass(frozen=True)
class Targets:
    """Arrays have a row for each target. Those by rows of the data are on the weighted scale of the residuals."""

    labels: list
    owners: Ints  # the variable that each is about
    values: Floats  # at the penalised fit
    functionals: Floats  # derivatives in the fit's coefficients
    diffuse: Floats | None = None  # by rows: the functional also holds the inner product of any column with these
    start: Floats | None = None  # by rows: weights to begin from, such as inverse propensities
    sampling: Floats | None = None  # by rows: the influence that comes from the covariates being a sample too

    @classmethod
    def linear(cls, labels: list, owners: Sequence[int], functionals: Floats, fit: Fit) -> "Targets":
        return cls(labels, np.array(owners, dtype=int), functionals @ fit.coefficients, functionals)


@dataclass(frozen=True)
class Estimates:
    """The weights are ``loadings @ columns``, plus ``direct``."""

    labels: list
    values: Floats
    fit: Fit  # whose leverages correct the residuals
    residual: Floats
    sample: Sample
    columns: list[Column] = field(default_factory=list)
    loadings: Floats | None = None
    direct: Floats | None = None
    sampling: Floats | None = None
    bias: Floats | None = None  # times its transpose, the covariance of the smoothing bias under the prior

    def weigher(self) -> Callable[[slice], Floats]:
        """A function from some rows to the weights on them."""
        combined, direct = (
            None if self.loadings is None else self.sample.combiner(self.columns, self.loadings),
            self.direct,
        )
        return lambda rows: np.asarray((combined(rows) if combined else 0) + (0 if direct is None else direct[:, rows]))

    def all_weights(self) -> Floats:
        return by_rows((len(self.labels),), self.sample.n, len(self.columns), self.weigher())

    def take(self, kept: Ints) -> "Estimates":
        parts = {name: getattr(self, name) for name in ("values", "loadings", "direct", "sampling", "bias")}
        taken: dict[str, Any] = {name: None if part is None else part[kept] for name, part in parts.items()}
        return replace(self, labels=[self.labels[j] for j in kept], **taken)


def is_estimable(fit: Fit, functionals: Floats) -> Floats:
    """Whether each functional is the same for every solution, where some columns are collinear."""
    lost = np.flatnonzero(fit.edf[: (width := fit.unpenalised)] == 0)
    if not len(lost):
        return np.count_nonzero(functionals, axis=1) > 0
    root = fit.root[:width, :width]
    null = np.eye(width)[:, lost] - root.T @ (root @ fit.sample.gram(fit.columns[:width])[1:, 1 + lost])
    sizes = np.abs(functionals).max(axis=1, keepdims=True)
    return (np.abs(functionals[:, :width] @ null) < 1e-6 * sizes).all(axis=1)


def _control_penalty(sample: Sample) -> float:
    """A control's prior variance is that of the error. Without one, controls that nearly reproduce a variable would
    leave its estimate to rounding."""
    return float(sample.roots @ sample.roots) / sample.n


def remainder_of_controls(loose: Fit, columns: list[Column]) -> Remainder:
    rest = Remainder.of(loose, columns)
    return replace(rest, gram=rest.gram + _control_penalty(loose.sample) * np.eye(len(columns)))


def within_groups(targets: Targets, loose: Fit, masks: Sequence[Mask | None]) -> Targets:
    """With each target's weights drawn from its mask's rows, if any: groups may differ where the model does not."""
    sample, width = loose.sample, len(loose.columns)
    read, start = sample.reader(loose.columns), np.zeros((len(masks), sample.n))
    penalties = np.diag(np.maximum(loose.penalties, 1e-3 * _control_penalty(sample)))
    for mask in {id(mask): mask for mask in masks if mask is not None}.values():
        rows, own = np.flatnonzero(mask), [j for j, other in enumerate(masks) if other is mask]

        def products(part: slice, rows: Ints = rows) -> Floats:
            return (block := read(rows[part])) @ block.T

        gram = sum_over_rows(len(rows), width, products)
        loadings = np.linalg.solve(gram + penalties, targets.functionals[own].T).T
        start[own] = mask * sample.combine(loose.columns, loadings)
        start[own] += 0 if targets.diffuse is None else targets.diffuse[own]
    return replace(targets, start=start)


def estimate(fit: Fit, loose: Fit, targets: Targets, controls: Controls, prior: Fit | None = None) -> Estimates:
    """``loose`` is ``fit`` with the variances for the weights, and ``prior`` with those for the bias."""
    sample, width = loose.sample, len(fit.columns)
    added = list(dict.fromkeys(c for terms in controls.values() for columns in terms.values() for c in columns))
    columns, direct = fit.columns + added, targets.start
    wanted = np.hstack([targets.functionals, np.zeros((len(targets.labels), len(added)))])
    if targets.diffuse is not None or targets.start is not None:
        spread: Any = (0 if targets.diffuse is None else targets.diffuse) - (0 if direct is None else direct)
        read = sample.reader(columns)
        wanted += sum_over_rows(sample.n, len(columns), lambda rows: spread[:, rows] @ read(rows).T)
        if sample.absorber:  # the absorbed effects are columns too
            direct = (0 if direct is None else direct) + spread - [sample.within(row / sample.roots) for row in spread]
    half, loadings = wanted[:, :width] @ loose.root.T, np.zeros_like(wanted)
    if added:
        rest, places = remainder_of_controls(loose, added), {column: j for j, column in enumerate(added)}
        for v, terms in controls.items():
            at = np.array(sorted({places[c] for own in terms.values() for c in own}), dtype=int)
            rows, whitener, overlap = np.flatnonzero(targets.owners == v), rest.whitener(at), rest.overlap[:, at]
            steps = (wanted[rows][:, width + at] - half[rows] @ overlap) @ whitener.T @ whitener
            half[rows] -= steps @ overlap.T
            loadings[rows[:, None], width + at] = steps
    loadings[:, :width] = half @ loose.root
    gram = sample.gram(columns)
    correction = loadings @ (gram[0, 1:] - gram[1:, 1 : width + 1] @ fit.coefficients)
    if loose is fit:  # the fit's own estimate is wanted, so its shrinkage is not corrected
        correction -= (loadings[:, :width] * fit.penalties) @ fit.coefficients
    values = targets.values + correction + (0 if direct is None else direct @ fit.residual)
    deviations = loose.penalties / np.sqrt((prior or loose).penalties + 1e-300)
    spreads = np.append(deviations, [_control_penalty(sample) ** 0.5] * len(added))
    bias = np.sqrt(fit.scale * fit.inflation) * loadings * spreads
    return Estimates(
        targets.labels, values, fit, fit.residual, sample, columns, loadings, direct, targets.sampling, bias
    )
